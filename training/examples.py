"""Training examples for the networks that denoise: what the real pipeline shows them, and the truth."""

from dataclasses import replace
from unittest.mock import patch

import numpy as np
import scenes
import simulation

import clearbayes.noise as laws
from clearbayes.core.source import Source
from clearbayes.core.survey import survey_of
from clearbayes.estimators import under_law
from clearbayes.estimators.law_plan import LawPlan
from clearbayes.estimators.learned.corrected import Draft
from clearbayes.estimators.methods import Setting, ready_denoiser
from clearbayes.estimators.prior import Prior
from clearbayes.estimators.under_law import LawDenoiser
from clearbayes.noise.colour import mix
from clearbayes.noise_estimation.fit_law import estimate_law

SIDE = 160
KINDS = {
    "grey": 0.44,
    "colour": 0.27,
    "camera": 0.12,
    "microscope": 0.01,
    "correlated": 0.05,
    "photon": 0.06,
    "speckle": 0.02,
    "sequence": 0.03,
}


class Replaying(Prior):
    """Notes a prior's estimates. With `prior` set to None it gives them again, whatever it is shown."""

    def __init__(self, prior):
        self.prior, self.answers = prior, []

    def __call__(self, components, noises, pilots=None):
        # Each call has its own centre, so estimates are kept in the image's units.
        colours = np.array([noise.colour.ravel() for noise in noises]).T
        if self.prior is None:
            return list(mix(np.linalg.inv(colours), self.answers.pop(0) - noises[0].origin))
        estimates = self.prior(components, noises, pilots)
        self.answers.append(noises[0].origin + mix(colours, np.array(estimates)))
        return estimates


def exposure(pictures, rng):
    """A noisy image, its truth, its axes and its law (None to estimate it)."""
    kind = rng.choice(list(KINDS), p=list(KINDS.values()))
    picture = pictures[rng.integers(len(pictures))]
    while kind in ("colour", "camera") and picture.ndim == 2:
        picture = pictures[rng.integers(len(pictures))]
    if kind != "camera" and rng.random() < 0.1:
        draw = scenes.drawing if rng.random() < 0.35 else scenes.synthetic
        picture = draw(rng, SIDE + 20)
        if kind == "colour":
            picture = np.stack([picture, draw(rng, SIDE + 20)], axis=-1) @ (rng.random((2, 3)) * [[1], [rng.random()]])
    elif kind != "camera":
        picture = scenes.rescaled(picture, rng, SIDE + 20)
    if kind in ("camera", "microscope"):
        expose, truth = getattr(simulation, kind)(picture, rng, SIDE + 64 * (kind == "camera"))
        return expose(), truth, "YXS"[: truth.ndim], None
    truth = scenes.crop(picture, rng, SIDE + 20)
    if truth.ndim == 3 and kind != "colour":
        truth = truth @ simulation.LUMA
    elif truth.ndim == 3 and rng.random() < 0.4:
        truth = scenes.recoloured(truth, rng)
    sigma = np.exp(rng.normal(np.log(25), 0.55) if rng.random() < 0.9 else rng.uniform(0, np.log(150)))
    law = laws.Gaussian(sigma)
    if kind == "correlated":
        law = simulation.random_spectrum(rng, sigma, SIDE)
    elif kind == "photon":
        law = laws.PoissonGaussian(10 ** rng.triangular(0.5, 2, 2.6))
    elif kind == "speckle":
        law = laws.Gamma(rng.choice([1, 1, 2, 4, 9]))
    if kind == "sequence":
        step = rng.integers(5, size=2)
        truth = np.array([truth[step[0] * t :, step[1] * t :][:SIDE, :SIDE] for t in range(4)])
        return law.sample(truth, rng=rng), truth, "TYX", law
    truth = np.maximum(truth[:SIDE, :SIDE], 0.5)
    return law.sample(truth, rng=rng), truth, "YXS"[: truth.ndim], law


def _trend(values, levels, bins=8):
    """The mean of `values` as a function of `levels`."""
    parts = np.array_split(np.argsort(levels, axis=None), bins)
    return np.interp(levels, *([array.flat[part].mean() for part in parts] for array in (levels, values)))


def draft_of(noisy, truth, axes, law, *, effort, emission=0.0):
    """The network, its draft, the error of the last estimate in local sigmas, and each component's variance.

    It is None if no network would see the image. A `law` of None is estimated.
    """
    survey, clean = (survey_of(Source.of(np.float32(image), axes), 0) for image in (noisy, truth))
    plan = LawPlan.fit(law or estimate_law(survey), survey)
    if any(plan.outliers) or not plan.axes.levels.all():
        return None
    setting = Setting(effort, survey.values.shape[1:], plan.axes.correlated, axes == "TYX", emission)
    learned, quick = (ready_denoiser(replace(setting, effort=rank)) for rank in (effort, 0))
    learned = learned.prior if effort > 1 else learned  # one way of the two
    pilots = Replaying(quick), Replaying(learned)
    denoiser = LawDenoiser(plan, pilots[1], pilots[0])
    (shown, _), *_ = denoiser.reduce(survey.values, None)
    for replaying in pilots:
        replaying.prior = None
    # The whole truth, through the same transforms and around the same first estimates.
    with patch.object(under_law, "TUNING", replace(under_law.TUNING, scarce_step=1.0)):
        (true, _), *_ = denoiser.reduce(clean.values, None)
    if len(shown.values) != len(true.values):  # a grey picture that was stored as colour
        return None
    colours = np.array([field.colour.ravel() for field in shown.noises]).T
    noise = shown.values - true.values + mix(np.linalg.inv(colours), shown.noises[0].origin - true.noises[0].origin)
    plane, components = survey.values.shape[1] // 2, list(shown.values)
    stages = learned.scheme.stages(components, shown.noises, shown.pilots)
    draft = Draft.of((components, *stages), shown.noises, plane, shown.pilots is not None)
    if not isinstance(law, laws.Gaussian | laws.Correlated):  # a stabiliser's bias is not the network's to mend
        noise -= [_trend(*pair) for pair in zip(noise, true.values, strict=True)]
    error = draft.data - noise[:, plane] - draft.last
    return learned.correctors[0][0], draft, error if draft.sigma is None else error / draft.sigma, plan.axes.levels**2
