"""The observation model: operator, sensor response, noise and missing data."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from clearbayes.core.errors import InputError
from clearbayes.core.types import Floats
from clearbayes.noise.averages import as_views
from clearbayes.noise.gaussian import as_law
from clearbayes.noise.law import Seed
from clearbayes.observation.response import Response
from clearbayes.operators.base import Linear, NonLinear, Operator

_NUDGE = 2.0**-23  # of the image: a difference keeps half of float64's digits, near enough


def parts_of(values: Floats) -> Floats:
    """The real and the imaginary part, on a new first axis."""
    return np.array([values.real, values.imag])


def joined(parts: Floats) -> Floats:
    """The inverse of `parts_of`."""
    return parts[0] + 1j * parts[1]


@dataclass(frozen=True, eq=False)
class ObservationModel:
    """How a clean image x becomes an observation: an operator B, a response, noise, and then missing values.

    Parameters
    ----------
    operator : Operator or NonLinear
        B, such as a blur or a projection.
    noise : NoiseLaw or float, optional
        A law, or a Gaussian sigma in the observation's units; for complex values, that of each of their two
        parts. With None, `restore` estimates it from the observation.
    response : Response, optional
        Applied to each value before the noise, such as `GammaCurve` or `Saturation`.
    missing : array_like of bool, optional
        True where nothing is observed. NaNs in an observation are missing too.
    """

    operator: Operator | NonLinear
    noise: Any = None
    response: Response | None = None
    missing: Any = None

    def __post_init__(self) -> None:
        if not isinstance(self.operator, Operator | NonLinear):
            raise InputError(
                "operator is not an Operator; wrap a matrix in Matrix, or functions in Linear or NonLinear."
            )
        object.__setattr__(self, "noise", None if self.noise is None else as_law(self.noise))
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
        return self.linear is not None and self.noise is not None and self.noise.is_gaussian

    def noiseless(self, clean: Floats) -> Floats:
        """``response(B x)``."""
        light = self.operator(clean)
        return light if self.response is None else self.response(light)

    def expected(self, clean: Floats) -> Floats:
        """``response(B x)``, kept within what the law allows."""
        return self._allowed(self.noiseless(clean))

    def _allowed(self, values: Floats) -> Floats:
        if self.noise is None:
            raise InputError("the model has no noise law; give it one, such as the .noise of an estimate.")
        if (least := self.noise.least_clean) == -np.inf:
            return values
        return np.maximum(values, least + 1e-6 * (float(np.mean(abs(values - least))) or 1))

    def jacobian(self, clean: Floats) -> Operator:
        """The derivative of `noiseless` at this image. For a `NonLinear` map it is a finite difference."""
        if self.linear is not None:
            return self.linear
        operator, light = self.operator, self.operator(clean)
        slope = 1.0 if self.response is None else self.response.slope(light)

        def push(direction: Floats) -> Floats:
            if isinstance(operator, Operator):
                return slope * operator(direction)
            step = _NUDGE * (abs(clean).max() or 1) / (abs(direction).max() or 1)
            return slope * (operator(clean + step * direction) - light) / step

        return Linear(push, lambda y: operator.pull_back(clean, slope * y), operator.in_shape, operator.out_shape)

    def sample(self, clean: Any, *, rng: Seed = None) -> Floats:
        """Simulate an observation, with NaN where it is missing."""
        expected = self.expected(np.asarray(clean) * np.float64(1))
        if np.iscomplexobj(expected):
            observed = joined(self.noise.sample(parts_of(expected), rng=rng))
        else:
            observed = self.noise.sample(expected, rng=rng)
        return observed if self.missing is None else np.where(self.missing, np.nan, observed)

    def in_parts(self, observed: Any) -> tuple["ObservationModel", Floats]:
        """The same problem for a complex observation, in real numbers: its model, and its `views`.

        Real and imaginary parts go on a new first axis of y and, if the image is complex too, of x.
        """
        if (operator := self.linear) is None or not (self.noise is None or self.noise.is_gaussian):
            raise InputError("complex data need a linear operator and Gaussian noise; or pass abs(data)**2.")
        is_complex = np.iscomplexobj(operator.adjoint(np.zeros(operator.out_shape, complex)))
        real = Linear(
            lambda x: parts_of(operator(joined(x) if is_complex else x)),
            lambda y: (parts_of if is_complex else np.real)(operator.adjoint(joined(y))),
            (2,) * is_complex + operator.in_shape,
            (2, *operator.out_shape),
        )
        real.unobserved = operator.unobserved
        views = np.stack([self.views(part) for part in (np.real(observed), np.imag(observed))], axis=1)
        return replace(self, operator=real, missing=None), np.where(
            np.isnan(views.sum(1, keepdims=True)), np.nan, views
        )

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
        if self.noise is not None:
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
        values = light if self.response is None else self.response(light)
        expected = self._allowed(values)
        scores = self._terms(self.noise.score, views, expected)
        # Below what the law allows, the log-likelihood goes on as a line that never rises on the way down.
        scores = np.where(values < expected, np.maximum(scores, 0), scores)
        gradient = self.operator.pull_back(
            clean, scores if self.response is None else scores * self.response.slope(light)
        )
        return self._total(views, expected) + float(np.sum(scores * (values - expected))), gradient
