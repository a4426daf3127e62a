"""What every noise law can do."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import fields, replace
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from clearbayes.core.errors import InputError
from clearbayes.core.filters import median
from clearbayes.core.types import Floats
from clearbayes.noise.averages import as_views, mean, weights_of
from clearbayes.noise.clipping import Limits

_GOLDEN = (5**0.5 - 1) / 2
Seed = np.random.Generator | int | None


class NoiseLaw(ABC):
    """The distribution of an observation y given the clean value x. Laws are frozen dataclasses.

    A new law needs only `variance`, and is then Gaussian with that variance. It overrides whichever other
    members are not true of it, such as `sample`, `log_likelihood` and `expectation`.
    """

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

    def _sample(self, clean: Floats, rng: np.random.Generator) -> Floats:
        return rng.normal(self.expectation(clean), np.sqrt(self.variance(clean)))

    def _log_likelihood(self, observed: Floats, clean: Floats) -> Floats:
        return normal_log_density(observed - self.expectation(clean), self.variance(clean))

    @abstractmethod
    def variance(self, clean: Floats) -> Floats:
        """The variance of y at each clean value, in squared units of the image."""

    def deviation(self, clean: Floats) -> Floats:
        """The standard deviation of the values that are not outliers, at an estimate of the clean value."""
        return np.sqrt(self.variance(clean))

    def skewness(self, clean: Floats) -> Floats:
        """The skewness of y. Where it is large, stabilising leaves noise that is far from Gaussian."""
        return np.zeros_like(clean)

    def score(self, observed: Floats, clean: Floats) -> Floats:
        """The slope of the log-likelihood in x, at each pixel; by default a central difference."""
        step = np.minimum(1e-4 * self.deviation(clean), (clean - self.least_clean) / 2)
        return (self.log_likelihood(observed, clean + step) - self.log_likelihood(observed, clean - step)) / (2 * step)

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

    @property
    def signal_dependent(self) -> bool:
        """Whether the strength of the noise depends on the clean value."""
        return True

    @property
    def is_gaussian(self) -> bool:
        """Whether ``y - x`` is Gaussian, with a covariance that `variance` and `spectrum` give for any x."""
        return False

    @property
    def spectrum(self) -> Floats | None:
        """One channel's power spectrum over its variance, on (rows, columns) in FFT order. None is white."""
        return None

    @property
    def colour_mixing(self) -> tuple[Floats, Floats] | None:
        """If colours share their noise: each independent component's colour, as a column, and its spectrum."""
        return None

    def split_map(self, ndim: int) -> tuple["NoiseLaw", Floats | None]:
        """A law that is the same all over an image of `ndim` axes, and any map that multiplies its deviation."""
        return self, None

    def split_shading(self) -> tuple["NoiseLaw", list[Floats | None]]:
        """The law without its shading, and the shading's grid or None: one for all channels, or one for each."""
        return self, [None]

    @property
    def bands(self) -> tuple[float, float]:
        """The standard deviations of the offsets that whole rows, and whole columns, share."""
        return 0.0, 0.0

    def covering(self, observed: Floats) -> "NoiseLaw":
        """The law, continued to any levels in these planes that it would forbid. NaNs are missing."""
        return self

    def limits(self, observed: Floats) -> Limits:
        """The values at which these observations were clipped, if the law does not already account for that."""
        return Limits()

    @property
    def has_outliers(self) -> bool:
        """Whether some values lie so far out that they must be weighed down before a Gaussian denoiser sees them."""
        return False

    @property
    def heavy_tailed(self) -> bool:
        """Whether no standard deviation describes the noise, so that views must be combined by `mle`."""
        return False

    @property
    def inliers(self) -> "NoiseLaw":
        """The law of a single pixel that is not an outlier, without its correlation with others."""
        return self

    def robust_guess(self, observed: Floats) -> Floats:
        """A rough estimate of the clean image that outliers do not reach."""
        return median(median(observed)) if self.has_outliers else observed

    def inlier_weights(self, observed: Floats, pilot: Floats, sigma: Floats | float) -> Floats:
        """The share of each residual ``observed - pilot`` to keep, from 0 to 1, if the inliers' noise is `sigma`."""
        return np.ones_like(observed)

    def weights(self, observed: Floats, predicted: Floats, least: float = 0.0) -> Floats:
        """``inlier_weights / deviation**2``: each value's weight in least squares, in inverse squared units.

        The deviation is taken at `predicted`, and is kept at or above `least`.
        """
        deviation = np.maximum(self.deviation(predicted), least)
        return self.inlier_weights(observed, predicted, deviation) / deviation**2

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

    def corrected(self, observed: Floats, stabilised: Floats, change: Floats) -> Floats:
        """The estimate of x, once a denoiser has added `change` to ``stabilised = f(observed)``."""
        return self.unstabilise(stabilised + change)

    def binned(self) -> "Stabilisable | None":
        """For photon counts, the law of a mean of four pixels, which is closer to Gaussian. Otherwise None."""
        return None

    def to_linear(self, values: Floats) -> Floats:
        """The quantity whose mean the noise leaves unchanged, and to which `linearise` and `floor` apply."""
        return values

    def from_linear(self, linear: Floats) -> Floats:
        """The inverse of `to_linear`."""
        return linear

    def linearise(self, clean: Floats) -> tuple[Floats, Floats]:
        """``g(x)`` and the standard deviation ``1 / g'(x)`` at an estimate x of the clean image.

        ``g(x) + g'(x) * (y - x)`` then has unit variance and, being linear in y, no bias.
        """
        return self.stabilise(clean), self.deviation(clean)

    def floor(self, pilot: Floats) -> Floats:
        """The least value to which a linear step from `pilot` may go."""
        return np.full_like(pilot, -np.inf)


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
