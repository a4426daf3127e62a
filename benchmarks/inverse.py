"""Deblurring, inpainting and enlarging with default settings: python benchmarks/inverse.py TASK FOLDER

Colour images are reduced to their luminance. Deblurring needs --kernels, a folder of NPY files.
Time is processor seconds per megapixel of the result.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from denoise import load, psnr
from PIL import Image
from scipy import signal
from skimage import color, restoration

import clearbayes as cb
from clearbayes.operators import Convolution, Downsampling, Shift


def bicubic(image, factor):
    size = image.shape[1] * factor, image.shape[0] * factor
    return np.asarray(Image.fromarray(np.float32(image)).resize(size, Image.Resampling.BICUBIC))


def deblur(clean, kernel, sigma, rng):
    """Real borders, and the noise is not given. The baseline is the input."""
    seen = rng.normal(signal.fftconvolve(clean, kernel, "valid"), sigma)
    rim = len(kernel) // 2
    return clean[rim:-rim, rim:-rim], lambda **options: cb.deconvolve(seen, kernel, **options), lambda: seen


def periodic(clean, kernel, sigma, rng):
    model = cb.ObservationModel(Convolution(kernel, clean.shape), sigma)
    seen = model.sample(clean, rng=rng)
    return clean, lambda **options: cb.restore(seen, model, **options), lambda: seen


def inpaint(clean, kernel, share, rng):
    """The baseline is scikit-image's biharmonic filling."""
    mask = rng.random(clean.shape) < share
    return (
        clean,
        lambda **options: cb.inpaint(clean * ~mask, mask, **options),
        lambda: restoration.inpaint_biharmonic(clean * ~mask, mask),
    )


def enlarge(clean, kernel, factor, rng):
    """The baseline is bicubic interpolation."""
    clean = clean[: len(clean) // factor * factor, : clean.shape[1] // factor * factor]
    small = Downsampling(factor, clean.shape)(clean)
    return clean, lambda **options: cb.super_resolve(small, factor, **options), lambda: bicubic(small, factor)


def frames(clean, kernel, sigma, rng):
    """Sixteen shifted frames, reduced twice. The baseline is their aligned mean, enlarged bicubically."""
    clean = clean[: len(clean) // 2 * 2, : clean.shape[1] // 2 * 2]
    views = [Shift(shift, clean.shape)(clean)[8:-8, 8:-8] for shift in (0, *rng.uniform(-4, 4, (15, 2)))]
    seen = rng.normal([Downsampling(2, view.shape)(view) for view in views], sigma)
    return (
        views[0],
        lambda **options: cb.stack(seen, factor=2, **options),
        lambda: bicubic(cb.stack(seen, method="mean").image, 2),
    )


TASKS = {
    "deblur": (deblur, [2.55]),
    "periodic": (periodic, [2.55, 7.65]),
    "inpaint": (inpaint, [0.5, 0.8]),
    "enlarge": (enlarge, [2, 3]),
    "frames": (frames, [5]),
}


def cases(task, images, kernels, level, every_kernel=False):
    """Image i goes with kernel i, counting round, or with every kernel."""
    for index, image in enumerate(images):
        grey = color.rgb2ycbcr(image / 255)[..., 0] if image.ndim == 3 else image
        for kernel in kernels if every_kernel else [kernels[index % len(kernels)]]:
            yield TASKS[task][0](grey, kernel, level, np.random.default_rng(index))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("folder")
    parser.add_argument("--kernels", type=Path)
    parser.add_argument("--every-kernel", action="store_true")
    parser.add_argument("--images", type=int, help="use only the first so many")
    parser.add_argument("--uncertainty", action="store_true", help="also print the coverage of 90%% intervals")
    options = parser.parse_args()
    kernels = [np.load(path) for path in sorted(options.kernels.iterdir())] if options.kernels else [None]
    for level in TASKS[options.task][1]:
        rows, seconds, pixels = [], 0, 0
        for truth, run, baseline in cases(
            options.task, load(options.folder, options.images), kernels, level, options.every_kernel
        ):
            start = time.process_time()
            found = run(workers=1, uncertainty=options.uncertainty)
            seconds, pixels = seconds + time.process_time() - start, pixels + truth.size
            covered = (
                np.mean((abs(found.image - truth) < 1.645 * found.std)[found.std > 0]) if options.uncertainty else 0
            )
            rows.append((psnr(found.image, truth), psnr(baseline(), truth), covered))
        score, before, covered = np.mean(rows, axis=0)
        cost = seconds / pixels * 1e6
        coverage = f", coverage {covered:.1%}" * options.uncertainty
        print(
            f"{options.task} {level}: {score:.2f} dB, baseline {before:.2f}, {cost:.1f} s/Mpx{coverage}",
            flush=True,
        )


if __name__ == "__main__":
    main()
