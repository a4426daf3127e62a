"""Blurs of one or two parameters, found from the dark rings or lines that they leave in a spectrum."""

import numpy as np
from scipy import ndimage, special

from clearbayes.blur_estimation.spectrum import SpectralFit, Spectrum
from clearbayes.core.types import Floats

_BINS = 200  # up to half a cycle per pixel
_CENTRES = (np.arange(_BINS) + 0.5) / (2 * _BINS)
_DEPTH = 0.15  # of a dark line, over the bright ones beside it
_SIZES = 200
_DIRECTIONS = 120


def _best_match(spectrum: Spectrum, sharp: SpectralFit, places: Floats, patterns: Floats) -> tuple[int, int]:
    """The row of `places` and the row of `patterns` that best match what a fit without blur leaves unexplained.

    A row of `places` has a frequency for each of the spectrum's samples. A pattern has a power at each of the bins.
    """
    left = np.log(spectrum.power * spectrum.unit / (sharp.scene + sharp.noise) + 0.02) + 0.5
    weights = (sharp.scene / (sharp.scene + sharp.noise)) ** 2
    bins = (places * 2 * _BINS).astype(int)
    sums, counts = (
        np.array([np.bincount(row, part, _BINS)[:_BINS] for row in bins]) for part in (weights * left, weights)
    )
    logs = np.log(patterns + _DEPTH)
    logs -= ndimage.gaussian_filter1d(logs, _BINS / 8, mode="nearest")
    scores = np.einsum("rb,pb->rp", sums, logs) / np.sqrt(np.einsum("rb,pb->rp", counts, logs**2) + 1e-30)
    row, pattern = divmod(int(scores.argmax()), len(patterns))
    return row, pattern


def defocus(spectrum: Spectrum, sharp: SpectralFit) -> float:
    """The radius of the most likely disc."""
    radii = np.geomspace(1.5, min(spectrum.shape) / 10 + 2, _SIZES)
    phases = 2 * np.pi * np.outer(radii, _CENTRES)
    patterns = (2 * special.j1(phases) / phases) ** 2 * (1 + phases**3 * np.pi / 8)
    return float(radii[_best_match(spectrum, sharp, spectrum.radii[None], patterns)[1]])


def straight_motion(spectrum: Spectrum, sharp: SpectralFit) -> tuple[float, float]:
    """The length of the most likely straight trail, and its angle in degrees, as `named_psf` takes them."""
    lengths = np.geomspace(4, min(min(spectrum.shape) / 5 + 2, _BINS / 2), _SIZES)
    phases = np.pi * np.outer(lengths, _CENTRES)
    patterns, (down, across) = (np.sin(phases) / phases) ** 2 * (1 + 2 * phases**2), spectrum.frequencies
    best = 0.0
    for angles in np.linspace(0, 180, _DIRECTIONS, endpoint=False), np.linspace(-1.5, 1.5, 21):
        turns = np.radians(angles + best)[:, None]
        row, pattern = _best_match(spectrum, sharp, abs(np.cos(turns) * across - np.sin(turns) * down), patterns)
        best += angles[row]
    return float(lengths[pattern]), float(best % 180)
