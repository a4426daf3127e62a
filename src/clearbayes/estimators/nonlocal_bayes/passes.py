"""The passes that chains are made of. Each improves a pilot estimate of one channel."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from clearbayes.core.filters import smooth
from clearbayes.estimators.nonlocal_bayes.canvas import Block, Canvas, Sheet, aligned_zeros
from clearbayes.estimators.nonlocal_bayes.search import Groups, Search, find_groups
from clearbayes.kernels.cosine_filter import BASIS, shrink_strip
from clearbayes.kernels.group_filter import ACROSS_PIXELS, SCRATCH_SIZE, Recipe, filter_strip
from clearbayes.kernels.matrices import PITCH
from clearbayes.noise.field import NoiseField

# The lengths of a patch's rows, by its number of pixels. Corners are cut off to get a multiple of 16.
_ROW_LENGTHS = {64: (8,) * 8, 48: (4, 6, 6, 8, 8, 6, 6, 4), 32: (4, 6, 6, 6, 6, 4), 16: (4, 4, 4, 4)}
_WHITE_FLOOR = 1e-3  # keeps the covariance of very smooth noise invertible
_LEAST_VARIANCE = 1e-8


def patch_shape(pixels: int) -> NDArray[np.bool_]:
    """Which places of an 8x8 square belong to the patch of that many pixels."""
    lengths = np.pad(_ROW_LENGTHS[pixels], (8 - len(_ROW_LENGTHS[pixels])) // 2)
    return abs(np.arange(8) - 3.5) < lengths[:, None] / 2


@dataclass
class Channel:
    """One channel's data and noise, and the groups that its latest search found."""

    canvas: Canvas
    noisy: Sheet
    noise: NoiseField
    groups: Groups = field(default_factory=dict)

    @cached_property
    def _variance(self) -> Sheet | None:
        variance = self.noise.variance
        return None if variance is None else self.canvas.place(np.maximum(smooth(smooth(variance)), _LEAST_VARIANCE))

    def variances(self, corners: NDArray[np.integer], scale: float) -> NDArray[np.float32]:
        """`scale` times the noise variance in the 8x8 patches at these flat corners."""
        if self._variance is None:
            return np.full(corners.shape, scale, np.float32)
        return self._variance.ravel()[corners + 4 * (self.canvas.stride + 1)] * np.float32(scale)


@dataclass(frozen=True, kw_only=True)
class Pass:
    """What all passes share.

    Parameters
    ----------
    kept : float
        The pass filters ``pilot + kept * (noisy - pilot)``, whose noise is `kept` times the data's.
    share : float
        The result is ``pilot + share * (filtered - pilot)``.
    taper : float
        Overlapping patches are weighted by ``exp(-taper * r**2)``, with r = 1 at a patch's side.
    """

    kept: float = 1.0
    share: float = 1.0
    taper: float = 0.8

    def __call__(self, channel: Channel, pilot: Sheet | None) -> Sheet:
        """Return the next estimate. With no pilot, the noisy data stand in for it."""
        canvas, data = channel.canvas, channel.noisy
        if pilot is not None and self.kept != 1:
            data = canvas.blend(pilot, data, self.kept)
        guide, sums, weights = data if pilot is None else pilot, canvas.blank(), canvas.blank()
        window = self._estimate_noise(channel, data, guide, sums, weights)
        return canvas.subtract(data, guide, sums, weights, window, self.share)

    @cached_property
    def _taps(self) -> NDArray[np.float32]:
        return np.exp(-self.taper * np.linspace(-1, 1, 8) ** 2).astype(np.float32)

    def _estimate_noise(self, channel: Channel, data: Sheet, guide: Sheet, sums: Sheet, weights: Sheet) -> Sheet:
        """Accumulate every patch's noise and weight; return the 8x8 window that was applied."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class GroupPass(Pass):
    """The LMMSE of each group of similar patches, with statistics from the pilot.

    Parameters
    ----------
    search : Search, optional
        None reuses the channel's groups.
    within : ndarray, optional
        From `references_near`, if only some pixels need an estimate.
    form : int
        One of the forms in `kernels.group_filter`.
    size, pixels : int
        Patches in a group, and pixels in a patch.
    ridge : float
        Multiplies the noise covariance that is added to the pilot's.
    boost : float
        The noise estimate is multiplied by ``ridge * boost``. A noisy pilot already holds the
        noise's covariance, so it takes a small ridge and a large boost.
    flat : float
        A group whose variance is under `flat` times the noise's becomes a constant.
    pilot_mean : float
        The prior mean is the noisy patches' mean, moved this far towards the pilot's.
    """

    search: Search | None = None
    within: NDArray[np.bool_] | None = field(default=None, compare=False)
    form: int = ACROSS_PIXELS
    size: int = 32
    pixels: int = 32
    ridge: float = 1.0
    boost: float = 1.0
    flat: float = 0.0
    pilot_mean: float = 0.0

    @cached_property
    def _window(self) -> Sheet:
        return np.outer(self._taps, self._taps) * patch_shape(self.pixels)

    @cached_property
    def _rows(self) -> tuple[NDArray[np.intp], NDArray[np.int32], Sheet]:
        """For each row of the patch: its first place in the square, and in the packed patch; its weights."""
        shape, lengths = patch_shape(self.pixels), _ROW_LENGTHS[self.pixels]
        firsts = np.array([(row, line.argmax()) for row, line in enumerate(shape) if line.any()])
        weights = np.array([np.roll(self._window[row], -column) for row, column in firsts])
        return firsts, np.cumsum((0, *lengths[:-1]), dtype=np.int32), weights

    def _recipe(self, channel: Channel) -> Recipe:
        firsts, starts, weights = self._rows
        coloured = channel.noise.correlation is not None and self.form == ACROSS_PIXELS
        covariance = aligned_zeros(self.pixels * coloured, PITCH)
        if coloured:
            matrix = channel.noise.covariance(*np.nonzero(self._window))
            covariance[:, : self.pixels] = matrix + _WHITE_FLOOR * np.eye(self.pixels)
        offsets = (firsts @ (channel.canvas.stride, 1)).astype(np.int32)
        constants = np.array([self.ridge, self.ridge * self.boost, self.flat, self.pilot_mean], np.float32)
        return Recipe(self.form, self.size, self.pixels, offsets, starts, weights, covariance, *constants)

    def _estimate_noise(self, channel: Channel, data: Sheet, guide: Sheet, sums: Sheet, weights: Sheet) -> Sheet:
        if self.search is not None:
            channel.groups = find_groups(channel.canvas, guide, self.search, self.within)
        recipe = self._recipe(channel)

        def add(block: Block) -> None:
            groups = channel.groups[block]
            variances = channel.variances(groups[:, 0], self.kept**2)
            scratch = aligned_zeros(SCRATCH_SIZE)
            filter_strip(data, guide, guide is not data, variances, groups, recipe, scratch, sums, weights)

        channel.canvas.accumulate(add, channel.groups)
        return self._window


@dataclass(frozen=True, kw_only=True)
class CosinePass(Pass):
    """The LMMSE of each 8x8 patch under a covariance that is diagonal in the cosine basis.

    Its errors differ from those of the groups, so blending it in lowers both.

    Parameters
    ----------
    ridge, slope : float
        The noise variance of the coefficient at frequency f (1 is half the highest) is multiplied
        by ``ridge * exp(slope * (f - 1))``.
    step : int
        Pixels between patches.
    """

    ridge: float = 1.0
    slope: float = 0.0
    step: int = 2

    def _tables(self, noise: NoiseField) -> Sheet:
        variances = np.ones((8, 8))
        if noise.correlation is not None:
            atoms = np.kron(BASIS, BASIS)
            covariance = noise.covariance(*np.divmod(np.arange(64), 8))
            variances = np.maximum(np.sum(atoms @ covariance * atoms, axis=1), _WHITE_FLOOR).reshape(8, 8).T
        frequency = np.hypot(*np.ogrid[:8, :8]) / 4
        return np.array([np.exp(self.slope * (1 - frequency)) / (self.ridge * variances), frequency > 0], np.float32)

    def _estimate_noise(self, channel: Channel, data: Sheet, guide: Sheet, sums: Sheet, weights: Sheet) -> Sheet:
        canvas, step, tables = channel.canvas, self.step, self._tables(channel.noise)
        rows, columns = (np.arange(0, side + 1, step) for side in (canvas.height, canvas.width))

        def add(block: Block) -> None:
            scratch = aligned_zeros(24 * (canvas.width + 24))
            for plane in block.planes:
                corners = np.add.outer(rows[block.rows] * canvas.stride + canvas.index(plane, -4, -4), columns)
                variances = channel.variances(corners, self.kept**2)
                where = int(corners[0, 0]), variances, step
                shrink_strip(data, guide, guide is not data, *where, tables, self._taps, scratch, sums, weights)

        canvas.accumulate(add, canvas.blocks(len(rows), step))
        return np.outer(self._taps, self._taps)
