"""The denoiser in the role of a prior."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from clearbayes.core.filters import fill_missing
from clearbayes.core.survey import Survey
from clearbayes.core.thinning import thinned
from clearbayes.core.types import Floats
from clearbayes.estimators.colour import ColourAxes
from clearbayes.estimators.methods import Setting, ready_denoiser
from clearbayes.estimators.nonlocal_bayes.presets import interpolating
from clearbayes.estimators.nonlocal_bayes.search import references_near
from clearbayes.estimators.prior import Prior
from clearbayes.noise.colour import principal_colours

_CAREFUL_ROUNDS = 0, 5, 14  # by preset; early rounds only find the large shapes, and `fast` does for them


def contrast_of(survey: Survey) -> float:
    """A robust standard deviation of the pixels of a plane, averaged over colours."""
    known = [
        thinned(colour[valid], 20_000).astype(np.float64)
        for colour, valid in zip(survey.values, survey.valid, strict=True)
    ]
    return float(np.mean([1.25 * np.mean(abs(own - own.mean())) if own.size else 0 for own in known]))


@dataclass(frozen=True, eq=False)
class DenoiserPrior:
    """Removes white noise from arrays of shape (colours, planes, rows, columns); the `quick` ones take turns."""

    axes: ColourAxes
    quick: tuple[Prior, ...]
    careful: Prior
    careful_rounds: int

    @classmethod
    def fit(cls, survey: Survey, extent: tuple[int, ...], effort: int) -> "DenoiserPrior":
        """Find the colour axes, and choose the denoisers."""
        values = fill_missing(survey.values, survey.valid)
        basis = principal_colours(values / (contrast_of(survey) / 5 or 1), [True] * len(values))
        quick, careful = (ready_denoiser(Setting(own, extent, False, survey.paired)) for own in (0, min(effort, 1)))
        return cls(ColourAxes.of(basis, [np.ones((1, 1))] * len(basis)), (quick,), careful, _CAREFUL_ROUNDS[effort])

    def for_interpolation(self, pixels: int, unknown: NDArray[np.bool_]) -> "DenoiserPrior":
        """The prior that fills in the `unknown` of (planes, rows, columns), with patches of so many `pixels`."""
        if Setting(0, unknown.shape, False).thin:
            return self
        within = None if unknown.all() else references_near(unknown)
        return replace(self, quick=tuple(interpolating(pixels, phase, within) for phase in (0, 1)), careful_rounds=0)

    def __call__(self, x: Floats, sigma: Floats | float, rounds_left: int) -> Floats:
        """One round's denoising; `sigma` is a number, or a map of one colour's shape."""
        typical = float(np.mean(sigma))
        variance = np.broadcast_to((sigma / typical) ** 2, x.shape) if np.ndim(sigma) else None
        denoiser = self.careful if rounds_left <= self.careful_rounds else self.quick[rounds_left % len(self.quick)]
        return x + np.multiply(self.axes.split(x / typical, variance).denoised(denoiser).change, typical, dtype=x.dtype)
