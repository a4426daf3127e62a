"""The one form in which every restoration sees its prior: as a denoiser of Gaussian noise."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from clearbayes.core.types import Floats
from clearbayes.noise.field import NoiseField

Halo = tuple[int, int] | None
"""How far a prior looks, as (planes, pixels). None is the whole image, which is then never cut into tiles."""
HALO = (2, 32)


@dataclass(frozen=True, eq=False)
class Posterior:
    """Each component's posterior mean and, where the prior can tell them, its `variances` and `weights`.

    `weights` has, on a first axis, the share in each pixel of each estimate that the prior combines.
    """

    means: Sequence[Floats]
    variances: Sequence[Floats] | None = None
    weights: Floats | None = None


class Prior(ABC):
    """A prior, known by its posterior mean under Gaussian noise.

    It is given an image as float32 components of shape (planes, rows, columns), the strongest first. They are
    centred near 0, and each has independent noise of unit variance, which its `NoiseField` describes.
    """

    @abstractmethod
    def __call__(self, components: Sequence[Any], noises: Sequence[NoiseField], pilots: Any = None) -> Sequence[Floats]:
        """The estimate of each component. `pilots` are earlier estimates, which may be ignored."""

    def posterior(
        self,
        components: Sequence[Any],
        noises: Sequence[NoiseField],
        pilots: Any = None,
        *,
        with_variance: bool = False,
    ) -> Posterior:
        """The estimates, and whatever else the prior knows of them."""
        return Posterior(self(components, noises, pilots))

    @property
    def halo(self) -> Halo:
        """How many (planes, pixels) around a tile affect its estimate; None for the whole image."""
        return HALO

    @property
    def weighed(self) -> int:
        """How many estimates it combines, or 0."""
        return 0

    @property
    def adaptive(self) -> bool:
        """Whether it must be fitted to the noisy image by `prepare`."""
        return False

    @property
    def proximal(self) -> bool:
        """Whether its estimate is the mode under a density that does not depend on the noise.

        The solver then finds the exact mode of the posterior.
        """
        return False

    def prepare(self, components: Sequence[Any], noises: Sequence[NoiseField], extent: tuple[int, ...]) -> "Prior":
        """The prior fitted to samples of an image of (planes, rows, columns), for all of its tiles to share."""
        return self


class PriorWithVariance(Prior):
    """A prior that works out its estimates and their variances together, so it overrides `posterior` alone."""

    def __call__(self, components: Sequence[Any], noises: Sequence[NoiseField], pilots: Any = None) -> Sequence[Floats]:
        """The means of the `posterior`."""
        return self.posterior(components, noises, pilots).means


class AdaptivePrior(Prior):
    """A prior whose parameters come from the noisy image itself (empirical Bayes)."""

    adaptive = True

    @abstractmethod
    def prepare(self, components: Sequence[Any], noises: Sequence[NoiseField], extent: tuple[int, ...]) -> Prior:
        """The prior fitted to samples of an image of (planes, rows, columns)."""

    def __call__(self, components: Sequence[Any], noises: Sequence[NoiseField], pilots: Any = None) -> Sequence[Floats]:
        """Fit to these components, and estimate them."""
        return self.prepare(components, noises, components[0].shape)(components, noises, pilots)
