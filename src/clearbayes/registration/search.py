"""A first, coarse guess of a motion, by correlation."""

from operator import itemgetter

import numpy as np
from scipy import fft

from clearbayes.core.types import Floats
from clearbayes.registration.interpolation import Interpolator, grid
from clearbayes.registration.motion import Motion, centre_of

_BATCH = 12  # turns whose maps still fit the cache
_TINY = 1e-30


def compressed(values: Floats, knee: float) -> Floats:
    """Each row with unit energy, and logarithmic past `knee` times its mean size, so that no star outvotes the rest."""
    sizes = abs(values)
    sizes /= knee * sizes.sum(axis=1, keepdims=True) / sizes.shape[1] + _TINY
    sizes = np.log(sizes + np.sqrt(sizes * sizes + 1))  # NumPy's own arcsinh does not use vector lanes
    return np.copysign(sizes, values) / (np.sqrt(np.einsum("ij,ij->i", sizes, sizes))[:, None] + _TINY)


class Correlator:
    """Finds the shift at which a frame, once turned, agrees best with a reference. Both are band-passed."""

    def __init__(self, reference: Floats) -> None:
        self._shape, self._centre = reference.shape, centre_of(reference.shape)
        self._size = [fft.next_fast_len(side * 3 // 2, real=True) for side in reference.shape]
        self._spectrum = self._transformed(reference[None]).conj()

    def _transformed(self, images: Floats) -> Floats:
        rows = fft.rfft(compressed(images.reshape(len(images), -1), 4).reshape(images.shape), self._size[1])
        return fft.fft(rows, self._size[0], axis=1, overwrite_x=True)  # the rows of padding were never transformed

    def _scores(self, images: Floats) -> Floats:
        return fft.irfft2(self._transformed(images) * self._spectrum, self._size, overwrite_x=True)

    def _motion(self, scores: Floats, turn: complex) -> Motion:
        peak = divmod(int(scores.argmax()), self._size[1])
        down, across = (at - side * (2 * at > side) for at, side in zip(peak, self._size, strict=True))
        return Motion(self._centre, turn, turn * complex(across, down))

    def best_shift(self, frame: Floats) -> tuple[Motion, float]:
        """The best motion with no turn, and its peak's height in standard deviations of the map."""
        scores = self._scores(frame[None])[0]
        return self._motion(scores, 1), float(scores.max() / (np.sqrt(np.mean(scores * scores)) + _TINY))

    def best_turn(self, frame: Interpolator, turns: Floats) -> Motion:
        """The best motion with one of these turns."""
        arms, found = (grid(*map(range, self._shape)) - self._centre).astype(np.complex64), []
        for batch in np.array_split(turns.astype(np.complex64), -(-len(turns) // _BATCH)):
            scores = self._scores(np.nan_to_num(frame(np.multiply.outer(batch, arms) + self._centre), copy=False))
            best = scores.max(axis=(1, 2)).argmax()
            found.append((scores[best].max(), self._motion(scores[best], complex(batch[best]))))
        return max(found, key=itemgetter(0))[1]
