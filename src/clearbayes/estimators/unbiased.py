"""Unbiased linear estimators, for ``y = H x + noise``."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from clearbayes.core.errors import InputError
from clearbayes.core.types import Floats
from clearbayes.estimators.solving import Solution, conjugate_gradients
from clearbayes.noise import Correlated, Gaussian, NoiseLaw
from clearbayes.noise.averages import mean
from clearbayes.noise.correlated import filter_by_spectrum, resample_spectrum
from clearbayes.observation.model import ObservationModel
from clearbayes.operators.base import Operator
from clearbayes.operators.fourier import multiply_spectrum

_MOST_ENTRIES = 5 * 10**7


@dataclass(frozen=True, eq=False)
class MeanView:
    """The mean of m views, zero where there is none, and its noise covariance Sigma."""

    values: Floats
    counts: Floats
    noise: Any

    @classmethod
    def of(cls, observed: Any, operator: Operator, noise: Any) -> "MeanView":
        """`noise` is a Gaussian or correlated law, a sigma, or the covariance matrix of one flattened view."""
        dense = not isinstance(noise, NoiseLaw) and np.shape(noise) == (math.prod(operator.out_shape),) * 2
        model = ObservationModel(operator, 1.0 if dense else noise)
        if not model.is_linear_gaussian:
            raise InputError(
                "linear estimators need a linear operator and Gaussian or correlated noise; use restore for others."
            )
        if not np.all(model.noise.variance(np.zeros(operator.out_shape)) > 0):
            raise InputError("the noise is zero; pass a small sigma, such as the rounding of the data.")
        views = model.views(observed).astype(np.float64)
        return cls(
            np.nan_to_num(mean(views)), np.isfinite(views).sum(axis=0), np.linalg.eigh(noise) if dense else model.noise
        )

    def covariance_power(self, values: Floats, power: float) -> Floats:
        """``Sigma**power @ values``, for powers of 1, -1 and 0.5; missing values stay zero."""
        roots = np.sqrt(np.maximum(self.counts, 1)) ** -np.sign(power) * (self.counts > 0)
        values = values if power == 0.5 else values * roots
        if isinstance(self.noise, Gaussian):
            return values * np.asarray(self.noise.sigma) ** (2 * power) * roots
        if isinstance(self.noise, Correlated):
            return filter_by_spectrum(values, self.noise.psd, power) * roots
        variances, vectors = self.noise
        return (vectors @ (variances**power * (vectors.T @ values.ravel()))).reshape(values.shape) * roots

    def spectrum(self) -> Floats | None:
        """Sigma at each frequency of ``rfftn``, if it is stationary."""
        if np.ptp(self.counts):
            return None
        if isinstance(self.noise, Correlated):
            psd = resample_spectrum(self.noise.psd, np.atleast_2d(self.values).shape[-2:])[
                :, : self.values.shape[-1] // 2 + 1
            ]
            return (psd[0] if self.values.ndim == 1 else psd) / self.counts.flat[0]
        stationary = isinstance(self.noise, Gaussian) and not np.ndim(self.noise.sigma)
        return np.array([self.noise.sigma**2 / self.counts.flat[0]]) if stationary else None


def least_squares(observed: Any, operator: Operator, noise: Any = 1.0, *, most: int = 2000) -> Solution:
    """The best linear unbiased estimate, ``inverse(H.T Sigma^-1 H) H.T Sigma^-1 mean(y)``, by conjugate gradients.

    Where H loses something, this is the solution of least norm.

    Parameters
    ----------
    observed : array_like
        One view, or m on a first axis. NaNs are missing.
    operator : Operator
        H.
    noise : Gaussian, Correlated, float or ndarray
        A law, a sigma, or the covariance matrix of one flattened view. By default white.
    most : int
        Iterations.
    """
    data = MeanView.of(observed, operator, noise)

    def pull(values: Floats) -> Floats:
        return operator.adjoint(data.covariance_power(values, -1))

    return conjugate_gradients(lambda x: pull(operator(x)), pull(data.values), most=most)


def pseudo_inverse(observed: Any, operator: Operator, cutoff: float = 1e-10) -> Floats:
    """``pinv(H) mean(y)``, leaving out singular values under `cutoff` times the largest.

    By FFT if H is diagonal in Fourier space, and otherwise by the SVD of its dense matrix.
    """
    values, transfer = MeanView.of(observed, operator, 1.0).values, operator.transfer
    if transfer is not None:
        kept = abs(transfer) > cutoff * abs(transfer).max()
        return multiply_spectrum(values, kept / np.where(kept, transfer, 1))
    size = math.prod(operator.in_shape)
    if size * max(values.size, size) > _MOST_ENTRIES:
        raise InputError(
            f"a dense SVD of {values.size} x {size} is too large; use least_squares, which gives the same solution."
        )
    return np.linalg.lstsq(operator.to_scipy() @ np.eye(size), values.ravel(), rcond=cutoff)[0].reshape(
        operator.in_shape
    )
