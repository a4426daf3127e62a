"""Multivariate scale mixtures fitted to neighbouring wavelet and curvelet coefficients."""

from functools import partial
from typing import Any

import numpy as np

from clearbayes import priors, transforms
from clearbayes.experiments.samples import Samples
from clearbayes.experiments.sheet import Sheet

FAMILIES: dict[Any, str] = {
    priors.BesselK: "blue",
    priors.GeneralisedGaussian: "green",
    priors.Jeffreys: "cyan",
    priors.Normal: "grey",
}


def _contours(pairs: Any, fitted: dict[str, priors.Multivariate], axes: Any) -> None:
    edges = np.linspace(-2.5, 2.5, 26) * pairs.std()
    x = (edges[1:] + edges[:-1]) / 2
    counted = np.histogram2d(pairs[:, 0], pairs[:, 1], edges)[0] / len(pairs) / np.diff(edges)[0] ** 2
    levels = counted.max() * np.array([0.003, 0.03])
    axes.contour(x, x, counted, levels, colors="red", linewidths=0.8)
    for colour, prior in fitted.items():
        axes.contour(
            x,
            x,
            prior.density(np.stack(np.meshgrid(x, x, indexing="ij"), -1), 0.3),
            levels,
            colors=colour,
            linewidths=0.8,
        )


def run(samples: Samples, sheet: Sheet) -> None:
    """Red is the histogram; blue Bessel K, green generalised Gaussian, cyan Jeffreys, and grey Gaussian."""
    image, around = samples.picture(), transforms.Neighbourhood(1)
    for name, transform, band in (("Wavelets", transforms.Wavelets(), 10), ("Curvelets", transforms.Curvelets(), 8)):
        vectors = around.vectors(transform, transform.analyse(image), band)[::2]
        sheet.row(f"{name}: log-likelihood of {vectors.shape[1]} neighbours, nat each")
        for family in FAMILIES:
            prior = priors.Multivariate.fit(vectors[::2], family, 0.1)
            sheet.note(family.__name__, prior.log_density(vectors[1::2], 0.1).mean() / prior.dimension)
        for title, pairs in (("a neighbour", vectors[:, [0, 2]]), ("the parent", vectors[:, [0, -1]])):
            fitted = {colour: priors.Multivariate.fit(pairs[::2], family, 0.1) for family, colour in FAMILIES.items()}
            sheet.draw(f"{name}: with {title}", partial(_contours, pairs, fitted))
