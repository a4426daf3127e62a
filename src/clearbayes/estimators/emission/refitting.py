"""Giving point sources back the flux that a denoiser took, by least squares on what it removed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clearbayes.core.filters import regional_mean
from clearbayes.core.threads import thread_map
from clearbayes.core.types import Floats
from clearbayes.estimators.emission.bright_cores import BrightCores
from clearbayes.estimators.emission.detection import (
    RAMP,
    WIDTHS,
    Population,
    Sources,
    filter_sigmas,
    filtered,
    find_sources,
    isolated_peaks,
    noise_level,
)
from clearbayes.estimators.prior import Halo, Posterior, Prior, PriorWithVariance
from clearbayes.noise.field import NoiseField

_WINGS = 2.0  # the width of a second profile, which takes up what a source has beyond a Gaussian
_RIDGE = 0.06, 0.4  # on the second profile, for bright sources and for those at the threshold, whose wings drown
_ROUNDS = 2
_SKY_OCTAVES = 4  # over regions this wide, what is removed must sum to nothing
_UNCONFIRMED = (0, 0.8, 2.2, 3), (0, 0.8, 0.8, 3)  # in sigmas: the height of a peak, and what is left of it
_BUSY = 0.02  # a predicted variance past which the prior allows for faint sources itself
_DOUBTFUL = 2.8  # the S/N in the residual from which the error map allows for a whole missed source
_DOUBT_SLOPE = 2.2  # below that, the allowance falls by this many nats for each unit of S/N
_MISSED_SNR = 4.5
_POPULATED = 5e-5  # sources for each pixel; with fewer, missed ones are allowed for less


@dataclass(frozen=True)
class _Profiles:
    """Gaussians of height 1, as a sparse matrix: each entry's source, its flat pixel and its value."""

    sources: NDArray[np.intp]
    pixels: NDArray[np.intp]
    values: Floats
    shape: tuple[int, ...]

    @classmethod
    def of(cls, found: Sources, shape: tuple[int, ...], zoom: float) -> "_Profiles":
        parts = []
        for scale in np.unique(found.scales):
            chosen, width = np.flatnonzero(found.scales == scale), WIDTHS[scale] * zoom
            steps, lines = np.arange(-int(3 * width + 1), int(3 * width + 1) + 1), []
            for centres, side in zip((found.rows[chosen, None], found.columns[chosen, None]), shape, strict=True):
                at = np.rint(centres).astype(np.intp) + steps
                lines.append(
                    (at.clip(0, side - 1), np.exp(-(((at - centres) / width) ** 2) / 2) * (at >= 0) * (at < side))
                )
            (rows, down), (columns, across) = lines
            pixels, values = rows[:, :, None] * shape[1] + columns[:, None], down[:, :, None] * across[:, None]
            parts.append((chosen.repeat(steps.size**2), pixels.ravel(), values.ravel()))
        sources, pixels, values = map(np.concatenate, zip(*parts, strict=True))
        return cls(sources, pixels, values, shape)

    def draw(self, heights: Floats, power: int = 1) -> Floats:
        """The plane in which each profile, raised to `power`, has its height."""
        weights = heights[self.sources] * self.values**power
        return np.bincount(self.pixels, weights, self.shape[0] * self.shape[1]).reshape(self.shape)

    def project(self, plane: Floats) -> Floats:
        """The inner product of a plane with each profile."""
        return np.bincount(self.sources, plane.take(self.pixels) * self.values)


def _refit(found: Sources, noisy: Sequence[Floats], estimates: Sequence[Floats]) -> _Profiles:
    """Add the sources' share of each component's residual to its estimate, in place. Returns their profiles."""
    cores, wings = (_Profiles.of(found, noisy[0].shape, zoom) for zoom in (1, _WINGS))
    # The normal equations of each source's two heights. Their diagonal counts the overlap with all other sources,
    # which keeps crowded ones from overshooting.
    core, wing = (profiles.project(profiles.draw(np.ones_like(found.rows))) for profiles in (cores, wings))
    crowding = np.sqrt(wing / np.bincount(wings.sources, wings.values**2))
    cross = np.bincount(cores.sources, cores.values ** (1 + _WINGS**-2)) / crowding
    ridge = _RIDGE[0] + (_RIDGE[1] - _RIDGE[0]) / (1 + found.margins / _MISSED_SNR) ** 2
    core, wing = core * crowding, wing * (1 + ridge)
    weights = np.minimum(found.margins / RAMP, 1) / (core * wing - cross**2)
    for plane, estimate in zip(noisy, estimates, strict=True):
        for _ in range(_ROUNDS):
            on_core, on_wing = (weights * profiles.project(plane - estimate) for profiles in (cores, wings))
            estimate += cores.draw(wing * on_core - cross * on_wing) + wings.draw(core * on_wing - cross * on_core)
    return cores


def _lower_unconfirmed(estimate: Floats, level: Floats, found: Sources) -> None:
    """Hold faint peaks on empty ground under the noise, in place, unless they were detected.

    Among many stars a posterior mean expects more, and shows peaks of the noise that would be taken for stars.
    """
    rows, columns, heights = isolated_peaks(estimate, level)
    sigmas = level[rows, columns]
    surplus = np.maximum(heights - sigmas * np.interp(heights / sigmas, *_UNCONFIRMED, right=np.inf), 0)
    if found.rows.size:
        surplus[_Profiles.of(found, estimate.shape, 1).draw(np.ones_like(found.rows))[rows, columns] > 0.1] = 0
    if (chosen := surplus > 1e-3 * sigmas).any():
        peaks = Sources(rows[chosen] * 1.0, columns[chosen] * 1.0, np.zeros(chosen.sum(), np.intp), surplus[chosen])
        estimate -= _Profiles.of(peaks, estimate.shape, 1).draw(surplus[chosen])


def _light_positive(planes: Sequence[Any], noise: NoiseField) -> Sequence[Any]:
    """A colour axis may point either way. This turns the first towards the light, or back."""
    return planes if np.sum(noise.colour) >= 0 else [-planes[0], *planes[1:]]


@dataclass(frozen=True)
class Refitted(PriorWithVariance):
    """Another prior's estimate, in which every significant point source has its least-squares amplitude.

    A posterior mean pulls faint sources towards the background. As in covariant refitting (Deledalle, Papadakis,
    Salmon and Vaiter, 2017), the prior here only decides where they are, and the data decide how bright.
    With `related_planes`, it also knows of sources that no single plane can confirm.
    """

    prior: Prior
    related_planes: bool = False
    population: Population | None = None

    @property
    def halo(self) -> Halo:
        """That of the prior inside."""
        return self.prior.halo

    @property
    def adaptive(self) -> bool:
        """Whether the population is still to be fitted."""
        return self.population is None

    def prepare(self, components: Sequence[Any], noises: Sequence[NoiseField], extent: tuple[int, ...]) -> "Refitted":
        """Fit the sources' number and widths to samples of the image."""
        return replace(self, population=Population.fit(_light_positive(components, noises[0])[0], noises[0]))

    def posterior(
        self,
        components: Sequence[Any],
        noises: Sequence[NoiseField],
        pilots: Any = None,
        *,
        with_variance: bool = False,
    ) -> Posterior:
        """The estimates, and the variances if the prior inside gives them. The first component shows the sources."""
        components, pilots = _light_positive(components, noises[0]), pilots and _light_positive(pilots, noises[0])
        population = self.population or Population.fit(components[0], noises[0])
        result = self._around_bright_cores(components, noises, pilots, with_variance)
        sigmas = [filter_sigmas(noise) for noise in noises]

        def refit(index: int) -> None:
            noisy, estimates = ([planes[index] for planes in group] for group in (components, result.means))
            local = [1.0 if noise.variance is None else np.maximum(noise.variance[index], 1e-8) for noise in noises]
            residual, stated = noisy[0] - estimates[0], noises[0].variance
            level = noise_level(residual, None if stated is None else stated[index])
            found = find_sources(noisy[0], estimates[0], sigmas[0], level, np.array(population.thresholds) - RAMP / 2)
            if not self.related_planes:
                _lower_unconfirmed(estimates[0], level, found)
            profiles = _refit(found, noisy, estimates) if found.rows.size else None
            for plane, estimate in zip(noisy, estimates, strict=True):
                estimate += regional_mean(plane - estimate, _SKY_OCTAVES)
            if result.variances is None:
                return
            predicted = result.variances[0][index]
            calm = 1 / (1 + (regional_mean(predicted / local[0], 2) / _BUSY) ** 2)
            # The prior spreads a part of a missed source into a low hump, which is evidence of it too.
            hump = np.clip(estimates[0] - regional_mean(estimates[0], _SKY_OCTAVES), 0, level / 4)
            predicted += calm * _missed_variance(noisy[0] - estimates[0] + calm * hump, sigmas[0], level, population)
            if profiles is None:
                return
            for variance, sigma, scale in zip(result.variances, sigmas, local, strict=True):
                # A profile's height is twice the filtered value at its centre.
                variance[index] = np.maximum(variance[index], profiles.draw((2 * sigma[found.scales]) ** 2, 2) * scale)

        thread_map(refit, range(len(components[0])))
        return replace(result, means=_light_positive(result.means, noises[0]))

    def _around_bright_cores(
        self, components: Sequence[Any], noises: Sequence[NoiseField], pilots: Any, with_variance: bool
    ) -> Posterior:
        cores = BrightCores.of(components[0], noises[0])
        pilots = None if pilots is None else cores.without(pilots)
        result = self.prior.posterior(cores.without(components), noises, pilots, with_variance=with_variance)
        for component, estimate in zip(components, result.means, strict=True):
            np.add.at(estimate, cores.pixels, cores.light(component))
        for variance, noise in zip(result.variances, noises, strict=True) if result.variances else ():
            kept = cores.shares**2 * (1 if noise.variance is None else noise.variance[cores.pixels])
            np.maximum.at(variance, cores.pixels, kept)
        return result


def _missed_variance(residual: Floats, sigmas: Floats, level: Floats, population: Population) -> Floats:
    """The squared error that sources under the threshold may have left.

    It is the squared height of such a source, wherever the residual cannot rule one out. That is more than their
    posterior variance, which averages over the many places that hold none: the map has to hold where one is.
    """
    variance = np.zeros_like(residual)
    for response, sigma, share in zip(filtered(residual), sigmas, population.shares, strict=True):
        doubt = np.exp(_DOUBT_SLOPE * np.minimum(response / (sigma * level) - _DOUBTFUL, 0))
        variance += share * doubt * (2 * _MISSED_SNR * sigma) ** 2
    return variance * level**2 * min(population.density / _POPULATED, 1)
