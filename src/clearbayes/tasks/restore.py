"""The general form: any observation model, with the prior and the loss of the user's choice."""

from dataclasses import replace
from operator import attrgetter
from typing import Any

import numpy as np

from clearbayes.core.errors import InputError, choose
from clearbayes.core.image import Image
from clearbayes.core.layout import result_type
from clearbayes.core.source import Source
from clearbayes.core.threads import using_workers
from clearbayes.core.types import Floats
from clearbayes.estimators.any_prior import prior_builder
from clearbayes.estimators.gaussian_posterior import lmmse
from clearbayes.estimators.inverse.channel import LARGEST_MISFIT, Settings, verdict_notes
from clearbayes.estimators.inverse.solver import Restoration, stencil_on_planes, verified
from clearbayes.estimators.inverse.whole import data_of, solve_views, with_law
from clearbayes.estimators.maximum_posterior import log_posterior, maximum_a_posteriori
from clearbayes.estimators.methods import PRESETS
from clearbayes.estimators.sampling import metropolis_hastings, posterior_over_examples
from clearbayes.estimators.solving import Solution
from clearbayes.noise.averages import mean, median, mode
from clearbayes.noise.law import Seed
from clearbayes.observation.model import ObservationModel, joined, parts_of
from clearbayes.operators.base import Operator, check_adjoint
from clearbayes.priors import Examples, GaussianPrior, Penalty
from clearbayes.tasks.blur import can_test_under, objection_to
from clearbayes.tasks.denoise import denoise
from clearbayes.tasks.estimate import Estimate, Origin, recorded

_LOSSES = {
    "squared": attrgetter("mean"),
    "absolute": attrgetter("median"),
    "pixel-errors": attrgetter("marginal_mode"),
    "zero-one": None,
}
_MOST_ITERATIONS = 2000
Outcome = tuple[Floats, Floats | None, Any]
"""The image, the standard deviation of its error if that is known, and the solver's record."""


def _over_examples(views: Floats, model: ObservationModel, prior: Examples, loss: str) -> Outcome:
    found = posterior_over_examples(views, model, prior.images)
    image = np.asarray(prior.images)[found.weights.argmax()]
    if loss != "zero-one":
        image = {"squared": mean, "absolute": median, "pixel-errors": mode}[loss](prior.images, found.weights)
    return image, np.sqrt(found.variance + (found.mean - image) ** 2), found


def _with_density(
    views: Floats, model: ObservationModel, prior: GaussianPrior | Penalty, loss: str, settings: Settings, **chain: Any
) -> Outcome:
    if isinstance(prior, GaussianPrior) and model.linear is not None and model.is_linear_gaussian:  # every loss agrees
        posterior = lmmse(views, model.linear, model.noise, prior)
        return posterior.mean, np.sqrt(posterior.variance) if settings.uncertainty else None, posterior.solution
    peak = maximum_a_posteriori(views, model, prior, start=settings.start, most=settings.iterations or _MOST_ITERATIONS)
    if (summary := _LOSSES[loss]) is None and not settings.uncertainty:
        return peak.image, None, peak
    if isinstance(prior, GaussianPrior) and prior.is_singular:
        raise InputError(
            "a low-rank prior has no density to sample under this model; use loss='zero-one' without uncertainty."
        )
    samples = metropolis_hastings(log_posterior(views, model, prior), peak.image, langevin=True, **chain)
    image = peak.image if summary is None else summary(samples)
    return image, np.sqrt(samples.variance + (samples.mean - image) ** 2), samples


def _explicit(
    views: Floats, model: ObservationModel, prior: Any, loss: str, settings: Settings, **chain: Any
) -> tuple[Restoration, Any]:
    """Under a prior whose posterior can be written down: the estimate for any loss, and the solver's record."""
    (model, notes), views = with_law(views, model), views.astype(np.float64)
    if prior.shape and not np.array_equal(prior.shape, model.operator.in_shape[-len(prior.shape) :]):
        raise InputError(f"the prior is for the shape {prior.shape}, but the model takes {model.operator.in_shape}.")
    if isinstance(prior, Examples):
        image, std, details = _over_examples(views, model, prior, loss)
    else:
        image, std, details = _with_density(views, model, prior, loss, settings, **chain)
    misfit, settled = data_of(views, model).misfit(image[None]), getattr(details, "converged", True)
    if isinstance(details, Solution):
        details = replace(details, converged=settled and misfit <= LARGEST_MISFIT, misfit=misfit)
    return Restoration(Solution(image), std, model.noise, (*notes, *verdict_notes(settled, misfit))), details


def _only_noisy(views: Floats, model: ObservationModel) -> bool:
    """Whether there is one whole view, of x itself."""
    stencil = model.linear.stencil if model.linear and model.linear.unobserved is None else None
    return bool(stencil and not stencil.blurs and max(stencil.factors) == 1 == len(views) and np.isfinite(views).all())


def _denoised(view: Floats, model: ObservationModel, **options: Any) -> Restoration:
    """One pass of the prior solves that problem, so only the verdict is left for the solver."""
    found = denoise(view, model.noise, **options)
    verdict = verified(Source.of(view, found.axes), replace(model, noise=found.noise), found.image)
    return replace(verdict, std=found.std, notes=(*found.notes, *verdict.notes))


def _contradiction(views: Floats, model: ObservationModel, axes: str | None) -> str | None:
    """What the first view has against the model's PSF, if it is a blur."""
    stencil = model.linear.stencil if model.linear else None
    if not (stencil and stencil.blurs and max(stencil.factors) == 1 and can_test_under(model.noise)):
        return None
    source = Source.of(views[0], axes)
    local = stencil_on_planes(model, source.layout)
    return objection_to(source, local.psf / local.psf.sum()) if local else None


def _checked_start(start: Any, shape: tuple[int, ...], is_complex: bool) -> Floats | None:
    if start is None:
        return None
    start = np.asarray(start)
    if start.shape != shape or start.dtype.kind not in "iuf" + "c" * is_complex or not np.isfinite(start).all():
        raise InputError(f"start has the shape {start.shape} and type {start.dtype}; pass a finite image of {shape}.")
    return (parts_of(start) if is_complex else start).astype(np.float64)


@recorded
def restore(
    observed: Any,
    model: ObservationModel,
    prior: Any = None,
    loss: str = "squared",
    *,
    start: Any = None,
    iterations: int | None = None,
    chain_length: int = 4000,
    rng: Seed = 0,
    preset: str = "balanced",
    axes: str | None = None,
    uncertainty: bool = False,
    workers: int | None = None,
) -> Estimate:
    """The estimate that minimises the expected `loss` under ``p(x | y) ~ p(y | x) p(x)``.

    Parameters
    ----------
    observed : array_like
        One observation, or m on a first axis; real or complex. NaNs are missing.
    model : ObservationModel
        ``p(y | x)``. If it has no noise law, one is estimated.
    prior : optional
        As in `denoise`. A Gaussian prior, a penalty or `Examples` applies to x as a whole, over all of its axes.
    loss : {"squared", "absolute", "zero-one", "pixel-errors"}
        These give the posterior mean, the median, the mode (MAP) and each pixel's own mode. With no
        closed form, all but the mode come from a Langevin chain. A denoiser can only give ``squared``; under a
        scale mixture, the loss is that of each wavelet coefficient.
    start : array_like, optional
        The first estimate of x. By default it comes from the data.
    iterations : int, optional
        With a denoiser, the number of rounds; for a mode, the most steps. By default the preset decides.
    chain_length : int
        The number of steps of a Langevin chain. Half as many again are run first, as burn-in.
    rng : numpy.random.Generator or int, optional
        The chain's source of randomness, or its seed.
    axes : str, optional
        The axes of x, as in `denoise`.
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
    if isinstance(model.operator, Operator) and model.operator.stencil is None:
        check_adjoint(model.operator)
    shape, complex_data = model.operator.in_shape, np.iscomplexobj(observed)
    model, views = model.in_parts(observed) if complex_data else (model, model.views(observed))
    is_complex = model.operator.in_shape != shape
    start = _checked_start(start, shape, is_complex)
    settings = Settings(None, choose(PRESETS, preset, "preset"), uncertainty, workers, False, start, iterations)
    with using_workers(workers, max(views[0].size, int(np.prod(shape)))):
        if isinstance(prior, Examples | GaussianPrior | Penalty) and not is_complex:
            found, details = _explicit(views, model, prior, loss, settings, steps=chain_length, rng=rng)
        elif _only_noisy(views, model) and (loss, iterations) == ("squared", None) and start is None:
            found = _denoised(views[0], model, prior=prior, preset=preset, axes=axes, uncertainty=uncertainty)
            details = found.solution
        else:
            layout = Source.of(np.broadcast_to(views.dtype.type(0), shape), axes).layout
            found = solve_views(views, model, layout, replace(settings, prior=prior_builder(prior, layout, loss)))
            details = found.solution
    if cause := _contradiction(views, model, axes):
        found = replace(found, notes=(*found.notes, f"did not converge: {cause}"))
        details = replace(details, converged=False) if isinstance(details, Solution) else details
    dtype, image = result_type(views.dtype), found.solution.image
    expected = replace(model, noise=found.law).expected(image)
    std = None if found.std is None or not uncertainty else np.hypot(*found.std) if is_complex else found.std
    origin = Origin(Image(views[0], axes if views[0].shape == shape else None), expected=expected)
    return Estimate(
        joined(image.astype(dtype)) if is_complex else image.astype(dtype, copy=False),
        found.law,
        None if std is None else std.astype(dtype),
        found.notes,
        details,
        axes,
        origin=None if is_complex else origin,
    )
