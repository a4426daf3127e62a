"""Fit the constants of the blind estimate of a PSF: python training/tune_blur.py FOLDER... --seconds 400

Each step draws a blurred picture, moves all constants at random, both ways, and follows the better way
(Spall's simultaneous perturbation). It starts from the shipped values, and prints the mean of the later ones.
"""

import argparse
import re
import time
from dataclasses import fields, is_dataclass, replace

import blurs
import numpy as np
import scenes
from scipy import fft

from clearbayes.blur_estimation.blind import TUNING, estimate_psf
from clearbayes.blur_estimation.pyramid import Picture
from clearbayes.operators.fourier import transfer_of

SIDE, GRID = 240, (120, 120)
SPREADS = {"loosening": 0.12, "edge_share": 0.25, "stiffening": 0.25, "locality": 0.25, "sparsity": 0.2, "ridge": 0.35}
SPREADS |= {"faintest": 0.3, "lags": 0.3}
"""How far a constant is moved, in its log; 0.5 if it is not named."""


def restored_error(found, psf, scene, noise):
    """In decibels, for a Wiener filter that takes the PSF for `found`, at the best shift."""
    taper = np.outer(*map(np.hanning, GRID))
    quarters = scene.reshape(2, GRID[0], 2, GRID[1]).swapaxes(1, 2).reshape(4, *GRID)
    power = np.mean([abs(fft.rfft2((part - part.mean()) * taper)) ** 2 for part in quarters], 0) / np.sum(taper**2)
    true, ours, variance = transfer_of(psf, GRID), transfer_of(found, GRID), noise**2 + 1.5
    gain = ours.conj() * power / (abs(ours) ** 2 * power + variance)
    half = GRID[0] // 2
    agreement = fft.irfft2(np.insert(gain * true * power, [half] * 6 * half, 0, axis=0), (8 * half, 8 * half))
    error = fft.irfft2(power * (abs(gain * true) ** 2 + 1) + abs(gain) ** 2 * variance)[0, 0] - 32 * agreement.max()
    return 10 * np.log10(max(error, 0) + 0.002 * scene.var())


def names_in(value):
    """The name of each real constant in nested dataclasses."""
    for field in fields(value):
        part = getattr(value, field.name)
        yield from names_in(part) if is_dataclass(part) else [field.name] * isinstance(part, float)


def scaled(value, factors):
    """With those constants multiplied by the next of an iterator of `factors`."""
    if is_dataclass(value):
        return replace(value, **{field.name: scaled(getattr(value, field.name), factors) for field in fields(value)})
    return float(f"{value * next(factors):.3g}") if isinstance(value, float) else value


def tuning_at(logs):
    return scaled(TUNING, iter(np.exp(logs)))


def shown(logs):
    return re.sub(r"\w+=", "", repr(tuning_at(logs)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+")
    parser.add_argument("--seconds", type=float, default=400, help="of processor time")
    parser.add_argument("--rate", type=float, default=0.06)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    spreads = np.array([SPREADS.get(name, 0.5) for name in names_in(TUNING)])
    rng, logs = np.random.default_rng(options.seed), 0 * spreads
    photographs = [each.mean(axis=2) if each.ndim == 3 else each for each in scenes.photographs(options.folders)]
    began, history = time.process_time(), []
    while time.process_time() - began < options.seconds:
        scene, psf = blurs.any_scene(rng, photographs, SIDE + 32), blurs.any_blur(rng, 28)
        seen, scene = blurs.photographed(rng, scene, psf)[16:-16, 16:-16], scene[16:-16, 16:-16]
        picture = Picture.of(seen, np.float32(seen < 254))
        move = spreads * rng.choice([-1, 1], logs.shape)
        first, second = (
            restored_error(estimate_psf(picture, tuning_at(logs + way * move)), psf, scene, picture.noise)
            for way in (1, -1)
        )
        logs = logs + options.rate * move * np.clip(second - first, -2.5, 2.5)
        history.append(logs)
        if len(history) % 200 == 0:
            print(len(history), shown(logs), flush=True)
    print(shown(np.mean(history[len(history) // 2 :], axis=0)))


if __name__ == "__main__":
    main()
