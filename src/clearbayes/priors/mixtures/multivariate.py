"""Scale mixtures for a coefficient together with its neighbours."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from clearbayes.core.errors import InputError, choose
from clearbayes.core.types import Floats
from clearbayes.noise.law import Seed
from clearbayes.priors.mixtures.atoms import Atoms, normalised
from clearbayes.priors.mixtures.bessel import BesselK, Laplace
from clearbayes.priors.mixtures.continuous import ContinuousMixture
from clearbayes.priors.mixtures.family import Normal, ScaleMixture
from clearbayes.priors.mixtures.joint_axes import JointAxes, noise_matrix
from clearbayes.priors.mixtures.multivariate_fitting import fit_jointly
from clearbayes.priors.mixtures.saddlepoint import saddlepoint_noise

_CHUNK = 8192
_INTEGRATIONS = "quadrature", "monte-carlo", "laplace", "saddlepoint"


def _gamma_of(law: ScaleMixture) -> tuple[float, float]:
    """The shape and the scale of a Gamma multiplier."""
    if not isinstance(law, BesselK | Laplace):
        raise InputError(
            f"the saddlepoint needs the cumulant function of a Gamma multiplier, not {law}; use method='quadrature'."
        )
    return 1 / law.multiplier_spread(), law.multiplier_spread() * law.variance


@dataclass(frozen=True, eq=False)
class Multivariate:
    """``X = sqrt(U) * N(0, covariance)``: neighbouring coefficients share one multiplier.

    Methods take vectors on the last axis. `noise` is the covariance C of Gaussian noise that is
    added to them, or the sigma of white noise.

    Parameters
    ----------
    multiplier : ScaleMixture
        Gives the law of U, such as `BesselK`, `AlphaStable`, `GeneralisedGaussian` or `Jeffreys`.
    covariance : array_like
        Sigma. Only its product with U has units, those of the coefficients squared.
    """

    multiplier: ScaleMixture
    covariance: Any

    def __post_init__(self) -> None:
        matrix = np.array(self.covariance, np.float64, ndmin=2)
        if matrix.shape != (len(matrix),) * 2 or not np.isfinite(matrix).all():
            raise InputError(f"covariance has the shape {matrix.shape}; pass a square matrix of finite values.")
        object.__setattr__(self, "covariance", (matrix + matrix.T) / 2)

    @classmethod
    def fit(cls, y: Any, family: type[ScaleMixture], noise: Any = 0.0, method: str = "em") -> "Multivariate":
        """Fit the covariance and a multiplier of this `family` to noisy vectors that are centred on 0.

        Parameters
        ----------
        method : {"em", "moments", "likelihood"}
            ``em`` takes 20 steps from the moments' fit; ``likelihood`` goes on to the maximum. The
            stable law has no moments and always takes the steps.
        """
        return cls(*fit_jointly(y, family, noise, method))

    @property
    def dimension(self) -> int:
        """The length d of a vector."""
        return len(self.covariance)

    @property
    def mardia_kurtosis(self) -> float:
        """Mardia's excess kurtosis, ``d (d + 2) Var U / E[U]**2``."""
        return self.dimension * (self.dimension + 2) * self.multiplier.multiplier_spread(self.dimension)

    def _vectors(self, y: Any) -> Floats:
        if np.shape(y)[-1:] != (self.dimension,):
            raise InputError(
                f"the vectors have the shape {np.shape(y)}; their last axis must be {self.dimension} long."
            )
        return np.asarray(y, np.float64).reshape(-1, self.dimension)

    def sample(self, count: int, *, rng: Seed = None) -> Floats:
        """Draws of X, as (count, d)."""
        rng = np.random.default_rng(rng)
        normal = rng.multivariate_normal(np.zeros(self.dimension), self.covariance, count, method="eigh")
        return np.sqrt(self.multiplier.sample_multiplier((count, 1), rng=rng, dimension=self.dimension)) * normal

    def log_density(self, y: Any, noise: Any = 0.0) -> Floats:
        """``log E[N(y; U Sigma + C)]``; with no noise, that is the log density of X."""
        vectors, noise = self._vectors(y), noise_matrix(noise, self.dimension)
        if not noise.any():
            radii = np.sqrt(np.sum(vectors * np.linalg.solve(self.covariance, vectors.T).T, axis=1))
            logs = self.multiplier.radial_log_density(radii, self.dimension) - np.linalg.slogdet(self.covariance)[1] / 2
            return logs.reshape(np.shape(y)[:-1])
        axes = JointAxes.of(self.covariance, noise)
        atoms = self.multiplier.atoms(axes.grid(self.multiplier, v := vectors @ axes.whiten), self.dimension)
        parts = np.array_split(v, len(v) // _CHUNK + 1)
        logs = np.concatenate([normalised(axes.log_likelihoods(part, atoms) + atoms.log_weights)[0] for part in parts])
        return logs.reshape(np.shape(y)[:-1])

    def density(self, y: Any, noise: Any = 0.0) -> Floats:
        """``E[N(y; U Sigma + C)]``."""
        return np.exp(self.log_density(y, noise))

    def posterior_mean(
        self, y: Any, noise: Any, *, method: str = "quadrature", step: float = 0.5, draws: int = 100, rng: Seed = 0
    ) -> Floats:
        """``E[X | y] = E[U Sigma (U Sigma + C)^-1 y | y]``, a mixture of Wiener estimates.

        Parameters
        ----------
        method : {"quadrature", "monte-carlo", "laplace", "saddlepoint"}
            Integrate on a grid of log U with this `step`, or over `draws` from the prior; or take the one
            Wiener estimate at the posterior mode of log U; or differentiate the saddlepoint approximation to
            the density of y. That needs `BesselK` or `Laplace`, and its error falls as the shape grows.
        """
        at_mode = choose({name: name == "laplace" for name in _INTEGRATIONS}, method, "method")
        vectors, noise, law = self._vectors(y), noise_matrix(noise, self.dimension), self.multiplier
        if not noise.any():
            return vectors.reshape(np.shape(y)).copy()
        axes = JointAxes.of(self.covariance, noise)
        v = vectors @ axes.whiten
        if method == "saddlepoint" and not isinstance(law, Normal):  # for one Gaussian, all methods are exact
            return (vectors - saddlepoint_noise(v, axes.powers, *_gamma_of(law)) @ axes.colour.T).reshape(np.shape(y))
        grid = axes.grid(law, v, step / 5 if at_mode else step)
        atoms = law.atoms(grid, self.dimension)
        if method == "monte-carlo":
            atoms = Atoms(law.sample_multiplier(draws, rng=rng, dimension=self.dimension), np.zeros(draws))
        elif at_mode and isinstance(law, ContinuousMixture) and len(atoms.variances) > 1:
            atoms = Atoms(nodes := atoms.variances[1:], law.log_multiplier_density(np.log(nodes), self.dimension))
        shares = axes.noise_shares(atoms)

        def removed(part: Floats) -> Floats:
            logs = axes.log_likelihoods(part, atoms) + atoms.log_weights
            return part * (shares[logs.argmax(axis=1)] if at_mode else normalised(logs)[1] @ shares) @ axes.colour.T

        return (vectors - np.concatenate([*map(removed, np.array_split(v, len(v) // _CHUNK + 1))])).reshape(np.shape(y))
