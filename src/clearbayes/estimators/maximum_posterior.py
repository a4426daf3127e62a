"""The most probable image under any likelihood and a convex prior."""

from functools import partial
from typing import Any

import numpy as np

from clearbayes.core.types import Floats
from clearbayes.estimators.solving import LogDensity, Solution, backtracked, conjugate_gradients, proximal_ascent
from clearbayes.noise.averages import median
from clearbayes.observation.model import ObservationModel
from clearbayes.priors.gaussian import GaussianPrior
from clearbayes.priors.penalties import Penalty

_LEVELS = np.append(10.0 ** np.arange(-9, 9, 0.25), 0)
_GAUSS_NEWTON_STEPS = 10


def starting_point(views: Floats, model: ObservationModel) -> Floats:
    """A rough image that explains the observation: the best constant, and a few steps of least squares."""
    typical, ones = median(views).astype(np.float64), np.ones(model.operator.in_shape)
    seen, values = np.isfinite(typical), np.nan_to_num(typical)

    def cost(x: Floats) -> float:
        return float(np.nan_to_num(np.sum((model.noiseless(x) - values) ** 2, where=seen), nan=np.inf))

    def step(x: Floats) -> Floats:
        jacobian = model.jacobian(x)
        target = jacobian.adjoint((values - model.noiseless(x)) * seen)
        return conjugate_gradients(lambda u: jacobian.adjoint(jacobian(u) * seen), target, most=4).image

    if model.linear is not None:
        flat = model.linear(ones) * seen
        x = ones * np.sum(flat * values) / (np.sum(flat**2) or 1)
        return x + step(x)
    with np.errstate(all="ignore"):  # most levels are far outside the model's domain
        x = min((level * ones for level in _LEVELS), key=cost)
    for _ in range(_GAUSS_NEWTON_STEPS):
        x = backtracked(cost, x, step(x))
    return x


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
        (data, pull), (density, push) = model.log_likelihood_and_gradient(views, x), prior.log_density_and_gradient(x)
        return data + density, pull + push

    return evaluate


def maximum_a_posteriori(
    observed: Any, model: ObservationModel, prior: GaussianPrior | Penalty, *, start: Any = None, most: int = 2000
) -> Solution:
    """The x that maximises ``log p(y | x) + log p(x)``; a local maximum if the likelihood has several.

    Parameters
    ----------
    observed : array_like
        One view, or m on a first axis.
    model : ObservationModel
        Linear or not, with any noise law.
    prior : GaussianPrior or Penalty
        Smooth ones are climbed by L-BFGS, and l1 and total variation by FISTA.
    start : array_like, optional
        By default a rough least-squares fit.
    most : int
        The largest number of iterations.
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
        likelihood, proximal = partial(model.log_likelihood_and_gradient, views), partial(prior.proximal, memory={})
        return proximal_ascent(likelihood, proximal, start, most, tolerance=4e-6 * (float(np.std(start)) or 1.0))
    return climb(log_posterior(views, model, prior), start, most)
