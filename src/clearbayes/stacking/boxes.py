"""Rectangles of pixels, as a range of rows and one of columns."""

from itertools import product

Box = tuple[range, range]


def whole(shape: tuple[int, ...]) -> Box:
    """All of the last two axes."""
    return range(shape[-2]), range(shape[-1])


def sides(box: Box) -> tuple[int, int]:
    """Its height and width."""
    return len(box[0]), len(box[1])


def area(box: Box) -> int:
    """The number of its pixels."""
    return len(box[0]) * len(box[1])


def overlap(first: Box, second: Box) -> Box:
    """What two boxes share."""
    (a, b), (c, d) = first, second
    return range(max(a.start, c.start), min(a.stop, c.stop)), range(max(b.start, d.start), min(b.stop, d.stop))


def grown(box: Box, margin: int) -> Box:
    """With this many more pixels on each side."""
    rows, columns = (range(lines.start - margin, lines.stop + margin) for lines in box)
    return rows, columns


def around(row: int, column: int, radius: int) -> Box:
    """The square with this pixel at its centre."""
    return grown((range(row, row + 1), range(column, column + 1)), radius)


def coarser(box: Box, cell: int) -> Box:
    """The cells of this side that it touches."""
    rows, columns = (range(lines.start // cell, -(-lines.stop // cell)) for lines in box)
    return rows, columns


def inside(box: Box, outer: Box) -> tuple[slice, slice]:
    """The index of a box in an array that holds `outer`."""
    (rows, columns), top, left = box, outer[0].start, outer[1].start
    return slice(rows.start - top, rows.stop - top), slice(columns.start - left, columns.stop - left)


def tiles(box: Box, height: int, width: int) -> list[Box]:
    """The parts of a box between the multiples of `height` and `width`."""
    rows, columns = (
        [
            range(max(at, lines.start), min(at + step, lines.stop))
            for at in range(lines.start // step * step, lines.stop, step)
        ]
        for lines, step in zip(box, (height, width), strict=True)
    )
    return list(product(rows, columns))
