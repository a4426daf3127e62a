"""Telling a floor of noise from one of dense strokes.

Text, drawings and codes have no flat 8x8 block, so their strokes can pass for noise. But some windows of a few pixels
lie between the strokes, or along them. Under Gaussian noise a flat window's variance is a multiple of chi-squared, and
any scene only tilts that law towards larger values. So a chi-squared law that is fitted to the variances under some
ceiling has at least the noise's variance, and has just that if the windows under the ceiling are flat.

Scarce photons and speckle leave calm windows too, and are skewed upwards as light strokes are. But their laws are
infinitely divisible, so their excess kurtosis is at least their squared skewness. For two values it is 2 less.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from clearbayes.core.types import Floats
from clearbayes.noise_estimation.blocks import Blocks
from clearbayes.noise_estimation.floor import Floor
from clearbayes.noise_estimation.points import Values

_SHAPES = (2, 2), (1, 4), (4, 1), (4, 4)
_PAIRS = (1, 2), (2, 1)  # a dither has no larger flat windows, but coarse rounding alone can make these flat
_BLOCKS = 800
_CEILINGS = np.geomspace(0.1, 0.98, 12)  # as shares of the windows; calm ones that are rarer may be a caption
_CONFIDENCE = 3.0  # standard errors
_TOLERANCE = 2.5  # in variance; the windows of Laplace noise allow only half of its own
_DITHER = 0.5  # in steps of the lattice; it spreads the ties that rounding makes
_SKEWED = 0.3
_TWO_VALUED = 1.3  # smoothed print lacks 1.6 of kurtosis, and a saturated photomultiplier 1
_NOISIEST = 0.3  # the share of a block's variance past which noise hides two values
_CLIPPED_QUARTILE = 0.4  # in sigmas; it is 0.32 on an even ground at the limit, and strokes raise it
_PAPER_BLOCKS = 0.85
_CLUSTERED = (2, 1.3), (4, 2.5)  # wholly clipped squares of a side, over what chance gives; noise stays under 1.15


@cache
def _truncated(freedom: int) -> tuple[Floats, Floats]:
    """For variances of mean 1 under ever lower ceilings: the log of their median over the ceiling, and that median."""
    from scipy.special import gammainc, gammaincinv

    half, ceilings = freedom / 2, np.geomspace(30, 1e-3, 100)
    medians = gammaincinv(half, gammainc(half, half * ceilings) / 2) / half
    return np.log(medians / ceilings), medians


def _bounds(pixels: Floats, shape: tuple[int, int], independent: Floats) -> Floats:
    """For each group and ceiling: an upper confidence limit of the noise's variance, and its estimate.

    `pixels` is (8, 8, groups, blocks), and each group has so many `independent` blocks.
    """
    rows, columns = shape
    windows = pixels.reshape(8 // rows, rows, 8 // columns, columns, *pixels.shape[2:])
    ordered = np.sort(np.moveaxis(windows.var(axis=(1, 3), ddof=1), 2, 0).reshape(len(independent), -1)) + 1e-20
    # The median of n values has a standard error of sqrt(n) / 2 in rank.
    margins = _CONFIDENCE / np.sqrt(np.outer(independent * 64 / (rows * columns), _CEILINGS))
    shares = _CEILINGS * np.array([np.minimum(1 + margins, 2) / 2, np.full_like(margins, 0.5), np.ones_like(margins)])
    *medians, ceilings = np.take_along_axis(ordered[None], (shares * ordered.shape[1]).astype(int), -1)
    return medians / np.interp(np.log(medians / ceilings), *_truncated(rows * columns - 1))


def _tightest(bounds: list[Floats]) -> Floats:
    """Each group's lowest limit, and the estimate that goes with it."""
    joined = np.concatenate(bounds, axis=-1)
    return joined[:, np.arange(joined.shape[1]), joined[0].argmin(axis=1)]


def _sample_of(groups: NDArray[np.intp]) -> NDArray[np.intp]:
    """The indices of equally many blocks from all over each group."""
    sizes = np.bincount(groups)
    count = min(_BLOCKS // len(sizes), sizes.max())
    steps = np.arange(count) * sizes[:, None] // count
    return np.argsort(groups, kind="stable")[(np.cumsum(sizes) - sizes)[:, None] + steps]


def _is_paper(clipped: NDArray[np.bool_]) -> bool:
    """Whether these pixels of the blocks are an even ground. Saturation keeps to regions, or noise breaks it up."""
    shares = clipped.mean(axis=1)
    return bool(np.mean(shares > 0) > _PAPER_BLOCKS) and any(
        clipped.reshape(-1, 8 // side, side, 8 // side, side).all(axis=(2, 4)).mean()
        > excess * (np.mean(shares ** (side**2)) + 0.04 / side**2)
        for side, excess in _CLUSTERED
    )


def _clipped_sigma(pixels: Floats, beyond: NDArray[np.int8]) -> float:
    """The noise that a limit cut off, from how near to it the neighbours of clipped pixels lie."""
    steps = abs(np.diff(pixels.reshape(-1, 8)))[abs(np.diff(beyond.reshape(-1, 8))) == 1]
    return float(np.quantile(steps, 0.25)) / _CLIPPED_QUARTILE if steps.size else np.inf


def _moments(pixels: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Each group's variance, and its squared skewness less its excess kurtosis, from centred (groups, blocks, 64)."""
    squares = pixels**2
    second, third, fourth = (
        np.average(power.mean(axis=-1), -1, weights) for power in (squares + 1e-12, squares * pixels, squares**2)
    )
    return second, third**2 / second**3 - fourth / second**2 + 3


@dataclass(frozen=True)
class Strokes:
    """For each group: whether its floor is `drawn`, the `allowed` variance of noise, and the kurtosis it `lacks`."""

    drawn: NDArray[np.bool_]
    allowed: Floats
    lacks: Floats

    @classmethod
    def of(cls, blocks: Blocks, groups: NDArray[np.intp], floor: Floor, skews: Floats, values: Values) -> "Strokes":
        """Test the floor of each group, whose noise would have these `skews`."""
        members, scales = _sample_of(groups), np.sqrt(floor.variances + values.step**2)
        pixels = (blocks.pixels[members] - blocks.means[members, None]) / scales[:, None, None]
        pixels = pixels.clip(-1e6, 1e6).astype(np.float32)
        draws = np.random.default_rng(0).standard_normal(pixels.shape, np.float32)
        beyond = (blocks.pixels >= values.limits.high).astype(np.int8) - (blocks.pixels <= values.limits.low)
        if beyond.any() and not _is_paper(beyond != 0):  # clipped pixels get back the noise that they would have had
            pixels += (
                beyond[members]
                * abs(draws)
                * np.minimum(_clipped_sigma(blocks.pixels, beyond) / scales, 1)[:, None, None]
            )
            pixels -= pixels.mean(axis=-1, keepdims=True)
        variances, lacks = _moments(pixels, floor.clearness[members].astype(float) ** 3 + 1e-30)
        dither = _DITHER * values.step / scales
        pixels += draws[..., ::-1] * dither.astype(np.float32)[:, None, None]
        pixels = np.ascontiguousarray(np.moveaxis(pixels, -1, 0)).reshape(8, 8, *members.shape)
        independent = np.minimum(members.shape[1], np.bincount(groups) / blocks.overlap)
        bounds, two_valued = [_bounds(pixels, shape, independent) for shape in _SHAPES], np.zeros(len(scales), bool)
        bounds.append(_bounds(np.roll(pixels, 1, (0, 1)), _SHAPES[0], independent))  # a code's cells may lie between
        found = _tightest(bounds)
        if lacks.max() > _TWO_VALUED * (1 - _NOISIEST) ** 2:
            with_pairs = _tightest([*bounds, *(_bounds(pixels, shape, independent) for shape in _PAIRS)])
            two_valued = lacks > _TWO_VALUED * (1 - np.minimum(with_pairs[1] / variances, _NOISIEST)) ** 2
            found = np.where(two_valued, with_pairs, found)
        excess = (floor.variances / scales**2 + dither**2) / found[0]
        drawn = np.where(two_valued, excess > _TOLERANCE**0.5, (excess > _TOLERANCE) & (skews < _SKEWED))
        return cls(drawn, np.maximum(found[1] - dither**2, 0) * scales**2, np.maximum(lacks, 0))
