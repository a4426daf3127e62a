"""Unbiased linear estimators, for ``y = H x + noise``."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from clearbayes.core.errors import InputError
from clearbayes.core.types import Floats
from clearbayes.estimators.solving import Solution, conjugate_gradients
from clearbayes.noise.averages import mean
from clearbayes.noise.correlated import filter_by_spectrum, resample_spectrum
from clearbayes.observation.model import ObservationModel
from clearbayes.operators.base import Operator
from clearbayes.operators.fourier import multiply_spectrum

_MOST_ENTRIES = 5 * 10**7


@dataclass(frozen=True, eq=False)
class MeanView:
    """The mean of m views, zero where there is none, and its noise covariance Sigma.

    One view's covariance is ``variances`` along the columns of `vectors` or, if there are none, at each pixel,
    with the correlation of `correlation`, a spectrum of mean 1.
    """

    values: Floats
    counts: Floats
    variances: Floats
    vectors: Floats | None = None
    correlation: Floats | None = None

    @classmethod
    def of(cls, observed: Any, operator: Operator, noise: Any) -> "MeanView":
        """`noise` is a Gaussian or correlated law, a sigma, or the covariance matrix of one flattened view."""
        dense = np.shape(noise) == (math.prod(operator.out_shape),) * 2
        model = ObservationModel(operator, 1.0 if dense else noise)
        if noise is None or not model.is_linear_gaussian:
            raise InputError(
                "linear estimators need a linear operator and Gaussian or correlated noise; use restore for others."
            )
        variances, vectors = (
            np.linalg.eigh(noise) if dense else (model.noise.variance(np.zeros(operator.out_shape)), None)
        )
        if not np.all(variances > 0):
            raise InputError("the noise is zero; pass a small sigma, such as the rounding of the data.")
        views = model.views(observed).astype(np.float64)
        return cls(np.nan_to_num(mean(views)), np.isfinite(views).sum(axis=0), variances, vectors, model.noise.spectrum)

    def covariance_power(self, values: Floats, power: float) -> Floats:
        """``Sigma**power @ values``, for powers of 1, -1 and 0.5; missing values stay zero."""
        roots = np.sqrt(np.maximum(self.counts, 1)) ** -np.sign(power) * (self.counts > 0)
        values = values if power == 0.5 else values * roots
        if self.vectors is not None:
            return (self.vectors @ (self.variances**power * (self.vectors.T @ values.ravel()))).reshape(
                roots.shape
            ) * roots
        values = values if self.correlation is None else filter_by_spectrum(values, self.correlation, power)
        return values * self.variances**power * roots

    def spectrum(self) -> Floats | None:
        """Sigma at each frequency of ``rfftn``, if it is stationary."""
        if self.vectors is not None or np.ptp(self.counts) or np.ptp(self.variances):
            return None
        power, plane = np.ones((1, 1)), np.atleast_2d(self.values).shape[-2:]
        if self.correlation is not None:
            power = resample_spectrum(self.correlation, plane)[:, : plane[1] // 2 + 1]
        return (power[0] if self.values.ndim == 1 else power) * self.variances.flat[0] / self.counts.flat[0]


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
