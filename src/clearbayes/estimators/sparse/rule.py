"""What a shrinkage rule is."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from clearbayes.core.threads import thread_map
from clearbayes.core.types import Floats
from clearbayes.transforms import Band, Coefficients, Neighbourhood, Transform
from clearbayes.transforms.neighbourhood import Gathered

ALONE = Neighbourhood(0, parent=False)

Filtered = tuple[Sequence[Floats], Sequence[Floats]]
BandFilter = Callable[[Gathered, bool], Filtered]
"""``filter(band, with_slopes)`` gives the band's new real parts and, if asked, each one's derivative by itself."""
FrameFilter = Callable[[Transform, Coefficients, bool], Sequence[tuple[Any, Any]]]
"""``filter(transform, coefficients, with_slopes)`` gives each band's new values, and their derivatives if asked."""

EVERY = 2**62
_MOST_SAMPLES = 8_000  # neighbourhoods of one band that a fit sees, unless it is exact


@dataclass(frozen=True, eq=False)
class BandSample:
    """What a rule is fitted to.

    Parameters
    ----------
    vectors : ndarray
        Noisy neighbourhoods, as (samples, members).
    noise : ndarray
        Their noise's covariance.
    parts : int
        2 for a complex band, else 1.
    pixels : int
        In the whole image.
    """

    vectors: Floats
    noise: Floats
    parts: int
    pixels: int

    @property
    def sigma(self) -> float:
        """The noise in one real coefficient."""
        return float(np.diag(self.noise)[: self.parts].mean()) ** 0.5

    @property
    def scores(self) -> Floats:
        """The coefficients themselves, in units of their noise."""
        return self.vectors[:, : self.parts].T.ravel() / self.sigma


@dataclass(frozen=True, eq=False)
class FrameSample:
    """Noisy images of one kind, each as its basis and its coefficients.

    `spectrum` is that of the noise, or None if it is white. `pixels` is the size of the whole image.
    """

    analysed: Sequence[tuple[Transform, Coefficients]]
    spectrum: Floats | None
    pixels: int

    @property
    def bands(self) -> Sequence[Band]:
        """The transform's bands."""
        transform, found = self.analysed[0]
        return transform.bands(len(found.shape))

    def band(self, index: int, most: int, around: Neighbourhood = ALONE) -> BandSample:
        """About `most` neighbourhoods of one band at most."""
        transform, ndim = self.analysed[0][0], len(self.analysed[0][1].shape)
        parts = [around.vectors(*image, index, -(-most // len(self.analysed))) for image in self.analysed]
        vectors, members = (
            parts[0] if len(parts) == 1 else np.concatenate(parts),
            around.members(transform, index, ndim),
        )
        noise = transform.noise_covariance(index, ndim, self.spectrum, members)
        vectors = vectors if len(vectors) else np.zeros((1, len(members)))
        return BandSample(vectors, noise, 1 + self.bands[index].is_complex, max(self.pixels, 2))


class Rule:
    """How coefficients are shrunk. A subclass defines `fit` or, if its bands depend on each other, `fit_frame`."""

    neighbourhood: Neighbourhood = ALONE
    exact: bool = False
    """Whether it is fitted to every coefficient, and not to a sample."""
    padded: ClassVar[bool] = False
    """Whether its filters read whole runs, past a band's end."""

    def fit(self, sample: BandSample) -> BandFilter:
        """Decide everything that depends on the band as a whole."""
        raise NotImplementedError(f"{type(self).__name__} has no rule for one band by itself.")

    def fit_frame(self, sample: FrameSample) -> FrameFilter:
        """The filter for all bands of a transform. By default each is fitted by itself, and coarse ones are kept."""

        def fit_band(index: int) -> BandFilter | None:
            most = EVERY if self.exact else _MOST_SAMPLES
            return None if sample.bands[index].coarse else self.fit(sample.band(index, most, self.neighbourhood))

        return _BandByBand(self, thread_map(fit_band, range(len(sample.bands))))


@dataclass(frozen=True, eq=False)
class _BandByBand:
    rule: Rule
    filters: Sequence[BandFilter | None]

    def __call__(self, transform: Transform, found: Coefficients, with_slopes: bool) -> list[tuple[Any, Any]]:
        def shrunk(index: int) -> tuple[Any, Any]:
            values, band_filter = found.values[index], self.filters[index]
            if band_filter is None or not values.size:
                return values, 1.0
            band = self.rule.neighbourhood.gather(transform, found, index, padded=self.rule.padded)
            parts, slopes = band_filter(band, with_slopes)
            if len(parts) == 1:
                return parts[0], sum(slopes)
            values = np.empty_like(values)
            values.real, values.imag = parts
            return values, sum(slopes) / 2

        return thread_map(shrunk, range(len(found.values)))
