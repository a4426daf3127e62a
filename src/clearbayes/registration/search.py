"""A first, coarse guess of a motion, by correlation."""

from collections.abc import Iterable

import numpy as np
from scipy import fft

from clearbayes.core.types import Floats
from clearbayes.registration.motion import Motion, Sampler, centre_of, grid


class Correlator:
    """Finds the shift at which a frame, once turned, agrees best with a reference. Both are band-passed."""

    def __init__(self, reference: Floats) -> None:
        self._shape = reference.shape
        self._size = [fft.next_fast_len(side * 3 // 2, real=True) for side in reference.shape]
        self._spectrum = fft.rfft2(self._tamed(reference), self._size).conj()

    @staticmethod
    def _tamed(image: Floats) -> Floats:
        """Compressed, so that one satellite or one bright star cannot outvote the rest; of unit energy."""
        image = np.nan_to_num(image)
        image = np.arcsinh(image / (4 * float(np.mean(abs(image))) or 1))
        return image / (float(np.sqrt(np.sum(image**2))) or 1)

    def best(self, frame: Floats, turns: Iterable[complex]) -> tuple[Motion, float]:
        """The best motion with one of these turns, and its peak's height in standard deviations of the map."""
        sample, places, found = Sampler(frame), grid(self._shape), []
        for turn in turns:
            motion = Motion(centre_of(self._shape), turn)
            turned = frame if turn == 1 else sample(motion(places))
            scores = fft.irfft2(fft.rfft2(self._tamed(turned), self._size) * self._spectrum, self._size)
            peak = np.array(np.unravel_index(scores.argmax(), scores.shape))
            down, across = np.where(2 * peak > self._size, peak - self._size, peak)
            height = float(scores.max())
            found.append(
                (height, Motion(motion.centre, turn, turn * complex(across, down)), height / (float(scores.std()) or 1))
            )
        return max(found, key=lambda entry: entry[0])[1:]
