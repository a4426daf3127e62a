"""Between a page's tags and the description of its pixels."""

import re
from dataclasses import dataclass, field, replace
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from tifffile import EXTRASAMPLE, PHOTOMETRIC, RESUNIT

from clearbayes.core.description import Description, Spacing, spacings
from clearbayes.core.image import Image
from clearbayes.files import gdal
from clearbayes.files.limits import leniently
from clearbayes.files.sidecars import band_count
from clearbayes.files.tiff import geo

_ORIENTATION, _EXPOSURE, _ICC, _GDAL, _NODATA = 274, 33434, 34675, 42112, 42113
_CFA_PERIOD, _CFA_PATTERN, _BLACK_PERIOD, _BLACK = 33421, 33422, 50713, 50714
_XMP, _IPTC = 700, 33723
_CFA_COLOURS = "RGBCMYW"
_TEXTS = 269, 271, 272, 306, 315, 316, 33432
_CARRIED = *_TEXTS, *geo.TAGS, _XMP, _IPTC
_EXIF_TEXTS = 271, 272, 306, 315, 33432
_INCHES = {RESUNIT.INCH: 1, RESUNIT.CENTIMETER: 1 / 2.54}
_SOFTWARE = re.compile(r"clearbayes \((.*?)(?: of (\.\S+))?\)")
_RATIONAL = tifffile.DATATYPE.RATIONAL, tifffile.DATATYPE.SRATIONAL


@dataclass(frozen=True)
class Record:
    """What only TIFF can hold of the file that was read. With `bands`, the channels were samples of one page."""

    tags: tuple[Any, ...] = ()
    photometric: int = PHOTOMETRIC.RGB
    bands: bool = False
    text: str = ""
    resolution: tuple[float, float, int] | None = None
    gdal: str | None = None
    ome: str | None = None
    imagej: dict[str, Any] = field(default_factory=dict)
    colormap: Any = None


def record_of(image: Image) -> Record:
    """That of its file, or an empty one."""
    return image.metadata.get("tiff") or Record()


def portable(tag: Any) -> tuple[Any, ...]:
    """A tag for tifffile's writer: numbers as numbers, since the byte order may change; the rest as bytes."""
    if tag.dtype in (tifffile.DATATYPE.BYTE, tifffile.DATATYPE.ASCII, tifffile.DATATYPE.UNDEFINED) or tag.code == _IPTC:
        return tag.astuple()
    return tag.code, int(tag.dtype), tag.count, tuple(np.ravel(tag.value).tolist()), True


def _numbers(page: Any, code: int) -> list[float]:
    if (tag := page.tags.get(code)) is None:
        return []
    values = np.array(list(tag.value) if isinstance(tag.value, bytes) else tag.value, float).ravel()
    return (values[::2] / np.maximum(values[1::2], 1) if tag.dtype in _RATIONAL else values).tolist()


def _sensor(page: Any) -> dict[str, Any]:
    """The mosaic, black level and exposure, from the tags that TIFF/EP and DNG define."""
    period = tuple(map(int, _numbers(page, _CFA_PERIOD))) or ((2, 2) if page.photometric == PHOTOMETRIC.CFA else (1, 1))
    colours, details = _numbers(page, _CFA_PATTERN), page.tags.valueof("ExifTag")
    seconds = details.get("ExposureTime") if isinstance(details, dict) else None
    exposures = [seconds[0] / seconds[1]] if isinstance(seconds, tuple) and all(seconds) else _numbers(page, _EXPOSURE)
    return {
        "mosaic": period,
        "pattern": "".join(_CFA_COLOURS[int(code)] for code in colours) if len(colours) == np.prod(period) else "",
        "black": tuple(_numbers(page, _BLACK)),
        "exposure": next(iter(exposures), None),
    }


def with_tags(image: Image, page: Any, file: tifffile.TiffFile) -> Image:
    """The pixels of a series with what its first page says of them."""
    tags, bits, extras = page.tags, int(np.max(page.bitspersample)), page.extrasamples
    has_resolution = all(name in tags and all(tags[name].value) for name in ("XResolution", "YResolution"))
    record = Record(
        tags=tuple(portable(tags[code]) for code in _CARRIED if code in tags),
        photometric=page.photometric,
        text="" if page.is_ome or page.is_imagej or page.is_shaped else page.description,
        resolution=(*page.resolution, page.resolutionunit) if has_resolution else None,
        gdal=tags.valueof(_GDAL),
        ome=file.ome_metadata,
        imagej=file.imagej_metadata or {},
        colormap=page.colormap if file.is_imagej else None,
    )
    spacing = geo.spacing_in(record.tags)
    # Inches say how large to print; centimetres are how instruments state a pixel's size.
    if has_resolution and page.resolutionunit == RESUNIT.CENTIMETER and not spacing:
        spacing = spacings({letter: (1e4 / dots, "µm") for letter, dots in zip("XY", page.resolution, strict=True)})
    first_alpha = next((at for at, kind in enumerate(extras) if kind), len(extras))
    is_packed = page.dtype.kind == "u" and bits < 8 * page.dtype.itemsize and page.photometric != PHOTOMETRIC.PALETTE
    inches, orientation = _INCHES.get(page.resolutionunit), tags.valueof(_ORIENTATION)
    software = _SOFTWARE.fullmatch(page.software)
    known = Description(
        spacing=spacing,
        bits=bits if is_packed else None,
        white=2**bits - 1 if is_packed else None,
        inverted=page.photometric == PHOTOMETRIC.MINISWHITE and page.dtype != bool,
        nodata=float(tags[_NODATA].value.replace(",", ".")) if _NODATA in tags else None,
        alpha=len(extras) - first_alpha,
        premultiplied=EXTRASAMPLE.ASSOCALPHA in extras,
        orientation=int(orientation) if orientation in range(1, 9) else None,
        dpi=(page.resolution[0] / inches, page.resolution[1] / inches) if has_resolution and inches else None,
        role=software[1] if software else "",
    )
    metadata = {"tiff": record, "alpha": 0, "cmyk": page.photometric == PHOTOMETRIC.SEPARATED}
    metadata |= {"icc": tags[_ICC].value} if _ICC in tags else {}
    if page.index == 0 and ("ExifTag" in tags or "GPSTag" in tags):
        from clearbayes.core import exif

        metadata["exif"] = exif.in_tiff(Path(file.filehandle.path))
    metadata |= {"coordinates": "map"} if geo.is_placed(record.tags) else {}
    metadata |= {"result_suffix": software[2]} if software and software[2] else {}
    image = replace(image, metadata=metadata).described(known)
    return leniently(image, "a tag on the sensor", lambda bare: bare.described(**_sensor(page)))


def _rationals(code: int, values: Any) -> tuple[Any, ...]:
    fractions = (
        Fraction(min(max(value, 0), 2**31)).limit_denominator(max(int(2**31 / max(value, 1)), 1)) for value in values
    )
    return code, "2I", len(values), [part for value in fractions for part in value.as_integer_ratio()], False


def _sensor_tags(known: Description) -> list[Any]:
    tags: list[Any] = []
    if known.mosaic != (1, 1):
        tags.append((_CFA_PERIOD, "H", 2, known.mosaic, False))
        tags += [(_BLACK_PERIOD, "H", 2, known.mosaic, False)] if len(known.black) > 1 else []
    if known.pattern and set(known.pattern) <= set(_CFA_COLOURS):
        tags.append((_CFA_PATTERN, "B", len(known.pattern), tuple(map(_CFA_COLOURS.index, known.pattern)), False))
    return tags + ([_rationals(_BLACK, known.black)] if known.black else [])


def tags_for(image: Image, nodata: float | None, *, describe_bands: bool) -> list[Any]:
    """The extra tags of an image's first page. `describe_bands` puts calibration and names into GDAL's."""
    metadata, record, known = image.metadata, record_of(image), image.description
    tags = geo.refined(record.tags, known.zoom) + _sensor_tags(known)
    if items := gdal.tag_for(known if describe_bands else Description(), record.gdal, band_count(image)):
        tags.append((_GDAL, "s", 0, items, True))
    if known.exposure and "exif" not in metadata:  # which has its own place for it
        tags.append(_rationals(_EXPOSURE, [known.exposure]))
    if "icc" in metadata:
        tags.append((_ICC, 7, len(metadata["icc"]), metadata["icc"], True))
    if nodata is not None:
        tags.append((_NODATA, "s", 0, f"{nodata:.17g}", False))
    if known.orientation is not None:
        tags.append((_ORIENTATION, "H", 1, known.orientation, False))
    if "exif" in metadata:
        from clearbayes.core.exif import parsed

        # Pillow decodes texts as Latin-1, whatever they are, so this gives their bytes back.
        exif, present = parsed(metadata["exif"]), {tag[0] for tag in tags}
        tags += [
            (code, "s", 0, str(exif[code]).encode("latin-1", "replace"), True)
            for code in _EXIF_TEXTS
            if code in exif.keys() - present
        ]
    if "xmp" in metadata:
        tags.append((_XMP, "B", len(metadata["xmp"]), metadata["xmp"], True))
    return tags


def fits_resolution(step: Spacing) -> bool:
    """Whether a pixel size can be given in pixels per centimetre, which is a fraction of 32-bit numbers."""
    return step.kind == "length" and 1e-9 < step.to("cm") < 1e9


def options_for(image: Image, *, in_imagej: bool) -> dict[str, Any]:
    """The resolution and the software's name, as options of tifffile's writer."""
    record, known = record_of(image), image.description
    of_result = (
        f" of {image.metadata['result_suffix']}"
        if known.role == "error map" and "result_suffix" in image.metadata
        else ""
    )
    options: dict[str, Any] = {"software": f"clearbayes ({known.role}{of_result})" if known.role else "clearbayes"}
    steps = [known.spacing[letter] for letter in "XY" if letter in known.spacing]
    if len(steps) == 2 and in_imagej:  # whose description names the unit
        return options | {"resolution": [1 / step.size for step in steps], "resolutionunit": RESUNIT.NONE}
    if len(steps) == 2 and all(map(fits_resolution, steps)) and not geo.is_placed(record.tags):
        return options | {"resolution": [1 / step.to("cm") for step in steps], "resolutionunit": RESUNIT.CENTIMETER}
    if known.dpi:
        return options | {"resolution": tuple(map(float, known.dpi)), "resolutionunit": RESUNIT.INCH}
    if record.resolution:  # it only gives the pixels' shape
        return options | {"resolution": record.resolution[:2], "resolutionunit": record.resolution[2]}
    return options
