"""The law of one colour, before its ties to the others are known; and its rescaling once they are."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from clearbayes.core.filters import regional_mean
from clearbayes.core.thinning import thinned
from clearbayes.core.types import Floats
from clearbayes.noise.clipping import Limits
from clearbayes.noise.curve import VarianceCurve
from clearbayes.noise.gaussian import Gaussian
from clearbayes.noise.law import Stabilisable
from clearbayes.noise.photon import Poisson, PoissonGaussian
from clearbayes.noise.rician import Rician
from clearbayes.noise.speckle import Gamma, log_moments, looks_of
from clearbayes.noise_estimation.blocks import Blocks
from clearbayes.noise_estimation.calm import Calm
from clearbayes.noise_estimation.fit_level import Points, Values, choose_law, level_bins
from clearbayes.noise_estimation.floor import fit_floor
from clearbayes.noise_estimation.sensor import Sensor

_BLOCKS = 2000
_SCARCE = 0.7  # the skewness of two photons
_STROKES = 3.0  # how far a floor may lie over the variance that small windows show
_TWO_VALUED = 0.88
_CLEAR_SHARE = 0.15
_DARK_TAIL = 0.15
_DRAWN_SHARE = 0.3
_SAMPLE = 30_000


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


def _are_strokes(points: Points, allowed: Floats, step: float, flatness: Floats) -> Floats:
    """Which floors are dense strokes. These fill a block as white noise does, but not the windows between them.

    Scarce photons do not either, but they are skewed upwards and lie on a coarse lattice.
    """
    calm_between = points.powers > np.where(flatness > _TWO_VALUED, _STROKES**0.5, _STROKES) * (allowed + step**2 / 12)
    return calm_between & (points.skews < _SCARCE) & (points.powers > _STROKES * step**2)


@dataclass(frozen=True, eq=False)
class Colour:
    """One colour's planes and the law of its level. If it was measured, also the `blocks` and the `points`."""

    planes: Floats
    law: Stabilisable
    values: Values
    blocks: Blocks | None = None
    points: Points | None = None

    @classmethod
    def fit(cls, planes: Floats, sensor: Sensor, black: float | None = None) -> "Colour":
        """Choose the law, as if the noise were white and the same all over the frame."""
        known = planes.ravel() if (finite := np.isfinite(planes)).all() else planes[finite]
        if not known.size or known.min() == known.max():
            return cls(planes, sensor.assumed() or Gaussian(0), Values(Limits(), 0.0))
        sample = thinned(known, _SAMPLE)
        distinct = np.unique(np.append(sample, [known.min(), known.max()]))
        values = Values(Limits.of(sample), float(distinct[0]), lattice_step(distinct), black)
        if sensor == Sensor() and (counts := _sparse_counts(planes, known, values.step)):
            return cls(planes, counts, values)
        if len(distinct) == 2:  # a drawing, a mask or a code: noise would have made a third value
            return cls(planes, sensor.assumed() or Gaussian(0), values)
        if (blocks := Blocks.of(planes, _BLOCKS)) is None:
            return cls(planes, sensor.assumed() or Gaussian(_sigma_from_differences(planes)), values)
        return cls(planes, Gaussian(0), values, blocks).refitted(sensor)

    def refitted(self, sensor: Sensor, shading: Floats | None = None, *, coloured: bool = False) -> "Colour":
        """Choose the law again, under a map of multiples of the noise's sigma, or for correlated noise."""
        # The calmest blocks do not show the skewness by which speckle was recognised.
        if self.blocks is None or (coloured and isinstance(self.law, Gamma)):
            return self
        blocks = self.blocks if shading is None else self.blocks.divided(shading[self.blocks.places])
        groups = level_bins(blocks.means)
        floor = Calm.of(blocks, groups).floor if coloured else fit_floor(blocks, groups)
        points = Points.of(blocks, groups, floor)
        if not coloured and shading is None and sensor == Sensor():
            allowed = blocks.window_variances(groups) + 1e-8 * points.powers
            drawn = _are_strokes(
                points, allowed, self.values.step, np.bincount(groups, blocks.flatness) / np.bincount(groups)
            )
            if self.values.limits != Limits() and self.unclipped is not None:
                # Saturated regions are calm too, so the blocks that are clear of them must look like print.
                drawn &= np.median(blocks.skews[self.unclipped]) < -_DARK_TAIL
            if drawn[groups].mean() > _DRAWN_SHARE:
                # Smoothed strokes leave a step or two even in the calmest windows.
                least = allowed[drawn].min()
                is_clean = least < max(_STROKES * self.values.step**2, 1e-7 * points.powers.max())
                return Colour(self.planes, Gaussian(0 if is_clean else least**0.5), self.values)
            powers = np.where(drawn, allowed + self.values.step**2 / 12, points.powers)
            points = replace(
                points, powers=powers, errors=points.errors + drawn, skew_errors=points.skew_errors + drawn
            )
        return Colour(self.planes, choose_law(points, self.values, sensor), self.values, self.blocks, points)

    @cached_property
    def unclipped(self) -> Any:
        """Which blocks are clear of the limits; None if few are.

        Saturation is confined to regions, and hides their noise. Paper shows in every block of a text.
        """
        assert self.blocks is not None
        pixels, limits = self.blocks.pixels, self.values.limits
        clear = ~np.any((pixels <= limits.low) | (pixels >= limits.high), axis=1)
        return clear if clear.mean() > _CLEAR_SHARE else None

    @property
    def is_inked(self) -> bool:
        """Whether typical blocks have two values, or a dark tail, as print has and no correlated noise does."""
        if self.blocks is None or (isinstance(self.law, Gamma) and self.law.decibels):
            return False
        return bool(np.median(self.blocks.flatness) > _TWO_VALUED or np.median(self.blocks.skews) < -_DARK_TAIL)

    def stabilised(self) -> Floats | None:
        """The planes in units of the noise, centred near 0, with NaN where the noise is cut short."""
        if self.blocks is None:
            return None
        law, centre = self.law, np.median(self.blocks.means, keepdims=True)
        if not isinstance(law, Gaussian):
            stabilised = (law.stabilise(self.planes) - float(law.stabilise(centre)[0])).astype(np.float32)
            # Under a few photons the stabilised noise is weaker than 1.
            dark = law.binned() and law.skewness(self.blocks.means).max() > _SCARCE
            unfit = law.skewness(regional_mean(self.planes, 2)) > _SCARCE if dark else None
        else:
            stabilised = np.clip((self.planes - float(centre[0])) / law.sigma, -1e12, 1e12).astype(
                np.float32, copy=False
            )
            unfit = self.values.limits.near(self.planes, law.sigma)
        return np.where(unfit, np.nan, stabilised) if unfit is not None and unfit.mean() < 0.8 else stabilised

    def without_texture(self, factor: float) -> Gaussian | None:
        """Even noise of `factor` times a photon law's variance. None for other laws, and for scarce counts."""
        if self.blocks is None or not isinstance(self.law, Poisson | PoissonGaussian):
            return None
        if np.median(self.law.skewness(self.blocks.means)) > _SCARCE:
            return None
        return Gaussian(float(factor * np.mean(self.law.variance(self.blocks.means))) ** 0.5)


def rescaled(law: Stabilisable, factor: float, sensor: Sensor, *, white: bool) -> Stabilisable:
    """The law of the same shape whose stabilised variance, `factor` now, would be 1."""
    if isinstance(law, Gaussian | Rician):
        return law.replace(sigma=law.sigma * factor**0.5) if isinstance(law, Gaussian) or not white else law
    if isinstance(law, Gamma):
        return law.replace(looks=sensor.looks or looks_of(factor * log_moments(law.looks)[1]))
    if isinstance(law, VarianceCurve):
        return VarianceCurve(law.levels, law.sigmas * factor**0.5)
    assert isinstance(law, Poisson | PoissonGaussian)
    # Counts are known from their lattice or their points, and better than a stabiliser can tell at low counts.
    if sensor.is_camera or white or (not law.sigma and factor < 1):
        return law
    return PoissonGaussian(law.gain * factor, law.sigma * factor**0.5, law.offset)
