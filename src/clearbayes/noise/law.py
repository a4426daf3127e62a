"""What every noise law can do."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import fields, replace
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from clearbayes.core.errors import InputError
from clearbayes.core.types import Floats
from clearbayes.noise.averages import as_views, mean, weights_of

_GOLDEN = (5**0.5 - 1) / 2
Seed = np.random.Generator | int | None


class NoiseLaw(ABC):
    """The distribution of an observation y given the clean value x. Laws are frozen dataclasses."""

    def sample(self, clean: ArrayLike, *, rng: Seed = None) -> Floats:
        """Return a noisy copy of `clean`, neither clipped nor rescaled.

        Parameters
        ----------
        clean : array_like
            In the image's units. A law with one entry per channel takes channels on the last axis.
        rng : numpy.random.Generator or int, optional
            The source of randomness, or its seed.
        """
        return self._sample(np.asarray(clean, np.float64), np.random.default_rng(rng))

    def log_likelihood(self, observed: ArrayLike, clean: ArrayLike) -> Floats:
        """``log p(y; x)``, one term per pixel; their sum is the image's log-likelihood."""
        return self._log_likelihood(
            *np.broadcast_arrays(np.asarray(observed, np.float64), np.asarray(clean, np.float64))
        )

    @abstractmethod
    def _sample(self, clean: Floats, rng: np.random.Generator) -> Floats: ...

    @abstractmethod
    def _log_likelihood(self, observed: Floats, clean: Floats) -> Floats: ...

    @abstractmethod
    def variance(self, clean: Floats) -> Floats:
        """The variance of y at each clean value, in squared units of the image."""

    def score(self, observed: Floats, clean: Floats) -> Floats:
        """The slope of the log-likelihood in x, at each pixel."""
        return (observed - clean) / self.variance(clean)

    def expectation(self, clean: Floats) -> Floats:
        """The mean of y at each clean value."""
        return clean

    @property
    def least_clean(self) -> float:
        """The lowest clean value that the law allows."""
        return -np.inf

    def fisher_information(self, clean: ArrayLike) -> Floats:
        """``E[(d/dx log p(y; x))**2]`` for one view, in inverse squared units."""
        with np.errstate(divide="ignore"):
            return self._fisher_information(np.asarray(clean, np.float64))

    def _fisher_information(self, clean: Floats) -> Floats:
        return 1 / self.variance(clean)  # wherever the mean is the efficient estimate

    def mle(self, views: Floats, weights: Any = None) -> Floats:
        """The x that maximises ``sum(w * log p(y; x))`` over views on the first axis."""
        return mean(views, weights)

    def _climb(self, views: Floats, weights: Any, start: Floats, reach: Floats) -> Floats:
        """The maximum of the likelihood within `reach` of `start`, by golden sections."""
        views = as_views(views)
        weights, known = weights_of(views, weights), np.where(np.isfinite(views), views, np.nan_to_num(start))
        low, high = np.maximum(start - reach, self.least_clean).astype(np.float64), (start + reach).astype(np.float64)

        def height(x: Floats) -> Floats:
            return np.sum(np.where(weights > 0, self.log_likelihood(known, np.nan_to_num(x)), 0) * weights, axis=0)

        best = high - _GOLDEN * (high - low)
        top = height(best)
        for _ in range(36 if views.dtype == np.float64 else 16):
            trial = low + high - best
            better = (found := height(trial)) > top
            best, trial, top = (
                np.where(better, trial, best),
                np.where(better, best, trial),
                np.where(better, found, top),
            )
            low, high = np.where(trial < best, trial, low), np.where(trial < best, high, trial)
        return best.astype(views.dtype)[()]

    @property
    def channels(self) -> int | None:
        """How many channels the law describes, or None if it suits any number."""
        return None

    def channel(self, index: int) -> "NoiseLaw":
        """The law of one channel."""
        return self

    def check(self, observed: Floats) -> None:  # noqa: B027 - most laws allow any value
        """Raise `InputError` if the law cannot have produced these values."""

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and all(
            map(np.array_equal, self.parameters().values(), other.parameters().values())
        )

    def __hash__(self) -> int:
        return hash(type(self))

    def parameters(self) -> dict[str, Any]:
        """The arguments that rebuild this law."""
        return {field.name: getattr(self, field.name) for field in fields(self)}  # type: ignore[arg-type]

    def replace(self, **changes: Any) -> Self:
        """A copy with other parameters."""
        return replace(self, **changes)  # type: ignore[type-var]

    def _require(self, name: str, test: Callable[[Any], Any], wanted: str, dimensions: tuple[int, ...] = (0,)) -> None:
        """Check a numeric parameter, and store it as a float or as a read-only copy."""
        given = getattr(self, name)
        try:
            value = np.array(given)
        except ValueError:
            value = np.array(None)
        usable = value.dtype.kind in "iuf" and value.ndim in dimensions and value.size > 0
        if not (usable and np.isfinite(value).all() and np.all(test(value))):
            shown = repr(given) if isinstance(given, Real | str | None) else f"an array of shape {value.shape}"
            raise InputError(f"{name} is {shown}; pass {wanted}.")
        value = value.astype(np.result_type(value, np.float32) if value.ndim else float, copy=False)
        value.flags.writeable = False
        object.__setattr__(self, name, value if value.ndim else float(value))

    def _require_positive(self, name: str) -> None:
        self._require(name, lambda value: value > 0, "a finite number above 0")


class Stabilisable(NoiseLaw):
    """A law under which some function f of y has nearly unit variance and Gaussian noise."""

    @abstractmethod
    def stabilise(self, observed: Floats) -> Floats:
        """``f(y)``."""

    @abstractmethod
    def unstabilise(self, expected: Floats) -> Floats:
        """The x for which ``E[f(y)]`` is `expected`: the unbiased inverse."""

    def deviation(self, clean: Floats) -> Floats:
        """The standard deviation of y at an estimate of the clean value."""
        return np.sqrt(self.variance(clean))

    def skewness(self, clean: Floats) -> Floats:
        """The skewness of y. Where it is large, stabilising leaves noise that is far from Gaussian."""
        return np.zeros_like(clean)

    def linearise(self, clean: Floats) -> tuple[Floats, Floats]:
        """``g(x)`` and the standard deviation ``1 / g'(x)`` at an estimate x of the clean image.

        ``g(x) + g'(x) * (y - x)`` then has unit variance and, being linear in y, no bias.
        """
        return self.stabilise(clean), self.deviation(clean)

    def floor(self, pilot: Floats) -> Floats:
        """The least value to which a linear step from `pilot` may go."""
        return np.full_like(pilot, -np.inf)


class HeavyTailed(NoiseLaw):
    """A law whose outliers must be tamed before a Gaussian denoiser sees them."""

    @property
    @abstractmethod
    def core(self) -> float:
        """The standard deviation of the noise that is not an outlier, in the image's units."""

    @abstractmethod
    def inlier_weight(self, residual: Floats, spread: Floats) -> Floats:
        """The share of each residual to keep, where good ones have the standard deviation `spread`."""


def describe(value: float | Floats) -> str:
    """A number, or one number per channel, to three digits."""
    return " / ".join(f"{float(f'{entry:.3g}'):g}" for entry in np.atleast_1d(value))


def normal_log_density(residual: Floats, variance: Floats) -> Floats:
    """``log N(residual; variance)``; a variance of 0 is a point mass."""
    with np.errstate(divide="ignore", invalid="ignore"):
        value = -0.5 * (residual**2 / variance + np.log(2 * np.pi * variance))
    return np.where(variance > 0, value, np.where(residual == 0, np.inf, -np.inf))


def refuse_negative(values: Floats, what: str, remedy: str) -> None:
    """Raise `InputError` if any value is below 0."""
    if count := np.count_nonzero(values < 0):
        raise InputError(
            f"found {count} negative values (down to {np.nanmin(values):.3g}), but {what} cannot be negative. {remedy}"
        )
