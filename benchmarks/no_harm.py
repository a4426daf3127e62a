"""The worst that blind denoising does to a picture: python benchmarks/no_harm.py [FOLDER...]

Each drawing, texture and photograph is cut to several sizes and gets white noise of several sigmas. A case's gain is
its error before over its error after, in decibels, so a negative gain is harm. Its cost is what it loses against a run
that is told the sigma. Drawings also go through without noise, and must come back unchanged after rounding.
The folders add clean photographs to those that come with scikit-image.
"""

import argparse
from collections import defaultdict
from pathlib import Path

import matplotlib
import numpy as np
from denoise import load
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage
from skimage import data

import clearbayes as cb

SIDE = 256
SIZES = 64, 128, 256
SIGMAS = 1, 2, 3, 5, 10, 25, 50
FONTS = Path(matplotlib.get_data_path()) / "fonts" / "ttf"


def text(rng, size, font="DejaVuSans.ttf", paper=255, ink=0, *, smooth=True):
    page = Image.new("L" if np.ndim(paper) == 0 else "RGB", (SIDE, SIDE), paper)
    pen, letters = ImageDraw.Draw(page), list("eeettaaooiinnsshrdlucmwfgypb.,      ")
    pen.fontmode = "L" if smooth else "1"
    for top in range(0, SIDE, size + 1):
        pen.text((0, top), "".join(rng.choice(letters, 90)), ink, ImageFont.truetype(FONTS / font, size))
    return np.asarray(page)


def lines(rng, count, zoom):
    page = Image.new("L", (SIDE * zoom,) * 2, 255)
    for _ in range(count):
        ImageDraw.Draw(page).line(rng.uniform(0, SIDE * zoom, 4).tolist(), int(rng.integers(120)), zoom)
    return np.asarray(page.reduce(zoom))


def labels(rng, count):
    seeds = np.ones((SIDE, SIDE), bool)
    seeds[*rng.integers(SIDE, size=(2, count))] = False
    return rng.integers(256, size=seeds.shape)[*ndimage.distance_transform_edt(seeds, return_indices=True)[1]]


def code(rng, module):
    return np.kron(rng.integers(2, size=(SIDE, SIDE)), np.full((module, module), 255))[:SIDE, :SIDE]


def drawings():
    """Pictures that have no noise or grain of their own."""
    rng = np.random.default_rng(0)
    bars = np.repeat(np.arange(SIDE) % 2 * 255.0, rng.integers(1, 5, SIDE))[:SIDE] * np.ones((SIDE, 1))
    rows, columns = np.mgrid[:SIDE, :SIDE]
    return {
        **{f"text {size}": text(rng, size) for size in (9, 12, 16)},
        "serif text": text(rng, 10, "DejaVuSerif.ttf", 230, 40),
        "bold text": text(rng, 9, "DejaVuSans-Bold.ttf", 20, 200),
        "bitmap text": text(rng, 11, "DejaVuSansMono.ttf", smooth=False),
        "colour text": text(rng, 11, paper=(250, 240, 200), ink=(20, 40, 160)),
        "line art": lines(rng, 60, 1),
        "hatching": lines(rng, 300, 3),
        "bar code": bars,
        "soft bar code": ndimage.gaussian_filter(bars, 0.6).T.round(),
        **{f"matrix code {module}": code(rng, module) for module in (1, 2, 3)},
        **{f"labels {count}": labels(rng, count) for count in (60, 2000)},
        "dither": 255 * np.asarray(Image.fromarray(data.camera()[::2, ::2]).convert("1")),
        "chequers": 60 + 120 * ((rows // 3 + columns // 3) % 2),
        "gradient": (0.37 * rows + 0.21 * columns).round(),
        "phantom": (255 * data.shepp_logan_phantom()[::2, ::2]).round(),
    }


def photographs(folders):
    names = "camera", "astronaut", "coffee", "chelsea", "coins", "moon", "page", "text", "cell", "immunohistochemistry"
    found = {name: getattr(data, name)() for name in names}
    for folder in folders:
        found |= {f"{Path(folder).name} {index}": picture for index, picture in enumerate(load(folder, 12))}
    return found


def crops(picture):
    """At each size the roughest of a few squares, which is the hardest."""
    for side in SIZES:
        rng, side = np.random.default_rng(side), min(side, *picture.shape[:2])
        corners = rng.integers(np.array(picture.shape[:2]) - side + 1, size=(3, 2))
        squares = [picture[top : top + side, left : left + side].astype(float) for top, left in corners]
        yield max(squares, key=lambda square: np.median(abs(np.diff(square, axis=1))))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*")
    parser.add_argument("--preset", default="balanced")
    parser.add_argument("--worst", type=int, default=5, help="how many of the worst cases to list")
    options = parser.parse_args()

    def error(noisy, clean, sigma=None):
        found = cb.denoise(noisy, sigma, preset=options.preset, workers=1)
        return 10 * np.log10(np.mean((found.image - clean) ** 2)), found.noise

    cut = [(name, crop.astype("u1")) for name, picture in drawings().items() for crop in crops(picture)]
    changed = [f"{name} at {len(crop)}" for name, crop in cut if np.any(cb.denoise(crop).image.round() != crop)]
    print(f"Without noise, {len(cut) - len(changed)} of {len(cut)} drawings are unchanged.", *changed, sep="\n  ")
    textures = {name: getattr(data, name)() for name in ("grass", "gravel", "brick")}
    for kind, pictures in (
        ("drawings", drawings()),
        ("textures", textures),
        ("photographs", photographs(options.folders)),
    ):
        results = defaultdict(list)
        for seed, (name, picture) in enumerate(pictures.items()):
            for clean in crops(picture):
                for sigma in SIGMAS:
                    noisy = np.random.default_rng([seed, sigma]).normal(clean, sigma)
                    (blind, law), (told, _) = error(noisy, clean), error(noisy, clean, sigma)
                    gain = 10 * np.log10(np.mean((noisy - clean) ** 2)) - blind
                    results[sigma].append((gain, blind - told, f"{name} at {len(clean)}, sigma {sigma}: {law}"))
        print(f"{kind}, {len(results[1])} at each sigma")
        for sigma, cases in results.items():
            gains, costs, _ = zip(*cases, strict=True)
            harmed = np.count_nonzero(np.less(gains, -0.1))
            worst, cost = min(gains), np.mean(costs)
            print(f"  sigma {sigma:2}: worst gain {worst:6.2f} dB, {harmed:2} under -0.1; mean cost {cost:.2f} dB")
        for gain, _, case in sorted(case for cases in results.values() for case in cases)[: options.worst]:
            print(f"  {gain:6.2f} dB  {case}", flush=True)


if __name__ == "__main__":
    main()
