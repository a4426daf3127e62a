"""Testing a law afterwards: no part of a picture can be calmer than its noise.

Text, drawings and codes have no flat 8x8 block, so their strokes can pass for noise. But between the strokes, small
windows are far calmer than that noise would leave them.
"""

import numpy as np

from clearbayes.core.thinning import scattered
from clearbayes.core.types import Floats
from clearbayes.noise.gaussian import Gaussian
from clearbayes.noise.law import NoiseLaw
from clearbayes.noise.photon import PoissonGaussian
from clearbayes.noise.speckle import Gamma
from clearbayes.noise_estimation.fit_colour import Colour
from clearbayes.noise_estimation.fit_level import MOST_LOOKS

_CELLS = 1200
_WINDOWS = (2, 2), (1, 4), (4, 1), (4, 4)
_CALM_SHARE = 0.06
_LIT_SHARE = 0.25
_TOLERANCE = 8.0  # in variance; cameras smooth their flattest regions by nearly this much
_ROUNDING = 0.16  # in squared steps: rounding alone gives 1/12, and a sigma of 0.3 steps little more
_SMOOTHED_STROKES = 3.0  # the same, for the faint rims of strokes on exactly even paper


def _calm_powers(cells: Floats) -> Floats:
    """For each shape of window, a low quantile of the variance within the windows of these 4x4 cells."""
    windows = (cells.reshape(-1, 4 // rows, rows, 4 // columns, columns) for rows, columns in _WINDOWS)
    flat = (window.transpose(2, 4, 0, 1, 3).reshape(window.shape[2] * window.shape[4], -1) for window in windows)
    return np.array([np.quantile(window.var(axis=0), _CALM_SHARE) for window in flat])


def _constant_share(cells: Floats) -> float:
    return float(np.mean(np.ptp(cells.reshape(-1, 16), axis=1) == 0))


def checked(law: NoiseLaw, colour: Colour) -> NoiseLaw:
    """`law`, if noise drawn from it is about as calm as the colour's calmest windows; or else what those allow."""
    if colour.blocks is None:
        return law
    values, on_paper = colour.values, colour.unclipped is None
    pixels = colour.blocks.pixels if on_paper else colour.blocks.pixels[colour.unclipped]
    cells = pixels.reshape(-1, 2, 4, 2, 4).swapaxes(2, 3).reshape(-1, 4, 4)
    if isinstance(law, PoissonGaussian) and not law.sigma:
        # At its offset this law has no noise, so the dark ground between light strokes would agree with it.
        lit = np.median(cells, axis=(1, 2)) > law.offset + law.gain
        cells = cells[lit] if lit.mean() > _LIT_SHARE else cells
    side = int(min(len(cells), _CELLS) ** 0.5)
    cells = cells[scattered(len(cells), side**2)].astype(np.float64)
    levels = np.maximum(np.median(cells, axis=(1, 2)), law.least_clean)
    drawn = law.sample(np.kron(levels.reshape(side, side), np.ones((4, 4))), rng=0)
    drawn = np.round((drawn - values.lowest) / values.step) * values.step + values.lowest if values.step else drawn
    drawn = drawn.clip(values.limits.low, values.limits.high).reshape(side, 4, side, 4).swapaxes(1, 2)
    found = _calm_powers(cells)
    # Light strokes are skewed as speckle is. What is left of that law is too faint to show on their dark ground.
    if on_paper and isinstance(law, Gamma) and law.looks > MOST_LOOKS:
        return Gaussian(0)
    if _constant_share(cells) > _CALM_SHARE + _TOLERANCE * _constant_share(drawn):
        return Gaussian(0)
    if np.any(_calm_powers(drawn) > _TOLERANCE * (found + values.step**2 / 12) + 1e-12 * colour.blocks.unit**2):
        law = Gaussian(np.min(found / _calm_powers(np.random.default_rng(0).normal(size=cells.shape))) ** 0.5)
    least = (_SMOOTHED_STROKES if on_paper else _ROUNDING) * values.step**2
    faint = not (law.has_outliers or law.least_clean == values.lowest) and np.max(law.deviation(levels)) ** 2 < least
    return Gaussian(0) if faint else law
