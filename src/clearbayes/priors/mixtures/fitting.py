"""Fitting the parameters of a frozen dataclass to noisy coefficients. All work is in units of the noise."""

from collections.abc import Callable
from dataclasses import field, fields, replace
from typing import Any, ClassVar, Protocol, TypeVar

import numpy as np
from scipy import special

from clearbayes.core.types import Floats
from clearbayes.priors.mixtures.atoms import Atoms, Grid, normalised

_BINS = 96
_NUDGE = 1e-4


class _Parametric(Protocol):
    """What the fits need of a prior."""

    __dataclass_fields__: ClassVar[dict[str, Any]]

    def grid(self, low: float, high: float, step: float) -> Grid: ...

    def atoms(self, grid: Grid) -> Atoms: ...

    def characteristic_function(self, omega: Any) -> Floats: ...


Prior = TypeVar("Prior", bound=_Parametric)


def shape_parameter(low: float, high: float, *, limit: float = np.inf) -> Any:
    """A field without units, up to `limit`. Fits keep it between `low` and `high`."""
    return field(metadata={"power": 0, "fitted": (low, high), "limit": limit})


def scale_parameter(power: int) -> Any:
    """A field in this power of the coefficients' units."""
    return field(metadata={"power": power, "fitted": (1e-9**power, 1e20**power), "limit": np.inf})


def empirical_characteristic(y: Floats) -> tuple[Floats, Floats]:
    """Ten frequencies and, for data in units of their noise, the characteristic function of the signal there."""
    omega = np.linspace(0.1, 1, 10) / (np.median(abs(y)) or 1)
    omega = omega * min(1, 1.5 / omega[-1])
    return omega, np.array([np.cos(frequency * y).mean() for frequency in omega]) * np.exp(omega**2 / 2)


def _free(prior: Prior) -> tuple[Floats, Floats, Callable[[Floats], Prior]]:
    """The logs of the parameters that are fitted, their lower and upper limits, and the way back."""
    limits = {
        parameter.name: parameter.metadata["fitted"] for parameter in fields(prior) if "fitted" in parameter.metadata
    }
    bounds = np.log(np.reshape(list(limits.values()), (-1, 2))).T

    def rebuild(logs: Floats) -> Prior:
        return replace(prior, **dict(zip(limits, np.exp(logs).tolist(), strict=True)))

    return np.log([getattr(prior, name) for name in limits]).clip(*bounds), bounds, rebuild


def improve(prior: Prior, log_probabilities: Callable[[Prior], Floats], shares: Floats) -> tuple[Prior, float]:
    """One step of Fisher scoring that raises ``shares @ log_probabilities(prior)``, and what it gained."""
    start, bounds, rebuild = _free(prior)
    if not len(start):
        return prior, 0.0
    used = shares > 1e-13
    shares, base = shares[used], log_probabilities(rebuild(start))[used]
    scores = np.array([log_probabilities(rebuild(start + nudge))[used] - base for nudge in _NUDGE * np.eye(len(start))])
    scores = np.clip(scores / _NUDGE, -1e6, 1e6)
    gradient = scores @ shares
    scores[((start <= bounds[0]) & (gradient < 0)) | ((start >= bounds[1] - 1e-9) & (gradient > 0))] = 0
    gradient = scores @ shares
    damping = np.linalg.norm(gradient) / 2 + 1e-12  # no parameter moves by more than a factor of e**2
    move = np.linalg.solve(scores * shares @ scores.T + damping * np.eye(len(start)), gradient)
    for _ in range(6):
        moved = rebuild((start + move).clip(*bounds))
        if (gain := float(shares @ (log_probabilities(moved)[used] - base))) > 0:
            return moved, gain
        move /= 3
    return prior, 0.0


def _binned(y: Floats) -> tuple[Floats, Floats]:
    """The root mean square in each cell of ``asinh(abs(y))``, and the cell's share of the data."""
    squares = y * y
    places = np.arcsinh(abs(y).astype(np.float32))
    cells = (places * (_BINS / max(places.max(), 1))).astype(np.intp)
    counts, sums = np.bincount(cells), np.bincount(cells, squares)
    return np.sqrt(sums[counts > 0] / counts[counts > 0]), counts[counts > 0] / len(y)


def _grid(prior: Prior, reach: float) -> Grid:
    return prior.grid(1e-2, 100 * max(reach, 1) ** 2, 0.5)


def _by_likelihood(prior: Prior, y: Floats) -> Prior:
    values, shares = _binned(y)
    for _ in range(100):
        grid = _grid(prior, values[-1])
        prior, gain = improve(prior, lambda law: law.atoms(grid).log_marginal(values), shares)  # noqa: B023
        if gain * len(y) < 0.02:
            break
    return prior


def _by_em(prior: Prior, y: Floats) -> Prior:
    """The hidden variable is each coefficient's multiplier; the maximisation is one step of scoring."""
    values, shares = _binned(y)
    for _ in range(400):
        grid = _grid(prior, values[-1])
        expected = normalised(prior.atoms(grid).log_joint(values))[1] * shares[:, None]
        prior, gain = improve(prior, lambda law: law.atoms(grid).log_joint(values).ravel(), expected.ravel())  # noqa: B023
        if gain * len(y) < 1e-4:
            break
    return prior


def _matching(prior: Prior, gaps: Callable[[Prior], Floats]) -> Prior:
    from scipy.optimize import least_squares

    start, bounds, rebuild = _free(prior)
    if not len(start):
        return prior
    return rebuild(least_squares(lambda logs: gaps(rebuild(logs)), start, bounds=bounds, max_nfev=60).x)


def _by_characteristic(prior: Prior, y: Floats) -> Prior:
    omega, phi = empirical_characteristic(y)
    return _matching(
        prior, lambda law: (law.characteristic_function(omega) - phi) * np.exp(-(omega**2) / 2) / omega * omega[-1]
    )


def _by_quantiles(prior: Prior, y: Floats) -> Prior:
    levels = np.array([0.5, 0.9, 0.99])[: max(len(_free(prior)[0]), 2)]
    quantiles = np.quantile(abs(y), levels)

    def gaps(law: Prior) -> Floats:
        atoms = law.atoms(law.grid(1e-2, 1e8 * max(quantiles[-1], 1) ** 2, 0.5))
        inside = special.erf(np.outer(quantiles, (2 * atoms.variances + 2) ** -0.5)) @ np.exp(atoms.log_weights)
        return (inside - levels) / np.sqrt(levels * (1 - levels))

    return _matching(prior, gaps)


FITS: dict[str, Any] = {
    "likelihood": _by_likelihood,
    "cumulants": None,
    "em": _by_em,
    "characteristic": _by_characteristic,
    "quantiles": _by_quantiles,
}
