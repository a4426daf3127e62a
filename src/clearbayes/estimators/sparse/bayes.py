"""Bayesian rules: a scale mixture fitted to each band, and the estimate that its posterior gives."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from clearbayes.core.errors import InputError, choose
from clearbayes.core.types import Floats
from clearbayes.estimators.sparse.rule import BandFilter, BandSample, Filtered, Rule
from clearbayes.kernels.shrinking import KNEE, RUN, Mixture, look_up, mix_wiener
from clearbayes.priors.mixtures.atoms import Atoms, Grid
from clearbayes.priors.mixtures.bessel import BesselK
from clearbayes.priors.mixtures.family import ScaleMixture
from clearbayes.priors.mixtures.joint_axes import JointAxes
from clearbayes.priors.mixtures.multivariate import Multivariate
from clearbayes.transforms import Neighbourhood
from clearbayes.transforms.neighbourhood import Gathered

_PLACES = np.linspace(0, 1, 193)[:-1].clip(1e-4)
_SIZES = KNEE * _PLACES / (1 - _PLACES)
_SURELY_SIGNAL = 6.0  # the mode is never shrunk by more sigmas; noise exceeds this once in 500 million coefficients
_LEAST_POWER = 0.05  # as a share of the strongest axis's power, since an unseen star may lie along any axis
_LEAST_NOISE = 1e-4  # as a share of the strongest axis's noise; whitening weaker axes would amplify rounding errors


def _check_prior(prior: Any) -> None:
    if not (isinstance(prior, ScaleMixture) or (isinstance(prior, type) and issubclass(prior, ScaleMixture))):
        raise InputError(f"prior is {prior!r}; pass a scale mixture such as clearbayes.priors.BesselK.")


def _atoms(prior: ScaleMixture, exact: bool) -> Atoms:
    return prior.atoms_for(30) if exact else prior.atoms_for(30, 0.5).with_outliers()


def _mode(prior: ScaleMixture, exact: bool) -> Floats:
    local = bool(np.isinf(prior.log_density(0.0)))
    found = prior.posterior_mode(_SIZES, 1, local=local) if prior.variance else 0 * _SIZES
    return found if exact else np.maximum(found, _SIZES - _SURELY_SIGNAL)


_LOSSES = {
    "squared": lambda prior, exact: _atoms(prior, exact).moments(_SIZES)[0],
    "absolute": lambda prior, exact: _atoms(prior, exact).quantile(_SIZES, 0.5),
    "zero-one": _mode,
}
_CLOSED_FORMS = {"squared": BesselK.closed_form_mean, "zero-one": BesselK.closed_form_mode}


@dataclass(frozen=True, eq=False)
class _Table:
    """An odd function of one coefficient, as its `estimates` at each of `_SIZES`, in units of `sigma`."""

    sigma: float
    estimates: Floats

    def __call__(self, band: Gathered, with_slopes: bool) -> Filtered:
        def looked_up(values: Floats, table: Floats, times_value: bool) -> Floats:
            out = np.empty_like(values)
            look_up(
                values.ravel(), self.sigma, np.append(table, [1, 1]).astype(values.dtype), times_value, out.reshape(-1)
            )
            return out

        slopes = [looked_up(part, np.gradient(self.estimates, _SIZES), False) for part in band.centres if with_slopes]
        return [looked_up(part, self.estimates / _SIZES, True) for part in band.centres], slopes


@dataclass(frozen=True)
class Bayes(Rule):
    """Each coefficient's posterior estimate, under a scale mixture for its band.

    Parameters
    ----------
    prior : type or ScaleMixture
        A family, which is fitted to each band, or one law for all, in units of each band's noise.
    loss : {"squared", "absolute", "zero-one"}
        For the posterior mean, median or mode. Where the prior is infinite at 0, the mode is the local one.
    method : str
        Of the fit; see `ScaleMixture.fit`.
    caution : float
        Coefficients are shrunk as if the noise's sigma were this many times larger.
        Redundant frames average many estimates, which removes variance, and do best with more than 1.
    exact : bool
        Fit to every coefficient, and use the prior as it is. By default the fit takes a sample, and rare, very
        wide Gaussians are added to the prior, so that a star which the fit never saw is kept.
    """

    prior: Any = BesselK
    loss: str = "squared"
    method: str = "likelihood"
    caution: float = 1.0
    exact: bool = False

    def __post_init__(self) -> None:
        _check_prior(self.prior)
        choose(_LOSSES, self.loss, "loss")

    def fit(self, sample: BandSample) -> BandFilter:
        """Fit the prior and tabulate the estimate."""
        prior = self.prior if isinstance(self.prior, ScaleMixture) else self.prior.fit(sample.scores, 1, self.method)
        return _Table(sample.sigma * self.caution, _LOSSES[self.loss](prior.scaled(1 / self.caution), self.exact))


@dataclass(frozen=True)
class ClosedFormBesselK(Rule):
    """Fadili and Boubchir's estimators: a `BesselK` prior for each band, and its closed-form posterior mean or mode.

    The closed forms take the density as ``|x|**(p - 1) exp(-r |x|)``, which has its peak at 0 only for a shape p
    up to 1. A band with lighter tails gets the exact estimate of `Bayes`.

    Parameters
    ----------
    loss : {"squared", "zero-one"}
        For `BesselK.closed_form_mean` or `BesselK.closed_form_mode`.
    method : str
        Of the fit, which sees every coefficient; see `ScaleMixture.fit`.
    """

    loss: str = "squared"
    method: str = "cumulants"
    exact = True

    def __post_init__(self) -> None:
        choose(_CLOSED_FORMS, self.loss, "loss")

    def fit(self, sample: BandSample) -> BandFilter:
        """Fit the prior and tabulate the estimate."""
        prior = BesselK.fit(sample.scores, 1, self.method)
        if isinstance(prior, BesselK) and prior.shape <= 1:
            return _Table(sample.sigma, _CLOSED_FORMS[self.loss](prior, _SIZES, 1))
        return Bayes(prior, self.loss, exact=True).fit(sample)


@dataclass(frozen=True, eq=False)
class _WienerMixture:
    """The posterior mean of the centre of each neighbourhood; `variance` is that of the centre's noise."""

    mixture: Mixture
    variance: float

    def __call__(self, band: Gathered, with_slopes: bool) -> Filtered:
        size = math.prod(band.layout)
        noise, left = (
            np.empty((band.parts, -(-size // RUN) * RUN * wanted), np.float32) for wanted in (1, with_slopes)
        )
        scratch = np.empty((2 * (len(band.offsets) + len(self.mixture.costs)) + 1, RUN), np.float32)
        mix_wiener(band.values.astype(np.float32, copy=False), band.offsets, self.mixture, scratch, noise, left)
        # The derivative of a posterior mean is the posterior variance over the noise's.
        slopes = [band.on_grid(part) / self.variance for part in left if with_slopes]
        return [centre - band.on_grid(part) for centre, part in zip(band.centres, noise, strict=True)], slopes


@dataclass(frozen=True)
class JointBayes(Rule):
    """Each coefficient's posterior mean, under a `Multivariate` scale mixture for it, its neighbours and its parent.

    Parameters
    ----------
    prior : type
        The multiplier's family. `Jeffreys` gives the rule of BLS-GSM.
    method : str
        Of the fit; see `Multivariate.fit`.
    neighbourhood : Neighbourhood
        By default 3x3 and the parent.
    caution : float
        As in `Bayes`.
    step : float
        Of the quadrature over the log of the multiplier.
    exact : bool
        As in `Bayes`. It also keeps the whole quadrature, of which the default merges the smallest multipliers.
    """

    prior: Any = BesselK
    method: str = "moments"
    neighbourhood: Neighbourhood = Neighbourhood()  # noqa: RUF009 - it is frozen
    caution: float = 1.0
    step: float = 1.5
    exact: bool = False
    padded: ClassVar[bool] = True

    def __post_init__(self) -> None:
        _check_prior(self.prior)

    def _few_atoms(self, law: ScaleMixture, strongest: float, dimension: int) -> Atoms:
        """A short quadrature, for speed: the smallest multipliers are merged, and very rare ones dropped."""
        grid = law.grid(low := 0.8 / strongest, 100 * low, self.step, dimension)
        atoms = law.atoms(Grid(grid.low, grid.high, max(grid.step, self.step / 6)), dimension)
        weak = atoms.variances < 0.99 * low
        weights = np.exp(atoms.log_weights)
        kept = ~weak & (weights > 1e-6)
        total = weights[weak].sum() + 1e-30
        variances = np.append(weights[weak] @ atoms.variances[weak] / total, atoms.variances[kept])
        return Atoms(variances, np.log(np.append(total, weights[kept]))).with_outliers(max(1 / strongest, 1))

    def fit(self, sample: BandSample) -> BandFilter:
        """Fit the prior and diagonalise it together with the noise."""
        family = self.prior if isinstance(self.prior, type) else type(self.prior)
        prior = Multivariate.fit(sample.vectors, family, sample.noise, self.method)
        noise = sample.noise * self.caution**2
        law = prior.multiplier if family is self.prior else self.prior
        axes = JointAxes.of(prior.covariance, noise, _LEAST_NOISE)
        if self.exact:
            atoms = law.atoms(axes.grid(law, sample.vectors @ axes.whiten, self.step), prior.dimension)
        else:
            axes = axes.floored(_LEAST_POWER)
            atoms = self._few_atoms(law, axes.powers[-1], prior.dimension)
        shares, centres = axes.noise_shares(atoms), axes.colour[: sample.parts]
        costs = np.minimum(-2 * atoms.log_weights - np.log(shares).sum(axis=1), np.finfo(np.float32).max / 2)
        arrays = axes.whiten.T, shares, costs, centres[:, None] * shares, centres**2 @ (1 - shares).T
        mixture = Mixture(*(np.ascontiguousarray(array, np.float32) for array in arrays))
        return _WienerMixture(mixture, (sample.sigma * self.caution) ** 2)
