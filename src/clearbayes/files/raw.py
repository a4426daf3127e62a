"""Camera raw files: restored on the sensor's own values, and developed only when written."""

import io
from pathlib import Path

import numpy as np
import rawpy

from clearbayes.core.errors import InputError
from clearbayes.core.image import Image

_SRGB_CURVE = 2.4, 12.92


def read(path: Path, in_memory: int) -> Image:
    """Read the visible part of the sensor, as a mosaic unless the camera has already merged its colours."""
    content = path.read_bytes()
    with rawpy.imread(io.BytesIO(content)) as raw:
        values = raw.raw_image_visible
        if values.ndim == 3:
            return Image(values[..., : raw.num_colors].copy(), "YXS", {"raw": content})
        metadata = {"raw": content, "mosaic": np.asarray(raw.raw_pattern).shape}
        if metadata["mosaic"] == (2, 2):
            metadata["bayer"] = "".join(chr(raw.color_desc[index]) for index in raw.raw_colors_visible[:2, :2].flat)
        return Image(values.copy(), "YX", metadata)


def develop(image: Image, bits: int) -> Image:
    """Demosaic to upright sRGB with the camera's white balance. Nothing is brightened, so no highlight is lost."""
    from PIL import ImageCms

    with rawpy.imread(io.BytesIO(image.metadata["raw"])) as raw:
        sensor, values = raw.raw_image_visible, np.asarray(image.data)
        if values.shape[:2] != sensor.shape[:2]:
            raise InputError(
                f"a raw image can only be developed at its sensor's size {sensor.shape}; write FITS or NPY."
            )
        sensor[..., : values.shape[-1]] = np.clip(np.round(np.nan_to_num(values)), 0, 65535)
        picture = raw.postprocess(
            output_bps=bits, use_camera_wb=True, no_auto_bright=True, adjust_maximum_thr=0, gamma=_SRGB_CURVE
        )
    picture = picture[..., 0] if picture.shape[2] == 1 else picture
    profile = {"icc": ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()} if picture.ndim == 3 else {}
    return Image(picture, "YXS"[: picture.ndim], profile)
