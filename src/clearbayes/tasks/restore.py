"""The general form: any observation model, with the prior and the loss of the user's choice."""

from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np

from clearbayes.core.errors import InputError, choose
from clearbayes.core.image import Image
from clearbayes.core.layout import result_type
from clearbayes.core.source import Source
from clearbayes.core.threads import using_workers
from clearbayes.core.types import Floats
from clearbayes.estimators.denoiser_prior import DenoiserPrior, contrast_of
from clearbayes.estimators.error_maps import resolution_of, simulated_error, unresolved_detail
from clearbayes.estimators.gaussian_posterior import lmmse
from clearbayes.estimators.maximum_posterior import climb, log_posterior, maximum_a_posteriori, starting_point
from clearbayes.estimators.methods import PRESETS
from clearbayes.estimators.plug_and_play import DataTerm, LinearData, plug_and_play, typical_sigma
from clearbayes.estimators.sampling import metropolis_hastings, posterior_over_examples
from clearbayes.estimators.solving import Solution
from clearbayes.noise.averages import mean, median, mode
from clearbayes.observation.model import ObservationModel
from clearbayes.priors import Examples, GaussianPrior, Penalty
from clearbayes.tasks.deconvolve import schedule_for
from clearbayes.tasks.estimate import Estimate, Origin, recorded

_LOSSES = {
    "squared": attrgetter("mean"),
    "absolute": attrgetter("median"),
    "pixel-errors": attrgetter("marginal_mode"),
    "zero-one": None,
}
Outcome = tuple[Floats, Floats | None, Any]
"""The image, the standard deviation of its error if that is known, and the solver's record."""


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


def _with_denoiser(views: Floats, model: ObservationModel, denoiser: Any, axes: str | None, effort: int) -> Solution:
    start = starting_point(views, model)
    source = Source.of(start, axes)
    layout, survey, values = source.layout, source.survey(0), mean(views)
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


def _error_of(image: Floats, views: Floats, model: ObservationModel, axes: str | None, solve: Any) -> Floats:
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


def _over_examples(views: Floats, model: ObservationModel, prior: Examples, loss: str) -> Outcome:
    found = posterior_over_examples(views, model, prior.images)
    image = np.asarray(prior.images)[found.weights.argmax()]
    if loss != "zero-one":
        image = {"squared": mean, "absolute": median, "pixel-errors": mode}[loss](prior.images, found.weights)
    return image, np.sqrt(found.variance + (found.mean - image) ** 2), found


def _with_density(
    views: Floats, model: ObservationModel, prior: GaussianPrior | Penalty, loss: str, uncertainty: bool
) -> Outcome:
    if isinstance(prior, GaussianPrior) and model.linear is not None and model.is_linear_gaussian:  # every loss agrees
        posterior = lmmse(views, model.linear, model.noise, prior)
        return posterior.mean, np.sqrt(posterior.variance) if uncertainty else None, posterior.solution
    peak, summary = maximum_a_posteriori(views, model, prior), _LOSSES[loss]
    if summary is None and not uncertainty:
        return peak.image, None, peak
    if isinstance(prior, GaussianPrior) and prior.is_singular:
        raise InputError(
            "a low-rank prior has no density to sample under this model; use loss='zero-one' without uncertainty."
        )
    chain = metropolis_hastings(log_posterior(views, model, prior), peak.image, langevin=True, rng=0)
    image = peak.image if summary is None else summary(chain)
    return image, np.sqrt(chain.variance + (chain.mean - image) ** 2), chain


@recorded
def restore(
    observed: Any,
    model: ObservationModel,
    prior: Any = None,
    loss: str = "squared",
    *,
    preset: str = "balanced",
    axes: str | None = None,
    uncertainty: bool = False,
    workers: int | None = None,
) -> Estimate:
    """The estimate that minimises the expected `loss` under ``p(x | y) ~ p(y | x) p(x)``.

    Parameters
    ----------
    observed : array_like
        One observation, or m on a first axis. NaNs are missing.
    model : ObservationModel
        ``p(y | x)``.
    prior : optional
        By default the denoiser, plugged in. Or a Gaussian prior, a penalty or `Examples` from
        `clearbayes.priors`, or any ``denoiser(image, sigma)``.
    loss : {"squared", "absolute", "zero-one", "pixel-errors"}
        These give the posterior mean, the median, the mode (MAP) and each pixel's own mode. With no
        closed form, all but the mode come from a Langevin chain. A denoiser serves only ``squared``.
    axes : str, optional
        Of x, for the denoiser.
    preset, uncertainty, workers
        As in `denoise`.

    Returns
    -------
    Estimate
        ``.details`` is the solver's `Solution`, `Chain` or `WeightedExamples`.
    """
    choose(_LOSSES, loss, "loss")
    if not isinstance(model, ObservationModel):
        raise InputError("model must be an ObservationModel(operator, noise).")
    views, effort = model.views(observed), choose(PRESETS, preset, "preset")
    dtype, views = result_type(views.dtype), views.astype(np.float64)
    with using_workers(workers):
        if isinstance(prior, Examples):
            image, std, details = _over_examples(views, model, prior, loss)
        elif isinstance(prior, GaussianPrior | Penalty):
            image, std, details = _with_density(views, model, prior, loss, uncertainty)
        elif loss == "squared" and (prior is None or callable(prior)):
            solve = partial(_with_denoiser, model=model, denoiser=prior, axes=axes, effort=effort)
            details = solve(views)
            image, std = details.image, _error_of(details.image, views, model, axes, solve) if uncertainty else None
        else:
            raise InputError(
                f"loss={loss!r} needs a prior from clearbayes.priors; a denoiser gives only the posterior mean."
            )
    notes = (
        () if getattr(details, "converged", True) else ("the solver did not converge; the result is its last state",)
    )
    return Estimate(
        image.astype(dtype),
        model.noise,
        std.astype(dtype) if uncertainty and std is not None else None,
        notes,
        details,
        axes,
        origin=Origin(Image(views[0], axes if views[0].shape == image.shape else None), expected=model.expected(image)),
    )
