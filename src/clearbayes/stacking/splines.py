"""What many frames say of a fine image, as normal equations whose size does not grow with the frames."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from clearbayes.core.filters import smooth
from clearbayes.core.threads import thread_map
from clearbayes.core.types import Floats
from clearbayes.estimators.solving import conjugate_gradients
from clearbayes.kernels.splines import BANDS, add_samples, multiply_bands

_STRIP_PIXELS = 2**17
_WIDEST_STEP = 0.34  # the variance of one smoothing with three taps


@dataclass(frozen=True, eq=False)
class SplineData:
    """Samples of planes, each through a quadratic B-spline two pixels wide, after a Gaussian blur of this `variance`.

    `bands` and `targets` hold ``H.T W H`` and ``H.T W y``, where a weight of 1 stands for noise of sigma `unit`.
    `sums` holds ``y.T W y`` and the number of samples, for each plane. `draws` holds ``H.T W n``
    for some draws n of the samples' noise, on a first axis.
    """

    bands: Floats
    targets: Floats
    sums: Floats
    draws: Floats
    variance: float
    unit: float

    @classmethod
    def empty(cls, shape: tuple[int, ...], variance: float, unit: float, draws: int) -> "SplineData":
        """For (planes, rows, columns), before any sample is added."""
        return cls(
            np.zeros((shape[0], BANDS, *shape[1:]), np.float32),
            np.zeros(shape, np.float32),
            np.zeros((shape[0], 2)),
            np.zeros((draws, *shape), np.float32),
            variance,
            unit,
        )

    def add(self, plane: int, places: Floats, values: Floats, precisions: Floats, noises: Floats) -> None:
        """Add samples of one plane, at places ``column + 1j * row`` inside it. `noises` has a row for each draw."""
        parts = places.imag, places.real, values, precisions * self.unit**2, noises
        rows, columns, values, weights, noises = (np.ascontiguousarray(part, np.float32) for part in parts)
        add_samples(rows, columns, values, weights, self.bands[plane], self.targets[plane])
        self.sums[plane] += np.sum(weights * np.square(values, dtype=np.float64)), values.size
        for noise, draw in zip(noises, self.draws, strict=True):
            add_samples(rows, columns, noise, weights, np.zeros_like(self.bands[plane]), draw[plane])

    def _blur(self, x: Floats) -> Floats:
        for _ in range(steps := int(np.ceil(self.variance / _WIDEST_STEP))):
            x = smooth(x, self.variance / steps / 2)
        return x

    def _multiply(self, plane: int, x: Floats) -> Floats:
        x, out = np.ascontiguousarray(x, np.float32), np.zeros(x.shape, np.float32)
        strips = pairwise([*range(0, x.size, _STRIP_PIXELS), x.size])
        thread_map(lambda strip: multiply_bands(self.bands[plane], x, *strip, out), strips)
        return out

    def scale(self, x: Floats) -> float:
        """The same everywhere."""
        return 1.0

    def step(self, x: Floats, precision: Floats | float, guess: Floats) -> Floats:
        """A few conjugate-gradient steps from x, plane by plane."""
        planes, ridge = x.reshape(self.targets.shape), float(np.mean(precision)) * self.unit**2

        def pulled(plane: int) -> Floats:
            def normal(u: Floats) -> Floats:
                return self._blur(self._multiply(plane, self._blur(u)))

            target = self._blur(self.targets[plane]) - normal(planes[plane])
            step = conjugate_gradients(lambda u: normal(u) + ridge * u, target, tolerance=1e-2, most=12)
            return planes[plane] + step.image

        return np.reshape(thread_map(pulled, range(len(planes))), x.shape)

    def misfit(self, x: Floats) -> float:
        """The root mean square of the weighted residuals, from ``y.T W y - 2 x.T H.T W y + x.T H.T W H x``."""
        planes, (squares, count) = self._blur(x).reshape(self.targets.shape), self.sums.sum(axis=0)
        for index, plane in enumerate(planes):
            squares += np.sum(plane * (self._multiply(index, plane) - 2 * self.targets[index]), dtype=np.float64)
        return float(np.sqrt(max(squares, 0) / max(count, 1))) / self.unit

    def observing(self, clean: Floats, draw: int) -> "SplineData":
        """The same samples of another image, with one of the `draws` of noise."""
        planes = self._blur(clean).reshape(self.targets.shape)
        return replace(self, targets=self.draws[draw] + [self._multiply(*entry) for entry in enumerate(planes)])
