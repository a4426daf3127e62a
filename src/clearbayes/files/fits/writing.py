"""Writing FITS files, one unit after another, so that images can be streamed."""

import warnings
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from astropy.io import fits

from clearbayes.core.image import Image
from clearbayes.core.text import printable_ascii
from clearbayes.files.blocks import reordered, send
from clearbayes.files.disk import DiskArray
from clearbayes.files.error_maps import error_map
from clearbayes.files.fits import cards
from clearbayes.files.fits.compressing import gzip_packer, write_compressed
from clearbayes.files.fits.provenance import record_stack
from clearbayes.files.fits.reading import BLOCK, STORED_TYPES, Carried
from clearbayes.files.fits.wcs import LOOKUP_TABLES, refine_header, refine_table
from clearbayes.files.samples import FLOATS, Converter, may_have_gaps

_TYPES = "uint8", "int16", "uint16", "int32", "uint32", "int64", *FLOATS
_STALE = "BLANK", "ZBLANK", "CHECKSUM", "DATASUM", "DATAMIN", "DATAMAX"


def _zero(dtype: np.dtype) -> int:
    return 2 ** (8 * dtype.itemsize - 1) if dtype.kind == "u" and dtype.itemsize > 1 else 0


@dataclass
class _Signed:
    """FITS stores unsigned integers as signed ones, less half their range."""

    array: Any
    dtype: np.dtype

    def __setitem__(self, index: Any, values: Any) -> None:
        zero = _zero(self.dtype)
        self.array[index] = (values ^ self.dtype.type(zero)).view(f"i{self.dtype.itemsize}") if zero else values


@dataclass
class _Writer:
    """Appends units to the file at `path`. `kept` is what each image's header keeps of its description."""

    path: Path
    primary: fits.Header
    kept: list[set[str]] = field(default_factory=list)

    def append(self, content: bytes) -> int:
        """Pad the file to a whole block, add these bytes, and return where they end."""
        with self.path.open("ab") as file:
            file.write(bytes(-file.tell() % BLOCK) + content)
            return file.tell()

    def _start(self, header: fits.Header, shape: tuple[int, ...], dtype: np.dtype) -> DiskArray:
        return DiskArray(self.path, self.append(header.tostring().encode("ascii", "replace")), shape, dtype).reserved()

    def _cards(self, image: Image) -> fits.Header:
        """The cards that do not describe the storage, and a line of history."""
        header = image.metadata.get("fits", fits.Header()).copy(strip=True)
        for key in _STALE:
            header.remove(key, ignore_missing=True, remove_all=True)
        history = image.metadata.get("history", "written")
        header.add_history(f"clearbayes {version('clearbayes')}: {printable_ascii(history)}")
        if details := image.metadata.get("stack"):
            record_stack(header, details)
            if image.metadata.get("calibrated") and "CALSTAT" not in header:
                header["CALSTAT"] = "B", "the bias has been taken off"
        if (zoom := image.description.zoom) > 1:
            refine_header(header, len(image.data.shape), zoom)
            header.add_history(f"Values are per input pixel: divide a sum by {zoom**2} for its flux.")
        self.kept.append(cards.describe(header, self.primary, image))
        return header

    def image(self, image: Image, converter: Converter, *, compress: bool = False, **names: Any) -> None:
        """Add an image. `names` are further cards."""
        dtype, shape = converter.choose(image, _TYPES), image.data.shape
        bits = 8 * dtype.itemsize * (-1 if dtype.kind == "f" else 1)
        header, blank = self._cards(image), None
        header.update(names)
        scaling = [("BSCALE", 1), ("BZERO", _zero(dtype))] if _zero(dtype) else []
        if dtype.kind != "f" and may_have_gaps(image):
            blank = np.iinfo(dtype).min
            scaling.append(("BLANK", blank - _zero(dtype)))
        if compress and not self.path.exists():  # a table cannot be the first unit
            self.append(fits.PrimaryHDU().header.tostring().encode())
        is_first, stored_type = not self.path.exists(), np.dtype(STORED_TYPES[bits])
        layout = [("SIMPLE", True) if is_first else ("XTENSION", "IMAGE"), ("BITPIX", bits), ("NAXIS", len(shape))]
        layout += [(f"NAXIS{axis}", side) for axis, side in enumerate(shape[::-1], 1)]
        layout += [("EXTEND", True)] if is_first else [("PCOUNT", 0), ("GCOUNT", 1)]
        header = fits.Header([*layout, *scaling, *header.cards])
        if not compress:
            converter.store(image, _Signed(self._start(header, shape, stored_type), dtype), blank)
            return
        # A streamed result arrives in any order, so it is gathered in a plain file first.
        with TemporaryDirectory(dir=self.path.parent) as folder:
            (plain := Path(folder, "plain")).touch()
            stored = DiskArray(plain, 0, shape, stored_type).reserved()
            converter.store(image, _Signed(stored, dtype), blank)
            write_compressed(self.path, self.append(b""), header, stored)

    def carried(self, unit: Carried, zoom: int, grids: set[tuple[int, ...]]) -> None:
        """Copy a unit. A name that ends in _INPUT tells programs that it no longer describes the image."""
        header, body = unit.header.copy(), unit.body
        name = str(header.get("EXTNAME", ""))
        if name in LOOKUP_TABLES and zoom > 1:
            refine_table(header, zoom)
            stored = STORED_TYPES[header["BITPIX"]]
            body = (np.asarray(body).view(stored) * zoom).astype(stored).view("u1")
        elif (unit.describes_errors or (zoom > 1 and unit.shape[-2:] in grids)) and not name.endswith("_INPUT"):
            header["EXTNAME"] = f"{name}_INPUT", "describes the image before restoration"
        for key in ("CHECKSUM", "DATASUM") if header != unit.header else ():
            header.remove(key, ignore_missing=True)
        array = self._start(header, body.shape, np.dtype("u1"))
        if size := body.shape[0]:
            send(body, array.__setitem__)
            with self.path.open("ab") as file:
                file.write((b" " if header.get("XTENSION") == "TABLE" else b"\0") * (-size % BLOCK))


def _prepared(image: Image, converter: Converter) -> Image:
    """With a plane for each colour, as FITS viewers expect, and in the units that its calibration gives."""
    if (axes := str(image.axes)).endswith(("YXS", "YXC")) and "fits" not in image.metadata:
        image = reordered(image, axes[:-3] + axes[-1] + "YX")
    is_whole = converter.requested is not None and converter.choose(image, _TYPES).kind != "f"
    return image if is_whole else converter.calibrated(image)


def _count_map(image: Image, counts: Any) -> Image:
    """On the grid of the stack before any enlarging, with its coordinates."""
    header = image.metadata.get("fits", fits.Header()).copy()
    header.remove("BUNIT", ignore_missing=True)
    kept = {"fits": header} if "fits" in image.metadata else {}
    counted = Image(counts, image.axes, kept | {"stack": image.metadata["stack"], "history": "counted"})
    return counted.described(orientation=image.description.orientation, dtype=counts.dtype)


def _gzip(source: Path, target: Path) -> None:
    packer = gzip_packer()
    with source.open("rb") as plain, target.open("wb") as packed:
        while block := plain.read(2**20):
            packed.write(packer.compress(block))
        packed.write(packer.flush())


def write(path: Path, image: Image, converter: Converter) -> set[str]:
    """Write the images among the units that were carried. Tile compression is lossless."""
    name, zoom = path.name.lower(), image.description.zoom
    images = [_prepared(each, converter) for each in (image, *image.companions)]
    layout, waiting = list(image.metadata.get("fits_layout", ())), images[::-1]
    if details := image.metadata.get("stack"):  # the first frame's other images do not describe a stack
        layout = [unit for unit in layout if not unit or not unit.shape or unit.header.get("EXTNAME") in LOOKUP_TABLES]
    primary = layout[0].header if layout and layout[0] else fits.Header()
    writer = _Writer(path.with_name("plain") if name.endswith(".gz") else path, primary)
    grids = {tuple(side // zoom for side in each.data.shape[-2:]) for each in images}
    with warnings.catch_warnings(action="ignore", category=fits.verify.VerifyWarning):
        for unit in layout + [None] * (len(images) - layout.count(None)):
            if unit is not None:
                writer.carried(unit, zoom, grids)
            elif waiting:
                each = waiting.pop()
                writer.image(each, converter, compress=name.endswith(".fz") or each.metadata.get("compressed", False))
        for number, each in enumerate(images, 1):
            if "std" in each.metadata:
                writer.image(
                    error_map(each), Converter(), EXTNAME=("STD", "standard deviation of the error"), EXTVER=number
                )
        if details:
            writer.image(
                _prepared(_count_map(image, details.count), Converter()),
                Converter(),
                EXTNAME=("COUNT", "frames behind each pixel"),
            )
    writer.append(b"")
    if writer.path != path:
        _gzip(writer.path, path)
    return writer.kept[0]
