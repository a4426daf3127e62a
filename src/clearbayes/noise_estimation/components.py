"""The colours' noise as independent components of one level, on which spectra are measured."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from clearbayes.core.filters import fill_missing, regional_mean
from clearbayes.core.thinning import scattered
from clearbayes.core.threads import thread_map
from clearbayes.core.types import Floats
from clearbayes.noise.colour import TIED, camera_colours, mix, principal_colours, shared_sigma, sharing, typical_sigmas
from clearbayes.noise_estimation.fit_colour import Colour

_SIDE, _SQUARES = 128, 20  # these hold as many blocks as are measured, and about a thousand on the coarsest scale


def _sample(planes: Floats, paired: bool) -> Floats:
    """Squares from all over large planes. The same square of a pair of planes stays a pair."""
    depth, (count, rows, columns) = 1 + paired, planes.shape
    grid = count // depth, rows // _SIDE, columns // _SIDE
    if np.prod(grid) <= _SQUARES:
        return planes
    chosen = np.transpose(np.unravel_index(scattered(int(np.prod(grid)), _SQUARES), grid)) * (depth, _SIDE, _SIDE)
    return np.concatenate([planes[at : at + depth, top : top + _SIDE, left : left + _SIDE] for at, top, left in chosen])


def components_of(
    colours: Sequence[Colour], shading: Floats | None, paired: bool, *, may_tie: bool = True
) -> tuple[Floats, Floats, float]:
    """A colour basis; the measurable colours along it, with noise of one level; and their `sharing`."""
    colours = [replace(colour, planes=_sample(colour.planes, paired)) for colour in colours]
    laws, values = [colour.law for colour in colours], np.array([colour.planes for colour in colours])
    stabilised = thread_map(Colour.stabilised, colours)
    measurable = [planes is not None for planes in stabilised]
    channels = np.array([np.zeros(values.shape[1:], np.float32) if planes is None else planes for planes in stabilised])
    shared = sharing(channels) if may_tie and all(measurable) else 0.0
    if shared > TIED:
        typical, filled = typical_sigmas(laws, values), fill_missing(values, np.isfinite(values))
        scale = np.array(typical, values.dtype)[:, None, None, None] * shared_sigma(laws, typical, filled)
        channels = np.where(np.isnan(channels), np.nan, (values - regional_mean(filled, 5)) / scale).astype(np.float32)
    developed = len(channels) == 3 and shared > TIED
    basis = (
        camera_colours(channels, typical) if developed else principal_colours(channels, measurable, tied=shared > TIED)
    )
    components = (mix(np.linalg.inv(basis), channels) if len(basis) > 1 else channels)[: sum(measurable)]
    components = components if shading is None else components / _sample(shading, paired)
    if paired:  # what neighbouring planes share is not noise, however fine and even it is
        components = (components[:, ::2] - components[:, 1::2]) * 0.5**0.5
    return basis, components, shared
