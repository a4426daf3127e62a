"""The posterior under a Gaussian prior and a linear Gaussian observation."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import fft

from clearbayes.core.errors import InputError
from clearbayes.core.types import Floats
from clearbayes.estimators.solving import Solution, conjugate_gradients
from clearbayes.estimators.unbiased import MeanView
from clearbayes.noise.law import Seed
from clearbayes.operators.base import Operator
from clearbayes.operators.fourier import multiply_spectrum, radial_frequency
from clearbayes.priors.gaussian import GaussianPrior

_EXACT_UNKNOWNS = 400
_VARIANCE_DRAWS = 50


@dataclass(frozen=True, eq=False)
class GaussianPosterior:
    """The law of x given y, from `lmmse`. Its mean is also its mode and its median."""

    data: MeanView
    operator: Operator
    prior: GaussianPrior
    form: str

    @cached_property
    def _spectra(self) -> tuple[Floats, Floats, Floats] | None:
        """H, L and Sigma, if all are diagonal in Fourier space."""
        transfer = self.operator.transfer
        prior = self.prior.spectrum(self.operator.in_shape)
        noise = self.data.spectrum()
        return (
            None
            if transfer is None or prior is None or noise is None or self.form != "auto"
            else (transfer, prior, noise)
        )

    def _gain(self, residual: Floats) -> Solution:
        """The posterior mean's answer to a residual of the observation."""
        operator, noise, prior = self.operator, self.data.covariance_power, self.prior.covariance_power
        if self._spectra is not None:
            transfer, signal, power = self._spectra
            return Solution(
                multiply_spectrum(residual, signal * transfer.conj() / (signal * abs(transfer) ** 2 + power + 1e-300))
            )
        if self.form == "data" or self.prior.is_singular:
            seen = self.data.counts > 0
            dual = conjugate_gradients(
                lambda v: operator(prior(operator.adjoint(v), 1)) * seen + noise(v, 1), residual * seen
            )
            return Solution(prior(operator.adjoint(dual.image), 1), dual.converged, dual.iterations)

        def pull(values: Floats) -> Floats:
            return operator.adjoint(noise(values, -1))

        spectrum, precondition = self.prior.spectrum(operator.in_shape), None
        if spectrum is not None:  # the mean diagonal of H.T Sigma^-1 H stands in for it
            probe = np.random.default_rng(0).choice([-1.0, 1.0], operator.in_shape)
            near, level = operator.normal_spectrum, np.mean(probe * pull(operator(probe)))
            inverse = 1 / (1 / spectrum + (level if near is None else near * level / near.mean()))
            precondition = lambda x: multiply_spectrum(x, inverse)  # noqa: E731
        return conjugate_gradients(lambda x: pull(operator(x)) + prior(x, -1), pull(residual), precondition)

    @cached_property
    def solution(self) -> Solution:
        """The posterior mean, and how its solver fared."""
        centre = np.broadcast_to(np.asarray(self.prior.mean, np.float64), self.operator.in_shape)
        step = self._gain(self.data.values - self.operator(centre))
        return Solution(centre + step.image, step.converged, step.iterations)

    @property
    def mean(self) -> Floats:
        """The LMMSE."""
        return self.solution.image

    def sample(self, *, rng: Seed = None) -> Floats:
        """An image from the posterior: the mean, plus its error on a simulated problem."""
        rng, operator = np.random.default_rng(rng), self.operator
        truth = self.prior.covariance_power(rng.standard_normal(operator.in_shape), 0.5)
        noise = self.data.covariance_power(rng.standard_normal(operator.out_shape), 0.5)
        return self.mean + truth - self._gain(operator(truth) + noise).image

    @cached_property
    def variance(self) -> Floats:
        """Each pixel's posterior variance: exact if stationary or small, and otherwise from 50 samples (20% error)."""
        shape = self.operator.in_shape
        if self._spectra is not None:
            transfer, signal, power = self._spectra
            left = np.broadcast_to(
                signal * power / (signal * abs(transfer) ** 2 + power + 1e-300), radial_frequency(shape).shape
            )
            return np.full(shape, fft.irfftn(left, shape).flat[0])
        if (size := math.prod(shape)) > _EXACT_UNKNOWNS:
            return sum((self.sample(rng=seed) - self.mean) ** 2 for seed in range(_VARIANCE_DRAWS)) / np.float64(
                _VARIANCE_DRAWS
            )  # type: ignore[return-value]
        columns = (self.prior.covariance_power(unit.reshape(shape), 1) for unit in np.eye(size))
        return np.reshape(
            [(column - self._gain(self.operator(column)).image).flat[at] for at, column in enumerate(columns)], shape
        )


def lmmse(
    observed: Any, operator: Operator, noise: Any, prior: GaussianPrior, *, form: str = "auto"
) -> GaussianPosterior:
    """The posterior of ``x ~ N(mu, L)`` given ``y = H x + noise``, with its mean, variance and samples.

    Parameters
    ----------
    observed, operator, noise
        As in `least_squares`.
    prior : GaussianPrior
        mu and L.
    form : {"auto", "image", "data"}
        ``image`` solves ``mu + inverse(H.T Sigma^-1 H + L^-1) H.T Sigma^-1 (y - H mu)``; ``data``
        solves ``mu + L H.T inverse(H L H.T + Sigma) (y - H mu)``, and serves a singular L too.
        ``auto`` divides in Fourier space where it can: that is the Wiener filter.
    """
    if form not in ("auto", "image", "data") or (form == "image" and prior.is_singular):
        raise InputError(f"form is {form!r}; choose auto or data, or image if the prior has full rank.")
    return GaussianPosterior(MeanView.of(observed, operator, noise), operator, prior, form)
