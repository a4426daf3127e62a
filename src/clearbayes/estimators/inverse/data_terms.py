"""The likelihood of one tile, as the solver uses it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from clearbayes.core.filters import halve, regional_mean
from clearbayes.core.threads import thread_map
from clearbayes.core.types import Floats
from clearbayes.estimators.inverse.dual_step import dual_step
from clearbayes.estimators.solving import backtracked, conjugate_gradients
from clearbayes.noise import NoiseLaw
from clearbayes.noise.correlated import filter_by_spectrum
from clearbayes.observation.model import ObservationModel
from clearbayes.operators.fourier import ValidConvolution, multiply_spectrum

DAMPING = 0.22
"""What the preconditioner adds to ``H.T H`` unless it is exact; fitted by ``training/tune_constants.py``."""
_STEPS = 6
_WHITE_FLOOR = 0.02  # of the variance, at every frequency; it stands for whatever the model leaves out
_FARTHEST = 5.0  # sigmas; a few stars or defects must not decide the verdict on a whole tile


@dataclass(frozen=True)
class ExactData:
    """Data without noise: a step is a projection onto the images that agree with them.

    `levels` multiplies the denoiser's level at each pixel.
    """

    project: Callable[[Floats], Floats]
    levels: Floats | float = 1.0

    def scale(self, x: Floats) -> Floats | float:
        """The same in every round."""
        return self.levels

    def step(self, x: Floats, precision: Floats | float, guess: Floats) -> Floats:
        """The nearest such image."""
        return self.project(x)

    def misfit(self, x: Floats) -> float:
        """There is no residual."""
        return 0.0


@dataclass(frozen=True, eq=False)
class ColourNoise:
    """One colour's `law`, its typical `sigma`, and the `least` sigma that any value is given; both are above 0.

    Values at the `ceiling` are saturated, and only say that the truth is no lower. No data step has a
    smaller ridge than `least_ridge`.
    """

    law: NoiseLaw
    sigma: float
    least: float
    ceiling: float = np.inf
    least_ridge: float = 0.0

    def deviation(self, clean: Floats) -> Floats:
        """The standard deviation at these values."""
        return np.maximum(self.law.deviation(clean), self.least)

    def ridge(self, precision: Floats | float) -> Floats | float:
        """What a data step adds to ``H.T H``, for a prior of this precision."""
        ridge = precision * self.sigma**2
        return np.maximum(ridge, self.least_ridge) if isinstance(ridge, np.ndarray) else max(ridge, self.least_ridge)

    def weighed(self, observed: Floats, predicted: Floats) -> tuple[Floats, Floats]:
        """The residual in units of `sigma`, and its weights."""
        weights = self.law.weights(observed, predicted, self.least) * self.sigma**2
        if self.ceiling < np.inf:
            weights = weights * ((observed < self.ceiling) | (predicted < observed))
        return (observed - self.law.inliers.expectation(predicted)) / self.sigma, weights


@dataclass(frozen=True, eq=False)
class NoisyData:
    """Colours that were seen through one model. A step is one of Fisher scoring (Gauss-Newton).

    Parameters
    ----------
    model : ObservationModel
        For one colour. Each has its own entry of `noises`.
    observed, counts : ndarray
        By colour: the mean view, and how many views each value has (0 if it is missing).
    gain : float
        Observed units per unit of x, if each value is a local mean of x; otherwise 0.
    """

    model: ObservationModel
    noises: Sequence[ColourNoise]
    observed: Floats
    counts: Floats
    gain: float = 1.0

    def scale(self, x: Floats) -> Floats | float:
        """The noise at a smoothed x, over its typical level."""
        if x.ndim < 3 or not self.gain or not any(noise.law.signal_dependent for noise in self.noises):
            return 1.0
        pairs = zip(self.noises, regional_mean(x, 1) * self.gain, strict=True)
        return np.sqrt(np.mean([(noise.deviation(mean) / noise.sigma) ** 2 for noise, mean in pairs], 0)).astype(
            x.dtype
        )

    def step(self, x: Floats, precision: Floats | float, guess: Floats) -> Floats:
        """A few preconditioned conjugate-gradient steps from `guess`; one is exact for periodic blur."""
        blur = self.model.linear
        if (
            x is guess
            and isinstance(blur, ValidConvolution)
            and all(noise.law.spectrum is None for noise in self.noises)
        ):
            return np.array(thread_map(lambda at: self._dual_step(blur, at, x[at], precision), range(len(x))))
        return np.array(thread_map(lambda at: self._step(at, x[at], precision, guess[at]), range(len(x))))

    def _dual_step(self, blur: ValidConvolution, colour: int, x: Floats, precision: Floats | float) -> Floats:
        noise = self.noises[colour]
        residual, weights = noise.weighed(self.observed[colour], blur(x))
        step = dual_step(blur, residual, weights * self.counts[colour], noise.ridge(precision))
        return self._as_light(noise, x + np.multiply(step, noise.sigma, dtype=x.dtype))

    def _as_light(self, noise: ColourNoise, x: Floats) -> Floats:
        """Where the law allows only light, x is taken to be light too."""
        floor = noise.law.least_clean / self.gain if self.gain else 0 if noise.law.least_clean >= 0 else -np.inf
        return np.maximum(x, floor)

    def _step(self, colour: int, x: Floats, precision: Floats | float, guess: Floats) -> Floats:
        model, noise, spectrum = self.model, self.noises[colour], self.noises[colour].law.spectrum
        predicted, operator, ridge = model.noiseless(guess), model.jacobian(guess), noise.ridge(precision)
        residual, weights = noise.weighed(self.observed[colour], predicted)
        weights = (weights * self.counts[colour]).astype(x.dtype, copy=False)

        def weigh(values: Floats) -> Floats:
            if spectrum is None:
                return weights * values
            roots = np.sqrt(weights)
            return roots * filter_by_spectrum(roots * values, spectrum + _WHITE_FLOOR, -1).astype(x.dtype)

        def cost(u: Floats) -> float:
            left = residual - (model.noiseless(u) - predicted) / noise.sigma
            return float(np.sum(left * weigh(left)) + np.sum(precision * (u - x) ** 2))

        near, precondition = operator.normal_spectrum, None
        if near is not None:
            typical = float(np.mean(np.power(ridge, -0.5))) ** -2
            # At borders and holes the filter is wrong, and it must not amplify its own error there.
            damping = 0.0 if operator.transfer is not None and not np.ptp(weights) else DAMPING * self.gain**2
            inverse = 1 / (float(np.mean(self.counts[colour])) * (near + damping) + typical)
            scales = (typical / ridge) ** 0.5
            precondition = lambda values: scales * multiply_spectrum(scales * values, inverse)  # noqa: E731
        target = (operator.adjoint(weigh(residual)) + ridge / noise.sigma * (x - guess)).astype(x.dtype, copy=False)
        most = _STEPS if near is not None else 4 * _STEPS
        step = conjugate_gradients(
            lambda u: operator.adjoint(weigh(operator(u))) + ridge * u, target, precondition, tolerance=3e-3, most=most
        ).image
        if model.linear is None:
            return backtracked(cost, guess, noise.sigma * step)
        return self._as_light(noise, guess + noise.sigma * step).astype(x.dtype, copy=False)

    def misfit(self, x: Floats) -> float:
        """`misfit_of` what x predicts."""
        return self.misfit_of([self.model.noiseless(colour) for colour in x])

    def misfit_of(self, predictions: Sequence[Floats] | Floats) -> float:
        """The weighted residual's root mean square, over that of noise drawn from the law.

        It is the largest over the colours, for single values and for 2x2 means: a wrong blur leaves broad patterns.
        """

        def squares(noise: ColourNoise, observed: Floats, predicted: Floats, counts: Floats) -> Floats:
            residual, weights = noise.weighed(observed, predicted)
            scores = np.atleast_2d(np.clip(np.sqrt(counts * weights) * residual, -_FARTHEST, _FARTHEST))
            return np.array([np.sum(part**2, dtype=np.float64) for part in (scores, 4 * halve(scores))])

        ratios = []
        for noise, colour, observed, counts in zip(self.noises, predictions, self.observed, self.counts, strict=True):
            # In single precision, the floor could round to just under what the law allows.
            predicted, seen = np.maximum(colour, noise.law.least_clean, dtype=np.float64), counts > 0
            if not np.isfinite(predicted).all():
                return np.inf
            # Sums of four independent scores have a quarter of the terms, and as large a sum of squares.
            terms = np.maximum(seen.sum() / np.array([1, 4]), 1)
            expected = np.maximum(squares(noise, noise.law.sample(predicted, rng=0), predicted, seen), seen.sum())
            chance = 1 + 3 * np.sqrt(2 / terms)  # three standard deviations of a chi-squared sum
            ratios.append(squares(noise, observed, predicted, counts) / np.maximum(expected * chance, 1))
        return float(np.sqrt(np.max(ratios)))
