"""Denoisers in which a small network weighs the data against the non-local Bayes estimates, band by band."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from clearbayes.core.threads import thread_map
from clearbayes.estimators.learned.features import Evidence, Plane, context_of, detail_of
from clearbayes.estimators.learned.network import Network
from clearbayes.estimators.nonlocal_bayes.scheme import Planes, Scheme
from clearbayes.estimators.prior import Posterior, Prior, PriorWithVariance
from clearbayes.noise.field import NoiseField


def gather_evidence(
    components: Sequence[Planes],
    noises: Sequence[NoiseField],
    firsts: Sequence[Planes],
    estimates: Sequence[Planes],
    plane: int,
    *,
    refining: bool,
) -> Iterator[tuple[Evidence, Plane | float]]:
    """For one plane of each component: the evidence, and the local sigma that scaled it."""
    _, height, width = components[0].shape

    def even(image: Plane) -> Plane:
        return np.pad(image, ((0, height % 2), (0, width % 2)), "edge") if height % 2 or width % 2 else image

    details = thread_map(detail_of, [estimate[plane] for estimate in estimates])
    for index, (noisy, noise, first, estimate) in enumerate(zip(components, noises, firsts, estimates, strict=True)):
        guide = details[0 if index else 1] if len(details) > 1 else np.zeros_like(details[0])
        parts = [noisy[plane] - estimate[plane], first[plane] - estimate[plane], details[index], guide]
        sigma = 1.0 if noise.variance is None else np.sqrt(np.maximum(noise.variance[plane], 1e-8))
        removed, revised, detail, guide = (even(part if noise.variance is None else part / sigma) for part in parts)
        context = context_of(noise, leading=not index, coloured=len(details) > 1, refining=refining)
        yield Evidence(removed, revised, detail, guide, context), sigma


@dataclass(frozen=True)
class SecondRound:
    """Non-local Bayes with another denoiser's result as its pilot, which gives better groups and covariances."""

    first: Prior
    scheme: Scheme

    def stages(
        self, components: Sequence[Planes], noises: Sequence[NoiseField], pilots: Sequence[Planes] | None = None
    ) -> tuple[list[Planes], list[Planes]]:
        """Each component's first result, and the mean of both: their errors differ."""
        firsts, seconds = self.scheme.stages(components, noises, self.first(components, noises, pilots))
        return firsts, [(first + second) * 0.5 for first, second in zip(firsts, seconds, strict=True)]


@dataclass(frozen=True)
class LearnedGains(PriorWithVariance):
    """Non-local Bayes, then the gains that networks set.

    `networks` pairs each with its weight in their mean. That change is multiplied by `share`.
    """

    scheme: Scheme | SecondRound
    networks: tuple[tuple[Network, float], ...]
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
        planes, height, width = components[0].shape

        def improve(plane: int) -> None:
            found = gather_evidence(components, noises, firsts, estimates, plane, refining=pilots is not None)
            for index, (evidence, sigma) in enumerate(found):
                for network, weight in self.networks:
                    change, *variance = network(evidence, with_variance=with_variance)[:, :height, :width]
                    estimates[index][plane] += change * (sigma * self.share * weight)
                    if with_variance:
                        variances[index][plane] += variance[0] * (sigma**2 * weight)

        thread_map(improve, range(planes))
        return Posterior(estimates, variances or None)


def _transposed(planes: Any) -> Any:
    return None if planes is None else np.ascontiguousarray(planes.swapaxes(-1, -2))


@dataclass(frozen=True)
class BothWays(PriorWithVariance):
    """The mean of a denoiser's results on the image and on its transpose, whose errors differ."""

    prior: LearnedGains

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
            [_transposed(component) for component in components],
            [
                replace(noise, correlation=_transposed(noise.correlation), variance=_transposed(noise.variance))
                for noise in noises
            ],
            None if pilots is None else [_transposed(pilot) for pilot in pilots],
        )
        means = [(first + _transposed(second)) * 0.5 for first, second in zip(plain.means, turned, strict=True)]
        return replace(plain, means=means)
