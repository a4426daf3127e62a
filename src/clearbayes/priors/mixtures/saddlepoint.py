"""The saddlepoint approximation to the posterior mean, for a Gamma multiplier."""

import numpy as np

from clearbayes.core.types import Floats

_BISECTIONS = 60


def saddlepoint_noise(v: Floats, powers: Floats, shape: float, scale: float) -> Floats:
    """``E[noise | v]`` for ``v = sqrt(U * powers) * Z + noise``, with Z and the noise standard normal.

    Vectors are on the last axis, and U is Gamma with this `shape` p and `scale` c. The cumulant function of v is
    ``K(t) = t @ t / 2 - p log(1 - c s)``, with ``s = sum(powers * t**2) / 2``. Daniels's approximation to its log
    density is ``K(t) - t @ v - log(det(K''(t))) / 2``, up to a constant, where ``K'(t) = v``. By Tweedie's formula
    the noise is minus the gradient of that: ``t + inverse(K'') @ grad(log(det(K''))) / 2``.
    """

    def summed(terms: Floats) -> Floats:
        return terms.sum(axis=-1, keepdims=True)

    # K'(t) = v gives t = v / (1 + u * powers), with u = p c / (1 - c s). So only the number u is searched for.
    low = np.full((*v.shape[:-1], 1), np.log(shape * scale))
    high = low + np.log(1e40)
    for _ in range(_BISECTIONS):
        u = np.exp(middle := (low + high) / 2)
        short = 1 / scale - shape / u < summed(powers * (v / (1 + u * powers)) ** 2) / 2
        low, high = np.where(short, middle, low), np.where(short, high, middle)
    # K'' = diag(diagonal) + second * outer(g, g), with g the gradient of s; u, second and third are the
    # derivatives of -p log(1 - c s) by s.
    diagonal, second, third = 1 + u * powers, u**2 / shape, 2 * u**3 / shape**2
    g = powers * v / diagonal
    h = g / diagonal
    rank_one = 1 + second * summed(g * h)  # the determinant over that of the diagonal part
    slope = third * summed(g * h) * g + second * (2 * powers * h - second * summed(powers * h * h) * g)
    gradient = second * summed(powers / diagonal) * g + slope / rank_one
    solved = gradient / diagonal - second * summed(h * gradient) / rank_one * h  # Sherman and Morrison
    return v / diagonal + solved / 2
