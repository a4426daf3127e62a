"""The general form: any observation model, with the prior and the loss of the user's choice."""

from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np

from clearbayes.core.errors import InputError, choose
from clearbayes.core.image import Image
from clearbayes.core.layout import result_type
from clearbayes.core.threads import using_workers
from clearbayes.core.types import Floats
from clearbayes.estimators.gaussian_posterior import lmmse
from clearbayes.estimators.maximum_posterior import log_posterior, maximum_a_posteriori
from clearbayes.estimators.methods import PRESETS
from clearbayes.estimators.sampling import metropolis_hastings, posterior_over_examples
from clearbayes.noise.averages import mean, median, mode
from clearbayes.observation.model import ObservationModel
from clearbayes.priors import Examples, GaussianPrior, Penalty
from clearbayes.tasks.estimate import Estimate, Origin, recorded
from clearbayes.tasks.plugged_in import error_of, with_denoiser

_LOSSES = {
    "squared": attrgetter("mean"),
    "absolute": attrgetter("median"),
    "pixel-errors": attrgetter("marginal_mode"),
    "zero-one": None,
}
Outcome = tuple[Floats, Floats | None, Any]
"""The image, the standard deviation of its error if that is known, and the solver's record."""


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
            solve = partial(with_denoiser, model=model, denoiser=prior, axes=axes, effort=effort)
            details = solve(views)
            image, std = details.image, error_of(details.image, views, model, axes, solve) if uncertainty else None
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
