"""Which module serves which file. Each has ``read(path, in_memory)`` and ``write(path, image, converter)``."""

from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from types import ModuleType

from clearbayes.core.errors import InputError


@dataclass(frozen=True)
class Format:
    """A module's name, its file name endings, and the bytes that its files start with."""

    name: str
    suffixes: tuple[str, ...]
    signatures: tuple[bytes, ...] = ()

    @property
    def module(self) -> ModuleType:
        """Import the format's module, and with it its library."""
        try:
            return import_module(f"clearbayes.files.{self.name}")
        except ModuleNotFoundError as error:
            raise InputError(f"this format needs {error.name}; install clearbayes with its 'all' extra.") from error


_FITS = tuple(base + packing for base in (".fits", ".fit", ".fts") for packing in ("", ".gz", ".fz"))
_RAW = ".dng .cr2 .cr3 .nef .nrw .arw .raf .orf .rw2 .pef .srw .3fr .iiq"
FORMATS = (
    Format("png", (".png",), (b"\x89PNG",)),
    Format("jpeg", (".jpg", ".jpeg", ".jpe", ".jfif"), (b"\xff\xd8\xff",)),
    Format("tiff", (".tif", ".tiff", ".ome.tif", ".ome.tiff", ".btf"), (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")),
    Format("fits", (*_FITS, ".fz"), (b"SIMPLE  =", b"\x1f\x8b")),
    Format("npy", (".npy",), (b"\x93NUMPY",)),
    Format("mrc", (".mrc", ".mrcs", ".rec", ".st", ".map")),
    Format("zarr", (".zarr", ".ome.zarr")),
    Format("raw", tuple(_RAW.split())),
    Format("bitmap", (".bmp", ".webp"), (b"BM", b"RIFF")),
    Format("netpbm", (".pgm", ".ppm"), (b"P2", b"P3", b"P5", b"P6")),
)
PICTURE_FORMATS = "png", "jpeg", "bitmap", "netpbm"
"""Those that hold one picture of whole numbers."""
_BY_SUFFIX = {suffix: kind for kind in FORMATS for suffix in kind.suffixes}


def suffix_of(path: Path) -> str:
    """The longest known ending of a name, as it is spelled there; empty if there is none."""
    length = max((len(suffix) for suffix in _BY_SUFFIX if path.name.lower().endswith(suffix)), default=0)
    return path.name[len(path.name) - length :]


def by_name(path: Path) -> Format:
    """The format that a name asks for."""
    if not (suffix := suffix_of(path).lower()):
        known = ", ".join(kind.suffixes[0] for kind in FORMATS if kind.name != "raw")
        raise InputError(f"{path} does not end like an image file; use one of {known}.")
    return _BY_SUFFIX[suffix]


def by_content(path: Path) -> Format:
    """The format that a file is in, whatever its name says."""
    named = _BY_SUFFIX.get(suffix_of(path).lower())
    if path.is_dir():
        if named is not _BY_SUFFIX[".zarr"]:
            raise InputError("it is a folder; name an image file.")
        return named
    with path.open("rb") as file:
        start = file.read(16)
    if not start:
        raise InputError("the file is empty.")
    if named and not named.signatures:
        return named
    for kind in FORMATS:
        if start.startswith(kind.signatures):
            return kind
    raise InputError(
        "it is not an image in a known format (PNG, JPEG, TIFF, FITS, NPY, MRC, Zarr, BMP, PGM, WebP, raw)."
    )


def error_map_path(path: Path) -> Path:
    """Where the error map of a result goes: beside it, as TIFF if its format has no floats."""
    suffix = suffix_of(path)
    ending = ".tif" if by_name(path).name in PICTURE_FORMATS else suffix
    return path.with_name(f"{path.name.removesuffix(suffix)}_std{ending}")
