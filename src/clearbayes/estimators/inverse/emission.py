"""Deblurring scenes that emit light, under a microscope or a telescope."""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from numpy.typing import NDArray

from clearbayes.core.filters import halve, smooth
from clearbayes.core.survey import Survey
from clearbayes.core.thinning import thinned
from clearbayes.core.types import Floats
from clearbayes.estimators.error_maps import unresolved_detail
from clearbayes.estimators.inverse.channel import LARGEST_MISFIT
from clearbayes.estimators.inverse.light import Light, Measured, find_light, unexplained
from clearbayes.estimators.inverse.moats import without_moats
from clearbayes.estimators.inverse.padded_blur import PaddedBlur, core_share, margins_of
from clearbayes.estimators.inverse.problem import Observed, Problem
from clearbayes.estimators.inverse.saturation import saturated_in
from clearbayes.estimators.inverse.stopband_noise import Excess
from clearbayes.estimators.solving import Solution

_TOLERANCES = 0.012, 0.0035, 0.001  # by preset; see `find_light`
_MOST_STEPS = 300
_NOISE_ROUNDS = 3
_EXPLAINED = 1.05  # of the noise's variance, a solution under the right PSF leaves less than this
_HIDDEN = 3.0  # a solution bends to hide most of the PSF's error
_LEAST_ERROR, _NOTABLE_ERROR, _MOST_ERROR = 1e-3, 0.01, 0.2
_RESOLUTION = 1.35  # pixels
_SPREAD = 0.2  # of the light; with it, 90% intervals cover that share of bright voxels in simulated volumes
_BY_NOISE = 0.2  # sigmas between those quantiles of a flat background
_JUDGED = 60_000  # values; more would not change the verdict


def background_of(values: Floats, sigma: float, gaps: float) -> float:
    """The level of the darkest regions. If they are not flat, the blur may have filled `gaps` so many times deeper."""
    darkest, dark = np.quantile(thinned(smooth(halve(halve(values))), 20_000), [0.001, 0.1])
    return float(darkest - gaps * max(dark - darkest - _BY_NOISE * sigma, 0))


@dataclass(frozen=True, eq=False)
class Emission(Problem):
    """Each colour is light over a background no lower than its entry of `darks`.

    Each has its entry of `excesses` over the law's noise. See `background_of` for `gaps`, and `Measured` for
    `psf_error`.
    """

    darks: list[float]
    excesses: list[Excess]
    gaps: float
    psf_error: float = 0.0

    alignment = 1, 32
    reach = 2, 24

    @property
    def notes(self) -> tuple[str, ...]:
        """The kind of scene, and what the data showed to be wrong with the model."""
        noise, psf = max(excess.typical for excess in self.excesses), self.psf_error
        return (
            "took the scene for light on a dark background, and kept the result above it",
            *[f"the data show noise {noise**0.5:.1f} times as strong as that law's; used that"] * (noise > 1),
            *["the data hold detail that this PSF would have blurred, so they were sharpened less"]
            * (psf > _NOTABLE_ERROR),
        )

    @property
    def halo(self) -> tuple[int, int]:
        """What the PSF reaches."""
        planes, *sides = margins_of(self.stencil.psf)
        return planes, min(max(sides), 200)

    def stopband_misfit(self, survey: Survey) -> float:
        """The solver has already allowed for it."""
        return 0.0

    def blur(self, shape: tuple[int, ...]) -> PaddedBlur:
        """The blur of one part of a tile."""
        return PaddedBlur(self.stencil.psf, shape, periodic=self.stencil.periodic and shape[1:] == self.extent[1:])

    def parts_of(self, observed: Observed) -> list[tuple[int, slice]]:
        """The (colour, planes) that are solved separately."""
        colours, planes = observed.values.shape[:2]
        whole = len(self.stencil.psf) > 1
        return list(product(range(colours), [slice(None)] if whole else [slice(at, at + 1) for at in range(planes)]))

    def deviation(self, colour: int, clean: Floats) -> Floats:
        """The noise that the data show, at these values."""
        return self.channel.noises[colour].deviation(clean) * self.excesses[colour].at(clean) ** 0.5

    def unit(self, colour: int) -> float:
        """Its typical level."""
        return float(self.channel.noises[colour].sigma * self.excesses[colour].typical ** 0.5)

    @property
    def noise_share(self) -> float:
        """The data may show noise where the law has none."""
        return float(any(excess != Excess() for excess in self.excesses) or not self.channel.noiseless)

    def sample(self, colour: int, mean: Floats, rng: np.random.Generator) -> Floats:
        """With the noise that the data show."""
        if self.excesses[colour] != Excess():
            return rng.normal(mean, self.deviation(colour, mean))
        return super().sample(colour, mean, rng)

    def unobserved(self, estimate: Floats, valid: NDArray[np.bool_]) -> Floats:
        """Positivity recovers most of what the PSF removes, so little detail is left beyond what a simulation shows.

        In a volume, the prior has also spread thin structures, which a simulation from the estimate takes as true.
        """
        detail = unresolved_detail(estimate, _RESOLUTION)
        if len(self.stencil.psf) == 1:
            return detail
        light = [colour - background_of(colour, 0, 0) for colour in estimate]
        return np.hypot(detail, _SPREAD * np.sqrt(smooth(np.square(light))))

    def _solve_part(self, observed: Observed, part: tuple[int, slice]) -> Light:
        colour, settings = part[0], self.channel.settings
        values, counts = observed.values[part], observed.weights[part]
        unit, dark = self.unit(colour), self.darks[colour]
        background = max(background_of(values, unit, self.gaps), dark)

        def precisions(predicted: Floats) -> Floats:
            clean = predicted.astype(values.dtype, copy=False) * unit + background
            return np.asarray(counts * (unit / self.deviation(colour, clean)) ** 2, np.float32)

        def scaled(image: Floats) -> Floats:
            return np.asarray((image - background) / unit, np.float32)

        saturated = saturated_in(values, self.channel.noises[colour].ceiling)
        data = Measured(scaled(values), precisions, saturated, (dark - background) / unit, self.psf_error)
        blur = self.blur(values.shape)
        stopping = 0.0 if settings.iterations else _TOLERANCES[settings.effort], settings.iterations or _MOST_STEPS
        found = find_light(blur, data, *stopping, None if observed.start is None else scaled(observed.start[part]))
        if len(self.stencil.psf) > 1:  # in a picture, `PointSources` sees to that
            found = without_moats(found, blur, data, *stopping)
        image, predicted = (one.astype(values.dtype) * unit + background for one in (found.image, found.predicted))
        return Light(np.maximum(image, dark), predicted, found.steps, found.settled or bool(settings.iterations))

    def with_residual_noise(self, window: Observed) -> "Emission":
        """Raise the noise until it explains what a solution of this `window` leaves.

        Noise that is correlated, as after resampling or demosaicing, is weakest where the PSF passes nothing.
        """
        found = self
        for colour, (values, weights) in enumerate(zip(window.values, window.weights, strict=True)):
            for _ in range(_NOISE_ROUNDS):
                predicted, before = found._solve_part(window, (colour, slice(None))).predicted, found.excesses[colour]
                excess = before.raised_to(((values - predicted) / found.deviation(colour, predicted))[weights > 0])
                if excess is before:
                    break
                found = replace(
                    found, excesses=[excess if at == colour else old for at, old in enumerate(found.excesses)]
                )
        return found

    def with_psf_error(self, window: Observed) -> "Emission":
        """Allow for the error of the PSF that a solution of this `window` shows.

        An error of variance e in the transfer function leaves a residual of variance ``e * (x - H x)**2``. It lies at
        the frequencies that the PSF passes, where the noise leaves little.
        """
        part = len(window.values) // 2, slice(None)
        found, values = self._solve_part(window, part), window.values[part]
        scales = np.sqrt(window.weights[part]) / self.deviation(part[0], found.predicted)
        if (saturated := saturated_in(values, self.channel.noises[part[0]].ceiling)) is not None:
            scales = scales * ~saturated
        left = np.mean(unexplained((values - found.predicted) * scales)) - _EXPLAINED
        error = _HIDDEN * left / (np.mean(((found.image - found.predicted) * scales) ** 2) + 1)
        error = float(min(error, _MOST_ERROR)) * core_share(self.stencil.psf) ** 3
        return replace(self, psf_error=error) if error > _LEAST_ERROR else self

    def misfit(self, observed: Observed, predicted: Floats) -> float:
        """The residual's size over that of the noise which the data show, on some of a large tile's rows."""
        rows = np.arange(predicted.shape[2]) // 2 % -(-predicted[0].size // _JUDGED) == 0
        values, weights, predicted = (part[:, :, rows] for part in (observed.values, observed.weights, predicted))
        weights = np.array(
            [known / excess.at(at) for known, excess, at in zip(weights, self.excesses, predicted, strict=True)]
        )
        return self.channel.data(self.blur((1, 1, 1)), values, weights).misfit_of(predicted)

    def solve(self, observed: Observed) -> Solution:
        """The estimate of one tile."""
        observed, steps, settled = self.inliers(observed), 0, True
        image, predicted = np.empty_like(observed.values), np.empty_like(observed.values)
        for part in self.parts_of(observed):
            found = self._solve_part(observed, part)
            image[part], predicted[part] = found.image, found.predicted
            steps, settled = max(steps, found.steps), settled and found.settled
        misfit = self.misfit(observed, predicted)
        return Solution(image, settled and misfit <= LARGEST_MISFIT, steps, misfit)
