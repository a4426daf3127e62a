"""Training examples for the learned gains: what the real pipeline shows the network, and the truth."""

from dataclasses import replace
from unittest.mock import patch

import numpy as np
import scenes
import simulation
from PIL import Image

import clearbayes.noise as laws
from clearbayes.core.source import Source
from clearbayes.core.survey import survey_of
from clearbayes.estimators import under_law
from clearbayes.estimators.law_plan import LawPlan
from clearbayes.estimators.learned.gains import gather_evidence
from clearbayes.estimators.methods import Setting, ready_denoiser
from clearbayes.estimators.prior import Prior
from clearbayes.estimators.under_law import LawDenoiser
from clearbayes.noise.colour import mix
from clearbayes.noise_estimation.fit_law import estimate_law

SIDE = 160
KINDS = {
    "grey": 0.52,
    "colour": 0.08,
    "camera": 0.18,
    "microscope": 0.06,
    "correlated": 0.06,
    "photon": 0.05,
    "speckle": 0.03,
    "sequence": 0.02,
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
    if kind not in ("colour", "camera") and rng.random() < 0.17:
        picture = scenes.synthetic(rng, SIDE + 20)
    elif kind != "camera" and picture.ndim == 3 and rng.random() < 0.75:  # reduced, it loses its JPEG blocks
        size = (np.array(picture.shape[1::-1]) * rng.uniform(0.56, 0.9)).astype(int).tolist()
        picture = np.asarray(Image.fromarray(picture).resize(size, Image.Resampling.LANCZOS))
    if kind in ("camera", "microscope"):
        expose, truth = getattr(simulation, kind)(picture, rng, SIDE + 64 * (kind == "camera"))
        return expose(), truth, "YXS"[: truth.ndim], None
    truth = scenes.crop(picture, rng, SIDE + 20)
    truth = truth @ simulation.LUMA if truth.ndim == 3 and kind != "colour" else truth
    sigma = np.exp(rng.normal(np.log(24), 0.6)).clip(3, 90)
    law = laws.Gaussian(sigma)
    if kind == "correlated":
        law = simulation.random_spectrum(rng, sigma, SIDE)
    elif kind == "photon":
        law = laws.PoissonGaussian(10 ** rng.uniform(0.5, 2.5))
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


def examples(noisy, truth, axes, law, effort=1, emission=0.0):
    """For each component: its (removed, revised, detail, guide, error) planes, its context and its weight.

    They are what the last network of the preset with rank `effort` sees. A `law` of None is estimated.
    """
    survey, clean = (survey_of(Source.of(np.float32(image), axes), 0) for image in (noisy, truth))
    plan = LawPlan.fit(law or estimate_law(survey), survey)
    if any(plan.outliers) or not plan.axes.levels.all():
        return []
    learned, quick = (
        ready_denoiser(Setting(rank, survey.values.shape[1:], plan.axes.correlated, axes == "TYX", emission))
        for rank in (effort, 0)
    )
    pilots = Replaying(quick), Replaying(learned)
    denoiser = LawDenoiser(plan, pilots[1], pilots[0])
    (shown, _), *_ = denoiser.reduce(survey.values, None)
    for replaying in pilots:
        replaying.prior = None
    # The whole truth, through the same transforms and around the same first estimates.
    with patch.object(under_law, "TUNING", replace(under_law.TUNING, scarce_step=1.0)):
        (true, _), *_ = denoiser.reduce(clean.values, None)
    if len(shown.values) != len(true.values):  # a grey picture that was stored as colour
        return []
    colours = np.array([field.colour.ravel() for field in shown.noises]).T
    noise = shown.values - true.values + mix(np.linalg.inv(colours), shown.noises[0].origin - true.noises[0].origin)
    plane, components = survey.values.shape[1] // 2, list(shown.values)
    stages = learned.scheme.stages(components, shown.noises, shown.pilots)
    seen = enumerate(gather_evidence(components, shown.noises, *stages, plane, refining=shown.pilots is not None))
    if not isinstance(law, laws.Gaussian | laws.Correlated):  # a stabiliser's bias is not the network's to mend
        noise -= [_trend(*pair) for pair in zip(noise, true.values, strict=True)]
    found = []
    for index, (evidence, sigma) in seen:
        if evidence.removed.shape == noise.shape[2:]:
            error = evidence.removed - noise[index, plane] / sigma
            planes = np.array([evidence.removed, evidence.revised, evidence.detail, evidence.guide, error])
            found.append((planes.clip(-1e3, 1e3).astype(np.float16), evidence.context))
    # Each image counts by its gain in dB, and each colour by its part in that image's error.
    errors = np.array([np.mean(planes[-1].astype(float) ** 2) + 0.015 for planes, _ in found])
    shares = plan.axes.levels**2 * errors
    return [
        (*example, weight)
        for example, weight in zip(found, len(found) ** 0.5 * shares / shares.sum() / errors, strict=True)
    ]
