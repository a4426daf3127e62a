"""Operators that are products in Fourier space."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import fft

from clearbayes.core.errors import InputError
from clearbayes.core.threads import free_threads
from clearbayes.core.types import Floats
from clearbayes.operators.base import Operator, Shape, Stencil

_SMALL = 2**16  # values that are not worth waking a thread


def frequencies(shape: Shape) -> list[Floats]:
    """Each axis's frequencies in ``rfftn``, in cycles per pixel, shaped to broadcast."""
    return list(np.ix_(*map(fft.fftfreq, shape[:-1]), fft.rfftfreq(shape[-1])))


def radial_frequency(shape: Shape) -> Floats:
    """The length of each frequency in ``rfftn``, in cycles per pixel."""
    return np.sqrt(sum(axis**2 for axis in frequencies(shape)))


def multiply_spectrum(values: Floats, transfer: Floats) -> Floats:
    """Filter periodically, in the precision of `values`. Axes along which `transfer` is constant are skipped."""
    if np.iscomplexobj(values):
        return multiply_spectrum(values.real, transfer) + 1j * multiply_spectrum(values.imag, transfer)
    axes = [axis for axis in range(-transfer.ndim, -1) if transfer.shape[axis] > 1]
    with fft.set_workers(free_threads() if values.size > _SMALL else 1):
        spectrum = fft.rfftn(values, axes=[*axes, -1])
        np.multiply(spectrum, transfer, out=spectrum, casting="same_kind")
        return fft.irfft(fft.ifftn(spectrum, axes=axes, overwrite_x=True), values.shape[-1])  # irfftn would copy


def _checked(psf: Any, shape: Shape) -> Floats:
    psf = np.asarray(psf)
    psf = psf.astype(np.result_type(psf, np.float32)).reshape((1,) * (len(shape) - psf.ndim) + psf.shape)
    if psf.ndim > len(shape) or not psf.size or not np.isfinite(psf).all():
        raise InputError(
            f"the kernel has the shape {psf.shape} for images of {shape}; pass finite values on no more axes."
        )
    return psf


def transfer_of(psf: Any, shape: Shape) -> Floats:
    """The transfer function of a kernel whose centre is at ``size // 2``; one larger than `shape` wraps around."""
    psf = _checked(psf, shape)
    sides = [
        side if size > 1 or axis == len(shape) - 1 else 1
        for axis, (size, side) in enumerate(zip(psf.shape, shape, strict=True))
    ]
    for axis in reversed(range(len(shape))):  # axis by axis, so that the empty rest is never transformed
        placed = np.zeros((sides[axis], *np.delete(psf.shape, axis)), psf.dtype)
        np.add.at(placed, (np.arange(psf.shape[axis]) - psf.shape[axis] // 2) % sides[axis], np.moveaxis(psf, axis, 0))
        psf = np.moveaxis((fft.rfft if axis == len(shape) - 1 else fft.fft)(placed, axis=0), 0, axis)
    return psf


class Filter(Operator):
    """Any periodic filter on arrays of `shape`, given by its `transfer` on the frequencies of ``rfftn``."""

    transfer: Floats

    def __init__(self, transfer: Floats, shape: Shape) -> None:
        self.transfer, self.in_shape, self.out_shape = transfer, tuple(shape), tuple(shape)

    def _forward(self, x: Floats) -> Floats:
        return multiply_spectrum(x, self._transfer_for(x, conjugate=False))

    def _backward(self, y: Floats) -> Floats:
        return multiply_spectrum(y, self._transfer_for(y, conjugate=True))

    @cached_property
    def _transfers(self) -> dict[tuple[bool, bool], Floats]:
        return {}

    def _transfer_for(self, values: Floats, *, conjugate: bool) -> Floats:
        """In their precision, since a product of mixed precisions takes as long as a transform."""
        if (form := (values.real.dtype == np.float32, conjugate)) not in self._transfers:
            transfer = self.transfer.conj() if conjugate else self.transfer
            self._transfers[form] = transfer.astype(np.complex64, copy=False) if form[0] else transfer
        return self._transfers[form]


class Identity(Filter):
    """``H x = x``."""

    def __init__(self, shape: Shape) -> None:
        super().__init__(np.ones((1,) * len(shape)), shape)
        self.stencil = Stencil.of(1, len(shape))

    def _forward(self, x: Floats) -> Floats:
        return x.copy()

    def _backward(self, y: Floats) -> Floats:
        return y.copy()


class Convolution(Filter):
    """Periodic convolution with `psf`, whose centre is at ``size // 2``. It is not normalised."""

    def __init__(self, psf: Any, shape: Shape) -> None:
        super().__init__(transfer_of(psf, shape), shape)
        self.stencil = Stencil.of(psf, len(shape), periodic=True)


class Shift(Filter):
    """``(H x)[i] = x[i - shift]``, periodic; `shift` is in pixels along each axis, and may be fractional."""

    def __init__(self, shift: Any, shape: Shape) -> None:
        transfer = np.ones(1)
        for step, axis in zip(np.broadcast_to(shift, len(shape)), frequencies(shape), strict=True):
            phase = -2 * np.pi * step * axis
            transfer = transfer * np.where(abs(axis) == 0.5, np.cos(phase), np.exp(1j * phase))
        super().__init__(transfer, shape)


class LowPass(Filter):
    """Keeps the frequencies up to `cutoff`, in cycles per pixel (0.5 is the highest along an axis)."""

    def __init__(self, cutoff: float, shape: Shape) -> None:
        super().__init__((radial_frequency(shape) <= cutoff).astype(float), shape)


class ValidConvolution(Operator):
    """Convolution with unknown surroundings: x is larger than the observed `shape`, and nothing wraps around.

    ``x[operator.inside]`` lies under the observation. The rest is what the PSF reaches, rounded up
    to sizes at which the FFT is fast.
    """

    def __init__(self, psf: Any, shape: Shape) -> None:
        sizes = (1,) * (len(shape) - np.ndim(psf)) + np.shape(psf)
        pairs = list(zip(shape, sizes, strict=False))
        self.in_shape = tuple(
            fft.next_fast_len(side + size - 1, real=True) if size > 1 else side for side, size in pairs
        )
        self.out_shape, self._psf = tuple(shape), _checked(psf, shape)
        self.inside = tuple(slice((size - 1) // 2, (size - 1) // 2 + side) for side, size in pairs)
        self._margins = [(part.start, side - part.stop) for part, side in zip(self.inside, self.in_shape, strict=True)]
        self.stencil = Stencil.of(psf, len(shape), margins=self._margins)

    @cached_property
    def _periodic(self) -> Convolution:
        """Built on first use, since an image that is solved in tiles may be too large for one transform."""
        return Convolution(self._psf, self.in_shape)

    @cached_property
    def normal_spectrum(self) -> Floats | None:
        """That of the periodic convolution, which differs only at the border."""
        return self._periodic.normal_spectrum

    def extend(self, y: Floats, mode: Any = "constant") -> Floats:
        """Pad an observation to the shape of x, in one of ``np.pad``'s modes."""
        return np.pad(y, self._margins, mode)

    def _forward(self, x: Floats) -> Floats:
        return self._periodic(x)[self.inside]

    def _backward(self, y: Floats) -> Floats:
        return self._periodic.adjoint(self.extend(y))


class FourierSampling(Operator):
    """Some values of the image's unitary Fourier transform, as in MRI: ``H x = sampled * fftn(x, norm="ortho")``.

    Parameters
    ----------
    sampled : array_like of bool
        Of the image's shape: True at each frequency that is measured, in FFT order (zero frequency first).
    real : bool
        The image is known to be real. By default it is complex.
    """

    def __init__(self, sampled: Any, *, real: bool = False) -> None:
        self.unobserved, self._real = ~np.asarray(sampled, bool), real
        self.in_shape = self.out_shape = self.unobserved.shape

    def _forward(self, x: Floats) -> Floats:
        return np.where(self.unobserved, 0, fft.fftn(x, norm="ortho"))

    def _backward(self, y: Floats) -> Floats:
        x = fft.ifftn(np.where(self.unobserved, 0, y), norm="ortho")
        return x.real if self._real else x
