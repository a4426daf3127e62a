"""The law of one colour, before its ties to the others are known; and its rescaling once they are."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from clearbayes.core.filters import regional_mean
from clearbayes.core.thinning import quantile, thinned
from clearbayes.core.types import Floats
from clearbayes.noise.clipping import Limits
from clearbayes.noise.curve import VarianceCurve
from clearbayes.noise.gaussian import Gaussian
from clearbayes.noise.law import NoiseLaw, Stabilisable
from clearbayes.noise.photon import Poisson, PoissonGaussian
from clearbayes.noise.rician import Rician
from clearbayes.noise.speckle import Gamma, log_moments, looks_of
from clearbayes.noise_estimation.blocks import Blocks
from clearbayes.noise_estimation.calm import Calm
from clearbayes.noise_estimation.fit_level import choose_law
from clearbayes.noise_estimation.floor import fit_floor
from clearbayes.noise_estimation.points import Points, Values, level_bins
from clearbayes.noise_estimation.sensor import Sensor
from clearbayes.noise_estimation.stated import Stated
from clearbayes.noise_estimation.strokes import Strokes

_BLOCKS = 2000
_SCARCE = 0.7  # the skewness of two photons
_MOSTLY = 0.8
_SKEWED = 0.25  # that of 16 photons
_WHOLE = 0.9  # a larger share of the floor is all of it, within the error of its measurement
_MOST = 0.5  # the share that is enough where the skewness vouches for photons
_SKEWED_LOOKS = 20  # with more, the skewness is too slight to vouch for speckle
_ROUNDING = 2.0  # of the variance of rounding itself; a sigma of 0.3 steps adds little to that
_DRAWN_SHARE = 0.3
_SAMPLE = 30_000
_DEAD = 0.002  # the share of the pixels that may be faults of the sensor


def _sigma_from_differences(planes: Floats) -> float:
    """For images with too few blocks: the median second difference along the longer side."""
    axis = -1 if planes.shape[-1] >= planes.shape[-2] else -2
    for order in (2, 1):
        steps = np.diff(planes.astype(np.float64), order, axis)
        if (steps := abs(steps[np.isfinite(steps)])).size >= 8:
            return float(np.median(steps)) / 0.6745 / (6 if order == 2 else 2) ** 0.5
    return 0.0


def lattice_step(distinct: Floats) -> float:
    """The step of which all gaps between these sorted values are whole multiples, or 0."""
    gaps = np.diff(distinct.astype(np.float64))
    step = float(np.mean(gaps[gaps < 1.5 * gaps.min()]))
    precise = step > 16 * np.spacing(abs(distinct).max())  # floats themselves lie on a lattice
    return step if precise and abs(gaps / step - np.round(gaps / step)).max() < 0.02 else 0.0


def _sparse_counts(planes: Floats, known: Floats, step: float) -> Stabilisable | None:
    """Photons so scarce that most blocks are empty: neighbours then differ as much as counts must."""
    if not step or known.min() != 0 or np.count_nonzero(known) > 0.15 * known.size or known.sum() < 20 * step:
        return None
    steps = [np.nansum(np.diff(planes / step, axis=axis) ** 2) for axis in (-1, -2) if planes.shape[axis] > 1]
    if 0.8 < min(steps) / (2 * known.sum() / step) < 1.2:
        return Poisson() if step == 1 else PoissonGaussian(step)
    return None


@dataclass(frozen=True, eq=False)
class Colour:
    """One colour's planes and the law of its level. If it was measured, also the `blocks` and the `points`.

    If its noise is taken to be correlated, `spectrum` holds the power of each of a block's coefficients.
    """

    planes: Floats
    law: Stabilisable
    values: Values
    blocks: Blocks | None = None
    points: Points | None = None
    spectrum: Floats | None = None

    @classmethod
    def fit(cls, planes: Floats, sensor: Sensor, stated: Stated) -> "Colour":
        """Choose the law, as if the noise were white and the same all over the frame."""
        known = planes.ravel() if (finite := np.isfinite(planes)).all() else planes[finite]
        if not known.size or known.min() == known.max():
            return cls(planes, sensor.assumed() or Gaussian(0), Values(Limits(), 0.0))
        sample = thinned(known, _SAMPLE)
        distinct = np.unique(np.append(sample, [known.min(), known.max()]))
        values = Values(Limits.of(sample), float(distinct[0]), lattice_step(distinct), stated, quantile(sample, _DEAD))
        may_count = len(distinct) > 2 or values.step == 1  # 0 and 255 alone are a mask
        if may_count and sensor == Sensor() and (counts := _sparse_counts(planes, known, values.step)):
            return cls(planes, counts, values)
        if len(distinct) == 2:  # a drawing, a mask or a code: noise would have made a third value
            return cls(planes, sensor.assumed() or Gaussian(0), values)
        if (blocks := Blocks.of(planes, _BLOCKS)) is None:
            return cls(planes, sensor.assumed() or Gaussian(_sigma_from_differences(planes)), values)
        if blocks.pixels.min() > values.limits.low:  # a black border, which noise does not reach, clips nothing
            values = replace(values, limits=Limits(high=values.limits.high))
        return cls(planes, Gaussian(0), values, blocks).refitted(sensor)

    def whitened(self) -> "Colour":
        """With the spectrum of its calmest blocks, for noise that is correlated."""
        if self.blocks is None:
            return self
        return replace(self, spectrum=Calm.of(self.blocks, level_bins(self.blocks.means)).spectrum)

    def white_blocks(self) -> Blocks:
        """The blocks, divided by the noise's spectrum."""
        assert self.blocks is not None
        return self.blocks if self.spectrum is None else self.blocks.divided(np.sqrt(self.spectrum))

    def refitted(self, sensor: Sensor, shading: Floats | None = None) -> "Colour":
        """Choose the law again, perhaps under a map of multiples of the noise's sigma."""
        if self.blocks is None:
            return self
        blocks = self.white_blocks()
        blocks = blocks if shading is None else blocks.divided(shading[blocks.places][:, None])
        groups = level_bins(blocks.means)
        floor = fit_floor(blocks, groups)
        points = Points.of(blocks, groups, floor, self.blocks.skews)
        if self.spectrum is None and shading is None and sensor == Sensor():
            strokes = Strokes.of(blocks, groups, floor, points.skews, self.values)
            drawn, least = strokes.drawn, self.values.step**2 / 12 + 1e-8 * points.powers.max()
            if drawn[groups].mean() > _DRAWN_SHARE:
                variance = np.median(strokes.allowed[groups[drawn[groups]]])
                return Colour(self.planes, Gaussian(variance**0.5 if variance > _ROUNDING * least else 0), self.values)
            points = replace(
                points,
                powers=np.where(drawn, strokes.allowed + least, points.powers),
                errors=points.errors + drawn,
                # Where the values are nearly two, their skewness is the scene's.
                skew_errors=np.hypot(points.skew_errors + drawn, strokes.lacks),
            )
        # Correlated speckle moves its blocks' means so far that, in a featureless scene, it would pass for photons.
        kind = Gamma if self.spectrum is not None and self.is_speckled else Stabilisable
        return replace(self, law=choose_law(points, self.values, sensor, kind), points=points)

    @property
    def is_speckled(self) -> bool:
        """Whether its skewness vouches for speckle. Radar stores no intensities as whole numbers, but telescopes do."""
        if not isinstance(law := self.law, Gamma) or self.blocks is None:
            return False
        above_floor = law.noise_floor <= np.median(self.blocks.means) or law.decibels
        return bool(law.looks < _SKEWED_LOOKS and above_floor and (law.amplitude or not self.values.step))

    def only_rounds(self, law: NoiseLaw) -> bool:
        """Whether `law` is no more than the rounding of these values."""
        if self.blocks is None:
            return law == Gaussian(0)
        if isinstance(self.law, Poisson | PoissonGaussian) and self.law.gain >= self.values.step:
            return False  # scarce counts vary less than that
        levels = np.maximum(self.blocks.means, law.least_clean)
        return bool(np.max(law.variance(levels)) < _ROUNDING * self.values.step**2 / 12)

    @cached_property
    def _cut_short(self) -> Any:
        """Where stabilised noise is weaker than 1, since it is clipped or photons are few; or None."""
        law = self.law
        if isinstance(law, Gaussian):
            return self.values.limits.near(self.planes, law.sigma)
        dark = self.blocks is not None and law.binned() and law.skewness(self.blocks.means).max() > _SCARCE
        return law.skewness(regional_mean(self.planes, 2)) > _SCARCE if dark else None

    @property
    def _mostly_cut(self) -> bool:
        return self._cut_short is not None and self._cut_short.mean() > _MOSTLY

    def stabilised(self) -> Floats | None:
        """The planes in units of the noise, centred near 0. They are NaN where it is cut short, unless that is most."""
        if self.blocks is None:
            return None
        law, centre = self.law, np.median(self.blocks.means, keepdims=True)
        if isinstance(law, Gaussian):
            stabilised = np.clip((self.planes - float(centre[0])) / law.sigma, -1e12, 1e12)
        else:
            stabilised = law.stabilise(self.planes) - float(law.stabilise(centre)[0])
        stabilised = stabilised.astype(np.float32, copy=False)
        return (
            stabilised if self._cut_short is None or self._mostly_cut else np.where(self._cut_short, np.nan, stabilised)
        )

    @property
    def counts(self) -> bool:
        """Whether the law is that of photons, or none was measured."""
        return self.blocks is None or isinstance(self.law, Poisson | PoissonGaussian)

    @property
    def _typical_skew(self) -> float:
        return np.inf if self.blocks is None else float(np.median(self.law.skewness(self.blocks.means)))

    def rescaled(self, factor: float, sensor: Sensor, *, white: bool, counted: bool) -> Stabilisable:
        """The law for a stabilised variance of `factor`, unless it is known better than a stabiliser can tell.

        The noise is `counted` if it is white, and all colours have photon laws.
        """
        law = self.law
        if isinstance(law, Gamma) and sensor.looks:
            return law.replace(looks=sensor.looks)
        if sensor.is_camera or (white and (isinstance(law, Rician) or self._mostly_cut)):
            return law
        if isinstance(law, Poisson | PoissonGaussian):
            # A lattice vouches for counts, and a clear skew nearly does: crowded stars have one too.
            on_lattice, skewed = law.gain == self.values.step, self._typical_skew > (_SKEWED if counted else _SCARCE)
            if white:
                enough = 0 if on_lattice else _MOST if skewed else _WHOLE
                return law if factor >= enough else rescaled(law, factor / enough)
            if (on_lattice or skewed) and not law.sigma and factor < 1:
                return law
        return rescaled(law, factor)

    def without_texture(self, factor: float) -> Gaussian | None:
        """Even noise of `factor` times a photon law's variance. None for other laws, and for scarce counts."""
        if self.blocks is None or not isinstance(self.law, Poisson | PoissonGaussian) or self._typical_skew > _SCARCE:
            return None
        return Gaussian(float(factor * np.mean(self.law.variance(self.blocks.means))) ** 0.5)


def rescaled(law: Stabilisable, factor: float) -> Stabilisable:
    """The law of the same shape whose stabilised variance, `factor` now, would be 1."""
    if isinstance(law, Gaussian | Rician):
        return law.replace(sigma=law.sigma * factor**0.5)
    if isinstance(law, Gamma):
        return law.replace(looks=looks_of(factor * log_moments(law.looks)[1]))
    if isinstance(law, VarianceCurve):
        return VarianceCurve(law.levels, law.sigmas * factor**0.5)
    assert isinstance(law, Poisson | PoissonGaussian)
    return PoissonGaussian(law.gain * factor, law.sigma * factor**0.5, law.offset)
