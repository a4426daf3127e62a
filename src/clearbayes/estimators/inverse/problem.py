"""Restoring one tile under a local operator. This is the general way; other modules have better ones for some."""

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from clearbayes.core.filters import fill_missing, regional_mean
from clearbayes.core.layout import centred
from clearbayes.core.source import Source
from clearbayes.core.survey import Survey
from clearbayes.core.tiling import Tile
from clearbayes.core.types import Floats
from clearbayes.estimators.error_maps import resolution_of, simulated_error, unresolved_detail
from clearbayes.estimators.inverse import schedules
from clearbayes.estimators.inverse.channel import Channel, judged
from clearbayes.estimators.inverse.difficulty import Difficulty, lost_in_gaps
from clearbayes.estimators.inverse.mosaic import Sites
from clearbayes.estimators.inverse.rounds import RoundPriors
from clearbayes.estimators.inverse.splitting import Denoise
from clearbayes.estimators.law_plan import per_colour
from clearbayes.estimators.solving import Solution
from clearbayes.estimators.wiener import middle_window
from clearbayes.noise.outliers import replace_outliers
from clearbayes.operators import Convolution, Downsampling, Identity, Operator, ValidConvolution
from clearbayes.operators.base import Shape, Stencil
from clearbayes.operators.fourier import transfer_of
from clearbayes.priors.power_law import PowerLaw
from clearbayes.registration.interpolation import enlarge

_LEAST_WINDOW = 2000  # values; with fewer, chance alone could fail the test of the stopband


@dataclass(frozen=True, eq=False)
class Observed:
    """One tile's data, as (colours, planes, rows, columns).

    `weights` is the relative precision of each value. Where it is 0, `values` are filled in from their
    neighbours. `sigmas` is a map that multiplies the law's deviation, and `start` the user's first estimate.
    """

    values: Floats
    weights: Floats
    sigmas: Floats | None
    start: Floats | None
    tile: Tile


@dataclass(frozen=True, eq=False)
class Problem:
    """Restores the tiles of one channel, which was seen through a `stencil` on (planes, rows, columns).

    `extent` is the whole observation's.
    """

    channel: Channel
    stencil: Stencil
    extent: Shape

    alignment: ClassVar[tuple[int, int]] = 1, 48
    """Tiles start at multiples of these (planes, pixels), where the lattices of reference patches repeat."""

    @property
    def parts(self) -> tuple[Channel, Stencil, Shape]:
        """The first arguments of any problem that takes this one's place."""
        return self.channel, self.stencil, self.extent

    @property
    def note(self) -> str:
        """What the user is told, if the data and not the model chose this way of solving."""
        return ""

    @property
    def notes(self) -> tuple[str, ...]:
        """All that the user is told."""
        return (self.note,) if self.note else ()

    @property
    def reach(self) -> tuple[int, int] | None:
        """The prior's halo, in (planes, pixels); None if it needs the whole image."""
        return self.channel.priors.final.halo

    @property
    def halo(self) -> tuple[int, int]:
        """How many observed (planes, pixels) around a tile affect it, besides the prior's reach."""
        return len(self.stencil.psf) // 2, min(max(self.stencil.psf.shape[1:]), 200)

    def geometry(self, observed: Floats) -> tuple[Operator, Any]:
        """A tile's operator for one colour, and the margins by which x extends past the tile's own grid."""
        psf, factors = self.stencil.psf.astype(observed.dtype), self.stencil.factors
        shape = tuple(np.multiply(observed.shape[1:], factors).tolist())
        # Only the whole image wraps around; what surrounds a tile is unknown.
        kind = Convolution if self.stencil.periodic and observed.shape[1:] == self.extent else ValidConvolution
        blur: Any = kind(psf, shape) if self.stencil.blurs else Identity(shape)
        margins = np.vstack([[0, 0], np.broadcast_to(blur.stencil.margins, (3, 2))])
        return Downsampling(factors, shape) @ blur if max(factors) > 1 else blur, margins

    def enlarged(self, values: Floats) -> Floats:
        """Observed values on the grid of x."""
        if max(factors := self.stencil.factors) == 1:
            return values
        return np.array([[enlarge(plane, factors[1:]) for plane in colour] for colour in values])

    def inliers(self, observed: Observed) -> Observed:
        """The tile with its clear outliers missing. A data step would fit them, and leave no residual to show them."""
        if not self.channel.has_outliers:
            return observed
        values = per_colour(replace_outliers, [noise.law for noise in self.channel.noises], observed.values)
        return replace(observed, values=values, weights=observed.weights * (values == observed.values))

    def solve(self, observed: Observed) -> Solution:
        """The estimate of one tile."""
        channel, (operator, margins), observed = self.channel, self.geometry(observed.values), self.inliers(observed)
        start = self.enlarged(observed.values) / channel.gain if observed.start is None else observed.start
        inside, start = inside_of(start.shape, margins), np.pad(start, margins, "edge")

        def without_margins(priors: RoundPriors) -> Denoise:
            """A prior for the whole image knows no margins. They get a wide Gaussian prior around their start."""

            def denoise(x: Floats, sigma: Any, rounds_left: int) -> Floats:
                result = x + (start - x) * sigma**2 / (sigma**2 + channel.contrast**2)
                result[inside] = priors(x[inside], sigma[inside[1:]] if np.ndim(sigma) else sigma, rounds_left)
                return result

            return priors if priors.final.halo else denoise

        passed = float(np.sum(self.stencil.psf**2)) / channel.gain**2 / math.prod(self.stencil.factors)
        data = channel.data(operator, observed.values, observed.weights)
        # Colours vary together, so their first component has about the contrast of them all.
        joint = replace(channel, contrast=channel.contrast * len(start) ** 0.5)
        gaps = lost_in_gaps(self.stencil.psf / channel.gain, channel.contrast / channel.sigma)
        difficulty = Difficulty(passed, gaps, float(abs(start - regional_mean(start, 1)).max()))
        found = joint.iterate(data, start, schedules.DEBLURRING, difficulty, adapt=without_margins)
        return replace(found, image=found.image[inside])

    def judged(self, found: Solution, observed: Observed) -> Solution:
        """Test the residual of an estimate that has no margins."""
        return judged(found, self.channel.data(self.geometry(observed.values)[0], observed.values, observed.weights))

    def spectrum(self, colour: int, window: Floats, noise_power: float) -> PowerLaw:
        """The power law of one colour of x, fitted to a window of its observation."""
        return PowerLaw.fit_observation(window, noise_power, self.stencil.psf[0])[0]

    def stopband_misfit(self, survey: Survey) -> float:
        """The size of the data over what the model allows, at the tenth of the frequencies that the blur weakens most.

        If the law understates the noise, the solver fits the noise there, and so the residual cannot show it. The
        model is ``abs(H)**2 * L + N``, for a fitted power law L. The result is 0 where that does not apply.
        """
        psf, ratios = self.stencil.psf, [0.0]
        for colour, noise in enumerate(self.channel.noises if len(psf) == 1 < psf.size else ()):
            window = middle_window(survey.values[colour], survey.valid[colour])
            white = not (noise.law.has_outliers or noise.law.spectrum is not None or survey.sigmas is not None)
            if white and noise.ceiling == np.inf and window.size >= _LEAST_WINDOW:
                power = float(np.mean(noise.deviation(window) ** 2))
                ratios.append(self.spectrum(colour, window, power).stopband_ratio(window, power, psf[0]))
        return max(ratios)

    @property
    def noise_share(self) -> float:
        """How much of the law's noise is taken to be noise, and not signal."""
        return float(not self.channel.noiseless)

    def unobserved(self, estimate: Floats, valid: NDArray[np.bool_]) -> Floats:
        """The standard deviation of the detail that the instrument could not see."""
        psf = self.stencil.psf / self.channel.gain
        shape = tuple(max(side, 64) if side > 1 else 1 for side in psf.shape)
        blurred = resolution_of(abs(transfer_of(psf, shape)) ** 2, shape, self.channel.contrast / self.channel.sigma)
        return unresolved_detail(estimate, max(blurred, 1.05 * self.stencil.factors[-1]))

    def sample(self, colour: int, mean: Floats, rng: np.random.Generator) -> Floats:
        """A noisy observation of one colour."""
        law = self.channel.noises[colour].law
        return law.sample(np.maximum(mean, law.least_clean), rng=rng)

    def restore(self, observed: Observed) -> tuple[Solution, Floats | None]:
        """One tile's solution and, if it is asked for, the standard deviation of its error."""
        found, valid = self.solve(observed), observed.weights > 0
        if not self.channel.settings.uncertainty:
            return found, None

        def again(clean: Floats, rng: np.random.Generator) -> Floats:
            operator, margins = self.geometry(observed.values)
            expected = np.array([operator(colour) for colour in np.pad(clean, margins, "symmetric")])
            noise = np.array([self.sample(colour, mean, rng) for colour, mean in enumerate(expected)]) - expected
            values = (expected + noise * (1 if observed.sigmas is None else observed.sigmas)).astype(clean.dtype)
            return self.solve(replace(observed, values=fill_missing(values, valid))).image

        by_noise = self.noise_share * simulated_error(found.image, again) if self.noise_share > 0.1 else 0
        return found, np.hypot(by_noise, self.unobserved(found.image, valid))


def inside_of(shape: Any, margins: Any) -> tuple[slice, ...]:
    """Where an image of this shape lies once it is padded by `margins`."""
    return tuple(slice(before, before + side) for side, (before, _) in zip(shape, margins, strict=True))


def middle_of(source: Source, channel: int, sides: Shape) -> tuple[Floats, NDArray[np.bool_]]:
    """At most so many (planes, rows, columns) from the middle of a channel, with gaps filled in; and where none are."""
    layout = source.layout
    unit = next(unit for unit in layout.units() if layout.channel_of(unit) == channel)
    values, valid = source.read(layout.within(unit, tuple(map(centred, layout.extent, sides, (1, *layout.mosaic)))))
    sites = Sites.of(source)
    return (sites.filled(values, valid), sites.spread(valid)) if sites else (fill_missing(values, valid), valid)
