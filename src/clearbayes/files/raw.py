"""Camera raw files: restored on the sensor's own values, and developed only when written."""

import io
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import rawpy
from numpy.typing import NDArray
from PIL.JpegImagePlugin import JpegImageFile

from clearbayes.core import exif
from clearbayes.core.errors import InputError
from clearbayes.core.image import Image
from clearbayes.files.pictures import loaded

_SRGB_CURVE = 2.4, 12.92
_ORIENTATIONS = 1, 2, 4, 3, 5, 8, 6, 7  # EXIF's, for each of LibRaw's flips


def recognises(path: Path) -> bool:
    """Whether LibRaw knows the camera. Only headers are read."""
    try:
        with rawpy.RawPy() as raw:
            raw.open_file(str(path))
    except (rawpy.LibRawError, OSError, UnicodeError):
        return False
    return True


def _cell(raw: Any) -> NDArray[np.uint8]:
    """The colour index of each site of the mosaic from the first visible pixel, or of each merged sample."""
    if raw.raw_image_visible.ndim == 3:
        return np.arange(raw.num_colors, dtype=np.uint8)
    down, across = raw.raw_pattern.shape
    return raw.raw_colors_visible[:down, :across]


def _exif(content: bytes, raw: Any) -> bytes:
    """From the file's own directories, or else its preview's; and from LibRaw what they leave out."""
    if content.startswith((b"II", b"MM")):  # some makers change only TIFF's magic number
        tags = exif.parsed((b"II*\0" if content.startswith(b"II") else b"MM\0*") + content[4:])
    else:
        tags = exif.parsed(b"")
    with suppress(rawpy.LibRawError, OSError, SyntaxError):
        if not tags and (preview := raw.extract_thumb()).format == rawpy.ThumbFormat.JPEG:
            tags = JpegImageFile(io.BytesIO(preview.data)).getexif()
    shot = raw.other
    return exif.essentials(
        tags,
        ExposureTime=shot.shutter_speed,
        FNumber=shot.aperture,
        FocalLength=shot.focal_length,
        ISOSpeedRatings=min(int(shot.iso_speed), 65535),
        DateTimeOriginal=shot.timestamp.year > 1970 and f"{shot.timestamp:%Y:%m:%d %H:%M:%S}",
        LensModel=raw.lens.model,
    )


def read(path: Path, in_memory: int) -> Image:
    """Read the visible part of the sensor, as a mosaic unless the camera has already merged its colours."""
    content = path.read_bytes()
    try:
        with rawpy.imread(io.BytesIO(content)) as raw:
            values, cell = raw.raw_image_visible, _cell(raw)
            merged, colours = values.ndim == 3, np.minimum(cell, 3).ravel()
            data = values[..., : len(cell)].copy() if merged else values.copy()
            return Image(data, "YXS"[: data.ndim], {"raw": content, "exif": _exif(content, raw)}).described(
                mosaic=(1, 1) if merged else cell.shape,
                pattern="" if merged or cell.size == 1 else "".join(chr(raw.color_desc[index]) for index in colours),
                black=tuple(float(raw.black_level_per_channel[index]) for index in colours),
                bits=int(raw.white_level).bit_length(),
                orientation=_ORIENTATIONS[raw.sizes.flip % 8],
                exposure=float(raw.other.shutter_speed) or None,
            )
    except rawpy.LibRawFileUnsupportedError as error:
        raise InputError(
            "it is no raw file of a camera or compression that LibRaw knows; convert it to DNG."
        ) from error


def on_sensor(image: Image, raw: Any) -> Image:
    """The values as the sensor would give them: what a calibration took off of the black level goes back on."""
    shape, cell = raw.raw_image_visible.shape[:2], _cell(raw)
    if image.data.shape[:2] != shape:
        raise InputError(f"a raw image can only be developed at its sensor's size {shape}; write FITS or NPY.")
    black = np.take(raw.black_level_per_channel, np.minimum(cell, 3)).astype(np.float32)
    taken = black - np.resize(np.array(image.description.black or black, np.float32), cell.shape)
    if taken.ndim == 2:
        taken = np.pad(taken, [(0, full - side) for full, side in zip(shape, cell.shape, strict=True)], "wrap")
    values = np.asarray(loaded(image).data) + taken
    return replace(image, data=values).described(black=tuple(black.ravel().tolist()))


def develop(image: Image, bits: int) -> Image:
    """Demosaic to upright sRGB with the camera's white balance. Nothing is brightened, so no highlight is lost."""
    from PIL import ImageCms

    with rawpy.imread(io.BytesIO(image.metadata["raw"])) as raw:
        values = on_sensor(image, raw).data
        raw.raw_image_visible[..., : values.shape[-1]] = np.clip(np.round(np.nan_to_num(values)), 0, 65535)
        picture = raw.postprocess(
            output_bps=bits, use_camera_wb=True, no_auto_bright=True, adjust_maximum_thr=0, gamma=_SRGB_CURVE
        )
    picture = picture[..., 0] if picture.shape[2] == 1 else picture
    profile = {"icc": ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()} if picture.ndim == 3 else {}
    known, metadata = image.description, profile | {"exif": image.metadata.get("exif", b"")}
    return Image(picture, "YXS"[: picture.ndim], metadata).described(exposure=known.exposure, role=known.role)
