"""Non-local Bayes as Lebrun, Buades and Morel (2013) state it, in plain NumPy."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from clearbayes.core.errors import InputError
from clearbayes.core.types import Floats
from clearbayes.noise.field import NoiseField

_BATCH = 256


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
class TextbookBayes:
    """Two steps of grouping, `group_lmmse` and averaging. Pass it as ``method=`` to `denoise`.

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
        False keeps only each group's mean, which is block non-local means.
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
        shape = noisy.shape[1:]
        patch = min(self.patch_size, shape[0]), min(self.patch_size, shape[1])
        rows, columns = np.indices(patch).reshape(2, -1)
        covariances = [noise.covariance(rows, columns) + 1e-6 * np.eye(len(rows)) for noise in noises]
        guide = sliding_window_view((noisy if pilot is None else pilot)[0], patch)
        lines = [np.unique([*range(0, count, self.step), count - 1]) for count in guide.shape[:2]]
        references = np.stack(np.meshgrid(*lines, indexing="ij"), axis=-1).reshape(-1, 2)
        sums, counts = np.zeros_like(noisy), np.zeros(shape)
        for start in range(0, len(references), _BATCH):
            top, left = self._nearest(guide, references[start : start + _BATCH])
            pixels = top[..., None] + rows, left[..., None] + columns
            np.add.at(counts, pixels, 1.0)
            for index, noise in enumerate(noises):
                patches = noisy[index][pixels]
                if self.use_covariance:
                    level = 1 if noise.variance is None else noise.variance[plane][pixels].mean((1, 2), keepdims=True)
                    covariance = covariances[index][None] * np.maximum(level, 1e-8)
                    patches = group_lmmse(patches, None if pilot is None else pilot[index][pixels], covariance)
                else:
                    patches[:] = patches.mean(axis=1, keepdims=True)
                np.add.at(sums[index], pixels, patches)
        return sums / counts

    def _nearest(self, guide: Floats, references: NDArray[np.intp]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """The corners of each reference's group. A window at the border slides inwards."""
        sides = np.minimum(self.window, guide.shape[:2])
        first = np.clip(references - sides // 2, 0, guide.shape[:2] - sides)
        top, left = first.T[:, :, None] + np.indices(sides.tolist()).reshape(2, 1, -1)
        distances = np.sum((guide[top, left] - guide[*references.T][:, None]) ** 2, axis=(2, 3))
        distances[(top == references[:, :1]) & (left == references[:, 1:])] = -1
        nearest = np.argsort(distances, axis=1)[:, : self.group_size]
        return np.take_along_axis(top, nearest, 1), np.take_along_axis(left, nearest, 1)
