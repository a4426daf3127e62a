"""The problem in which the operator changes nothing: one pass of the prior solves it."""

from dataclasses import dataclass

import numpy as np

from clearbayes.core.types import Floats
from clearbayes.estimators.inverse.problem import Observed, Problem
from clearbayes.estimators.solving import Solution
from clearbayes.estimators.under_law import ALIGNMENT, LawDenoiser


@dataclass(frozen=True, eq=False)
class Denoising(Problem):
    """What `clearbayes.denoise` does, with a test of the residual."""

    denoiser: LawDenoiser

    halo = 0, 0
    alignment = ALIGNMENT

    def restore(self, observed: Observed) -> tuple[Solution, Floats | None]:
        """The denoiser has an error map of its own."""
        image, *maps = self.denoiser(observed.values, np.ones(observed.values.shape, bool), observed.sigmas)
        return self.judged(Solution(image, True, 1), observed), maps[0] if self.denoiser.uncertainty else None
