"""How much of the power in an image's flattest blocks is noise, and how much is texture.

Noise is as strong in the next flattest blocks as in the flattest, while texture grows, and its
spectrum is steeper. Two small regressions turn those signs into the noise's share. They are
calibrated on simulated noise (``training/calibrate_noise.py``) and read only ratios of powers,
so units do not matter.
"""

from functools import cache
from importlib.resources import files

import numpy as np

from clearbayes.core.types import Floats


@cache
def _layers(model: str) -> list[Floats]:
    with files(__package__).joinpath(f"texture_{model}.npz").open("rb") as file, np.load(file) as stored:
        return [stored[name].astype(np.float64) for name in stored.files]


def noise_shares(model: str, features: Floats) -> Floats:
    """The log of the noise's share in each band, then the log of that figure's standard error."""
    bounds, *layers = _layers(model)
    values = np.clip(features, *bounds)  # nothing is extrapolated
    for index, layer in enumerate(layers):
        values = np.einsum("...i,ij->...j", np.maximum(values, 0) if index else values, layer[:-1]) + layer[-1]
    return values
