"""Posteriors by Monte Carlo: over a data set, and by Markov chains."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from scipy import fft

from clearbayes.core.errors import InputError
from clearbayes.core.types import Floats
from clearbayes.noise.law import Seed
from clearbayes.observation.model import ObservationModel

_KEPT_VALUES = 2**25


@dataclass(frozen=True, eq=False)
class WeightedExamples:
    """The posterior `mean` and `variance` over a data set, and each example's `weights`."""

    mean: Floats = field(repr=False)
    variance: Floats = field(repr=False)
    weights: Floats = field(repr=False)

    @property
    def effective_size(self) -> float:
        """``1 / sum(weights**2)``. Near 1, the mean is just the nearest example."""
        return float(1 / np.sum(self.weights**2))


def posterior_over_examples(observed: Any, model: ObservationModel, examples: Any) -> WeightedExamples:
    """``sum(p(y | x_k) * x_k) / sum(p(y | x_k))`` over clean examples on the first axis, computed in logs."""
    examples = np.asarray(examples, np.float64)
    logs = np.array([model.log_likelihood(observed, example) for example in examples])
    if not np.isfinite(logs).any():
        raise InputError("no example could have given this observation; add examples, or check the noise law.")
    weights = np.exp(logs - np.logaddexp.reduce(logs))
    mean = np.tensordot(weights, examples, 1)
    return WeightedExamples(mean, np.tensordot(weights, (examples - mean) ** 2, 1), weights)


@dataclass(frozen=True, eq=False)
class Chain:
    """The `samples` of a Markov chain, on the first axis; its share of accepted moves; and its tuned `step`."""

    samples: Floats = field(repr=False)
    acceptance: float
    step: float

    @property
    def mean(self) -> Floats:
        """The estimate of least squared error."""
        return self.samples.mean(axis=0)

    @property
    def variance(self) -> Floats:
        """Of each pixel."""
        return self.samples.var(axis=0)

    @property
    def median(self) -> Floats:
        """The estimate of least absolute error."""
        return np.median(self.samples, axis=0)

    @property
    def marginal_mode(self) -> Floats:
        """Each pixel's most probable value: the middle of the shortest interval that holds a third of its samples."""
        ordered, span = np.sort(self.samples, axis=0), max(len(self.samples) // 3, 1)
        start = (ordered[span:] - ordered[:-span]).argmin(axis=0)
        return np.take_along_axis(ordered, start[None] + span // 2, 0)[0]

    def interval(self, share: float = 0.95) -> Floats:
        """The lower and upper ends of each pixel's central credible interval."""
        return np.quantile(self.samples, [(1 - share) / 2, (1 + share) / 2], axis=0)

    @cached_property
    def r_hat(self) -> Floats:
        """The spread of the whole chain over that within its quarters; near 1 once it has mixed."""
        quarters = np.array(np.split(self.samples[: len(self.samples) // 4 * 4], 4))
        return np.sqrt(1 + quarters.mean(axis=1).var(axis=0, ddof=1) / (quarters.var(axis=1).mean(axis=0) + 1e-300))

    @cached_property
    def effective_size(self) -> Floats:
        """How many independent samples each pixel's are worth, from their correlations up to the first negative one."""
        count = len(self.samples)
        lags = fft.irfft(abs(fft.rfft(self.samples - self.mean, 2 * count, axis=0)) ** 2, axis=0)[:count]
        positive = lags * np.logical_and.accumulate(lags > 0, axis=0)
        return count / np.where(lags[0] > 0, 2 * positive.sum(axis=0) / (lags[0] + 1e-300) - 1, count)

    @property
    def converged(self) -> bool:
        """Whether 99% of the pixels have an `r_hat` under 1.1."""
        return bool(self.acceptance > 0 and np.quantile(self.r_hat, 0.99) < 1.1)


def metropolis_hastings(
    log_density: Callable[[Floats], Any], start: Any, steps: int = 4000, *, langevin: bool = False, rng: Seed = None
) -> Chain:
    """Sample any density that is known up to a constant.

    The step is tuned over ``steps // 2`` moves of burn-in, which are dropped, and is then fixed.

    Parameters
    ----------
    log_density : callable
        Gives the log density at x or, with `langevin`, that and its gradient.
    start : array_like
        The first state.
    steps : int
        Moves after burn-in. They are thinned to keep at most 256 MB.
    langevin : bool
        Drift up the gradient. For n unknowns this needs ``n**(1/3)`` moves per independent sample, not n.
    """
    rng, x = np.random.default_rng(rng), np.array(start, np.float64)
    evaluate = log_density if langevin else lambda x: (log_density(x), 0.0)
    (value, slope), wanted = evaluate(x), 0.574 if langevin else 0.234 + 0.2 / x.size
    if not np.isfinite(value) or steps < 8:
        raise InputError(
            f"the log density is {value} at the start and steps is {steps}; pass a possible start, and 8 steps or more."
        )
    step, every = 0.1 * (float(np.std(x)) or float(np.mean(abs(x))) or 1.0), -(-steps * x.size // _KEPT_VALUES)
    samples, accepted = [], 0
    for move in range(-(steps // 2), steps):
        kick = rng.standard_normal(x.shape)
        trial = x + step * (kick + step / 2 * slope)
        trial_value, trial_slope = evaluate(trial)
        back = kick + step / 2 * (slope + trial_slope)
        chance = np.exp(min(np.nan_to_num(trial_value - value + np.sum(kick**2 - back**2) / 2, nan=-np.inf), 0))
        if rng.random() < chance:
            x, value, slope, accepted = trial, trial_value, trial_slope, accepted + (move >= 0)
        if move < 0:
            step *= np.exp((chance - wanted) / (1 + (move + steps // 2) / 20) ** 0.7)
        elif move % min(every, steps // 8) == 0:
            samples.append(x)
    return Chain(np.array(samples), accepted / steps, float(step))
