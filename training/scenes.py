"""Clean pictures in 0..255 for training: crops of photographs, and scenes that no photograph shows."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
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
