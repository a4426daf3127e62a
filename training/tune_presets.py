"""Improve the constants of one preset: python training/tune_presets.py KIND PRESET FOLDER...

Prints the tuned scheme, to be copied into ``estimators/nonlocal_bayes/presets.py``.
"""

import argparse
from dataclasses import fields, is_dataclass

import numpy as np
import scenes
import simulation
from descent import constants, maximise
from scipy import ndimage

import clearbayes as cb
from clearbayes.estimators.methods import PRESETS
from clearbayes.estimators.nonlocal_bayes import presets

SIDE = 128


def white(picture, rng):
    law, truth = cb.noise.Gaussian(rng.choice([10, 25, 25, 50])), scenes.crop(picture, rng, SIDE)
    return law.sample(truth, rng=rng), truth, law


def correlated(picture, rng):
    if picture.ndim == 3:
        expose, truth = simulation.camera(picture, rng, 192)
        noisy = expose()
        return noisy, truth, cb.estimate_noise(noisy)
    blur, truth = ndimage.gaussian_filter(np.pad([[1.0]], 4), 0.8), scenes.crop(picture, rng, SIDE)
    law = cb.noise.Correlated.from_kernel(blur, 20) if rng.random() < 0.65 else cb.noise.Correlated.power_law(20)
    return law.sample(truth, rng=rng), truth, law


def volume(picture, rng):
    grey, step = scenes.crop(picture, rng, 180).reshape(180, 180, -1).mean(axis=2), rng.uniform(-2, 2, 2)
    truth = np.array(
        [ndimage.rotate(ndimage.shift(grey, t * step), t / 2, reshape=False)[58:122, 58:122] for t in range(8)]
    )
    law = cb.noise.Gaussian(rng.choice([10, 25, 25, 50]))
    return law.sample(truth, rng=rng), truth, law


KINDS = {
    "white": (white, presets.WHITE),
    "correlated": (correlated, presets.CORRELATED),
    "volume": (volume, presets.VOLUME),
}


def source(value):
    if is_dataclass(value):
        changed = (field.name for field in fields(value) if getattr(value, field.name) != field.default)
        return f"{type(value).__name__}({', '.join(f'{name}={source(getattr(value, name))}' for name in changed)})"
    return f"({''.join(source(item) + ', ' for item in value)})" if isinstance(value, tuple) else repr(value)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=KINDS)
    parser.add_argument("preset", choices=PRESETS)
    parser.add_argument("folders", nargs="+")
    parser.add_argument("--images", type=int, default=24)
    parser.add_argument("--sweeps", type=int, default=2)
    parser.add_argument("--only", default="", help="tune the constants whose path holds this word, such as 'following'")
    options, rng = parser.parse_args(), np.random.default_rng(0)
    (simulate, schemes), pictures = KINDS[options.kind], scenes.photographs(options.folders)
    cases = [simulate(pictures[index], rng) for index in rng.choice(len(pictures), options.images, replace=False)]

    def score(scheme):
        errors = [
            np.mean((cb.denoise(noisy, law, method=scheme, workers=1).image - truth) ** 2)
            for noisy, truth, law in cases
        ]
        return np.mean(10 * np.log10(255**2 / np.array(errors)))

    scheme = schemes[PRESETS[options.preset]]
    tuned, best = maximise(
        score, scheme, [path for path in constants(scheme) if options.only in str(path)], options.sweeps
    )
    print(f"{score(scheme):.3f} dB -> {best:.3f} dB\n{source(tuned)}")


if __name__ == "__main__":
    main()
