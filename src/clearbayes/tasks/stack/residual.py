"""Denoising a stack under the noise that is left in it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from clearbayes.core.image import Image
from clearbayes.core.layout import centred
from clearbayes.core.source import Source
from clearbayes.core.types import Floats
from clearbayes.noise import Composite, Gaussian
from clearbayes.noise.averages import mean
from clearbayes.noise.colour import TIED, mix, principal_colours, sharing
from clearbayes.noise.spectrum_table import SIZE
from clearbayes.noise_estimation.fit_spectrum import fit_spectra
from clearbayes.stacking.boxes import Box
from clearbayes.stacking.planning import PlaneRule
from clearbayes.stacking.views import Views
from clearbayes.tasks.denoise import denoise
from clearbayes.tasks.estimate import Estimate

_MOST_FRAMES = 8
_MOST_PIXELS = 2**17


def _noise_sample(views: Views, box: Box) -> Floats:
    """Even frames less odd ones: the scene cancels, and noise of the stack's own spectrum is left."""
    values = views.read(box, range(min(len(views.frames), _MOST_FRAMES)))
    difference = (mean(values[::2]) - mean(values[1::2]))[None]
    return (difference / (1.25 * np.mean(abs(np.nan_to_num(difference))) or 1)).astype(np.float32)


def denoise_stack(stacked: Estimate, planes: Floats, rules: Sequence[PlaneRule], preset: str, prior: Any) -> Estimate:
    """Denoise under the map of standard errors, and the correlation that cameras and resampling give the noise."""
    image = Image(stacked.image, stacked.axes, stacked.metadata)
    # A pixel that no frame covers has no error, and 0 in its place would mark it and its neighbours as exact.
    law: Gaussian | Composite = Gaussian(np.nan_to_num(stacked.std, nan=np.nanmedian(stacked.std)))
    layout = Source.of(image).layout
    colours, depth, (height, width) = layout.colours, layout.extent[0], planes.shape[1:]
    rows = min(height, max(_MOST_PIXELS // width, 64))
    top, chosen = centred(height, rows).start, range(0, colours * depth, depth)
    if len(rules[0].noise.views.frames) > 1 and min(rows, width) >= 32:
        noise = np.array(
            [_noise_sample(rules[at].noise.views, (range(top, top + rows), range(width))) for at in chosen]
        )
        scene = planes[list(chosen), None, top : top + rows] / (np.nanmedian(stacked.std) or 1)
        basis = principal_colours(np.nan_to_num(scene), [True] * colours, tied=sharing(noise) > TIED)
        spectra = np.array(
            [np.broadcast_to(psd, (SIZE, SIZE)) for psd in fit_spectra(mix(np.linalg.inv(basis), noise), True)]
        )
        if spectra.mean(axis=(1, 2)).all():
            law = Composite(law, spectra / np.mean(basis**2 @ spectra.mean(axis=(1, 2))), basis)
    found = denoise(image, law, prior=prior, preset=preset, uncertainty=True)
    return replace(stacked, image=found.image, std=found.std, notes=(*stacked.notes, f"denoised ({preset})"))
