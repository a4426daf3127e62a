"""Search the constants of the prior across views: python training/tune_series.py FOLDER

FOLDER holds clean grey photographs. They are turned into still, drifting and moving series, beside simulated
calcium movies. The score is the mean gain in dB. The result goes into ``estimators/series/tuning.py``.
"""

import argparse
import sys
from dataclasses import fields, replace
from pathlib import Path

import numpy as np
from scipy import ndimage

import clearbayes as cb
from clearbayes.estimators.series.tuning import TUNING

sys.path.append(str(Path(__file__).parent.parent / "benchmarks"))
from series_scenes import calcium, drifting

SIGMA, SIDE = 25.0, 96
FACTORS = {"step_stiffness": 3, "run_stiffness": 3, "give": 2, "misfit": 2}
WORTH = 0.03  # dB; a smaller gain is chance


def moving(ground, thing, rng, frames=16):
    """A ground that pans, zooms and turns, behind a disc of another picture that takes its own path."""
    places = np.add.outer(1j * np.arange(SIDE), np.arange(SIDE)) - (1 + 1j) * SIDE / 2
    pan, speed, turn = (rng.normal(0, scale, 2) @ [1, 1j] for scale in (0.7, 1.2, 0.004))

    def seen(picture, at):
        return ndimage.map_coordinates(picture, [at.imag + 90, at.real + 90], mode="mirror")

    views = []
    for time in np.arange(frames) - frames / 2:
        inside = places - speed * time - 3j * np.sin(time / 3)
        cover = np.clip(22 - abs(inside), 0, 1)
        views.append(cover * seen(thing, inside) + (1 - cover) * seen(ground, places * (1 + turn * time) + pan * time))
    return np.array(views)


def cases(folder):
    rng, pictures = np.random.default_rng(0), [cb.read(path).data * 1.0 for path in sorted(folder.iterdir())[:120:12]]
    cleans = [moving(*pictures[at : at + 2], rng) for at in (0, 2, 4, 6)]
    cleans += [drifting(picture, 24, speed, 64)[0] for picture, speed in zip(pictures[8:], (0, 1), strict=True)]
    cleans += [drifting(picture, 200, 0, 48)[0] for picture in pictures[8:]]
    yield from ((clean, rng.normal(clean, SIGMA), SIGMA) for clean in cleans)
    for photons, rate, step in (3, 0.03, 1), (10, 0.01, 1), (40, 0.02, 1), (20, 0.03, 2), (50, 0.03, 3):
        movie = calcium(photons, frames=80, cells=8 * step**2, rate=rate, decay=4, seed=photons, side=48 * step)[0]
        clean = movie[:, ::step, ::step]  # smaller cells
        yield clean, rng.poisson(clean), cb.noise.Poisson()


def score(tuning, examples):
    vars(TUNING).update(vars(tuning))  # every module holds this one object
    gains = []
    for clean, noisy, noise in examples:
        found = cb.denoise(noisy, noise, axes="TYX", workers=1).image
        gains.append(10 * np.log10(np.mean((noisy - clean) ** 2) / np.mean((found - clean) ** 2)))
    return np.mean(gains)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    examples, tuning = list(cases(parser.parse_args().folder)), replace(TUNING)
    best = score(tuning, examples)
    for name in (field.name for field in fields(tuning)):
        for power in 1, -1:
            start = tuning
            while True:
                trial = replace(tuning, **{name: round(getattr(tuning, name) * FACTORS.get(name, 1.3) ** power, 2)})
                if (found := score(trial, examples)) < best + WORTH:
                    break
                tuning, best = trial, found
            if tuning is not start:
                break
        print(f"{name} = {getattr(tuning, name)}: {best:.3f} dB", flush=True)


if __name__ == "__main__":
    main()
