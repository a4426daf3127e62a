"""Scale mixtures fitted to wavelet coefficients, ranked over 100 images, and the Besov relation."""

import numpy as np

from clearbayes import priors, transforms
from clearbayes.experiments.samples import Samples
from clearbayes.experiments.sheet import Sheet

FAMILIES = priors.BesselK, priors.GeneralisedGaussian, priors.AlphaStable, priors.Student, priors.Laplace
WAVELETS = transforms.Wavelets("sym4", 3, margin=0)
ROUNDING = 12**-0.5  # the noise of whole grey levels


def run(samples: Samples, sheet: Sheet) -> None:
    """The best family is the one with the highest likelihood, and so the least Kullback-Leibler divergence."""
    images = [WAVELETS.analyse(image).values for image in samples.pictures(100, 128)]
    sheet.row("Histograms")
    for level, band in ((1, images[0][8]), (2, images[0][5])):
        density, edges = np.histogram(band, 41, (-4 * band.std(), 4 * band.std()))
        x = (edges[1:] + edges[:-1]) / 2
        curves = {
            family.__name__: family.fit(band, ROUNDING).marginal_density(x, np.diff(x)[0] * ROUNDING)
            for family in FAMILIES
        }
        curves["histogram"] = density / band.size / np.diff(edges)
        sheet.plot(f"level {level}", x, curves, yscale="log", ylim=(curves["histogram"].max() / 3000, None))

    def score(family: type[priors.ScaleMixture], band: np.ndarray) -> float:
        return float(np.mean(np.log(family.fit(band, ROUNDING).marginal_density(band, ROUNDING) + 1e-300)))

    scores = np.array([[score(family, bands[5][::2]) for family in FAMILIES] for bands in images])
    losses = scores.max(axis=1, keepdims=True) - scores
    sheet.row("Level 2 of 100 images")
    for family, loss in zip(FAMILIES, losses.T, strict=True):
        sheet.note(f"{family.__name__}: times best", np.sum(loss == 0))
        sheet.note(f"{family.__name__}: median loss, nat", np.median(loss))
    curves = {family.__name__: np.sort(loss) for family, loss in zip(FAMILIES, losses.T, strict=True)}
    sheet.plot("loss to the best family, nat", np.arange(len(images)), curves, xlabel="images", ylim=(0, 0.2))

    sheet.row("Smoothness")
    variances = [np.mean([np.mean(band**2) for band in images[0][start : start + 3]]) for start in (7, 4, 1)]
    sheet.note("decay", decay := priors.besov_decay(variances))
    sheet.note("in Besov spaces up to a smoothness of", decay - 1)

    sheet.row("Estimates of a Bessel K shape of 0.3, under noise")
    draws = [
        priors.BesselK(0.3, 10).sample(4096, rng=seed) + np.random.default_rng(seed + 99).normal(size=4096)
        for seed in range(10)
    ]
    for method in ("likelihood", "em", "cumulants", "characteristic", "quantiles"):
        shapes = np.array([priors.BesselK.fit(y, 1, method).shape for y in draws])  # type: ignore[attr-defined]
        sheet.note(f"{method}: RMS error", np.sqrt(np.mean((shapes - 0.3) ** 2)))
