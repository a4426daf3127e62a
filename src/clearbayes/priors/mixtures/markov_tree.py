"""The hidden Markov tree of Crouse, Nowak and Baraniuk (1998): large coefficients persist across scales."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from numbers import Integral
from typing import Any, NamedTuple, Self

import numpy as np

from clearbayes.core.errors import InputError
from clearbayes.core.types import Floats
from clearbayes.noise.law import Seed
from clearbayes.priors.mixtures.atoms import OUTLIER_LOG_WEIGHT, OUTLIER_VARIANCES

_LEAST_LOG = -60.0  # of a state's likelihood beside the best state's; less would underflow in float32
_MOST_STEPS = 200
_TOLERANCE = 1e-5  # EM stops when a step gains less, in nat for each coefficient


class _Passes(NamedTuple):
    """For each band, `states` is (states, coefficients), and `pairs` the expected count of each transition."""

    log_likelihood: float
    states: list[Floats]
    pairs: Floats


@lru_cache(maxsize=16)
def _parent_places(shape: tuple[int, ...], parent_shape: tuple[int, ...]) -> Any:
    """For each coefficient of a band, the flat index of its parent."""
    lines = (np.arange(side) * wide // side for side, wide in zip(shape, parent_shape, strict=True))
    return np.ravel_multi_index(np.ix_(*lines), parent_shape).ravel()


def _checked(bands: Sequence[Any], sigma: float) -> list[Any]:
    if not 0 < sigma < np.inf:
        raise InputError(f"sigma is {sigma}; pass a finite value above 0.")
    arrays = [np.asarray(band) for band in bands]
    if not all(band.ndim and np.isfinite(band).all() for band in arrays):
        raise InputError("a hidden Markov tree takes one array of finite coefficients for each band.")
    return [band.astype(np.result_type(band, np.float32), copy=False) for band in arrays]


def _squares(band: Any) -> Floats:
    """Each coefficient's square; for a complex one, the mean over its two parts."""
    return np.square(abs(band)).ravel() / (1 + np.iscomplexobj(band))


@dataclass(frozen=True, eq=False)
class HiddenMarkovTree:
    """Each coefficient is Gaussian, with a variance set by a hidden state that depends on its parent's state.

    Methods take one array for each band, and observe ``y = X + sigma * noise``. Along an axis where a band
    has n coefficients and its parent band p, coefficient i has the parent ``i * p // n``; for wavelets that
    is ``i // 2``. The two parts of a complex coefficient share one state.

    Parameters
    ----------
    variances : array_like
        (bands, states), in squared units of the coefficients.
    transitions : array_like
        (bands, states, states). Entry ``[b, m, n]`` is the probability of state n in band b, if the parent
        has state m. A band with no parent takes its probabilities from the first row.
    parents : sequence of int or None, optional
        Each band's parent band, as in `Band.parent`. By default the band before it, so the coarsest comes first.
    """

    variances: Any
    transitions: Any
    parents: Any = None

    def __post_init__(self) -> None:
        variances, transitions = np.array(self.variances, np.float64), np.array(self.transitions, np.float64)
        if variances.ndim != 2 or not np.all((variances >= 0) & (variances < np.inf)):
            raise InputError("pass the variances as (bands, states), each finite and 0 or more.")
        count, states = variances.shape
        if transitions.shape != (count, states, states) or not (
            np.all(transitions >= 0) and np.allclose(transitions.sum(axis=2), 1)
        ):
            raise InputError(f"pass the transitions as {count, states, states}, with rows of probabilities.")
        parents = (None, *range(count - 1)) if self.parents is None else tuple(self.parents)
        for name, value in (("variances", variances), ("transitions", transitions), ("parents", parents)):
            object.__setattr__(self, name, value)
        if len(parents) != count or len(self._order) != count:
            raise InputError(f"parents is {parents}; pass None or a band's index for each of {count}, with no circle.")

    @cached_property
    def _order(self) -> list[int]:
        """The bands, each after its parent."""
        order = [band for band, parent in enumerate(self.parents) if parent is None]
        for above in order:
            order += [band for band, parent in enumerate(self.parents) if parent == above]
        return order

    def _passes(self, bands: Sequence[Any], sigma: float) -> _Passes:
        """The upward and downward passes, rescaled at each node (Durand, Gonçalvès and Guédon, 2004)."""
        if len(bands) != len(self.parents):
            raise InputError(f"there are {len(bands)} bands; pass one for each of the tree's {len(self.parents)}.")
        states = []
        for band, totals in zip(bands, self.variances + sigma**2, strict=True):
            totals = totals[:, None].astype(band.real.dtype)
            states.append((_squares(band) / totals + np.log(2 * np.pi * totals)) * (-(1 + np.iscomplexobj(band)) / 2))

        def messages(band: int) -> Floats:
            """The likelihood of each coefficient's subtree, given each state of its parent."""
            return self.transitions[band].astype(states[band].dtype) @ states[band]

        def places(band: int) -> Any:
            return _parent_places(bands[band].shape, bands[self.parents[band]].shape)

        # Upward, `states` turns from log-likelihoods of one coefficient into likelihoods of its subtree.
        total, pairs = 0.0, np.zeros_like(self.transitions)
        for band in reversed(self._order):
            best = states[band].max(axis=0)
            states[band] = np.exp(np.maximum(states[band] - best, _LEAST_LOG))
            logs, total = np.log(messages(band)), total + best.sum(dtype=np.float64)
            if (parent := self.parents[band]) is None:
                total += logs[0].sum(dtype=np.float64)
            else:
                states[parent] += [np.bincount(places(band), row, bands[parent].size) for row in logs]
        # Downward, it turns into posterior probabilities.
        for band in self._order:
            parent, transitions = self.parents[band], self.transitions[band].astype(states[band].dtype)
            above = np.eye(len(transitions), 1, dtype=bool) if parent is None else states[parent].take(places(band), 1)
            above = above / messages(band)
            pairs[band] = transitions * np.einsum("mi,ni->mn", above, states[band])
            states[band] *= transitions.T @ above
        return _Passes(float(total), states, pairs)

    @classmethod
    def fit(cls, bands: Sequence[Any], sigma: float, parents: Any = None, states: int = 2) -> Self:
        """The variances and transitions of highest likelihood, by EM. Each band's coefficients share them.

        Parameters
        ----------
        sigma : float
            Of the Gaussian noise in the coefficients. For clean ones, pass their rounding error.
        states : int
            Two give a small and a large variance.
        """
        if not (isinstance(states, Integral) and states >= 1):
            raise InputError(f"states is {states!r}; pass a whole number of 1 or more.")
        bands = _checked(bands, sigma)
        squares = [_squares(band).astype(np.float64) for band in bands]
        # The start has variances on both sides of each band's power, and states that tend to persist.
        powers = [band.mean() if band.size else 0 for band in squares]
        persistent = np.tile((np.eye(states) + 1 / states) / 2, (len(bands), 1, 1))
        tree, last = cls(np.outer(powers, np.geomspace(0.1, 3, states)), persistent, parents), -np.inf
        for _ in range(_MOST_STEPS):
            likelihood, shares, pairs = tree._passes(bands, sigma)
            if likelihood - last <= _TOLERANCE * sum(map(len, squares)):
                break
            pairs += 1e-12  # a state that never occurs gets an even row
            totals = [np.einsum("mi,i", *pair) for pair in zip(shares, squares, strict=True)] / pairs.sum(axis=1)
            transitions = pairs / pairs.sum(axis=2, keepdims=True)
            tree, last = cls(np.maximum(totals - sigma**2, 0), transitions, parents), likelihood
        return tree

    def with_outliers(self, sigma: float) -> Self:
        """Add rare states of very large variance, so that a star which the fit never saw is still kept."""
        rare, added, none = np.exp(OUTLIER_LOG_WEIGHT), (0, len(OUTLIER_VARIANCES)), (0, 0)
        rows = np.pad(self.transitions * (1 - rare * added[1]), (none, added, none), "edge")
        variances = np.hstack([self.variances, np.tile(OUTLIER_VARIANCES * sigma**2, (len(rows), 1))])
        return replace(self, variances=variances, transitions=np.pad(rows, (none, none, added), constant_values=rare))

    def log_likelihood(self, bands: Sequence[Any], sigma: float) -> float:
        """The log density of all noisy coefficients together, in nat."""
        return self._passes(_checked(bands, sigma), sigma).log_likelihood

    def state_probabilities(self, bands: Sequence[Any], sigma: float) -> list[Floats]:
        """``P(state | all y)`` for each band, with the states on a new first axis."""
        found = self._passes(bands := _checked(bands, sigma), sigma).states
        return [shares.reshape(len(shares), *band.shape) for shares, band in zip(found, bands, strict=True)]

    def posterior_moments(self, bands: Sequence[Any], sigma: float) -> list[tuple[Any, Floats]]:
        """Each band's posterior mean, ``y * sum(P(state | all y) * v / (v + sigma**2))``, and its variance.

        The variance is in squared units; for a complex coefficient it is the mean over the two parts.
        """
        moments, found = [], self._passes(bands := _checked(bands, sigma), sigma).states
        for band, shares, variances in zip(bands, found, self.variances, strict=True):
            removed = (sigma**2 / (variances + sigma**2)).astype(shares.dtype)
            average = removed @ shares
            spread = np.sum(shares * (removed[:, None] - average) ** 2, axis=0)
            variance = sigma**2 * (1 - average) + _squares(band) * spread
            moments.append((band - band * average.reshape(band.shape), variance.reshape(band.shape)))
        return moments

    def sample(self, shapes: Sequence[tuple[int, ...]], *, rng: Seed = None) -> list[Floats]:
        """A draw of X: real bands with these shapes."""
        rng = np.random.default_rng(rng)
        states: dict[int, Any] = {}
        for band in self._order:
            shape, parent = tuple(shapes[band]), self.parents[band]
            above = 0 if parent is None else states[parent][_parent_places(shape, tuple(shapes[parent]))]
            limits = np.cumsum(self.transitions[band], axis=1)[above, :-1]
            states[band] = np.sum(rng.random((np.prod(shape), 1)) > limits, axis=1)
        return [rng.normal(0, self.variances[i, states[i]] ** 0.5).reshape(shape) for i, shape in enumerate(shapes)]
