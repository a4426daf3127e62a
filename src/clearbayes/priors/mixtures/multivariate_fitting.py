"""Fitting a multivariate scale mixture to noisy vectors."""

from typing import Any

import numpy as np

from clearbayes.core.errors import InputError, choose
from clearbayes.core.types import Floats
from clearbayes.priors.mixtures.atoms import normalised
from clearbayes.priors.mixtures.family import Normal, ScaleMixture
from clearbayes.priors.mixtures.finite import Jeffreys
from clearbayes.priors.mixtures.fitting import improve
from clearbayes.priors.mixtures.joint_axes import JointAxes, noise_matrix
from clearbayes.priors.mixtures.stable import AlphaStable

Fit = tuple[ScaleMixture, Floats]
"""The multiplier's law and the covariance."""

_STEPS = {"moments": 0, "em": 20, "likelihood": 300}
_UNTHREADED = 250_000  # multiply-adds; for more, BLAS starts threads that compete with ours
_MOST_SAMPLES = 5000  # vectors that the iterations use


def _by_moments(y: Floats, family: type[ScaleMixture], noise: Floats) -> Fit:
    """With E[U] = 1, Sigma is the data's covariance less the noise's; Var U shows in a quadratic form's variance."""
    parts = np.array_split(y.T, y.size * y.shape[1] // _UNTHREADED + 1, axis=1)
    axes = JointAxes.of(np.sum([part @ part.T for part in parts], axis=0, dtype=np.float64) / len(y) - noise, noise)
    powers, covariance = axes.powers, axes.colour * axes.powers @ axes.colour.T
    if not powers.any():
        return Normal(1.0), covariance
    if family is Jeffreys:
        return Jeffreys(), covariance
    if family is AlphaStable:
        marginal = AlphaStable.fit(y @ axes.whiten[:, -1], 1.0, "characteristic")
        if not isinstance(marginal, AlphaStable):
            return Normal(1.0), covariance
        return marginal.scaled(1 / marginal.scale), covariance * marginal.scale**2 / powers[-1]
    weights = powers / (1 + powers) ** 2
    weights /= weights @ (1 + powers)
    scaled = (axes.whiten * np.sqrt(weights)).T.astype(y.dtype)
    form = np.square(np.hstack([scaled @ part for part in parts])).sum(axis=0)
    excess = form.var(dtype=np.float64) - 2 * np.sum((weights * (1 + powers)) ** 2)
    spread = excess / ((weights @ powers) ** 2 + 2 * np.sum((weights * powers) ** 2))
    return family.from_moments(1.0, spread, y.shape[1]) if spread > 0 else Normal(1.0), covariance


def _step(prior: Fit, y: Floats, noise: Floats, *, directly: bool) -> tuple[Fit, float]:
    """One step of EM, and the mean log-likelihood before it. `directly` climbs the likelihood for the multiplier."""
    (law, covariance), dimension = prior, len(noise)
    axes = JointAxes.of(covariance, noise).floored(1e-4)  # EM never raises a power of exactly 0
    grid = axes.grid(law, v := y @ axes.whiten, 1.0)
    atoms = law.atoms(grid, dimension)
    logs, shares = normalised(axes.log_likelihoods(v, atoms) + atoms.log_weights)
    counts, left = shares.mean(axis=0), axes.powers * axes.noise_shares(atoms)
    scatters = np.tensordot(shares, v[:, :, None] * v[:, None], (0, 0)) / len(v)
    moments = np.diag(counts @ left) + np.einsum("k,ki,kj,kij->ij", atoms.variances, left, left, scatters)

    def log_joint(trial: ScaleMixture) -> Floats:
        moved = trial.atoms(grid, dimension)
        return axes.log_likelihoods(v, moved) + moved.log_weights

    if directly or not atoms.variances[0] == 0 < len(atoms.variances) - 2:
        law, _ = improve(law, lambda trial: normalised(log_joint(trial))[0], np.full(len(v), 1 / len(v)))
    else:
        law, _ = improve(law, lambda trial: trial.atoms(grid, dimension).log_weights, counts)
    return (law, axes.colour @ moments @ axes.colour.T), float(logs.mean())


def fit_jointly(y: Any, family: type[ScaleMixture], noise: Any, method: str) -> Fit:
    """See `Multivariate.fit`."""
    steps, y = choose(_STEPS, method, "method") or _STEPS["em"] * (family is AlphaStable), np.asarray(y)
    if y.ndim < 2 or not y.size or not np.isfinite(y.sum()):
        raise InputError(f"the vectors have the shape {y.shape}; pass finite values as (samples, dimension).")
    y = y.reshape(-1, y.shape[-1]).astype(np.result_type(y, np.float32), copy=False)
    noise = noise_matrix(noise, y.shape[1])
    if not (y[0].any() or y.any()):
        return Normal(1.0), np.zeros_like(noise)
    if not noise.any():  # a little noise keeps the likelihood bounded
        noise = 1e-6 * np.median(abs(y[y != 0])) ** 2 * np.eye(y.shape[1])
    prior, y, last = _by_moments(y, family, noise), y[:: -(-len(y) // _MOST_SAMPLES)], -np.inf
    for _ in range(0 if isinstance(prior[0], Normal) else steps):
        prior, likelihood = _step(prior, y.astype(np.float64), noise, directly=method == "likelihood")
        if abs(likelihood - last) * len(y) < 1e-2:
            break
        last = likelihood
    # Only the product of U and Sigma is determined, so U is rescaled to a mean of 1, or to a scale of 1.
    law, covariance = prior
    mean = law.multiplier_moment(1, len(noise))
    unit = getattr(law, "scale", 1) ** 2 if np.isinf(mean) else mean if steps else 1
    return law.scaled(unit**-0.5), covariance * unit
