"""Writing a restored mosaic as DNG, so that a raw editor develops it like the camera's own file."""

import io
from pathlib import Path
from typing import Any

import numpy as np
import rawpy
import tifffile
from numpy.typing import NDArray

from clearbayes.core import exif
from clearbayes.core.errors import InputError
from clearbayes.core.image import Image
from clearbayes.files import raw as camera
from clearbayes.files.samples import Converter
from clearbayes.files.tiff import directories
from clearbayes.files.tiff.tags import options_for, portable, tags_for

read = camera.read

_VERSION, _BACKWARD, _MODEL, _PLANE_COLOURS, _WHITE = 50706, 50707, 50708, 50710, 50717
_MATRIX, _NEUTRAL, _ILLUMINANT, _CROP_ORIGIN, _CROP_SIZE = 50721, 50728, 50778, 50719, 50720
_D65 = 21
_LINEAR_RAW = 34892
# Of the DNG specification: the colour calibration, white balance, baselines, lens and profile of the first directory;
_RENDERING = *range(50721, 50731), 50732, 50734, 50735, 50736, 50778, 50779, *range(50931, 50933), *range(50936, 50943)
_RENDERING += 50964, 50965, 50981, 50982, 51107, 51108, 51109, 51110, *range(52529, 52539)
# and the scale, crop and corrections after linearisation of the sensor's. The noise profile no longer applies.
_SENSOR = 50718, _CROP_ORIGIN, _CROP_SIZE, 51009, 51022
_BLACK = 50714
_LEVELS = 50713, _BLACK, 50715, 50716, _WHITE
_XYZ_TO_SRGB = np.array([[3.2406, -1.5372, -0.4986], [-0.9689, 1.8758, 0.0415], [0.0557, -0.2040, 1.0570]])


def _fractions(code: int, kind: str, values: NDArray[Any]) -> tuple[Any, ...]:
    pairs = [part for value in np.ravel(values) for part in (round(1e6 * value), 10**6)]
    return code, kind, len(pairs) // 2, pairs, True


def _from_libraw(raw: Any) -> list[Any]:
    """The colour matrix, white balance and crop of a camera's own format."""
    count = raw.num_colors
    daylight = np.array(raw.daylight_whitebalance[:count])
    balance = np.array(raw.camera_whitebalance[:count])
    balance = balance if balance.all() else daylight
    matrix = raw.rgb_xyz_matrix[:count]
    if not matrix.any() and raw.color_matrix.any():  # the file's own, from balanced values to sRGB
        matrix = np.linalg.pinv(raw.color_matrix[:, :count]) @ _XYZ_TO_SRGB / daylight[:, None]
    tags = [_fractions(_MATRIX, "2i", matrix if matrix.any() else np.resize(_XYZ_TO_SRGB, (count, 3)))]
    tags += [(_ILLUMINANT, "H", 1, _D65, True), _fractions(_NEUTRAL, "2I", balance.min() / balance)]
    sizes = raw.sizes
    origin, size = (
        (sizes.crop_left_margin - sizes.left_margin, sizes.crop_top_margin - sizes.top_margin),
        (sizes.crop_width, sizes.crop_height),
    )
    if min(origin) >= 0 and min(size) > 0 and np.all(np.add(origin, size) <= (sizes.width, sizes.height)):
        tags += [(_CROP_ORIGIN, "I", 2, origin, True), (_CROP_SIZE, "I", 2, size, True)]
    return tags if count > 1 else tags[3:]


def _from_dng(content: bytes) -> list[Any]:
    """The input's own tags, if it is a DNG."""
    if not content.startswith((b"II*\0", b"MM\0*")):
        return []
    with tifffile.TiffFile(io.BytesIO(content)) as file:
        if not (first := file.pages.first).is_dng:
            return []
        pages: Any = [first, *(page.aspage() for page in first.pages or ())]
        sensor = max(pages, key=lambda page: (not page.is_reduced, page.size))
        owners = [(first, code) for code in (_MODEL, *_RENDERING)] + [(sensor, code) for code in _SENSOR]
        if sensor.dtype.kind == "u":  # LibRaw rescales floats
            owners += [(sensor, code) for code in _LEVELS]
        return [portable(page.tags[code]) for page, code in owners if code in page.tags]


def write(path: Path, image: Image, converter: Converter) -> set[str]:
    """Write the sensor's values at their own levels, with what an editor needs to develop them."""
    if "raw" not in image.metadata:
        raise InputError("a DNG needs a camera's colour data, so only a raw file's result can be one; write a TIFF.")
    with rawpy.imread(io.BytesIO(content := image.metadata["raw"])) as raw:
        image = camera.on_sensor(image, raw)
        tags = _from_dng(content) or _from_libraw(raw)
        codes = {tag[0] for tag in tags}
        tags += [] if _WHITE in codes else [(_WHITE, "I", 1, raw.white_level, True)]
        image = image.described(black=()) if _BLACK in codes else image
        colours = raw.color_desc.decode()[: raw.num_colors]
    if image.description.pattern and colours != "RGB":
        raise InputError(f"its sensor has the colours {colours}, and DNG is written only for RGB; write a TIFF.")
    details = exif.parsed(image.metadata.get("exif", b""))
    if _MODEL not in codes:
        tags.append(
            (
                _MODEL,
                "s",
                0,
                " ".join(str(details.get(code, "")) for code in (271, 272)).strip().encode() or b"Camera",
                True,
            )
        )
    tags += [(_VERSION, "B", 4, (1, 4, 0, 0), True), (_BACKWARD, "B", 4, (1, 3, 0, 0), True)]
    converter.store(image, data := np.empty(image.data.shape, converter.choose(image, ("uint16",))))
    options: dict[str, Any] = {"photometric": "cfa" if image.description.pattern else _LINEAR_RAW, "metadata": None}
    options |= {"planarconfig": "contig"} if data.ndim == 3 else {}
    tags += tags_for(image, None, describe_bands=False) + directories.placeholders(image)
    with path.open("wb") as file:
        tifffile.imwrite(
            file, data, byteorder="<", subfiletype=0, extratags=tags, **options, **options_for(image, in_imagej=False)
        )
    directories.append(path, image)
    return {"mosaic", "orientation"}
