"""Deblurring when the PSF is unknown or wrong: python benchmarks/blur.py TASK FOLDER --kernels FOLDER

real    Levin's captures of real camera shake: FOLDER holds blurred/imI_kernelK_img.png and sharp/imI.png.
        Measured kernels with default settings and with the best sigma, and no kernel.
blind   Clean pictures under simulated blurs with sigma 2.55: the true PSF against none, and sharp ones as they are.
wrong   The same pictures with wrong PSFs: how many are refused, and how the rest compare with the input.

Scores leave out a border of 20 pixels, after alignment to a fraction of a pixel. Time is processor seconds.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from denoise import load, psnr
from PIL import Image
from scipy import ndimage, signal

import clearbayes as cb
from clearbayes.observation.psf import named_psf

BORDER = 20
SIGMAS = 0.7, 1.0, 1.4, 2.0


def aligned_psnr(image, truth):
    """Whole pixels by least squares, and then the fraction by Gauss-Newton steps."""
    image, inner = np.asarray(image, float), np.s_[BORDER:-BORDER, BORDER:-BORDER]
    costs = signal.correlate(image**2, np.ones_like(truth[inner]), "valid", "fft")
    costs -= 2 * signal.correlate(image, truth[inner], "valid", "fft")
    shift = np.array(np.unravel_index(costs.argmin(), costs.shape), float) - BORDER
    for _ in range(4):
        moved = ndimage.shift(image, -shift, mode="mirror")
        slopes = np.array([slope[inner].ravel() for slope in np.gradient(moved)])
        shift += 0.8 * np.linalg.solve(slopes @ slopes.T, slopes @ (truth - moved)[inner].ravel())
    return psnr(moved[inner], truth[inner])


def show(name, cases):
    """Each case is an image, its truth and the arguments after it."""
    start = time.process_time()
    found = [cb.deconvolve(seen, *arguments, workers=1) for seen, _, *arguments in cases]
    seconds = (time.process_time() - start) / len(cases)
    scores = [aligned_psnr(each.image, case[1]) for each, case in zip(found, cases, strict=True)]
    print(f"{name}: {np.mean(scores):.2f} dB, at least {min(scores):.2f}, {seconds:.2f} s each", flush=True)


def real(folder, kernels, count):
    cases = []
    for path in sorted((Path(folder) / "blurred").iterdir())[:count]:
        scene, kernel, _ = path.stem.split("_")
        seen, truth = (np.array(Image.open(file), float) for file in (path, Path(folder) / "sharp" / f"{scene}.png"))
        cases.append((seen, truth, kernels[int(kernel[-1]) - 1][::-1, ::-1]))
    cb.deconvolve(cases[0][0])  # loads the compiled code
    show("measured kernel", cases)
    show("blind", [case[:2] for case in cases])
    for sigma in SIGMAS:
        scores = [aligned_psnr(cb.deconvolve(y, psf, sigma, exact_psf=True, workers=1), x) for y, x, psf in cases]
        print(f"measured kernel as exact, sigma {sigma}: {np.mean(scores):.2f} dB", flush=True)


def greys(folder, count):
    return [image.mean(axis=2) if image.ndim == 3 else image for image in load(folder, count)]


def blurred(scene, psf, index):
    seen = np.random.default_rng(index).normal(signal.fftconvolve(scene, psf, "valid"), 2.55)
    return seen, scene[*(slice(side // 2, -(side // 2) or None) for side in psf.shape)]


def blind(folder, kernels, count):
    scenes = greys(folder, count)
    for name, psfs in {
        "shake": kernels,
        "motion:21,30": [named_psf("motion:21,30")],
        "disk:4": [named_psf("disk:4")],
        "gaussian:2": [named_psf("gaussian:2")],
    }.items():
        pairs = [(scene, psfs[index % len(psfs)]) for index, scene in enumerate(scenes)]
        cases = [(*blurred(scene, psf, index), psf) for index, (scene, psf) in enumerate(pairs)]
        print(f"{name}, input: {np.mean([aligned_psnr(*case[:2]) for case in cases]):.2f} dB")
        show(f"{name}, true PSF", cases)
        show(f"{name}, blind", [case[:2] for case in cases])
    sharp = sum(cb.deconvolve(scene, workers=1).details.psf.size == 1 for scene in scenes)
    print(f"sharp pictures in which no blur is found: {sharp} of {len(scenes)}")


def wrong(folder, kernels, count):
    soft, disc = named_psf("gaussian:1.5"), named_psf("disk:4")
    mistakes = {
        "10% too wide": lambda shake, other: (soft, "gaussian:1.65"),
        "30% too wide": lambda shake, other: (soft, "gaussian:1.95"),
        "twice too wide": lambda shake, other: (soft, "gaussian:3"),
        "a disc for a Gaussian": lambda shake, other: (soft, disc),
        "a Gaussian for a shake": lambda shake, other: (shake, "gaussian:2.5"),
        "another shake": lambda shake, other: (shake, other),
        "flipped": lambda shake, other: (shake, shake[::-1, ::-1]),
        "turned by 10 degrees": lambda shake, other: (shake, ndimage.rotate(shake, 10, order=1, reshape=False)),
        "no blur at all": lambda shake, other: (np.ones((1, 1)), soft),
    }
    for name, mistake in mistakes.items():
        gains = []
        for index, scene in enumerate(scenes := greys(folder, count)):
            true, given = mistake(kernels[index % len(kernels)], kernels[(index + 1) % len(kernels)])
            seen, truth = blurred(scene, true, index)
            try:
                gains.append(aligned_psnr(cb.deconvolve(seen, given, workers=1), truth) - aligned_psnr(seen, truth))
            except cb.InputError:
                continue
        rest = f"; the rest gain {np.mean(gains):.2f} dB, at least {min(gains):.2f}" if gains else ""
        print(f"{name}: {len(scenes) - len(gains)} of {len(scenes)} refused{rest}", flush=True)


def main():
    tasks = {"real": real, "blind": blind, "wrong": wrong}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("task", choices=tasks)
    parser.add_argument("folder")
    parser.add_argument("--kernels", type=Path, required=True)
    parser.add_argument("--images", type=int, help="use only the first so many")
    options = parser.parse_args()
    tasks[options.task](options.folder, [np.load(path) for path in sorted(options.kernels.iterdir())], options.images)


if __name__ == "__main__":
    main()
