"""Restoration with a denoiser as the prior, by half-quadratic splitting.

Each round pulls the image towards the data, then denoises it at a level that falls from about the
image's contrast to about its noise.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from clearbayes.core.filters import regional_mean
from clearbayes.core.threads import thread_map
from clearbayes.core.types import Floats
from clearbayes.estimators.solving import Solution, conjugate_gradients
from clearbayes.noise import NoiseLaw
from clearbayes.noise.correlated import filter_by_spectrum
from clearbayes.operators.base import Operator
from clearbayes.operators.fourier import multiply_spectrum

Prior = Callable[[Floats, Floats | float, int], Floats]
"""``prior(x, sigma, rounds_left)`` removes white noise of that sigma, a number or a map."""
_STEPS = 6
_SETTLED = 0.1  # of the contrast


class DataTerm(Protocol):
    """The likelihood's side of a round."""

    def scale(self, x: Floats) -> Floats | float:
        """How the noise varies over the image, as multiples of its typical level."""

    def pull(self, x: Floats, precision: Floats | float) -> Floats:
        """The u that maximises ``log p(y | u) - sum(precision * (u - x)**2) / 2``."""


@dataclass(frozen=True)
class Schedule:
    """The rounds of one task. The constants were tuned on training images.

    Parameters
    ----------
    rounds : int
    first, last : float
        The denoiser's first level, over the image's contrast; and its last, over the noise.
    least : float
        The lowest last level, over the contrast, for data with little or no noise.
    trust : float
        The pull's precision, times the squared level.
    momentum : float
        How far each round runs on in the direction of the last.
    closing : float
        The same as `trust`, for one more pull at the end.
    """

    rounds: int
    first: float
    least: float
    momentum: float
    last: float = 1.0
    trust: float = 1.0
    closing: float = 100.0


def plug_and_play(
    data: DataTerm, prior: Prior, start: Floats, schedule: Schedule, contrast: float, sigma: float
) -> Solution:
    """Run the rounds from `start`. `contrast` and `sigma` are the typical signal and noise, in the units of x."""
    last = max(schedule.last * sigma, schedule.least * contrast)
    if not last:
        return Solution(start)
    x = before = start
    for left, level in zip(
        range(schedule.rounds, 0, -1),
        np.geomspace(max(schedule.first * contrast, last), last, schedule.rounds),
        strict=True,
    ):
        sigmas = float(level) * data.scale(x)
        x, before = prior(data.pull(x + schedule.momentum * (x - before), schedule.trust / sigmas**2), sigmas, left), x
    settled = np.sqrt(np.mean((x - before) ** 2)) <= _SETTLED * max(contrast, sigma, float(x.std()))
    # Where the data are finer than the last level, they have the last word.
    return Solution(data.pull(x, schedule.closing / sigmas**2), bool(settled), schedule.rounds)


@dataclass(frozen=True)
class Exact:
    """Data without noise: a pull is a projection onto the images that agree with them."""

    project: Callable[[Floats], Floats]

    def scale(self, x: Floats) -> float:
        """The same everywhere."""
        return 1.0

    def pull(self, x: Floats, precision: Floats | float) -> Floats:
        """The nearest such image."""
        return self.project(x)


def typical_sigma(law: NoiseLaw, values: Floats) -> float:
    """The root mean variance of a law's ordinary pixels, near these values."""
    return float(np.sqrt(np.mean(law.deviation(values.astype(np.float64)) ** 2)))


@dataclass(frozen=True, eq=False)
class LinearData:
    """Colours that were seen through one linear operator. A pull is one step of Fisher scoring.

    Parameters
    ----------
    operator : Operator
        For one colour.
    observed, counts : ndarray
        By colour: the mean view, and how many views each value has (0 if it is missing).
    laws, sigmas : list
        By colour: the law, and its typical sigma, which is above 0.
    ceilings : list of float
        By colour: values this high are saturated, and only say that the truth is no lower.
    gain : float
        Observed units per unit of x.
    """

    operator: Operator
    observed: Floats
    counts: Floats
    laws: list[NoiseLaw]
    sigmas: list[float]
    ceilings: list[float]
    gain: float = 1.0

    def deviation(self, colour: int, clean: Floats) -> Floats | float:
        """One colour's noise at these values, and never much under its typical level."""
        law, typical = self.laws[colour], self.sigmas[colour]
        return np.maximum(law.deviation(clean), 0.15 * typical)

    def scale(self, x: Floats) -> Floats | float:
        """The noise at a smoothed x, over its typical level."""
        if x.ndim < 3 or not any(law.signal_dependent for law in self.laws):
            return 1.0
        ratios = [self.deviation(at, regional_mean(own, 1) * self.gain) / self.sigmas[at] for at, own in enumerate(x)]
        return np.sqrt(np.mean(np.square(np.broadcast_arrays(*ratios)), axis=0)).astype(x.dtype)

    def pull(self, x: Floats, precision: Floats | float) -> Floats:
        """A few preconditioned conjugate-gradient steps from x; one is exact for periodic blur."""
        return np.array(thread_map(lambda colour: self._pull(colour, x[colour], precision), range(len(x))))

    def _pull(self, colour: int, x: Floats, precision: Floats | float) -> Floats:
        operator, law, observed, unit = self.operator, self.laws[colour], self.observed[colour], self.sigmas[colour]
        predicted = operator(x)
        weights = self.counts[colour] * unit**2 * law.weights(observed, predicted, 0.15 * unit)
        if self.ceilings[colour] < np.inf:
            weights = weights * ((observed < self.ceilings[colour]) | (predicted < observed))
        weights, ridge = weights.astype(x.dtype, copy=False), precision * unit**2

        def weigh(values: Floats) -> Floats:
            if law.spectrum is not None:  # the floor stands for whatever else the model leaves out
                roots = np.sqrt(weights)
                return roots * filter_by_spectrum(roots * values, law.spectrum + 0.02, -1).astype(x.dtype)
            return weights * values

        near, precondition = operator.normal_spectrum, None
        if near is not None:
            typical = float(np.mean(np.power(ridge, -0.5))) ** -2
            inverse, scales = 1 / (float(np.mean(self.counts[colour])) * near + typical), (typical / ridge) ** 0.5
            precondition = lambda values: scales * multiply_spectrum(scales * values, inverse)  # noqa: E731
        target = operator.adjoint(weigh((observed - predicted) / unit)).astype(x.dtype, copy=False)
        most = _STEPS if near is not None else 4 * _STEPS
        step = conjugate_gradients(
            lambda u: operator.adjoint(weigh(operator(u))) + ridge * u, target, precondition, tolerance=3e-3, most=most
        )
        return np.maximum(x + unit * step.image, law.least_clean).astype(x.dtype, copy=False)
