"""The observation model: operator, sensor response, noise and missing data."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from clearbayes.core.errors import InputError
from clearbayes.core.types import Floats
from clearbayes.noise.averages import as_views
from clearbayes.noise.gaussian import as_law
from clearbayes.noise.law import Seed
from clearbayes.observation.response import Response
from clearbayes.operators.base import Operator, Shape


@dataclass(frozen=True)
class NonLinear:
    """Any differentiable map, with ``pull_back(x, v)``, its vector-Jacobian product ``J(x).T v``."""

    function: Callable[[Floats], Floats]
    pull_back: Callable[[Floats, Floats], Floats]
    in_shape: Shape
    out_shape: Shape

    def __call__(self, x: Floats) -> Floats:
        """Apply the map."""
        return self.function(x)


@dataclass(frozen=True, eq=False)
class ObservationModel:
    """``Y = M[response(B X) (.) noise]``.

    Parameters
    ----------
    operator : Operator or NonLinear
        B.
    noise : NoiseLaw or float
        A law, or a Gaussian sigma in the observation's units.
    response : Response, optional
        Applied to each value before the noise, such as `GammaCurve` or `Saturation`.
    missing : array_like of bool, optional
        True where nothing is observed. NaNs in an observation are missing too.
    """

    operator: Operator | NonLinear
    noise: Any
    response: Response | None = None
    missing: Any = None

    def __post_init__(self) -> None:
        if not isinstance(self.operator, Operator | NonLinear):
            raise InputError(
                "operator must come from clearbayes.operators; wrap a matrix in Matrix, or a function in NonLinear."
            )
        object.__setattr__(self, "noise", as_law(self.noise))
        if self.missing is not None and np.shape(self.missing) != self.operator.out_shape:
            raise InputError(
                f"missing has the shape {np.shape(self.missing)}; the operator gives {self.operator.out_shape}."
            )

    @property
    def linear(self) -> Operator | None:
        """The operator, if the expected observation is linear in x."""
        return self.operator if isinstance(self.operator, Operator) and self.response is None else None

    @property
    def is_linear_gaussian(self) -> bool:
        """Whether a Gaussian prior gives a Gaussian posterior."""
        return self.linear is not None and self.noise.is_gaussian

    def expected(self, clean: Floats) -> Floats:
        """``response(B x)``, kept within what the law allows."""
        light = self.operator(clean)
        return self._allowed(light if self.response is None else self.response(light))

    def _allowed(self, values: Floats) -> Floats:
        least = self.noise.least_clean
        return (
            values
            if least == -np.inf
            else np.maximum(values, least + 1e-6 * (float(np.mean(abs(values - least))) or 1))
        )

    def sample(self, clean: Any, *, rng: Seed = None) -> Floats:
        """Simulate an observation, with NaN where it is missing."""
        observed = self.noise.sample(self.expected(np.asarray(clean, np.float64)), rng=rng)
        return observed if self.missing is None else np.where(self.missing, np.nan, observed)

    def views(self, observed: Any) -> Floats:
        """An observation, or several on a first axis, as (m, *out_shape) with NaN where missing."""
        views, shape = as_views(observed), self.operator.out_shape
        if shape not in (views.shape, views.shape[1:]):
            raise InputError(f"the observation has the shape {views.shape}, but the model gives {shape}.")
        views = np.where(
            np.isfinite(views) & (True if self.missing is None else ~np.asarray(self.missing, bool)), views, np.nan
        )
        if np.isnan(views).all():
            raise InputError("every observed value is missing; there is nothing to restore from.")
        self.noise.check(views)
        return views.reshape(-1, *shape)

    def _terms(self, term: Callable[[Floats, Floats], Floats], views: Floats, expected: Floats) -> Floats:
        missing = np.isnan(views)
        return np.sum(
            [
                np.where(gaps, 0, term(np.where(gaps, expected, view), expected))
                for view, gaps in zip(views, missing, strict=True)
            ],
            axis=0,
        )

    def _total(self, views: Floats, expected: Floats) -> float:
        # The terms of correlated noise are not pixels, so a missing value counts as a residual of 0.
        if self.noise.is_gaussian and self.noise.spectrum is not None:
            return float(
                self.noise.log_likelihood(
                    np.where(np.isnan(views), expected, views).reshape(-1, *np.atleast_2d(expected).shape), expected
                ).sum()
            )
        return float(self._terms(self.noise.log_likelihood, views, expected).sum())

    def log_likelihood(self, observed: Any, clean: Any) -> float:
        """``log p(y | x)``, over the values that are not missing."""
        return self._total(self.views(observed), self.expected(np.asarray(clean, float)))

    def log_likelihood_and_gradient(self, views: Floats, clean: Floats) -> tuple[float, Floats]:
        """``log p(y | x)`` and its gradient in x, for the result of `views`."""
        light = self.operator(clean)
        expected = self._allowed(light if self.response is None else self.response(light))
        scores = self._terms(self.noise.score, views, expected)
        gradient = self.operator.pull_back(
            clean, scores if self.response is None else scores * self.response.slope(light)
        )
        return self._total(views, expected), gradient
