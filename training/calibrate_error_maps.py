"""Fit the constants of the denoiser's error map: python training/calibrate_error_maps.py PAIRS FOLDER...

They bring the coverage of 90% intervals to 90% in every fifth of the pixels, from calm to busy, for each kind of
noise. Copy what is printed into ``estimators/error_maps.py``.
"""

import argparse
from dataclasses import astuple, fields
from pathlib import Path
from unittest.mock import patch

import emission_scenes
import numpy as np
import scenes
import simulation
from scipy import optimize

import clearbayes as cb
from clearbayes.estimators import error_maps, under_law
from clearbayes.estimators.error_maps import Calibration

LAWS = [*map(cb.noise.Gaussian, (10, 25, 50)), *map(cb.noise.PoissonGaussian, (2, 8, 64))]
PIXELS = 1500  # of each image


def record(noisy, truth, law, rng):
    """At some pixels, the error and the terms of the map, in units of the noise."""
    with patch.object(under_law, "ErrorTerms", wraps=error_maps.ErrorTerms) as made:
        found = cb.denoise(noisy, law, uncertainty=True, workers=1)
    if not made.called:
        return np.zeros((0, 1 + len(fields(error_maps.ErrorTerms))))
    terms = error_maps.ErrorTerms(*made.call_args.args)
    error = (found.image - truth) / found.std * np.sqrt(terms.variance()[0, 0])
    columns = [np.broadcast_to(part, terms.predicted.shape).ravel() for part in (error, *astuple(terms))]
    return np.array(columns).T[rng.integers(error.size, size=PIXELS)]


def photograph(rng, pictures):
    """A grey crop. Reducing and compressing took the grain from these photographs, so some get one back."""
    truth = scenes.crop(pictures[rng.integers(len(pictures))], rng, 256)
    truth = truth @ simulation.LUMA if truth.ndim == 3 else truth
    return np.maximum(rng.normal(truth, rng.uniform(0, 2.2) * (rng.random() < 0.6)), 0.5)


def gather(pairs, pictures, count, rng):
    """Records for each kind of scene and noise. Half of the laws are estimated."""
    groups = {}
    for law in LAWS:
        truths = (photograph(rng, pictures) for _ in range(count))
        groups[str(law)] = [record(law.sample(x, rng=rng), x, rng.choice([law, None]), rng) for x in truths]
    groups["real micrographs"] = [record(noisy, truth, None, rng) for noisy, truth in pairs]
    cells = (emission_scenes.detected(rng, emission_scenes.cells(rng, 192)) for _ in range(count))
    groups["simulated micrographs"] = [record(*exposure, rng) for exposure in cells]
    return {name: np.concatenate(records).T for name, records in groups.items()}


def coverages(records, calibration):
    variance = error_maps.ErrorTerms(*records[1:]).variance(calibration)
    covered = records[0] ** 2 < 1.645**2 * variance
    return np.array([part.mean() for part in np.array_split(covered[np.argsort(variance)], 5)])


def fit(groups):
    def misfit(logs):
        return sum(np.sum((coverages(records, Calibration(*np.exp(logs))) - 0.9) ** 2) for records in groups.values())

    start = np.log(astuple(error_maps.CALIBRATION))
    simplex = start + np.vstack([0 * start, 0.2 * np.eye(len(start))])
    found = optimize.minimize(misfit, start, method="Nelder-Mead", options={"initial_simplex": simplex, "maxfev": 300})
    calibration = Calibration(*np.exp(found.x).round(3).tolist())
    for name, records in groups.items():
        print(name, coverages(records, calibration).round(3))
    return calibration


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pairs", type=Path, help="real micrographs, as noisy/X with truth/X")
    parser.add_argument("folders", nargs="+", help="clean photographs")
    parser.add_argument("--first", type=int, default=24, help="pairs to fit on; the others are left for testing")
    parser.add_argument("--images", type=int, default=40, help="for each kind of noise")
    options = parser.parse_args()
    pairs, pictures = scenes.pairs(options.pairs)[: options.first], scenes.photographs(options.folders)
    print(fit(gather(pairs, pictures, options.images, np.random.default_rng(0))))


if __name__ == "__main__":
    main()
