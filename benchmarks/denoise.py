"""Quality and speed beside the peers: python benchmarks/denoise.py FOLDER

Images are floats in 0..255. The i-th in sorted order gets noise from ``default_rng(i)``, not
clipped; PSNR is that of the result clipped to 0..255. Time is processor seconds per megapixel on
one thread, after one warm-up call. Peers that are not installed are left out.
"""

import argparse
import time
from functools import partial
from pathlib import Path

import numpy as np
import peers
from PIL import Image

import clearbayes as cb
from clearbayes.estimators.methods import METHODS


def ours(noisy, sigma, **options):
    return cb.denoise(noisy, sigma, workers=1, **options).image


DENOISERS = {
    "fast": partial(ours, preset="fast"),
    "balanced": ours,
    "best": partial(ours, preset="best"),
    "balanced, blind": lambda noisy, sigma: ours(noisy, None),
    "nlbayes balanced": partial(ours, method="nlbayes"),
    "nlbayes best": partial(ours, method="nlbayes", preset="best"),
    **{name: partial(ours, method=name) for name in ("nlmeans", "wavelet", "gsm", "curvelet", "combined")},
    **{name: partial(ours, method=name) for name in METHODS if name.startswith("published-")},
    "cycle spins": peers.cycle_spins,
    "bm3dcpu step 4": peers.bm3dcpu_step_4,
    "bm3dcpu step 3": peers.bm3dcpu_step_3,
    "bm3d": peers.bm3d,
    "ffdnet": peers.ffdnet,
}


def load(folder, count=None):
    return [np.asarray(Image.open(path), float) for path in sorted(Path(folder).iterdir())[:count]]


def psnr(estimate, clean, peak=255):
    return 10 * np.log10(peak**2 / np.mean((np.clip(estimate, 0, peak) - clean) ** 2))


def measure(run, noisy, clean, peak=255):
    """The mean PSNR, the processor seconds per megapixel, and the mean result over the mean truth."""
    run(noisy[0][:96, :96])
    start = time.process_time()
    results = [run(image) for image in noisy]
    cost = (time.process_time() - start) / sum(image.shape[0] * image.shape[1] for image in clean) * 1e6
    pairs = list(zip(results, clean, strict=True))
    return (
        np.mean([psnr(*pair, peak) for pair in pairs]),
        cost,
        np.mean([result.mean() / truth.mean() for result, truth in pairs]),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="clean 8-bit images")
    parser.add_argument("--sigma", type=float, nargs="+", default=[25])
    parser.add_argument("--only", nargs="+", choices=DENOISERS, default=list(DENOISERS))
    parser.add_argument("--images", type=int, help="use only the first so many")
    options = parser.parse_args()
    clean = load(options.folder, options.images)
    for sigma in options.sigma:
        noisy = [
            image + np.random.default_rng(index).normal(0, sigma, image.shape) for index, image in enumerate(clean)
        ]
        for name in options.only:
            try:
                score, cost, _ = measure(partial(DENOISERS[name], sigma=sigma), noisy, clean)
            except ModuleNotFoundError as error:
                print(f"sigma {sigma:<4g} {name:32} needs {error.name}")
            except FileNotFoundError as error:
                print(f"sigma {sigma:<4g} {name:32} needs {error.filename}")
            else:
                print(f"sigma {sigma:<4g} {name:32} {score:6.2f} dB {cost:8.3f} s/Mpx", flush=True)


if __name__ == "__main__":
    main()
