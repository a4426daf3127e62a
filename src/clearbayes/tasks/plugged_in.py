"""`restore` with a denoiser as the prior, under any observation model."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from clearbayes.core.source import Source
from clearbayes.core.survey import survey_of
from clearbayes.core.types import Floats
from clearbayes.estimators.denoiser_prior import DenoiserPrior, contrast_of
from clearbayes.estimators.error_maps import resolution_of, simulated_error, unresolved_detail
from clearbayes.estimators.maximum_posterior import climb, starting_point
from clearbayes.estimators.plug_and_play import DataTerm, LinearData, plug_and_play, typical_sigma
from clearbayes.estimators.solving import Solution
from clearbayes.noise.averages import mean
from clearbayes.observation.model import ObservationModel
from clearbayes.tasks.deconvolve import schedule_for


@dataclass(frozen=True, eq=False)
class _AnyData:
    """Pulls by a few steps of L-BFGS, for models that are not linear."""

    views: Floats
    model: ObservationModel

    def scale(self, x: Floats) -> float:
        return 1.0

    def pull(self, x: Floats, precision: Floats | float) -> Floats:
        def density(u: Floats) -> tuple[float, Floats]:
            value, gradient = self.model.log_likelihood_and_gradient(self.views, u)
            return value - float(np.sum(precision * (u - x[0]) ** 2)) / 2, gradient - precision * (u - x[0])

        return climb(density, x[0], 15).image[None]


def with_denoiser(views: Floats, model: ObservationModel, denoiser: Any, axes: str | None, effort: int) -> Solution:
    """Plug and play, with the user's ``denoiser(image, sigma)`` or, if that is None, our own."""
    start = starting_point(views, model)
    source = Source.of(start, axes)
    layout, survey, values = source.layout, survey_of(source, 0), mean(views)
    contrast, known = contrast_of(survey), values[np.isfinite(values)]
    sigma = max(typical_sigma(model.noise, np.nan_to_num(values, nan=known.mean())), 1e-3 * float(known.std())) or 1.0

    at_start = model.expected(start)

    def moved(direction: Floats | float) -> float:
        """How far the observation moves, per unit that the image does."""
        nudge = 0.01 * (contrast or 1)
        return float(np.sqrt(np.mean((model.expected(start + nudge * direction) - at_start) ** 2))) / nudge

    ripple = moved(np.random.default_rng(0).standard_normal(start.shape))
    gain = max(moved(1.0), ripple) or 1.0
    data: DataTerm = _AnyData(views, model)
    if model.linear is not None:
        data = LinearData(
            model.linear,
            np.nan_to_num(values)[None],
            np.isfinite(views).sum(axis=0)[None],
            [model.noise],
            [sigma],
            [np.inf],
            gain,
        )
    own = DenoiserPrior.fit(survey, layout.extent, effort)

    def prior(x: Floats, level: Floats | float, left: int) -> Floats:
        if denoiser is not None:
            return np.asarray(denoiser(x[0], float(np.mean(level))), np.float64)[None]
        result = np.empty_like(start)
        for unit in layout.units():
            levels = layout.arrange(level[unit]).mean(axis=0) if isinstance(level, np.ndarray) else level
            result[unit] = layout.pack(own(layout.arrange(x[0][unit]), levels, left), result[unit])
        return result[None]

    found = plug_and_play(
        data, prior, start[None], schedule_for((ripple / gain) ** 2), contrast, sigma / len(views) ** 0.5 / gain
    )
    return replace(found, image=found.image[0])


def error_of(image: Floats, views: Floats, model: ObservationModel, axes: str | None, solve: Any) -> Floats:
    """What noise does, by simulation, and the detail that too few values or too weak a transfer leave out."""
    letters = Source.of(image, axes).layout.axes
    order = np.argsort([letter not in "SC" for letter in letters], kind="stable")  # maps are pooled over the last axes

    def pooled(values: Floats) -> Floats:
        return np.atleast_2d(values.transpose(order))

    def again(_: Floats, rng: np.random.Generator) -> Floats:
        return pooled(solve(np.array([model.sample(image, rng=rng) + 0 * view for view in views])).image)

    resolution = max(image.size / np.isfinite(views).any(axis=0).sum(), 1) ** 0.5
    if model.linear is not None and (power := model.linear.normal_spectrum) is not None and np.ptp(power):
        sigma = typical_sigma(model.noise, model.expected(image)) / len(views) ** 0.5
        resolution *= resolution_of(power, image.shape, float(image.std()) / (sigma or 1e-30))
    std = np.hypot(simulated_error(pooled(image), again), unresolved_detail(pooled(image), resolution))
    return std.reshape(image.transpose(order).shape).transpose(np.argsort(order))
