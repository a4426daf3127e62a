"""Denoising colours along axes in which both the picture and its noise are uncorrelated."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from clearbayes.core.thinning import thinned
from clearbayes.core.types import Floats
from clearbayes.noise.colour import mix
from clearbayes.noise.field import NoiseField, correlation_of

_FARTHEST = 1e9  # in units of the noise; sums of its squares still fit float32


class Denoiser(Protocol):
    """Removes Gaussian noise from float32 components (planes, rows, columns), strongest first."""

    def __call__(
        self, components: Sequence[Any], noises: Sequence[NoiseField], pilots: Sequence[Any] | None = None
    ) -> Sequence[Floats]:
        """Components are in units of their noise. `pilots` are earlier estimates, which may be ignored."""


@dataclass(frozen=True, eq=False)
class ColourAxes:
    """Noise of the form ``basis @ (levels * n)``, with independent components n of unit variance."""

    basis: Floats
    levels: Floats
    fields: tuple[NoiseField, ...]

    @classmethod
    def of(cls, basis: Floats, spectra: Sequence[Floats]) -> "ColourAxes":
        """From each component's colour and power spectrum."""
        fields = [NoiseField(correlation_of(psd) if np.ptp(psd) > 1e-3 * psd.max() else None) for psd in spectra]
        return cls(basis, np.sqrt([psd.mean() for psd in spectra]), tuple(fields))

    @property
    def correlated(self) -> bool:
        """Whether any component's noise is correlated in space."""
        return any(field.correlation is not None for field in self.fields)

    @property
    def forward(self) -> Floats:
        """The matrix from colours to the components that have noise, in units of it."""
        return np.linalg.inv(self.basis)[self.levels > 0] / self.levels[self.levels > 0, None]

    def scaled(self, factor: float) -> "ColourAxes":
        """The same noise, `factor` times as strong."""
        return replace(self, levels=self.levels * factor)

    def correction(
        self,
        denoiser: Denoiser,
        values: Floats,
        variance: Floats | None = None,
        pilot: Floats | None = None,
        *,
        with_variance: bool = False,
    ) -> tuple[Floats, Floats | None]:
        """What `denoiser` adds to `values` (colours, planes, rows, columns), and the variance that is left.

        Returning the change, not the result, keeps digits that float32 would lose. `variance` is a
        map of the same shape that scales the noise. The variance left is None unless it is asked
        for and the denoiser can tell it.
        """
        if len(values) > 1 and self.levels.all() and all(np.array_equal(colour, values[0]) for colour in values[1:]):
            # Grey stored as colour: whatever the law says, the channels share one noise.
            grey = ColourAxes(np.ones((1, 1)), np.linalg.norm(self.basis[:1] * self.levels, axis=1), self.fields[:1])
            parts = (None if part is None else part[:1] for part in (variance, pilot))
            change, left = grey.correction(denoiser, values[:1], *parts, with_variance=with_variance)
            return change.repeat(len(values), axis=0), None if left is None else left.repeat(len(values), axis=0)
        noisy = np.flatnonzero(self.levels)
        forward, backward = self.forward, self.basis[:, noisy] * self.levels[noisy]
        plain = forward.shape == (1, 1) and forward[0, 0] == 1
        centre = np.median([thinned(colour, 500) for colour in values], axis=1)[:, None, None, None]

        def turn(colours: Floats) -> Floats:
            centred = np.subtract(colours, centre, out=np.empty(colours.shape, np.float32), casting="same_kind")
            np.clip(centred, -_FARTHEST, _FARTHEST, out=centred)
            return centred if plain else mix(forward, centred)

        fields = [self.fields[index] for index in noisy]
        if variance is not None:
            shares = forward**2 / np.sum(forward**2, axis=1, keepdims=True)
            maps = mix(shares, variance.astype(np.float32))
            fields = [replace(field, variance=own) for field, own in zip(fields, maps, strict=True)]
        components = turn(values)
        arguments = list(components), fields, None if pilot is None else list(turn(pilot))
        if with_variance and hasattr(denoiser, "with_variances"):
            estimates, variances = denoiser.with_variances(*arguments)
            left = mix(backward**2, np.array(variances))
        else:
            estimates, left = denoiser(*arguments), None
        for component, estimate in zip(components, estimates, strict=True):
            np.subtract(estimate, component, out=component, casting="same_kind")
        return components if plain else mix(backward, components), left
