"""Blind denoising under each law, beside bm3d told the law: python benchmarks/real_noise.py FOLDER

With --pairs, FOLDER holds real noisy images and their truths: ``noisy/X`` with ``truth/X``, or
``X_real`` with ``X_mean``. The protocol is that of denoise.py.

With --network FILE.py:NAME too, that ``function(image, sigma)`` is run as the prior, with no settings. It is
also run alone: with scikit-image's estimate of sigma, and with the true error's standard deviation.
"""

import argparse
import runpy
from pathlib import Path

import numpy as np
import peers
from denoise import load, measure, ours, psnr
from scipy import ndimage
from skimage.restoration import estimate_sigma

import clearbayes as cb
from clearbayes.noise import Composite, Correlated, Gamma, Gaussian, Poisson
from clearbayes.noise.correlated import resample_spectrum

CASES = {
    "white": (Gaussian(25), 255),
    **{f"poisson-{peak}": (Poisson(), peak) for peak in (1, 4, 30)},
    **{f"speckle-{looks}": (Gamma(looks), 255) for looks in (1, 4)},
    "blurred": (Correlated.from_kernel(ndimage.gaussian_filter(np.pad([[1.0]], 4), 0.8), 25), 255),
    "1/f": (Correlated.power_law(25), 255),
    "impulse": (Composite(Gaussian(10), impulses=0.2), 255),
}


def bm3d_told(law, noisy):
    """bm3d with the true spectrum, or on the stabilised image with the exact unbiased inverse."""
    if isinstance(law, Correlated):
        return peers.bm3d(noisy, resample_spectrum(law.psd, noisy.shape) * noisy.size)
    stabilised = law.stabilise(noisy)
    low, scale = stabilised.min(), 255 / np.ptp(stabilised)
    return law.unstabilise(peers.bm3d((stabilised - low) * scale, scale) / scale + low)


def simulated(clean, names, with_peer):
    for name in names:
        law, peak = CASES[name]
        truths = [np.maximum(image, 1 if isinstance(law, Gamma) else 0) * peak / 255 for image in clean]
        noisy = [law.sample(truth, rng=index) for index, truth in enumerate(truths)]
        runs = {"blind": lambda image: ours(image, None), "told": lambda image, law=law: ours(image, law)}
        if with_peer and not isinstance(law, Composite):
            runs["bm3d, told"] = lambda image, law=law: bm3d_told(law, image)
        for label, run in runs.items():
            score, cost, flux = measure(run, noisy, truths, peak)
            print(f"{name:11} {label:11} {score:6.2f} dB {cost:7.2f} s/Mpx  mean {flux - 1:+.1%}", flush=True)


def function_in(text):
    """The function that ``FILE.py:NAME`` names."""
    path, _, name = text.rpartition(":")
    return runpy.run_path(path)[name]


def real(folder, network):
    pairs = [(path, folder / "truth" / path.name) for path in sorted(folder.glob("noisy/*"))]
    pairs += [(path, path.with_name(path.name.replace("_real", "_mean"))) for path in sorted(folder.glob("*_real.*"))]
    runs, scores = {"default": lambda noisy, truth: ours(noisy, None)}, {}
    if network:
        runs["network as the prior"] = lambda noisy, truth: ours(noisy, None, prior=network)
        runs["network, sigma estimated"] = lambda noisy, truth: network(
            noisy, estimate_sigma(noisy, True, channel_axis=2 if noisy.ndim == 3 else None)
        )
        runs["network, true sigma"] = lambda noisy, truth: network(noisy, np.std(noisy - truth))
    for paths in pairs:
        noisy, truth = (cb.read(path).data for path in paths)
        for name, run in runs.items():
            row = [psnr(image, truth.astype(float)) for image in (noisy, run(noisy, truth.astype(float)))]
            scores.setdefault(("grey" if noisy.ndim == 2 else "colour", name), []).append(row)
    for (kind, name), rows in scores.items():
        (before, after), least = np.mean(rows, axis=0), np.diff(rows).min()
        print(f"{len(rows)} {kind} pairs, {name}: {before:.2f} -> {after:.2f} dB; least gain {least:.2f} dB")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--pairs", action="store_true")
    parser.add_argument("--network", type=function_in, metavar="FILE.py:NAME")
    parser.add_argument("--peer", action="store_true", help="also run bm3d, which takes minutes")
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--images", type=int, help="use only the first so many")
    options = parser.parse_args()
    if options.pairs:
        real(options.folder, options.network)
    else:
        simulated(load(options.folder, options.images), options.only, options.peer)


if __name__ == "__main__":
    main()
