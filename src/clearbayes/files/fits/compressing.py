"""Lossless tile compression (FITS standard 4.0, section 10), on all cores and without holding the image.

Astropy's writer needs the whole image in memory, uses one core, and on floats takes twice the processor time.
"""

import math
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits
from imagecodecs import rcomp_encode
from numpy.typing import NDArray

from clearbayes.core.threads import thread_map, using_workers

_TILE_BYTES = 2**16  # at least, if a plane has so many: a tile is whole rows
_TILES_AT_ONCE = 256
_RICE_BLOCK = 32
_RESERVED = "ZSCALE", "ZZERO", "ZQUANTIZ"  # a reader would apply these to the values


def gzip_packer() -> Any:
    """Measured values hold no repeats, and not searching for them is three times as fast."""
    return zlib.compressobj(wbits=16 + zlib.MAX_WBITS, strategy=zlib.Z_RLE)


def _takes_rice(dtype: np.dtype) -> bool:
    """Rice's code is faster and smaller, but for floats it would have to round them."""
    return dtype.kind != "f" and dtype.itemsize <= 4


def _packed(tile: NDArray[Any]) -> bytes:
    if _takes_rice(tile.dtype):
        return bytes(rcomp_encode(tile.astype(tile.dtype.newbyteorder("=")).ravel(), nblock=_RICE_BLOCK))
    packer, values = gzip_packer(), np.ascontiguousarray(tile, tile.dtype.newbyteorder(">")).reshape(-1, 1)
    # Each byte of the values has statistics of its own, and so starts a new code.
    parts = [packer.compress(part.tobytes()) + packer.flush(zlib.Z_BLOCK) for part in values.view("u1").T]
    return b"".join([*parts, packer.flush()])


def _header(image: fits.Header, dtype: np.dtype, rows: int, places: NDArray[Any]) -> bytes:
    """The table's cards, then those of the `image`, with a Z before the ones that describe its storage."""
    table = [("XTENSION", "BINTABLE"), ("BITPIX", 8), ("NAXIS", 2), ("NAXIS1", places[0].nbytes)]
    table += [("NAXIS2", len(places)), ("PCOUNT", int(places[:, 0].sum())), ("GCOUNT", 1), ("TFIELDS", 1)]
    table += [("TTYPE1", "COMPRESSED_DATA"), ("TFORM1", f"1{'PQ'[places.itemsize // 8]}B({places[:, 0].max()})")]
    axes = range(1, image["NAXIS"] + 1)
    table += [("ZIMAGE", True), ("ZTENSION", "IMAGE")]
    table += [(f"Z{key}", image[key]) for key in ("BITPIX", "NAXIS", *(f"NAXIS{axis}" for axis in axes))]
    table += [("ZPCOUNT", 0), ("ZGCOUNT", 1)]
    table += [(f"ZTILE{axis}", {1: image["NAXIS1"], 2: rows}.get(axis, 1)) for axis in axes]
    if _takes_rice(dtype):
        table += [("ZCMPTYPE", "RICE_1"), ("ZNAME1", "BLOCKSIZE"), ("ZVAL1", _RICE_BLOCK)]
        table += [("ZNAME2", "BYTEPIX"), ("ZVAL2", dtype.itemsize)]
    else:
        table += [("ZCMPTYPE", "GZIP_2"), *[("ZQUANTIZ", "NONE")] * (dtype.kind == "f")]
    rest = image.copy()
    for key in ("XTENSION", "BITPIX", "NAXIS", *(f"NAXIS{axis}" for axis in axes), "PCOUNT", "GCOUNT", *_RESERVED):
        rest.remove(key, ignore_missing=True, remove_all=True)
    rest.setdefault("EXTNAME", "COMPRESSED_IMAGE")
    return bytes(fits.Header([*table, *rest.cards]).tostring().encode("ascii", "replace"))


def write_compressed(path: Path, start: int, header: fits.Header, stored: Any) -> None:
    """Write an image extension of this `header` and these `stored` values as a table of tiles, from byte `start`."""
    *planes, height, width = (1, *stored.shape) if stored.ndim == 1 else stored.shape
    rows = min(-(-_TILE_BYTES // (width * stored.dtype.itemsize)), height)
    tiles = [(*plane, slice(top, top + rows)) for plane in np.ndindex(*planes) for top in range(0, height, rows)]
    tiles = [(slice(None),)] if stored.ndim == 1 else tiles
    is_huge = math.prod(stored.shape) * stored.dtype.itemsize > 2**30
    places = np.zeros((len(tiles), 2), ">i8" if is_huge else ">i4")  # each tile's length, and where it starts
    with using_workers(None), path.open("r+b") as file:
        file.seek(start + len(_header(header, stored.dtype, rows, places)) + places.nbytes)
        for first in range(0, len(tiles), _TILES_AT_ONCE):
            packed = thread_map(lambda tile: _packed(stored[tile]), tiles[first : first + _TILES_AT_ONCE])
            places[first : first + len(packed), 0] = list(map(len, packed))
            file.writelines(packed)
        places[1:, 1] = np.cumsum(places[:-1, 0])
        file.seek(start)
        file.write(_header(header, stored.dtype, rows, places) + places.tobytes())
