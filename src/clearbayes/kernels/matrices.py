"""Products and inverses of small matrices whose rows lie `PITCH` floats apart.

Column counts are multiples of 16 and row counts multiples of 8.
"""

import numpy as np

from clearbayes.kernels.compiling import routine
from clearbayes.kernels.lanes import (
    TILE_ROWS,
    Pointer,
    Value,
    filler,
    load8x8,
    load16,
    loader,
    minimum,
    spreader,
    store,
    transpose,
)

PITCH = 80
"""Not a power of two, so that a column does not fall into a few cache sets."""

_ONE = np.float32(1)
load_tile, spread_tile, fill_tile = loader(TILE_ROWS, 16), spreader(TILE_ROWS, 16), filler(TILE_ROWS, 16)
load_half, spread_half = loader(TILE_ROWS // 2, 16), spreader(TILE_ROWS // 2, 16)
fill4, load4x4 = filler(1, 4), loader(4, 4)


@routine
def multiply(left: Pointer, right: Pointer, rows: int, inner: int, columns: int, out: Pointer) -> None:
    """``out = left @ right``."""
    for j in range(0, columns, 16):
        for i in range(0, rows, TILE_ROWS):
            tile = fill_tile(0)
            a, b = left + i * PITCH, right + j
            for _ in range(inner >> 1):
                tile = tile + spread_tile(a, PITCH) * load16(b, 0)
                tile = tile + spread_tile(a + 1, PITCH) * load16(b + PITCH, 0)
                a, b = a + 2, b + 2 * PITCH
            store(out + (i * PITCH + j), PITCH, tile)


@routine
def mix_rows(rows: Pointer, step: int, factors: Pointer, count: int, length: int, out: Pointer) -> None:
    """``out = factors @ rows``, for rows that lie `step` apart; `length` is rounded up to whole tiles."""
    for at in range(0, length, 16 * TILE_ROWS):
        tile = fill_tile(0)
        for row in range(count):
            tile = tile + load_tile(rows + (row * step + at), 16) * factors[row]
        store(out + at, 16, tile)


@routine
def negative_exponential(t: Value) -> Value:
    """``exp(-t)`` as the 32nd power of a short series, good to 0.001; it stops falling at 3e-10."""
    part = minimum(t, 30) * (1 / 32)
    power = (part * 0.5 - 1) * part + 1
    for _ in range(5):
        power = power * power
    return power


@routine
def scatter_matrix(samples: Pointer, count: int, size: int, out: Pointer) -> None:
    """The 16x16 blocks of ``samples.T @ samples`` on and above the diagonal."""
    for j in range(0, size, 16):
        for i in range(0, j + 16, TILE_ROWS):
            tile = fill_tile(0)
            a, b = samples + i, samples + j
            for _ in range(count >> 1):
                tile = tile + spread_tile(a, 1) * load16(b, 0)
                tile = tile + spread_tile(a + PITCH, 1) * load16(b + PITCH, 0)
                a, b = a + 2 * PITCH, b + 2 * PITCH
            store(out + (i * PITCH + j), PITCH, tile)


@routine
def transpose_into(source: Pointer, rows: int, columns: int, out: Pointer) -> None:
    """``out = source.T``."""
    for i in range(0, rows, 8):
        for j in range(0, columns, 8):
            store(out + (j * PITCH + i), PITCH, transpose(load8x8(source + (i * PITCH + j), PITCH)))


@routine
def _solve_pivot_rows(rows: Pointer, pivot: int, size: int, out: Pointer) -> None:
    """``out = inverse(P) @ rows`` for four rows whose 4x4 block P at `pivot` is first set to -I.

    Substitution through P = L D L.T; an explicit inverse would square the condition number.
    """
    p = rows + pivot
    d0 = _ONE / p[0]
    l10, l20, l30 = p[1] * d0, p[2] * d0, p[3] * d0
    d1 = _ONE / (p[PITCH + 1] - l10 * p[1])
    u12, u13 = p[PITCH + 2] - l10 * p[2], p[PITCH + 3] - l10 * p[3]
    l21, l31 = u12 * d1, u13 * d1
    d2 = _ONE / (p[2 * PITCH + 2] - l20 * p[2] - l21 * u12)
    u23 = p[2 * PITCH + 3] - l20 * p[3] - l21 * u13
    l32 = u23 * d2
    d3 = _ONE / (p[3 * PITCH + 3] - l30 * p[3] - l31 * u13 - l32 * u23)
    for i in range(4):
        store(p + i * PITCH, 0, fill4(0))
        p[i * PITCH + i] = -_ONE
    for j in range(0, size, 16):
        source, target = rows + j, out + j
        y0 = load16(source, 0)
        y1 = load16(source + PITCH, 0) - y0 * l10
        y2 = load16(source + 2 * PITCH, 0) - y0 * l20 - y1 * l21
        x3 = (load16(source + 3 * PITCH, 0) - y0 * l30 - y1 * l31 - y2 * l32) * d3
        x2 = y2 * d2 - x3 * l32
        x1 = y1 * d1 - x3 * l31 - x2 * l21
        store(target, 0, y0 * d0 - x3 * l30 - x2 * l20 - x1 * l10)
        store(target + PITCH, 0, x1)
        store(target + 2 * PITCH, 0, x2)
        store(target + 3 * PITCH, 0, x3)


@routine
def negate_inverse(matrix: Pointer, size: int, scratch: Pointer) -> None:
    """``matrix = -inverse(matrix)``, from the upper blocks of a positive definite matrix.

    The symmetric sweep operator, four pivots at a time. `scratch` holds eight rows.
    """
    rows, solved = scratch, scratch + 4 * PITCH
    for pivot in range(0, size, 4):
        diagonal = pivot & -16
        for j in range(0, diagonal, 4):
            store(rows + j, PITCH, transpose(load4x4(matrix + (j * PITCH + pivot), PITCH)))
        for j in range(diagonal, size, 4):
            store(rows + j, PITCH, load4x4(matrix + (pivot * PITCH + j), PITCH))
        for i in range(diagonal + 16):
            store(matrix + (i * PITCH + pivot), 0, fill4(0))
        _solve_pivot_rows(rows, pivot, size, solved)
        for j in range(0, size, 16):
            a, b = load16(solved + j, 0), load16(solved + (PITCH + j), 0)
            c, d = load16(solved + (2 * PITCH + j), 0), load16(solved + (3 * PITCH + j), 0)
            for i in range(0, j + 16, TILE_ROWS // 2):  # half a tile, so that those four stay in registers
                place, head = matrix + (i * PITCH + j), rows + i
                tile = load_half(place, PITCH) - spread_half(head, 1) * a - spread_half(head + PITCH, 1) * b
                store(place, PITCH, tile - spread_half(head + 2 * PITCH, 1) * c - spread_half(head + 3 * PITCH, 1) * d)
        for j in range(diagonal, size, 4):
            store(matrix + (pivot * PITCH + j), PITCH, load4x4(solved + j, PITCH))
    for j in range(16, size, 16):
        transpose_into(matrix + j, j, 16, matrix + j * PITCH)
