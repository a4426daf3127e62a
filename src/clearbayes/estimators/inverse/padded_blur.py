"""A blur with unknown surroundings, on the smallest periodic grid that holds them."""

import numpy as np
from scipy import fft

from clearbayes.core.threads import free_threads
from clearbayes.core.types import Floats
from clearbayes.operators.base import Operator, Shape
from clearbayes.operators.fourier import transfer_of

_LIGHT, _CORE = 0.99, 0.9  # shares of the PSF's sum, and of the sum of its squares
_LEAST_MARGIN = 4  # so that a prior on neighbours does not tie opposite edges together
_SMALL = 2**17  # values that are not worth waking a thread


def radii(psf: Floats, share: float) -> list[int]:
    """Along each axis, the distance from the centre within which this share of ``abs(psf)`` lies."""
    found = []
    for axis, side in enumerate(psf.shape):
        profile = np.moveaxis(abs(psf), axis, 0).reshape(side, -1).sum(axis=1)
        within = np.cumsum(np.bincount(abs(np.arange(side) - side // 2), profile))
        found.append(int(np.searchsorted(within, share * within[-1])))
    return found


def core_share(psf: Floats) -> float:
    """About the share of the light that is in the PSF's core, and not in its haze. It is 1 for a Gaussian."""
    return min(float(np.sum(psf**2) / psf.max()) * 2 ** (sum(side > 1 for side in psf.shape) / 2), 1.0)


def margins_of(psf: Floats) -> list[int]:
    """What the PSF reaches along each axis: its wings on one side, or its core on both."""
    reaches = zip(psf.shape, radii(psf, _LIGHT), radii(psf**2, _CORE), strict=True)
    return [min(side - 1, max(wings, 2 * core + 1)) for side, wings, core in reaches]


class PaddedBlur(Operator):
    """Convolution of (planes, rows, columns) in float32. ``x[blur.inside]`` lies under the observed `shape`.

    Opposite sides share one margin, since the far wings of a PSF cannot tell them apart. For a PSF as large as the
    volume, that is 3.4 times its size in place of 8. Lines that are empty or unobserved are never transformed.
    """

    def __init__(self, psf: Floats, shape: Shape, *, periodic: bool = False) -> None:
        self.psf, self.out_shape, self.inside = psf, tuple(shape), tuple(map(slice, shape))
        self.in_shape = tuple(
            side if periodic or side == size == 1 else fft.next_fast_len(side + max(margin, _LEAST_MARGIN), real=True)
            for side, size, margin in zip(shape, psf.shape, margins_of(psf), strict=True)
        )
        self.response = transfer_of(psf.astype(np.float32), self.in_shape)
        self._conjugate = self.response.conj()
        self._axes = [axis for axis in (0, 1) if self.in_shape[axis] > 1]

    def _filtered(self, values: Floats, transfer: Floats, shape: Shape) -> Floats:
        with fft.set_workers(free_threads() if values.size > _SMALL else 1):
            spectrum = fft.rfft(values, self.in_shape[2])
            for axis in reversed(self._axes):
                spectrum = fft.fft(spectrum, self.in_shape[axis], axis, overwrite_x=True)
            spectrum *= transfer
            for axis in self._axes:
                spectrum = fft.ifft(spectrum, axis=axis, overwrite_x=True)[
                    (slice(None),) * axis + (slice(shape[axis]),)
                ]
            return fft.irfft(spectrum, self.in_shape[2])[..., : shape[2]]

    def _forward(self, x: Floats) -> Floats:
        return self._filtered(x, self.response, self.out_shape)

    def _backward(self, y: Floats) -> Floats:
        return self._filtered(y, self._conjugate, self.in_shape)
