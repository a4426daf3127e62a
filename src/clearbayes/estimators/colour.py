"""Denoising colours along axes in which both the picture and its noise are uncorrelated."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from clearbayes.core.thinning import thinned
from clearbayes.core.types import Floats
from clearbayes.estimators.prior import Prior
from clearbayes.noise.colour import mix
from clearbayes.noise.field import NoiseField, correlation_of

_FARTHEST = 1e9  # in units of the noise; sums of its squares still fit float32


@dataclass(frozen=True, eq=False)
class ColourAxes:
    """Noise of the form ``basis @ (levels * n)``, with independent components n of unit variance.

    `units` has a row (intercept, slope) for each colour, which takes its values to the image's units.
    """

    basis: Floats
    levels: Floats
    fields: tuple[NoiseField, ...]
    units: Floats

    @classmethod
    def of(cls, basis: Floats, spectra: Sequence[Floats] | Floats) -> "ColourAxes":
        """From each component's colour and power spectrum."""
        fields = [NoiseField(correlation_of(psd) if np.ptp(psd) > 1e-3 * psd.max() else None) for psd in spectra]
        return cls(basis, np.sqrt([psd.mean() for psd in spectra]), tuple(fields), np.tile([0.0, 1.0], (len(basis), 1)))

    @property
    def correlated(self) -> bool:
        """Whether any component's noise is correlated in space."""
        return any(field.correlation is not None for field in self.fields)

    @property
    def forward(self) -> Floats:
        """The matrix from colours to the components that have noise, in units of it."""
        return np.linalg.inv(self.basis)[self.levels > 0] / self.levels[self.levels > 0, None]

    def leading(self, values: Floats) -> Floats:
        """The strongest component of (colours, planes, rows, columns), in units of its noise, with light positive."""
        row = self.forward[:1]
        return _mixed(row if row.sum() >= 0 else -row, values)[0]

    def scaled(self, factor: float) -> "ColourAxes":
        """The same noise, `factor` times as strong."""
        return replace(self, levels=self.levels * factor)

    def in_units(self, units: Floats) -> "ColourAxes":
        """The same noise, for values that these (intercept, slope) take to the image's units."""
        return replace(self, units=np.broadcast_to(units, self.units.shape))

    def split(self, values: Floats, variance: Floats | None = None, pilot: Floats | None = None) -> "Components":
        """Take `values` (colours, planes, rows, columns) apart. `variance` is a map that scales the noise."""
        noisy = np.flatnonzero(self.levels)
        forward, backward = self.forward, self.basis[:, noisy] * self.levels[noisy]
        if len(values) > 1 and self.levels.all() and all(np.array_equal(colour, values[0]) for colour in values[1:]):
            # Grey stored as colour: whatever the law says, the channels share one noise.
            noisy, level = noisy[:1], np.linalg.norm(backward[0])
            forward, backward = np.eye(1, len(values)) / level, np.full((len(values), 1), level)
        centre = np.median([thinned(colour, 500) for colour in values], axis=1)[:, None, None, None]

        def turn(colours: Floats) -> Floats:
            centred = np.subtract(colours, centre, out=np.empty(colours.shape, np.float32), casting="same_kind")
            return _mixed(forward, np.clip(centred, -_FARTHEST, _FARTHEST, out=centred))

        components = turn(values)
        maps: list[Any] = [None] * len(noisy)
        if variance is not None:
            maps = list(mix(forward**2 / np.sum(forward**2, axis=1, keepdims=True), variance.astype(np.float32)))
        intercepts, slopes = self.units.T.reshape(2, -1, 1, 1, 1)
        origin = intercepts + slopes * (centre if self.levels.all() else values - mix(backward, components))
        noises = [
            NoiseField(self.fields[index].correlation, local, slopes * colour.reshape(slopes.shape), origin)
            for index, local, colour in zip(noisy, maps, backward.T, strict=True)
        ]
        return Components(components, noises, None if pilot is None else list(turn(pilot)), backward)


def _mixed(matrix: Floats, colours: Floats) -> Floats:
    return colours if matrix.shape == (1, 1) and matrix[0, 0] == 1 else mix(matrix, colours)


@dataclass(frozen=True, eq=False)
class Correction:
    """What a prior adds to each colour and, if it tells them, the variance that is left and its `weights`.

    The change, unlike the result, keeps the digits that float32 would lose.
    """

    change: Floats
    variance: Floats | None = None
    weights: Floats | None = None


@dataclass(frozen=True, eq=False)
class Components:
    """An image as a `Prior` takes it. `backward` is the matrix from the components to the colours."""

    values: Floats
    noises: list[NoiseField]
    pilots: list[Floats] | None
    backward: Floats

    def denoised(self, prior: Prior, *, with_variance: bool = False) -> Correction:
        """Apply a prior. To save memory, `values` are overwritten."""
        found = prior.posterior(list(self.values), self.noises, self.pilots, with_variance=with_variance)
        for component, estimate in zip(self.values, found.means, strict=True):
            np.subtract(estimate, component, out=component, casting="same_kind")
        left = mix(self.backward**2, np.array(found.variances)) if found.variances else None
        return Correction(_mixed(self.backward, self.values), left, found.weights)
