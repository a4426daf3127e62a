"""Non-local Bayes and non-local means as their authors state them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from clearbayes.core.errors import InputError
from clearbayes.core.types import Floats
from clearbayes.estimators.patches import PatchGrid, Places
from clearbayes.estimators.prior import Halo, Prior
from clearbayes.kernels.windows import weighted_differences
from clearbayes.noise.field import NoiseField

_LEAST_VARIANCE = 1e-8
_LEAST_SELF_WEIGHT = 1e-8  # as in Buades, Coll and Morel's program, a patch with no match at all is kept


def group_lmmse(noisy: Floats, pilot: Floats | None, noise: Floats) -> Floats:
    """Estimate groups of patches, shaped (groups, patches, pixels).

    ``x = mu + L (L + N)^-1 (y - mu)``, for the noise covariance N. With no pilot, mu and C are the
    noisy patches' mean and covariance, and L is ``C - N`` with its negative eigenvalues set to
    zero. With a pilot, mu and L are its patches' mean and covariance.
    """
    source = noisy if pilot is None else pilot
    mean = source.mean(axis=1, keepdims=True)
    covariance = (source - mean).swapaxes(1, 2) @ (source - mean) / max(source.shape[1] - 1, 1)
    if pilot is None:
        values, vectors = np.linalg.eigh(covariance - noise)
        covariance = vectors * np.maximum(values, 0)[:, None] @ vectors.swapaxes(1, 2)
    return noisy - (noisy - mean) @ np.linalg.solve(covariance + noise, noise)


@dataclass(frozen=True)
class TextbookBayes(Prior):
    """The two steps of non-local Bayes (Lebrun, Buades and Morel, 2013). Pass it as ``method=`` to `denoise`.

    Each step groups the patches nearest to each reference, estimates them by `group_lmmse`, and takes the
    plain mean of all estimates of a pixel. The second step finds its groups, their means and their
    covariances in the result of the first. Colours share the groups of the strongest component.

    Parameters
    ----------
    patch_size : int
        The side of a patch, in pixels.
    group_size : int
        Patches in a group.
    window : int
        The side of the square that is searched, in pixels.
    step : int
        Pixels between reference patches.
    steps : int
        1 stops after the first step.
    use_covariance : bool
        False replaces each patch by the plain mean of its group.
    """

    patch_size: int = 5
    group_size: int = 60
    window: int = 21
    step: int = 3
    steps: int = 2
    use_covariance: bool = True

    def __post_init__(self) -> None:
        if min(self.patch_size, self.group_size, self.window, self.step, self.steps) < 1 or self.step > self.patch_size:
            raise InputError(f"{self} needs sizes of 1 or more, and a step no larger than the patch.")

    @property
    def halo(self) -> Halo:
        """In each step, a pixel depends on the whole windows of all groups that it may join."""
        return 0, self.steps * (self.window + self.patch_size - 2)

    def __call__(
        self, components: Sequence[Floats], noises: Sequence[NoiseField], pilots: Sequence[Floats] | None = None
    ) -> list[Floats]:
        """Denoise components of shape (planes, rows, columns), in units of their noise."""
        noisy = np.array(components, np.float64)
        estimate = None if pilots is None else np.array(pilots, np.float64)
        for _ in range(self.steps):
            planes = range(noisy.shape[1])
            results = [self._step(noisy[:, z], None if estimate is None else estimate[:, z], noises, z) for z in planes]
            estimate = np.stack(results, axis=1)
        return list(noisy if estimate is None else estimate)

    def _step(self, noisy: Floats, pilot: Floats | None, noises: Sequence[NoiseField], plane: int) -> Floats:
        grid = PatchGrid(noisy.shape[1:], self.patch_size, self.window, self.step)
        guide, data = grid.padded((noisy if pilot is None else pilot)[:1]), grid.padded(noisy, np.float64)
        earlier = None if pilot is None else grid.padded(pilot, np.float64)
        covariances = [noise.covariance(*grid.pixels) + 1e-6 * np.eye(len(grid.offsets)) for noise in noises]
        variances = [None if noise.variance is None else grid.padded(noise.variance[plane]) for noise in noises]

        def filtered(colour: int, places: Places) -> Floats:
            patches, variance = data[colour].take(places), variances[colour]
            if not self.use_covariance:
                return np.broadcast_to(patches.mean(axis=1, keepdims=True), patches.shape)
            level = 1 if variance is None else variance.take(places).mean((1, 2), keepdims=True)
            noise = covariances[colour][None] * np.maximum(level, _LEAST_VARIANCE)
            return group_lmmse(patches, None if earlier is None else earlier[colour].take(places), noise)

        def estimate(references: Places) -> tuple[Places, Floats]:
            places = grid.groups(guide, references, self.group_size)[..., None] + grid.offsets
            return places, np.array([filtered(colour, places) for colour in range(len(data))])

        return grid.aggregate(estimate)


@dataclass(frozen=True)
class TextbookMeans(Prior):
    """Non-local means over the whole window (Buades, Coll and Morel, 2011). Pass it as ``method=`` to `denoise`.

    A patch whose mean squared difference from the reference is ``d**2``, over all colours, has the weight
    ``exp(-max(d**2 - 2 sigma**2, 0) / h**2)``. The reference takes the largest weight among the others.
    The defaults are the authors' for 8-bit grey images with a sigma of 15 to 30. The image is mirrored
    at its border by half a patch.

    Parameters
    ----------
    patch_size : int
        The side of a patch, in pixels; odd.
    window : int
        The side of the square that is searched, in pixels.
    bandwidth : float
        h, in sigmas of the noise.
    blockwise : bool
        Estimate whole patches, and average those that overlap. False estimates only each patch's centre.
    """

    patch_size: int = 5
    window: int = 21
    bandwidth: float = 0.4
    blockwise: bool = False

    def __post_init__(self) -> None:
        if min(self.patch_size, self.window) < 1 or self.patch_size % 2 != 1 or not 0 < self.bandwidth < np.inf:
            raise InputError(f"{self} needs an odd patch size, a window of 1 or more, and a positive bandwidth.")

    @property
    def halo(self) -> Halo:
        """Half a window, and a patch."""
        return 0, self.window // 2 + self.patch_size

    def __call__(
        self, components: Sequence[Floats], noises: Sequence[NoiseField], pilots: Sequence[Floats] | None = None
    ) -> list[Floats]:
        """Denoise components of shape (planes, rows, columns), in units of their noise."""
        noisy = np.array(components)
        maps = [np.ones(noisy.shape[1:], np.float32) if noise.variance is None else noise.variance for noise in noises]
        planes = zip(noisy.swapaxes(0, 1), np.mean(maps, axis=0), strict=True)
        return list(noisy + np.stack([self._change(plane, variance) for plane, variance in planes], axis=1))

    def _change(self, noisy: Floats, variance: Floats) -> Floats:
        """What is added to one plane of (colours, rows, columns)."""
        rim = [(side > 1) * (self.patch_size // 2) for side in variance.shape]
        mirrored = np.pad([*noisy, variance], [(0, 0), *zip(rim, rim, strict=True)], "symmetric")
        grid = PatchGrid(mirrored.shape[1:], self.patch_size, self.window)
        data, variances = grid.padded(mirrored[:-1]), np.maximum(grid.padded(mirrored[-1]), _LEAST_VARIANCE)
        centre = grid.offsets[len(grid.offsets) // 2, None]
        wanted = grid.offsets if self.blockwise else centre
        offsets = np.add.outer(np.arange(len(data)) * data[0].size, wanted).ravel()

        def estimate(references: Places) -> tuple[Places, Floats]:
            excess = grid.distances(data, references)
            excess /= variances.take(references + centre)[:, None, None] * (len(data) * len(grid.offsets))
            # Weights under exp(-60) would be subnormal in the sums, which is slow, so they become 0.
            exponents = np.maximum(excess - 2, 0) * np.float32(self.bandwidth**-2)
            weights = np.exp(-np.minimum(exponents, 60)) * (exponents < 60)
            totals = weights.sum(axis=(1, 2)) + weights.max(axis=(1, 2), initial=_LEAST_SELF_WEIGHT)
            sums = np.empty((len(references), len(offsets)), np.float32)
            weighted_differences(data, references, grid.corners(references), offsets, weights, sums)
            changes = (sums / totals[:, None]).reshape(len(references), len(data), -1)
            return references[:, None] + wanted, changes.swapaxes(0, 1)

        inside = (slice(before, before + side) for before, side in zip(rim, variance.shape, strict=True))
        return grid.aggregate(estimate)[:, *inside]
