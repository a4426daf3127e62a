"""Denoisers in which small networks correct the estimate of non-local Bayes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from clearbayes.core.threads import thread_map
from clearbayes.core.types import Floats
from clearbayes.estimators.nonlocal_bayes.scheme import Planes, Scheme
from clearbayes.estimators.prior import Posterior, PriorWithVariance
from clearbayes.noise.field import NoiseField

MOST_LOG_VARIANCE = 0.3
"""Of an error, in units of the noise's. The noisy data have 0, and a filter of them cannot do much worse."""
_LEAST_VARIANCE = 1e-8
_SHIFT = 3  # pixels; odd, and about half of a patch


@dataclass(frozen=True, eq=False)
class Draft:
    """One plane of every component, as (components, rows, columns): the `data`, a `first` estimate and the `last`.

    `sigma` is the noise's local level, or None where it is 1 everywhere. A draft is `refining` if its first estimate
    came from outside.
    """

    data: Floats
    first: Floats
    last: Floats
    noises: Sequence[NoiseField]
    sigma: Floats | None
    refining: bool

    @classmethod
    def of(
        cls, stages: Sequence[Sequence[Planes]], noises: Sequence[NoiseField], plane: int, refining: bool
    ) -> "Draft":
        """From the data and both estimates of all planes."""
        data, first, last = (np.array([planes[plane] for planes in stage], np.float32) for stage in stages)
        maps = [noise.variance[plane] for noise in noises if noise.variance is not None]
        sigma = np.sqrt(np.maximum(maps, _LEAST_VARIANCE), dtype=np.float32) if maps else None
        return cls(data, first, last, noises, sigma, refining)


Corrector = Callable[[Draft, bool], tuple[Floats, Floats | None]]
"""``corrector(draft, with_variance)`` gives the change to the last estimate and the variance of the error that is
left, in units of the local noise."""


@dataclass(frozen=True)
class Corrected(PriorWithVariance):
    """Non-local Bayes, then the mean change of the `correctors`, each with its weight, times `share`."""

    scheme: Scheme
    correctors: tuple[tuple[Corrector, float], ...]
    share: float = 1.0

    def posterior(
        self,
        components: Sequence[Planes],
        noises: Sequence[NoiseField],
        pilots: Sequence[Planes] | None = None,
        *,
        with_variance: bool = False,
    ) -> Posterior:
        """The estimates and, on request, the variance of each one's error."""
        firsts, estimates = self.scheme.stages(components, noises, pilots)
        variances = [np.zeros_like(estimate) for estimate in estimates if with_variance]

        def improve(plane: int) -> None:
            draft = Draft.of((components, firsts, estimates), noises, plane, pilots is not None)
            sigma = 1.0 if draft.sigma is None else draft.sigma
            for corrector, weight in self.correctors:
                changes, left = corrector(draft, with_variance)
                for estimate, change in zip(estimates, changes * (sigma * self.share * weight), strict=True):
                    estimate[plane] += change
                for variance, part in () if left is None else zip(variances, left * (sigma**2 * weight), strict=True):
                    variance[plane] += part

        thread_map(improve, range(len(components[0])))
        return Posterior(estimates, variances or None)


def _transposed(planes: Any) -> Any:
    return None if planes is None else np.ascontiguousarray(planes.swapaxes(-1, -2))


def _turned(planes: Any) -> Any:
    """Transposed and moved, so that patches and cells fall on other pixels."""
    return None if planes is None else _transposed(np.pad(planes, [(0, 0), (_SHIFT, 0), (_SHIFT, 0)], "symmetric"))


@dataclass(frozen=True)
class BothWays(PriorWithVariance):
    """The mean of a denoiser's results on the image and on its shifted transpose, whose errors differ."""

    prior: Corrected

    def posterior(
        self,
        components: Sequence[Planes],
        noises: Sequence[NoiseField],
        pilots: Sequence[Planes] | None = None,
        *,
        with_variance: bool = False,
    ) -> Posterior:
        """The mean of both estimates, with the first one's variance."""
        plain = self.prior.posterior(components, noises, pilots, with_variance=with_variance)
        turned = self.prior(
            [_turned(component) for component in components],
            [
                replace(noise, correlation=_transposed(noise.correlation), variance=_turned(noise.variance))
                for noise in noises
            ],
            None if pilots is None else [_turned(pilot) for pilot in pilots],
        )
        back = (second[:, _SHIFT:, _SHIFT:].swapaxes(1, 2) for second in turned)
        means = [(first + second) * 0.5 for first, second in zip(plain.means, back, strict=True)]
        return replace(plain, means=means)
