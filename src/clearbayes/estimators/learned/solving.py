"""The U-Net that takes the place of the denoiser in the solver's last round.

What a data step leaves is not white noise: it aliases, or follows a mask or a grid. This network was trained on that,
so far fewer rounds are needed before it. For blur it did no better than the denoiser.
"""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from clearbayes.core.filters import regional_mean, smooth
from clearbayes.core.threads import thread_map
from clearbayes.core.types import Floats
from clearbayes.estimators.learned.evidence import Evidence
from clearbayes.estimators.learned.unet import Chosen, UNet
from clearbayes.noise.colour import mix

NETWORK = UNet("solving")
_ROUGHNESS = 1.5  # the unit over the mean absolute fine detail, so that errors are about 1
_UNITS = 1e-5, 0.5  # of the contrast; the upper limit keeps the network's own error small beside a bright star


class Degradation(IntEnum):
    """What the solver undoes."""

    FRAMES = 0
    HOLES = 1
    BLOCKS = 2


CONTEXT_SIZE = len(Degradation) + 1


@dataclass(frozen=True, eq=False)
class RoundPlane:
    """One plane of a round, as (components, rows, columns): a data step took the `previous` estimate to `fitted`."""

    fitted: Floats
    previous: Floats
    unit: Floats
    hint: Floats
    flags: tuple[bool, ...]

    def evidence(self, chosen: Chosen) -> Evidence:
        """On these components."""
        context = np.array([len(self.fitted) > 1, *self.flags], np.float32)
        return Evidence.of(self.fitted[chosen], self.previous[chosen], self.hint, context, self.unit)

    def change(self) -> Floats:
        """What the network adds to the previous estimate."""
        return NETWORK(self.evidence, self.fitted.shape, False)[0] * self.unit


@dataclass(frozen=True, eq=False)
class LearnedRound:
    """For arrays of (colours, planes, rows, columns), whose colours are independent along the orthonormal `basis`.

    Exact data have a `pattern` of (planes, rows, columns): 1 at known pixels, or a chequer of the observed blocks.
    """

    degradation: Degradation
    basis: Floats
    contrast: float
    pattern: Floats | None = None

    def __call__(self, fitted: Floats, previous: Floats, sigma: Floats | float) -> Floats:
        """The next estimate. `sigma` is the data step's level."""
        # In units of the contrast and without the offset, float32 loses nothing.
        centre = previous.mean(axis=(1, 2, 3), keepdims=True)
        new, old = (mix(self.basis.T / self.contrast, (x - centre).astype(np.float32)) for x in (fitted, previous))
        levels = np.broadcast_to(np.float32(sigma / self.contrast if self.pattern is None else 0), new.shape[1:])
        flags = tuple(self.degradation is kind for kind in Degradation)

        def change(plane: int) -> Floats:
            fine = abs(new[:, plane] - smooth(new[:, plane])).mean(axis=0, keepdims=True)
            unit = np.sqrt(np.clip(_ROUGHNESS * regional_mean(fine, 3), *_UNITS) ** 2 + levels[plane] ** 2)
            hint = levels[plane] / unit if self.pattern is None else self.pattern[plane, None]
            return RoundPlane(new[:, plane], old[:, plane], unit, hint, flags).change()

        changes = np.stack(thread_map(change, range(new.shape[1])), axis=1)
        return previous + mix(self.basis * self.contrast, changes)
