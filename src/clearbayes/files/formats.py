"""Which module serves which file.

Each has ``read(path, in_memory)``, which returns an `Image`, and ``write(path, image, converter)``, which
returns the names of what it kept of `access.WATCHED`.
"""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from types import ModuleType

from clearbayes.core.errors import InputError, missing_extra


@dataclass(frozen=True)
class Format:
    """A module's name, its file name endings, and a pattern that the start of its files matches.

    `extra` installs its library. The results of a camera's or microscope's files go under `result_suffix`.
    """

    name: str
    suffixes: tuple[str, ...]
    signature: bytes | None = None
    extra: str = "all"
    result_suffix: str = ""

    @property
    def module(self) -> ModuleType:
        """Import the format's module, and with it its library."""
        try:
            return import_module(f"clearbayes.files.{self.name}")
        except ModuleNotFoundError as error:
            raise missing_extra("this format", error, self.extra) from error


_FITS = tuple(base + packing for base in (".fits", ".fit", ".fts") for packing in ("", ".gz", ".fz"))
_RAW = (
    ".3fr .ari .arw .bay .cr2 .cr3 .crw .cs1 .dcr .dcs .erf .fff .gpr .iiq .k25 .kc2 .kdc .mdc .mef .mos .mrw "
    ".nef .nrw .orf .ori .pef .raf .rw2 .rwl .sr2 .srf .srw .sti .x3f"
)
TIFF = Format("tiff", (".tif", ".tiff", ".ome.tif", ".ome.tiff", ".btf", ".ome.btf"), rb"II[*+]\0|MM\0[*+]")
MRC = Format("mrc", (".mrc", ".mrcs", ".rec", ".st", ".map"), rb".{208}MAP[ \0]")
ZARR = Format("zarr", (".zarr", ".ome.zarr"))
RAW = Format("raw", tuple(_RAW.split()), result_suffix=".tif")
DNG = Format("dng", (".dng",), result_suffix=".tif")
FORMATS = (
    Format("png", (".png",), rb"\x89PNG"),
    Format("jpeg", (".jpg", ".jpeg", ".jpe", ".jfif"), rb"\xff\xd8\xff"),
    TIFF,
    MRC,
    Format("fits", (*_FITS, ".fz"), rb"SIMPLE  =|\x1f\x8b"),
    Format("npy", (".npy",), rb"\x93NUMPY"),
    ZARR,
    RAW,
    DNG,
    Format("heic", (".heic", ".heif", ".hif"), rb"....ftyp(hei|hev|mif1)", "heic", ".tif"),
    Format("microscopes.czi", (".czi",), rb"ZISRAWFILE", "microscopes", ".ome.tif"),
    Format("microscopes.nd2", (".nd2",), rb"\xda\xce\xbe\x0a", "microscopes", ".ome.tif"),
    Format("microscopes.lif", (".lif",), rb"p\0\0\0....\*", "microscopes", ".ome.tif"),
    Format("bitmap", (".bmp",), rb"BM"),
    Format("webp", (".webp",), rb"RIFF....WEBP"),
    Format("netpbm", (".pgm", ".ppm"), rb"P[2356]"),
)
PICTURE_FORMATS = "png", "jpeg", "bitmap", "webp", "netpbm"
"""Those that hold one picture of whole numbers."""
_BY_SUFFIX = {suffix: kind for kind in FORMATS for suffix in kind.suffixes}
_NOT_READ = {
    rb"XISF": ("an XISF file", "FITS"),
    rb"....ftypavif": ("an AVIF file", "PNG or TIFF"),
    rb"....ftyp|RIFF....AVI |GIF8": ("a video or GIF file", "a TIFF stack"),
    rb"\x89HDF|CDF": ("an HDF5 or netCDF file", "Zarr or TIFF"),
}
_ZARR_MARKERS = "zarr.json", ".zarray", ".zgroup"


def suffix_of(path: Path) -> str:
    """The longest known ending of a name, as it is spelled there; empty if there is none."""
    length = max((len(suffix) for suffix in _BY_SUFFIX if path.name.lower().endswith(suffix)), default=0)
    return path.name[len(path.name) - length :]


def stem_of(path: Path) -> str:
    """A name without its known ending."""
    return path.name.removesuffix(suffix_of(path))


def is_zarr(path: Path) -> bool:
    """Whether this is a Zarr array or group, at the root of its store or inside it."""
    return any(os.path.isfile(path / marker) for marker in _ZARR_MARKERS)


def by_name(path: Path) -> Format:
    """The format that a name asks for."""
    if not (suffix := suffix_of(path).lower()):
        known = ", ".join(kind.suffixes[0] for kind in FORMATS if kind is DNG or not kind.result_suffix)
        raise InputError(f"{path} does not end like an image file; use one of {known}.")
    return _BY_SUFFIX[suffix]


def _is_raw(path: Path) -> bool:
    with suppress(InputError):  # without rawpy, nothing is
        return RAW.module.recognises(path)
    return False


def by_content(path: Path) -> Format:
    """The format that a file is in, whatever its name says."""
    if path.is_dir():
        if not is_zarr(path):
            raise InputError("it is a folder, and no Zarr store; name an image file.")
        return ZARR
    if path.exists() and not path.is_file():
        raise InputError("it is a pipe or a device; save the image to a file first.")
    with path.open("rb") as file:
        start = file.read(256)
    if not start:
        raise InputError("the file is empty.")
    named = _BY_SUFFIX.get(suffix_of(path).lower())
    matching = [kind for kind in FORMATS if kind.signature and re.match(kind.signature, start, re.DOTALL)]
    found = named if named in matching else next(iter(matching), None)
    # Most raw formats are TIFF files whose first image is a preview.
    if found in (TIFF, None) and named is not TIFF and (named in (RAW, DNG) or _is_raw(path)):
        return RAW
    if found or named is MRC:  # files from before the standard have no signature
        return found or MRC
    for signature, (name, remedy) in _NOT_READ.items():
        if re.match(signature, start, re.DOTALL):
            raise InputError(f"it is {name}, which clearbayes does not read; export it as {remedy}.")
    raise InputError("it is not an image in a format that clearbayes reads; the manual's page on files lists them.")


def error_map_path(path: Path) -> Path:
    """Where the error map of a result goes: beside it, as TIFF if its format has no floats."""
    ending = ".tif" if (kind := by_name(path)).name in PICTURE_FORMATS or kind.result_suffix else suffix_of(path)
    return path.with_name(f"{stem_of(path)}_std{ending}")
