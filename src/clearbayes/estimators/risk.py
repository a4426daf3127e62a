"""Judging an estimator: the least variance that any unbiased one can have, and its own error by simulation."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from clearbayes.core.errors import InputError
from clearbayes.core.types import Floats
from clearbayes.noise.law import NoiseLaw, Seed


@dataclass(frozen=True, eq=False)
class Risk:
    """Maps of an estimator's bias, and of its variance in squared units."""

    bias: Floats
    variance: Floats

    @property
    def mse(self) -> Floats:
        """The mean squared error, ``bias**2 + variance``."""
        return self.bias**2 + self.variance


def cramer_rao_bound(law: NoiseLaw, clean: Any, views: int = 1) -> Floats:
    """``1 / (m * I(x))``, the least variance of an unbiased estimate from m views, in squared units."""
    return 1 / (views * law.fisher_information(np.asarray(clean, np.float64)))


def linear_cramer_rao_bound(matrix: Any, covariance: Any, views: int = 1) -> Floats:
    """``inverse(m * H.T @ inverse(Sigma) @ H)``, the least covariance of an unbiased estimate.

    The model is ``y = H x + noise``. `covariance` is Sigma, or its diagonal, or one variance.
    """
    matrix, covariance = np.atleast_2d(np.asarray(matrix, float)), np.asarray(covariance, float)
    weighted = np.linalg.solve(covariance, matrix) if covariance.ndim == 2 else matrix / covariance.reshape(-1, 1)
    if (rank := np.linalg.matrix_rank(matrix)) < matrix.shape[1]:
        raise InputError(
            f"the matrix has rank {rank} for {matrix.shape[1]} unknowns, so no estimate is unbiased; use a prior."
        )
    return np.linalg.inv(views * matrix.T @ weighted)


def monte_carlo_risk(
    estimator: Callable[[Floats], Any],
    clean: Any,
    law: NoiseLaw,
    *,
    views: int | None = None,
    draws: int = 200,
    rng: Seed = None,
) -> Risk:
    """Simulate observations of `clean` and measure an estimator's error at each pixel.

    Parameters
    ----------
    estimator : callable
        Takes one observation or, if `views` is given, that many on the first axis.
    clean : array_like
        The truth.
    law : NoiseLaw
        Or anything else with its ``sample``.
    draws : int
        The maps' own relative error is about ``sqrt(2 / draws)``.
    """
    if draws < 2:
        raise InputError(f"draws is {draws}; a variance needs 2 or more.")
    clean, rng = np.asarray(clean, np.float64), np.random.default_rng(rng)
    bias, squares = np.zeros_like(clean), np.zeros_like(clean)
    for done in range(1, draws + 1):
        observed = law.sample(clean if views is None else np.broadcast_to(clean, (views, *clean.shape)), rng=rng)
        gap = np.asarray(estimator(observed)) - clean - bias
        bias, squares = bias + gap / done, squares + gap**2 * (1 - 1 / done)
    return Risk(bias, squares / draws)


def efficiency(
    estimator: Callable[[Floats], Any], clean: Any, law: NoiseLaw, *, views: int, draws: int = 200, rng: Seed = None
) -> float:
    """The Cramér-Rao bound over the estimator's mean squared error, both averaged over pixels."""
    risk = monte_carlo_risk(estimator, clean, law, views=views, draws=draws, rng=rng)
    return float(cramer_rao_bound(law, clean, views).mean() / risk.mse.mean())


def monte_carlo_sure(
    denoiser: Callable[[Floats], Any], noisy: Any, sigma: float, *, nudge: float = 0.1, rng: Seed = 0
) -> float:
    """Stein's unbiased estimate of a denoiser's mean squared error, in squared units, without the clean image.

    It is ``mean((f(y) - y)**2) - sigma**2 + 2 sigma**2 mean(b * (f(y + e b) - f(y))) / e``, for random signs b.

    Parameters
    ----------
    sigma : float
        Of the white Gaussian noise in `noisy`.
    nudge : float
        e, in sigmas. 0.1 suits methods with jumps, such as patch matching; 0.001 has less bias for smooth ones.
    rng : optional
        Use the same for all the settings that are compared.
    """
    if not (sigma > 0 and nudge > 0):
        raise InputError(f"sigma is {sigma} and nudge {nudge}; both must be above 0.")
    noisy = np.asarray(noisy, np.float64)
    signs, estimate = np.random.default_rng(rng).choice([-1, 1], noisy.shape), np.asarray(denoiser(noisy))
    slope = np.nanmean(signs * (np.asarray(denoiser(noisy + nudge * sigma * signs)) - estimate)) / (nudge * sigma)
    return float(np.nanmean((estimate - noisy) ** 2) + sigma**2 * (2 * slope - 1))


def psnr(estimate: Any, clean: Any, peak: float = 255) -> float:
    """``10 log10(peak**2 / mean squared error)``, in dB, without clipping."""
    return float(10 * np.log10(peak**2 / max(np.mean((np.asarray(estimate) - clean) ** 2), 1e-12)))
