"""Wavelets and local cosines combined at each pixel, with their maps of weights."""

from typing import Any

import numpy as np

import clearbayes as cb
from clearbayes import transforms
from clearbayes.estimators import ClosedFormBesselK, Combination, Shrinkage
from clearbayes.estimators.risk import psnr
from clearbayes.experiments.samples import Samples
from clearbayes.experiments.sheet import Sheet


def _compare(
    sheet: Sheet, clean: Any, noisy: Any, sigma: float, bases: list[Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Each transform alone, and three blends."""
    parts = [Shrinkage(basis, ClosedFormBesselK()) for basis in bases]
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

    striped = samples.picture().copy()
    right = striped[:, striped.shape[1] // 2 :]
    right[:] = 0.7 * right + 38 + 35 * np.sin(np.add(*np.indices(right.shape)))
    for name, clean, sigma in (("Stripes on one half", striped, 24), ("The picture", samples.picture(512), 40)):
        noisy = cb.noise.Gaussian(sigma).sample(clean, rng=0)
        sheet.row(f"{name}, in bases, sigma {sigma}")
        found, weights = _compare(sheet, clean, noisy, sigma, [transforms.Wavelets(), transforms.LocalCosines(16, 16)])
        sheet.show("P(transform | y)", found["P(transform | y)"], clean)
        for rule, weight in weights.items():
            sheet.show(f"wavelets by {rule}", weight, limits=(0, 1))
        for method in ("published-multivariate", "published-multivariate-curvelet"):
            sheet.show(method.removeprefix("published-"), cb.denoise(noisy, sigma, method=method), clean)
