"""One restoration for an operator, a response, any noise and missing pixels."""

import numpy as np

import clearbayes as cb
from clearbayes import operators
from clearbayes.experiments.samples import Samples
from clearbayes.experiments.sheet import Sheet


def run(samples: Samples, sheet: Sheet) -> None:
    """``Y = M[response(B X) (.) noise]``, with the denoiser as the prior."""
    clean = samples.picture(96) * 0.9 + 20
    same = operators.Identity(clean.shape)
    blur = operators.Convolution(cb.observation.named_psf("gaussian:1.2"), clean.shape)
    holes = np.random.default_rng(0).random(clean.shape) < 0.4
    models = {
        "blur and photons": cb.ObservationModel(blur, cb.noise.PoissonGaussian(0.5)),
        "speckle": cb.ObservationModel(same, cb.noise.Gamma(10)),
        "1/f noise": cb.ObservationModel(same, cb.noise.Correlated.power_law(20, clean.shape, 1)),
        "saturation, 40% missing": cb.ObservationModel(same, 8.0, cb.observation.Saturation(220), holes),
    }
    observed = {name: model.sample(clean, rng=0) for name, model in models.items()}
    sheet.row("Observed")
    for name, image in observed.items():
        sheet.show(name, np.nan_to_num(image), clean)
    sheet.row("Restored")
    for name, model in models.items():
        sheet.show(name, cb.restore(observed[name], model), clean)
