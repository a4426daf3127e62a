"""Gaussian priors, penalties and sets of examples, in the form that the tasks take."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from clearbayes.core.errors import InputError
from clearbayes.core.types import Floats
from clearbayes.estimators.gaussian_posterior import lmmse
from clearbayes.estimators.image_prior import ImagePrior
from clearbayes.estimators.maximum_posterior import maximum_a_posteriori
from clearbayes.estimators.prior import HALO, Halo, Prior
from clearbayes.estimators.sampling import posterior_over_examples
from clearbayes.observation.model import ObservationModel
from clearbayes.operators.fourier import Identity
from clearbayes.priors import Examples, GaussianPrior, Penalty

_STEPS = 20  # of L-BFGS in each round; the next round goes on from there


@dataclass(frozen=True, eq=False)
class DensityPrior(ImagePrior):
    """A prior with an explicit density. It serves each colour in turn, unless it was made for colour images.

    `memory` carries the state of an inner solver from round to round.
    """

    density: GaussianPrior | Penalty | Examples
    memory: dict[tuple[int, ...], dict[str, Floats]] = field(default_factory=dict)

    @property
    def halo(self) -> Halo:
        """A prior for one shape needs the whole image."""
        return None if self.density.shape else HALO

    @property
    def proximal(self) -> bool:
        """Examples have no mode that steps could reach, so they give their posterior mean."""
        return not isinstance(self.density, Examples)

    def prepare(self, components: Any, noises: Any, extent: tuple[int, ...]) -> Prior:
        """A copy for one solve, with an empty memory."""
        return replace(self, memory={})

    def joint_axes(self, present: list[int]) -> list[int]:
        """As many as the prior has."""
        return present[-len(self.density.shape) :] if self.density.shape else [axis for axis in present if axis]

    def denoise(self, image: Floats, sigma: float, part: tuple[int, ...]) -> Floats:
        """The posterior's mode or, over examples, its mean."""
        density, memory = self.density, self.memory.setdefault(part, {})
        if density.shape not in ((), image.shape):
            raise InputError(f"the prior is for the shape {density.shape}, not {image.shape}; fit it to such images.")
        operator = Identity(image.shape)
        if isinstance(density, Examples):
            return posterior_over_examples(image, ObservationModel(operator, sigma), density.images).mean
        if isinstance(density, GaussianPrior):
            return lmmse(image, operator, sigma, density).mean
        if (found := density.proximal(image, sigma**2, memory)) is None:
            model, start = ObservationModel(operator, sigma), memory.get("image", image)
            found = memory["image"] = np.asarray(maximum_a_posteriori(image, model, density, start=start, most=_STEPS))
        return found
