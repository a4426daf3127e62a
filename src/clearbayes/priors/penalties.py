"""Priors of the form ``exp(-weight * R(x))``, for a convex R."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from clearbayes.core.errors import InputError
from clearbayes.core.types import Floats


def differences(image: Floats) -> Floats:
    """Forward differences along each axis, on a new first axis; zero across the border."""
    return np.array([np.diff(image, axis=axis, append=image.take([-1], axis)) for axis in range(image.ndim)])


def differences_adjoint(field: Floats) -> Floats:
    """The adjoint of `differences`, for fields that are zero across the border."""
    return -np.sum([np.diff(part, axis=axis, prepend=0) for axis, part in enumerate(field)], axis=0)


@dataclass(frozen=True)
class Penalty(ABC):
    """`weight` multiplies the penalty; the negative log-likelihood is added to it as it is."""

    weight: float

    shape: ClassVar[tuple[int, ...]] = ()
    """A penalty suits images of any shape."""

    def __post_init__(self) -> None:
        if not 0 <= self.weight < np.inf:
            raise InputError(f"weight is {self.weight}; pass a finite value of 0 or more.")

    @abstractmethod
    def log_density_and_gradient(self, image: Floats) -> tuple[float, Floats]:
        """``-weight * R(x)`` and its gradient, or a subgradient."""

    def proximal(self, image: Floats, step: float, memory: dict[str, Floats]) -> Floats | None:
        """The x that minimises ``step * weight * R(x) + norm(x - image)**2 / 2``; None if R is smooth.

        `memory` carries an inner solver's state from call to call.
        """
        return None


class Quadratic(Penalty):
    """A Gaussian Markov field: ``R = sum(differences**2) / 2``. The weight is in inverse squared units."""

    def log_density_and_gradient(self, image: Floats) -> tuple[float, Floats]:
        """``-weight * R(x)`` and its gradient."""
        field = differences(image)
        return -self.weight * float(np.sum(field**2)) / 2, -self.weight * differences_adjoint(field)


class L1(Penalty):
    """Independent Laplace pixels, for sparse images: ``R = sum(abs(x))``. The weight is in inverse units."""

    def log_density_and_gradient(self, image: Floats) -> tuple[float, Floats]:
        """``-weight * R(x)`` and a subgradient."""
        return -self.weight * float(abs(image).sum()), -self.weight * np.sign(image)

    def proximal(self, image: Floats, step: float, memory: dict[str, Floats]) -> Floats:
        """Soft thresholding."""
        return image - np.clip(image, -step * self.weight, step * self.weight)


class TotalVariation(Penalty):
    """A Markov field that keeps edges: ``R`` sums the length of each pixel's differences."""

    def log_density_and_gradient(self, image: Floats) -> tuple[float, Floats]:
        """``-weight * R(x)`` and a subgradient."""
        field = differences(image)
        lengths = np.linalg.norm(field, axis=0)
        return -self.weight * float(lengths.sum()), -self.weight * differences_adjoint(
            field / np.where(lengths > 0, lengths, 1)
        )

    def proximal(self, image: Floats, step: float, memory: dict[str, Floats]) -> Floats:
        """Projected gradient steps on the dual, from where the last call ended."""
        reach, field = step * self.weight, memory.get("field", np.zeros((image.ndim, *image.shape)))
        for _ in range(10 if reach else 0):
            field = field + differences(image - reach * differences_adjoint(field)) / (2.2 * image.ndim * reach)
            field /= np.maximum(np.linalg.norm(field, axis=0), 1)
        memory["field"] = field
        return image - reach * differences_adjoint(field)
