"""The intensity around the focus of an objective, by the integrals of Richards and Wolf (1959)."""

import numpy as np
from scipy import special

from clearbayes.core.types import Floats

_NODES_PER_RADIAN = 0.5  # Gauss-Legendre needs pi nodes to a period of the integrand's phase
_LEAST_NODES = 48


def focal_intensity(
    radii: Floats, heights: Floats, wavelength: float, na: float, indices: tuple[float, float], depth: float
) -> Floats:
    """For unpolarised light, at each of the `heights` (rows) and `radii` (columns), in arbitrary units.

    `indices` are the refractive indices of the immersion and the sample, and the point lies `depth` into the
    sample. A height is how far the objective has moved from its paraxial focus on the point. Lengths are in one unit.
    """
    (immersion, sample), wavenumber = indices, 2 * np.pi / wavelength
    aperture = min(na, sample)  # steeper rays do not cross the boundary
    phase = wavenumber * (aperture * radii.max() + immersion * abs(heights).max() + depth * abs(immersion - sample) * 4)
    nodes, weights = special.roots_legendre(_LEAST_NODES + int(_NODES_PER_RADIAN * phase))
    widest = np.arcsin(aperture / immersion)
    angles = (nodes + 1) / 2 * widest
    sine, cosine = np.sin(angles), np.cos(angles)
    inner_sine = immersion * sine / sample
    inner_cosine = np.sqrt(1 - inner_sine**2)
    # Fresnel's transmission into the sample, for each polarisation.
    across = 2 * immersion * cosine / (immersion * cosine + sample * inner_cosine)
    along = 2 * immersion * cosine / (sample * cosine + immersion * inner_cosine)
    # The path of Gibson and Lanni (1992), less the paraxial shift of the focus.
    path = np.outer(heights - depth * immersion / sample, immersion * cosine) + depth * sample * inner_cosine
    waves = np.exp(1j * wavenumber * path) * weights * np.sqrt(cosine) * sine
    arguments = np.outer(wavenumber * immersion * sine, radii)
    terms = across + along * inner_cosine, 2**0.5 * along * inner_sine, across - along * inner_cosine
    return sum(abs(waves * term @ special.jv(order, arguments)) ** 2 for order, term in enumerate(terms))  # type: ignore[return-value]
