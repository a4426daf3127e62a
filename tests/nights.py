"""Simulated nights whose truth is known, and photometry that owes nothing to the library."""

import numpy as np
from astropy.io import fits
from scipy.special import erf


def field(rng, side=200, count=5, brightest=2e5, faintest=2e4):
    """Places (column + 1j * row) on a jittered lattice, and fluxes."""
    lines = (np.arange(count) + 1) * side / (count + 1)
    places = np.add.outer(1j * lines, lines).ravel() + rng.uniform(-3, 3, (count**2, 2)) @ [1, 1j]
    return places, rng.permutation(np.geomspace(faintest, brightest, count**2))


def render(shape, places, fluxes, fwhm):
    """Gaussian stars, integrated over the pixels."""
    down, across = (
        np.diff(erf((np.arange(side + 1) - 0.5 - centres[:, None]) * 1.6651 / fwhm)) / 2
        for side, centres in zip(shape, (places.imag, places.real), strict=True)
    )
    return (down.T * fluxes) @ across


def exposed(rng, light, gain=1.0, read=5.0):
    return rng.poisson(light / gain) * gain + rng.normal(0, read, light.shape)


def aperture_sums(image, places, radius):
    rows, columns = np.indices(image.shape)
    return np.array([image[abs(columns + 1j * rows - place) <= radius].sum() for place in places])


def sky_header(corner=0j, degrees=0.0, scale=1.0, mirrored=False, **cards):
    """For a frame whose pixel z shows the place ``corner + scale * turn * z`` of the standard one."""
    across = scale * np.exp(1j * np.radians(degrees))
    down = across * (-1j if mirrored else 1j)
    matrix = np.array([[across.real, down.real], [across.imag, down.imag]])
    reference = np.linalg.solve(matrix, [-corner.real, -corner.imag]) + 1
    header = fits.Header({"CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN", "CRVAL1": 150.0, "CRVAL2": 20.0, **cards})
    header.update({f"CRPIX{axis + 1}": reference[axis] for axis in (0, 1)})
    header.update({f"CD{i + 1}_{j + 1}": matrix[i, j] * (2 * i - 1) / 3600 for i in (0, 1) for j in (0, 1)})
    return header
