"""Keeping a very bright spot in a volume from digging a dark moat into the cell around it.

Deconvolution rings, and only the bound at zero light stops that. Inside a cell, zero is too far down. So under such
a spot the cell is continued from its surroundings, and only the light above that is solved for.
"""

from dataclasses import replace

import numpy as np

from clearbayes.core.filters import smooth
from clearbayes.core.types import Floats
from clearbayes.estimators.inverse.light import Light, Measured, find_light
from clearbayes.estimators.inverse.padded_blur import PaddedBlur

_BRIGHT = 40.0  # times the surroundings; a fainter spot rings less than the noise
_SHELL = 2.1, 3.3  # in the PSF's FWHM: the moat and its rim lie inside the first, and the surroundings between both
_LOW = 0.25  # this quantile of the surroundings is continued, so a spot at the edge of a cell gets nothing
_EVEN = 0.5  # of the opposite quantile; rougher surroundings are structure, whose gaps are real
_DUG = 0.5  # of that level: the moat is deeper than this
_FAINTEST = 1.0  # sigmas; a moat in fainter surroundings does not show
_MOST_SPOTS = 500


def _ground_under_spots(light: Floats, psf: Floats) -> Floats | None:
    """The level around each spot that has dug a moat, fading out beyond it; None if there is no such spot."""
    top = np.argwhere(psf == psf.max())[0].tolist()
    lines = (psf[*top[:axis], :, *top[axis + 1 :]] for axis in range(3))
    widths = np.array([max(line.sum(where=line > 0.1 * line.max()) / line.max(), 2) for line in lines])
    reach = np.ceil(_SHELL[1] * widths).astype(int)
    # The wide axial reach of a PSF would take a shell out of a flat cell, so the level is that of the spot's planes.
    offsets = np.mgrid[*(slice(-far, far + 1) for far in reach)]
    radii = np.linalg.norm(offsets.T / widths, axis=-1).T
    inner, fade = radii < _SHELL[0], np.sin(np.interp(radii, _SHELL, (np.pi / 2, 0))) ** 2
    shell = ~inner & (radii < _SHELL[1]) & (abs(offsets[0]) <= widths[0] / 2)
    padded, peaks = np.pad(light, np.column_stack([reach, reach]), "reflect"), np.argwhere(light > _BRIGHT * _FAINTEST)
    for step in np.vstack([np.eye(3, dtype=int), -np.eye(3, dtype=int)]):
        peaks = peaks[light[*peaks.T] >= padded[*(peaks + reach + step).T]]
    ground = np.zeros_like(padded)
    for peak in peaks[np.argsort(-light[*peaks.T])[:_MOST_SPOTS]]:
        box = tuple(map(slice, peak, peak + 2 * reach + 1))
        level, high = np.quantile(padded[box][shell], [_LOW, 1 - _LOW])
        near = padded[box][reach[0]][inner[reach[0]]]
        if max(_FAINTEST, _EVEN * high) < level < light[*peak] / _BRIGHT and np.quantile(near, _LOW / 4) < _DUG * level:
            # Each plane's own level, since the cell may end above or below.
            rims = np.quantile(padded[box][:, shell[reach[0]]], _LOW, axis=1)
            np.maximum(ground[box], fade * np.clip(rims, 0, level)[:, None, None], out=ground[box])
    return smooth(ground[*(slice(far, -far) for far in reach)]) if ground.any() else None


def without_moats(found: Light, blur: PaddedBlur, data: Measured, tolerance: float, most: int) -> Light:
    """A first solution, or a second one if it has moats. The other arguments are those of `find_light`."""
    if (ground := _ground_under_spots(found.image, blur.psf)) is None:
        return found
    seen = blur(np.pad(ground, [(0, extra) for extra in np.subtract(blur.in_shape, ground.shape)]))
    above = replace(data, values=data.values - seen, precisions=lambda predicted: data.precisions(predicted + seen))
    again = find_light(blur, above, tolerance, most)
    return replace(again, image=again.image + ground, predicted=again.predicted + seen)
