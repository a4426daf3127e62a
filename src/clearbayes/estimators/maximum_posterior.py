"""The most probable image under any likelihood and a convex prior."""

from collections.abc import Callable
from typing import Any

import numpy as np

from clearbayes.core.types import Floats
from clearbayes.estimators.solving import Solution, conjugate_gradients
from clearbayes.noise.averages import median
from clearbayes.observation.model import ObservationModel
from clearbayes.operators.base import Operator
from clearbayes.priors.gaussian import GaussianPrior
from clearbayes.priors.penalties import Penalty

LogDensity = Callable[[Floats], tuple[float, Floats]]
"""Gives the log of a density, up to a constant, and its gradient."""


def starting_point(views: Floats, model: ObservationModel) -> Floats:
    """A rough image that explains the observation: a constant, and a few steps of least squares."""
    operator, typical = model.operator, median(views).astype(np.float64)
    if not isinstance(operator, Operator):
        return (
            np.nan_to_num(typical, nan=float(np.nanmean(typical)))
            if operator.in_shape == operator.out_shape
            else np.ones(operator.in_shape)
        )
    seen, values = np.isfinite(typical), np.nan_to_num(typical)
    flat = operator(np.ones(operator.in_shape)) * seen
    level = np.sum(flat * values) / (np.sum(flat**2) or 1)
    return (
        level
        + conjugate_gradients(
            lambda x: operator.adjoint(operator(x) * seen), operator.adjoint(values - level * flat), most=4
        ).image
    )


def climb(log_density: LogDensity, start: Floats, most: int) -> Solution:
    """Maximise a smooth density by L-BFGS, in units of the start's size so that the image's own do not matter."""
    from scipy.optimize import minimize

    unit = float(np.std(start)) or float(np.mean(abs(start))) or 1.0

    def cost(x: Floats) -> tuple[float, Floats]:
        value, gradient = log_density(x.reshape(start.shape) * unit)
        return -value, -unit * gradient.ravel()

    found = minimize(
        cost, start.ravel() / unit, jac=True, method="L-BFGS-B", options={"maxiter": most, "ftol": 1e-14, "gtol": 1e-9}
    )
    return Solution(found.x.reshape(start.shape) * unit, found.status != 1, found.nit)


def log_posterior(views: Floats, model: ObservationModel, prior: GaussianPrior | Penalty) -> LogDensity:
    """The sum of the log-likelihood and the log prior."""

    def evaluate(x: Floats) -> tuple[float, Floats]:
        (data, pull), (belief, push) = model.log_likelihood_and_gradient(views, x), prior.log_density_and_gradient(x)
        return data + belief, pull + push

    return evaluate


def _fista(likelihood: LogDensity, prior: Penalty, start: Floats, most: int) -> Solution:
    """Accelerated proximal gradient steps, with backtracking and restarts."""
    memory: dict[str, Floats] = {}
    x = ahead = start
    size, pace = float(np.std(start)) or 1.0, 1.0
    step = size / (float(np.sqrt(np.mean(likelihood(start + size)[1] ** 2))) or 1) * 4
    for done in range(1, most + 1):
        value, gradient = likelihood(ahead)
        for _ in range(60):
            moved: Any = prior.proximal(ahead + step * gradient, step, memory)
            gap = moved - ahead
            if likelihood(moved)[0] >= value + np.sum(gradient * gap) - np.sum(gap**2) / (2 * step) - 1e-12 * abs(
                value
            ):
                break
            step /= 2
        pace = 1.0 if np.sum(gap * (moved - x)) < 0 else pace
        next_pace = (1 + (1 + 4 * pace**2) ** 0.5) / 2
        ahead, x, pace = moved + (pace - 1) / next_pace * (moved - x), moved, next_pace
        if np.sqrt(np.mean(gap**2)) < 1e-6 * size:
            return Solution(x, True, done)
    return Solution(x, False, most)


def maximum_a_posteriori(
    observed: Any, model: ObservationModel, prior: GaussianPrior | Penalty, *, start: Any = None, most: int = 2000
) -> Solution:
    """The x that maximises ``log p(y | x) + log p(x)``; a local maximum if the likelihood has several.

    Parameters
    ----------
    observed : array_like
        One view, or m on a first axis.
    model : ObservationModel
        Any.
    prior : GaussianPrior or Penalty
        Smooth ones are climbed by L-BFGS, and l1 and total variation by FISTA.
    start : array_like, optional
        By default a rough least-squares fit.
    most : int
        Iterations.
    """
    views = model.views(observed).astype(np.float64)
    start = starting_point(views, model) if start is None else np.asarray(start, np.float64)
    if isinstance(prior, GaussianPrior) and prior.is_singular:  # climb in whitened coordinates, which stay in its span

        def whitened(u: Floats) -> tuple[float, Floats]:
            value, gradient = model.log_likelihood_and_gradient(views, prior.mean + prior.covariance_power(u, 0.5))
            return value - float(np.sum(u**2)) / 2, prior.covariance_power(gradient, 0.5) - u

        found = climb(whitened, np.zeros_like(start), most)
        return Solution(prior.mean + prior.covariance_power(found.image, 0.5), found.converged, found.iterations)
    if isinstance(prior, Penalty) and prior.proximal(start, 0, {}) is not None:
        return _fista(lambda x: model.log_likelihood_and_gradient(views, x), prior, start, most)
    return climb(log_posterior(views, model, prior), start, most)
