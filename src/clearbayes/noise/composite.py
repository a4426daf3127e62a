"""Real noise as a whole: a level, a correlation, shading, banding and impulses."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from clearbayes.core import filters
from clearbayes.core.errors import InputError
from clearbayes.core.layout import Layout, guess_axes
from clearbayes.core.types import Floats
from clearbayes.noise.averages import as_views, median, weights_of
from clearbayes.noise.correlated import describe_correlation, filter_by_spectrum, spectral_log_density
from clearbayes.noise.law import NoiseLaw, describe
from clearbayes.noise.outliers import TINY, local_spread
from clearbayes.noise.per_channel import PerChannel
from clearbayes.noise.shading import ShadingMap


@dataclass(frozen=True, eq=False)
class Composite(NoiseLaw):
    """Real noise: a level that follows the intensity, a correlation, and impulses.

    With correlation, ``y = x + sqrt(base.variance(x)) * (basis @ n)``, where the components of n
    are independent stationary Gaussian fields. That noise is multiplied by the shading. Then rows and
    columns get their offsets, and some pixels are replaced by impulses.

    Parameters
    ----------
    base : NoiseLaw
        The law of one pixel, for all colours or for each.
    spectra : array_like, optional
        Shape (colours, rows, columns): each component's power spectrum, as in `Correlated`. None
        is noise that is independent between pixels and between colours.
    basis : array_like, optional
        Shape (colours, colours): each component's colour, as a column.
    impulses : float
        The chance that a value is replaced by one drawn evenly from `impulse_range`.
    impulse_range : array_like
        The lowest and highest impulse, in the units of the image.
    salt_and_pepper : bool
        Impulses take only those two values.
    shading : array_like, optional
        Multiples of the noise's standard deviation, on a grid of any size whose corners are the frame's.
        `sample` applies it and the banding; `variance` and `log_likelihood` describe a pixel without them.
    banding : array_like
        The standard deviations of the offsets that whole rows, and whole columns, share; in the units of the image.
    """

    base: NoiseLaw
    spectra: Any = None
    basis: Any = None
    impulses: float = 0.0
    impulse_range: Any = (0.0, 255.0)
    salt_and_pepper: bool = False
    shading: Any = None
    banding: Any = (0.0, 0.0)

    def __post_init__(self) -> None:
        parts = self.base.laws if isinstance(self.base, PerChannel) else (self.base,)
        if not all(isinstance(part, NoiseLaw) and not part.heavy_tailed for part in parts) or isinstance(
            self.base, Composite
        ):
            raise InputError(f"base is {self.base}; pass Gaussian, photon or speckle noise, or a VarianceCurve.")
        self._require("impulses", lambda share: 0 <= share < 1, "a share from 0 up to, but not including, 1")
        self._require(
            "impulse_range", lambda ends: len(ends) == 2 and ends[0] < ends[1], "a low and a high value", (1,)
        )
        self._require("banding", lambda pair: len(pair) == 2 and pair.min() >= 0, "two sigmas of 0 or more", (1,))
        if self.shading is not None:
            self._require("shading", lambda grid: grid > 0, "a 2-D grid of factors above 0", (2,))
        if self.spectra is not None:
            self._require("spectra", lambda spectra: spectra >= 0, "one 2-D spectrum for each colour", (3,))
            count = len(self.spectra)
            if self.basis is None:
                object.__setattr__(self, "basis", np.eye(count))
            usable = f"an invertible {count} x {count} matrix"
            self._require(
                "basis", lambda basis: basis.shape == (count, count) and np.linalg.cond(basis) < 1e8, usable, (2,)
            )
            if self.base.channels not in (None, count):
                raise InputError(
                    f"base has {self.base.channels} channels and there are {count} spectra; give one each."
                )

    def __str__(self) -> str:
        parts = [str(self.base)]
        if self.spectra is not None and self.spectra[0].any():
            parts.append(describe_correlation(self.spectra[0]))
            if len(self.spectra) > 1:
                covariance = self.basis * self.spectra.mean(axis=(1, 2)) @ self.basis.T
                parts.append(f"colours correlated {covariance[np.triu_indices(len(covariance), 1)].mean():.2f}")
        if self.shading is not None:
            parts.append(
                f"{describe(self.shading.min())} to {describe(self.shading.max())} times that across the frame"
            )
        banded = zip(("row", "column"), self.banding, strict=True)
        parts += [f"{line} banding, sigma {describe(sigma)}" for line, sigma in banded if sigma]
        if self.impulses:
            parts.append(
                f"{describe(100 * self.impulses)}% {'salt and pepper' if self.salt_and_pepper else 'impulses'}"
            )
        return "; ".join(parts)

    @property
    def sigma(self) -> Any:
        """The `sigma` of the base law, or of each of its channels."""
        laws = [self.base.channel(index) for index in range(self.base.channels or 1)]
        return np.array([law.sigma for law in laws]).squeeze()[()]  # type: ignore[attr-defined]

    @property
    def channels(self) -> int | None:
        """The number of colours, if it is fixed."""
        return self.base.channels if self.spectra is None or len(self.spectra) == 1 else len(self.spectra)

    def channel(self, index: int) -> NoiseLaw:
        """The law of one colour, without its ties to the others."""
        if self.spectra is None or len(self.spectra) == 1:
            return self.replace(base=self.base.channel(index))
        spectrum = np.einsum("c,cyx->yx", self.basis[index] ** 2, self.spectra)
        return self.replace(base=self.base.channel(index), spectra=spectrum[None], basis=None)

    @property
    def signal_dependent(self) -> bool:
        """The base law's."""
        return self.base.signal_dependent

    @property
    def spectrum(self) -> Floats | None:
        """The one of `spectra`; with several, see `colour_mixing`."""
        return self.base.spectrum if self.spectra is None else self.spectra[0] if len(self.spectra) == 1 else None

    @property
    def colour_mixing(self) -> tuple[Floats, Floats] | None:
        """`basis` and `spectra`, if there are several colours."""
        return None if self.spectra is None or len(self.spectra) == 1 else (self.basis, self.spectra)

    def split_map(self, ndim: int) -> tuple[NoiseLaw, Floats | None]:
        """Takes the map out of the base law."""
        base, multiples = self.base.split_map(ndim)
        return self if multiples is None else self.replace(base=base), multiples

    def split_shading(self) -> tuple[NoiseLaw, list[Floats | None]]:
        """Where the shading was all that was added, the base law is left."""
        rest = self.replace(shading=None)
        return self.base if rest == Composite(self.base) else rest, [self.shading]

    @property
    def bands(self) -> tuple[float, float]:
        """`banding`."""
        return float(self.banding[0]), float(self.banding[1])

    def covering(self, observed: Floats) -> NoiseLaw:
        """The base law's."""
        return self.replace(base=self.base.covering(observed))

    @property
    def has_outliers(self) -> bool:
        """Whether there are impulses."""
        return self.impulses > 0

    @property
    def inliers(self) -> NoiseLaw:
        """The base law's."""
        return self.base.inliers

    def robust_guess(self, observed: Floats) -> Floats:
        """Salt and pepper are known by their values, so only those pixels are filled in."""
        if not (self.salt_and_pepper and self.impulses):
            return super().robust_guess(observed)
        suspect = self.impulse_density(observed) > 0
        # A saturated region is at the limit too, but there nearly every pixel is.
        crowded = filters.smooth(filters.smooth(suspect * 1.0)) > (1 + self.impulses) / 2
        return filters.fill_missing(observed, ~suspect | (crowded & (filters.median(observed) == observed)))

    def inlier_weights(self, observed: Floats, pilot: Floats, sigma: Floats | float) -> Floats:
        """The probability that each value is not an impulse."""
        if self.salt_and_pepper or not self.impulses:
            return (self.impulse_density(observed) == 0).astype(observed.dtype)
        spread = local_spread(observed - pilot, sigma)
        # Student's density with seven degrees of freedom, since the spread itself is uncertain.
        tail = np.square(1 + np.minimum(abs(observed - pilot) / spread, 1e4) ** 2 / 7)
        inlier = (1 - self.impulses) * 0.38 / spread / np.square(tail)
        return inlier / (inlier + self.impulse_density(observed) + TINY / spread)

    def _colours_last(self, values: Floats) -> Floats:
        return values if len(self.spectra) > 1 else values[..., None]

    def _sample(self, clean: Floats, rng: np.random.Generator) -> Floats:
        if self.spectra is None:
            noisy = self.base.sample(clean, rng=rng)
        else:
            shape = self._colours_last(clean).shape[:-1]
            fields = np.stack([filter_by_spectrum(rng.standard_normal(shape), psd, 0.5) for psd in self.spectra], -1)
            noisy = clean + np.sqrt(self.base.variance(clean)) * (fields @ self.basis.T).reshape(clean.shape)
        if self.shading is not None or self.banding.any():
            axes = "YXS" if clean.ndim == 3 and self.channels else guess_axes(clean.shape[-3:])
            layout = Layout(clean.shape[-3:], clean.dtype, axes)
            noisy = clean + (noisy - clean) * np.asarray(ShadingMap([self.shading], layout))
            for along, sigma in zip("XY", self.banding, strict=True):
                lines = [1 if letter == along else layout.size(letter) for letter in axes]
                noisy += rng.normal(0, sigma, (*clean.shape[:-3], *lines))
        ends = self.impulse_range
        impulses = rng.choice(ends, clean.shape) if self.salt_and_pepper else rng.uniform(ends[0], ends[1], clean.shape)
        return np.where(rng.random(clean.shape) < self.impulses, impulses, noisy)

    def _log_likelihood(self, observed: Floats, clean: Floats) -> Floats:
        if self.spectra is None or self.impulses:  # with impulses there is no closed form: each pixel by itself
            terms = self.base.log_likelihood(observed, clean)
        else:
            deviation = np.sqrt(self.base.variance(clean))
            fields = self._colours_last((observed - clean) / deviation) @ np.linalg.inv(self.basis).T
            parts = [spectral_log_density(fields[..., index], psd) for index, psd in enumerate(self.spectra)]
            volume = np.linalg.slogdet(self.basis)[1] / len(parts)
            terms = np.stack(parts, -1).reshape(clean.shape) - np.log(deviation) - volume
        with np.errstate(divide="ignore"):
            return np.logaddexp(terms + np.log1p(-self.impulses), np.log(self.impulse_density(observed)))

    def impulse_density(self, observed: Floats) -> Floats:
        """The chance of an impulse times its density (for salt and pepper, its probability) at each value."""
        low, high = self.impulse_range.astype(observed.dtype)
        if self.salt_and_pepper:
            return ((observed == low) | (observed == high)) * observed.dtype.type(self.impulses / 2)
        return ((low <= observed) & (observed <= high)) * (self.impulses / (high - low))

    def variance(self, clean: Floats) -> Floats:
        """The variance of the pixels that are not impulses."""
        return self.base.variance(clean)

    def expectation(self, clean: Floats) -> Floats:
        """The base law's mean, pulled towards the middle of the impulses' range."""
        return (1 - self.impulses) * self.base.expectation(clean) + self.impulses * self.impulse_range.mean()

    @property
    def least_clean(self) -> float:
        """The base law's."""
        return self.base.least_clean

    def _inlier_probability(self, observed: Floats, clean: Floats) -> Floats:
        """The probability that each value is not an impulse."""
        inlier = np.exp(self.base.log_likelihood(observed, clean)) * (1 - self.impulses) + 1e-300
        return inlier / (inlier + self.impulse_density(observed))

    def score(self, observed: Floats, clean: Floats) -> Floats:
        """The base law's, times the probability that the value is not an impulse."""
        if self.spectra is not None and not self.impulses:
            raise InputError(
                "this correlated law has no gradient here; use the denoiser as the prior, or Correlated noise."
            )
        return self.base.score(observed, clean) * self._inlier_probability(observed, clean)

    def _fisher_information(self, clean: Floats) -> Floats:
        return (1 - self.impulses) * self.base.fisher_information(clean)  # impulses are as good as missing

    def mle(self, views: Floats, weights: Any = None) -> Floats:
        """The base law's MLE; with impulses, by expectation-maximisation from the median."""
        views = as_views(views)
        weights = weights_of(views, weights)
        estimate = median(views, weights) if self.impulses else self.base.mle(views, weights)
        for _ in range(12 if self.impulses else 0):
            chances = self._inlier_probability(views, np.maximum(estimate, self.least_clean))
            estimate = self.base.mle(views, np.nan_to_num(weights * chances))
        return estimate

    def check(self, observed: Floats) -> None:
        """Refuse what the base law refuses."""
        self.base.check(observed)
