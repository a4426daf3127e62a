"""Wavelets and local cosines combined at each pixel, with their maps of weights."""

from typing import Any

import numpy as np

import clearbayes as cb
from clearbayes import priors, transforms
from clearbayes.estimators import Combination, JointBayes, Shrinkage
from clearbayes.estimators.risk import psnr
from clearbayes.experiments.samples import Samples
from clearbayes.experiments.sheet import Sheet


def _compare(
    sheet: Sheet, clean: Any, noisy: Any, sigma: float, bases: list[Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    parts = [Shrinkage(basis) for basis in bases]
    found = {name: part.denoise(noisy, sigma) for name, part in zip(("wavelets", "cosines"), parts, strict=True)}
    weights = {}
    found["average"] = (found["wavelets"] + found["cosines"]) / 2
    for name, weighing in (("P(transform | y)", "posterior"), ("pooled SURE", "sure")):
        found[name], (weights[name], _) = Combination(parts, weighing).denoise_with_weights(noisy, sigma)
    for name, image in {"noisy": noisy, **found}.items():
        sheet.note(f"{name}, dB", psnr(image, clean, 255 if clean.ndim == 2 else np.ptp(clean)))
    return found, weights


def run(samples: Samples, sheet: Sheet) -> None:
    """One pixel says little about which transform suits it; a window of them says more."""
    t = np.arange(4096)
    wave = np.sin(0.12 * t) * (t >= 2048)
    signals = {
        "Steps, then a sine": 2.0 * (t // 170 % 2) * (t < 2048) + wave,
        "Spikes on a sine": 5.0 * (t % 190 == 90) + wave,
    }
    for name, clean in signals.items():
        sigma = float(np.ptp(clean) * 10 ** (-15.25 / 20))
        noisy = cb.noise.Gaussian(sigma).sample(clean, rng=0)
        sheet.row(f"{name}, in frames")
        _compare(
            sheet, clean, noisy, sigma, [transforms.UndecimatedWavelets("haar", 6), transforms.LocalCosines(64, 8)]
        )
        sheet.row(f"{name}, in bases")
        found, weights = _compare(
            sheet, clean, noisy, sigma, [transforms.Wavelets("haar", 6), transforms.LocalCosines(64, 64)]
        )
        for key in ("wavelets", "cosines", "pooled SURE"):
            sheet.plot(key, t[1600:2300], {key: found[key][1600:2300]})
        sheet.plot("the wavelets' weight", t, weights, ylim=(0, 1))

    clean = samples.picture().copy()
    right = clean[:, clean.shape[1] // 2 :]
    right[:] = 0.7 * right + 38 + 35 * np.sin(np.add(*np.indices(right.shape)))
    for sigma in (24, 40):
        noisy = cb.noise.Gaussian(sigma).sample(clean, rng=0)
        sheet.row(f"An image with stripes on one half, in bases, sigma {sigma}")
        found, weights = _compare(sheet, clean, noisy, sigma, [transforms.Wavelets(), transforms.LocalCosines(16, 16)])
        sheet.show("P(transform | y)", found["P(transform | y)"], clean)
        for name, weight in weights.items():
            sheet.show(f"wavelets by {name}", weight, limits=(0, 1))
        undecimated = Shrinkage(transforms.UndecimatedWavelets(), JointBayes(priors.BesselK))
        sheet.note("multivariate Bessel K, undecimated, dB", psnr(undecimated.denoise(noisy, sigma), clean))
        sheet.show("the same on curvelets", cb.denoise(noisy, sigma, method="curvelet"), clean)
