"""Clean pictures in 0..255 for training: crops of photographs, and scenes that no photograph shows."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage


def photographs(folders):
    """Every image in the folders, as it is stored."""
    return [np.asarray(Image.open(path)) for folder in folders for path in sorted(Path(folder).iterdir())]


def pairs(folder):
    """Each image ``noisy/X`` with ``truth/X``, which is fitted to it by a gain and an offset."""
    found = []
    for noisy, truth in zip(photographs([folder / "noisy"]), photographs([folder / "truth"]), strict=True):
        found.append((noisy, np.polyval(np.polyfit(truth.ravel() * 1.0, noisy.ravel(), 1), truth)))
    return found


def crop(picture, rng, side):
    """A random square of at most `side` pixels, turned at random."""
    side = min(side, *picture.shape[:2])
    top, left = (rng.integers(length - side + 1) for length in picture.shape[:2])
    square = np.rot90(picture[top : top + side, left : left + side], rng.integers(4))
    return np.array(square[::-1] if rng.random() < 0.5 else square, float)


def rescaled(picture, rng, least):
    """Often reduced, which hides JPEG's blocks; sometimes enlarged, to be as soft as most cameras' pixels."""
    if rng.random() > (0.75 if picture.ndim == 3 else 0.2):
        return picture
    zoom = rng.uniform(0.56, 0.9) if picture.ndim == 3 and rng.random() < 0.85 else rng.uniform(1, 1.8)
    size = np.maximum(np.array(picture.shape[1::-1]) * zoom, least).astype(int).tolist()
    return np.asarray(Image.fromarray(picture).resize(size, Image.Resampling.LANCZOS))


def printed(rng, side):
    """Flat, vivid colours with sharp borders, as on packets, toys and charts."""
    layers = np.dstack([(drawing if rng.random() < 0.3 else dead_leaves)(rng, side) for _ in range(2)])
    return np.clip(rng.uniform(0, 200, 3) + (layers - layers.mean(axis=(0, 1))) @ rng.normal(0.2, 0.6, (2, 3)), 0, 255)


def background(rng, side):
    """A smooth surface in 0..1."""
    knots = rng.random((int(rng.integers(2, 7)),) * 2).astype(np.float32)
    return np.asarray(Image.fromarray(knots).resize((side, side), Image.Resampling.BICUBIC), float).clip(0, 1)


def _drawn(side, draw):
    canvas = Image.new("F", (2 * side, 2 * side))
    draw(ImageDraw.Draw(canvas))
    return np.asarray(canvas.reduce(2), float)


def dead_leaves(rng, side):
    """Discs and boxes that hide each other, on a gentle slope."""

    def draw(pen):
        for radius in np.sort(6 / rng.uniform(6 / side, 1, int(10 ** rng.uniform(0.3, 3))) ** rng.uniform(1, 2))[::-1]:
            x, y = rng.uniform(0, 2 * side, 2)
            radius = min(radius * rng.uniform(1, 4), side * 0.7)
            shape = pen.ellipse if rng.random() < 0.7 else pen.rectangle
            shape([x - radius, y - radius, x + radius, y + radius], fill=rng.uniform(0, 180))

    return ndimage.gaussian_filter(_drawn(side, draw), rng.uniform(0, 1)) + rng.uniform(0, 70) * background(rng, side)


def spots(rng, side):
    """Stars or molecules, most of them faint."""
    count = int(side**2 * 10 ** rng.uniform(-3.5, -1.7)) + 1
    sky, width = np.zeros((2 * side, 2 * side)), rng.uniform(0.5, 2.2)
    np.add.at(sky, tuple(rng.integers(2 * side, size=(2, count))), np.minimum(15 / rng.random(count) ** 0.9, 3000))
    stars = ndimage.gaussian_filter(sky, 2 * width)[::2, ::2] * 8 * np.pi * width**2
    return stars + rng.uniform(0, 40) * background(rng, side) + 10


def filaments(rng, side):
    """Thin wandering curves, as in a cell's skeleton."""

    def draw(pen):
        for _ in range(int(side * 10 ** rng.uniform(-1.5, -0.2)) + 1):
            angles = rng.uniform(0, 2 * np.pi) + np.cumsum(rng.normal(0, rng.uniform(0.02, 0.25), 50))
            points = rng.uniform(0, 2 * side, 2) + 5 * np.cumsum(np.c_[np.cos(angles), np.sin(angles)], axis=0)
            pen.line(points.ravel().tolist(), fill=rng.uniform(30, 400), width=int(rng.integers(1, 5)))

    return ndimage.gaussian_filter(_drawn(side, draw), rng.uniform(0.5, 2)) + rng.uniform(0, 50) * background(rng, side)


def empty(rng, side):
    """Nothing, or a slow change."""
    return rng.uniform(10, 150) + background(rng, side) * rng.choice([0, 10, 100])


def synthetic(rng, side):
    """One of the scenes above."""
    return rng.choice([dead_leaves, spots, filaments, empty], p=[0.35, 0.3, 0.25, 0.1])(rng, side)


def drawing(rng, side):
    """Text, a code of bars or squares, a lattice or a halftone."""
    rows, columns = np.mgrid[:side, :side]
    module, kind = rng.choice([1, 2, 3, rng.uniform(1, 8)]), rng.choice(5, p=[0.5, 0.1, 0.15, 0.15, 0.1])
    if kind == 0:
        page, size = Image.new("L", (side, side)), int(rng.uniform(3, 5.5) ** 2)
        pen, font, stroke = ImageDraw.Draw(page), ImageFont.load_default(size), rng.choice([0, 0, 0.4])
        pen.fontmode = "L" if rng.random() < 0.8 else "1"
        for top in range(0, side, int(size * rng.uniform(1, 1.8))):
            line = "".join(map(chr, rng.choice([*range(97, 123)] * 3 + [32] * 14 + [*range(44, 91)], side // 3)))
            pen.text((0, top), line, 255, font, stroke_width=stroke)
        ink = np.asarray(page) / 255
    elif kind < 3:
        ink = rng.integers(2, size=(side, side))[
            (rows / module).astype(int) * (kind - 1), (columns / module).astype(int)
        ]
    elif kind == 3:
        ink = (rows // (module + rng.integers(3)) + columns // module) % 2
    else:
        ink = np.asarray(Image.fromarray(np.uint8(dead_leaves(rng, side).clip(0, 255))).convert("1"))
    paper, full = rng.uniform(0, 70), rng.uniform(120, 255)
    return paper + (full - paper) * ndimage.gaussian_filter(ink * 1.0, max(rng.uniform(-0.9, 0.9), 0))


def recoloured(picture, rng):
    """The same shapes in other and stronger colours, or in tints that change from one object to the next."""
    grey = picture.mean(axis=-1, keepdims=True)
    if rng.random() < 0.5:
        chroma = (picture - grey)[..., rng.permutation(3)] * rng.uniform(1, 3)
        return np.clip(grey + chroma + grey * rng.normal(0, 0.25, 3), 0, 255)
    guide = ndimage.gaussian_filter(picture @ rng.normal(size=3), rng.uniform(0.5, 3))
    knots = np.quantile(guide, np.linspace(0, 1, count := rng.integers(2, 6)))
    tints = [np.interp(guide, knots, rng.random(count) ** 1.5 * 1.5) for _ in range(3)]
    return np.clip(picture * np.stack(tints, axis=-1), 0, 255)
