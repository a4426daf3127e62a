"""Deconvolving light with default settings: python benchmarks/light.py volumes | coverage | optics | stars

Errors are root mean squares. The peer is scikit-image's Richardson-Lucy, stopped where it is nearest to the truth.
Time is processor seconds, and ours includes finding the noise.
"""

import argparse
import sys
import time
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import star_scenes
from scipy import signal
from skimage import restoration

import clearbayes as cb

sys.path.append(str(Path(__file__).parents[1] / "training"))
from volume_scenes import MICROSCOPES, SCENES, observed

PHOTONS = 20, 200, 3000  # at the brightest voxel


def error(image, truth):
    return float(np.sqrt(np.mean((np.asarray(image) - truth) ** 2)))


def timed(function, *arguments, **options):
    start = time.process_time()
    return function(*arguments, **options), time.process_time() - start


def best_iteration(counts, psf, truth, most):
    """Scikit-image does not show its iterates, so the count is found with the same formula."""
    x, errors = np.full_like(counts, 0.5), []
    while len(errors) < min(most, 1.2 * np.argmin([*errors, np.inf]) + 4):
        x *= signal.fftconvolve(counts / (signal.fftconvolve(x, psf, "same") + 1e-12), np.flip(psf), "same")
        errors.append(error(x, truth))
    return int(np.argmin(errors)) + 1


def cases(shape):
    """Every third volume is cut from a larger sample."""
    for seed, (microscope, scene, photons) in enumerate(product(MICROSCOPES, SCENES, PHOTONS)):
        optics, spacing = MICROSCOPES[microscope]
        psf, cut = optics.kernel(spacing, shape).astype(np.float32), (seed + seed // 3) % 3 == 2
        truth, counts = observed(SCENES[scene], psf, shape, photons, np.random.default_rng(seed), cut=cut)
        yield f"{microscope} {scene}, {photons} photons{', cut' * cut}", psf, truth, counts


def volumes(options):
    rows = []
    for name, psf, truth, counts in cases(options.shape):
        if not rows:
            cb.deconvolve(counts[:16, :32, :32], "gaussian:1,1,1", axes="ZYX")  # loads the kernels
        iterations = best_iteration(counts, psf, truth, options.most)
        peer, theirs = timed(restoration.richardson_lucy, counts, psf, iterations, clip=False)
        found, ours = timed(cb.deconvolve, counts, psf, axes="ZYX", preset=options.preset, workers=1)
        rows.append((error(found, truth) / error(peer, truth), ours, theirs))
        print(f"{name}: {rows[-1][0]:.2f} of its error in {ours / theirs:.2f} of its time ({iterations} iterations)")
    errors, ours, theirs = np.transpose(rows)
    print(f"Error: {np.median(errors):.2f} of the peer's in the median, and {errors.max():.2f} at worst")
    print(
        f"Time: {ours.sum() / theirs.sum():.2f} of the peer's in all, and {np.median(ours / theirs):.2f} in the median"
    )


def coverage(options):
    """That of 90% intervals, where the estimate has over 5% of its greatest light, and over the whole volume."""
    rows = []
    for _, psf, truth, counts in cases(options.shape):
        found = cb.deconvolve(counts, psf, axes="ZYX", uncertainty=True, workers=1)
        covered, light = abs(found.image - truth) < 1.645 * found.std, found.image - truth.min()
        rows.append((covered[light > 0.05 * light.max()].mean(), covered.mean(), found.image.sum() / truth.sum()))
    for name, column in zip(("Where there is light", "Everywhere", "Flux kept"), np.transpose(rows), strict=True):
        print(f"{name}: mean {column.mean():.0%}, from {column.min():.0%} to {column.max():.0%}")


def optics(options):
    """The true PSF is that of psfmodels, or that of 3% less aperture, 2 micrometres into a sample of index 1.38."""
    import psfmodels

    shape, (widefield, steps) = options.shape, MICROSCOPES["widefield"]
    indices = dict.fromkeys(("ni", "ni0", "ns", "ng", "ng0"), widefield.immersion)
    sides, lens = (shape[0] - 1, shape[1] - 1), {"NA": widefield.na, "wvl": widefield.wavelength}
    theirs = psfmodels.make_psf(*sides, dz=steps[0], dxy=steps[1], model="vectorial", **lens, **indices)
    truths = {"psfmodels": (widefield, steps, theirs / theirs.sum())}
    for name, (stated, spacing) in MICROSCOPES.items():
        aberrated = replace(stated, na=0.97 * stated.na, sample=1.38, depth=2.0)
        truths[f"aberrated {name}"] = stated, spacing, aberrated.kernel(spacing, shape)
    for (name, (stated, spacing, psf)), scene in product(truths.items(), SCENES):
        truth, counts = observed(SCENES[scene], psf, shape, PHOTONS[1], np.random.default_rng(0))
        errors = [error(cb.deconvolve(counts, given, spacing=spacing, axes="ZYX"), truth) for given in (stated, psf)]
        print(f"{name}, {scene}: {errors[0] / errors[1]:.2f} of the true PSF's error")


def stars(_options):
    faults = {"exact": (1, np.inf), "saturated": (1, 30_000), "7% too wide": (1.07, np.inf), "both": (1.07, 30_000)}
    for name, (widening, ceiling) in faults.items():
        rows = []
        for seed, (width, wings) in enumerate(product((1.3, 2.0), (False, True))):
            truth, counts = star_scenes.exposure(np.random.default_rng(seed), width, wings, ceiling)
            found = cb.deconvolve(counts, star_scenes.psf_of(width * widening, wings)).image
            rows.append(star_scenes.moats_and_fluxes(found, truth))
        moats, fluxes = np.swapaxes(rows, 0, 1)
        flux = abs(fluxes - 1)[:, star_scenes.FLUXES >= 1e5].max()  # noise alone moves a fainter one's by 2%
        print(f"{name}: deepest pixel {moats.max():.1f} sigma, flux within {flux:.1%}")


def main():
    tasks = {task.__name__: task for task in (volumes, coverage, optics, stars)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=tasks)
    parser.add_argument("--shape", type=int, nargs=3, default=(32, 96, 96))
    parser.add_argument("--preset", default="balanced", help="for the volumes")
    parser.add_argument("--most", type=int, default=150, help="the most iterations that the peer gets")
    options = parser.parse_args()
    options.shape = tuple(options.shape)
    tasks[options.task](options)


if __name__ == "__main__":
    main()
