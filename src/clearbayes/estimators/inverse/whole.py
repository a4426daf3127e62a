"""The solver for any model. Local ones are passed on to be solved in tiles; others take the image whole."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from clearbayes.core.layout import Layout
from clearbayes.core.source import Source
from clearbayes.core.survey import survey_of
from clearbayes.core.types import Floats
from clearbayes.estimators.error_maps import error_with_detail
from clearbayes.estimators.inverse import schedules
from clearbayes.estimators.inverse.channel import Channel, Settings, noise_of, verdict_notes
from clearbayes.estimators.inverse.data_terms import NoisyData
from clearbayes.estimators.inverse.difficulty import Difficulty
from clearbayes.estimators.inverse.problem import inside_of
from clearbayes.estimators.inverse.rounds import RoundPriors, contrast_of
from clearbayes.estimators.inverse.solver import Restoration, solve, stencil_on_planes
from clearbayes.estimators.inverse.splitting import Denoise
from clearbayes.estimators.maximum_posterior import starting_point
from clearbayes.estimators.solving import Solution, conjugate_gradients
from clearbayes.noise.averages import mean
from clearbayes.noise.outliers import replace_outliers
from clearbayes.noise_estimation.fit_law import estimate_law
from clearbayes.noise_estimation.fourier_samples import law_of_samples
from clearbayes.observation.model import ObservationModel

_STEPS = 8  # for the margins; stopping early keeps the noise from being amplified


def informative(views: Floats, model: ObservationModel) -> Floats:
    """The views, with NaN where the operator passes nothing of x."""
    unobserved = None if model.linear is None else model.linear.unobserved
    return views if unobserved is None else np.where(unobserved, np.nan, views)


def _inliers(views: Floats, model: ObservationModel) -> Floats:
    """The informative views, with NaN at clear outliers too."""
    views = informative(views, model)
    cleaned = np.reshape([replace_outliers(model.noise, np.atleast_2d(view)) for view in views], views.shape)
    return np.where(cleaned == views, views, np.nan)


def with_law(views: Floats, model: ObservationModel) -> tuple[ObservationModel, list[str]]:
    """The model with a noise law, and a note if that had to be estimated.

    One law serves all values. It is estimated from the first view, as a picture and as one long signal. Two parts of
    complex values are also taken as Fourier samples. Detail can only add to an estimate, so the lowest is taken.
    """
    if model.noise is not None:
        return model, []
    view = informative(views, model)[0]
    of_samples = law_of_samples(view) if view.ndim > 1 and len(view) == 2 else None
    # Short axes, such as colours, go first.
    view = np.atleast_2d(view.transpose(np.argsort(np.array(view.shape) > 4, kind="stable")))
    forms = Source.of(view.reshape(-1, *view.shape[-2:]), "ZYX"), Source.of(view[np.isfinite(view)])
    laws = [estimate_law(survey_of(form, 0), may_correlate=False) for form in forms]
    law = min(filter(None, [*laws, of_samples]), key=lambda law: np.mean(law.deviation(view[np.isfinite(view)]) ** 2))
    return replace(model, noise=law), [f"found {law}"]


def data_of(views: Floats, model: ObservationModel) -> NoisyData:
    """The likelihood of all views, as one colour."""
    values, counts = mean(views := _inliers(views, model)), np.isfinite(views).sum(axis=0)
    known = values[counts > 0]
    values = np.nan_to_num(values, nan=known.mean())
    sigma = float(np.sqrt(np.mean(model.noise.deviation(values) ** 2, where=counts > 0)))
    gain = 0.0
    if model.linear is not None and model.linear.in_shape == values.shape:
        gain = max(float(np.mean(model.linear(np.ones(values.shape)))), 0)
    noise = noise_of(model.noise, sigma, float(known.std()))
    return NoisyData(model, [noise], values[None], counts[None], gain)


def _by_units(layout: Layout, parts: int, priors: RoundPriors) -> Denoise:
    """The priors for an x of `parts` arrays in the user's layout, applied to each part's channels in turn."""
    units: Any = [((part, *unit), priors.for_one_solve()) for part in range(parts) for unit in layout.units()]

    def denoise(x: Floats, sigma: Any, rounds_left: int) -> Floats:
        images, result = x.reshape(parts, *layout.shape), np.empty((parts, *layout.shape))
        for unit, prior in units:
            level = layout.arrange(sigma.reshape(images.shape)[unit]).mean(axis=0) if np.ndim(sigma) else sigma
            result[unit] = layout.pack(prior(layout.arrange(images[unit]), level, rounds_left), images[unit])
        return result.reshape(x.shape)

    return denoise


def _at_once(views: Floats, model: ObservationModel, layout: Layout, settings: Settings) -> Solution:
    data, rough = data_of(views, model), starting_point(_inliers(views, model), model)
    weights = data.counts[0] * data.noises[0].weighed(data.observed[0], model.expected(rough))[1]
    # The Fisher information for each pixel of a uniform change, and of a change like white noise.
    changes = np.ones(rough.shape), np.random.default_rng(0).standard_normal(rough.shape)
    uniform, white = (float(np.sum(weights * seen**2)) / rough.size for seen in map(model.jacobian(rough), changes))
    information, parts = max(uniform, white) or 1.0, rough.reshape(-1, *layout.shape)
    survey = survey_of(Source.of(max(parts, key=np.std), layout.axes), 0)
    priors = RoundPriors.fit(survey, layout.extent, settings.effort, settings.prior)
    channel = Channel(data.noises, contrast_of(survey), priors, settings, information**0.5)
    start, adapt = rough if settings.start is None else settings.start, partial(_by_units, layout, len(parts))
    schedule = schedules.PROJECTIONS if getattr(model.linear, "transfer", None) is None else schedules.DEBLURRING
    schedule = replace(schedule, hastened=None)  # x is not laid out in colours and planes
    found = channel.iterate(data, start[None], schedule, Difficulty(white / information), adapt=adapt)
    return replace(found, image=found.image[0])


def _error(image: Floats, views: Floats, model: ObservationModel, layout: Layout, settings: Settings) -> Floats:
    """The standard deviation of the error, by simulation."""
    letters = layout.axes.rjust(image.ndim, "C")
    order = np.argsort([letter not in "SC" for letter in letters], kind="stable")  # maps are pooled over the last axes

    def pooled(values: Floats) -> Floats:
        return np.atleast_2d(values.transpose(order))

    def unpooled(values: Floats) -> Floats:
        return values.reshape(image.transpose(order).shape).transpose(np.argsort(order))

    def again(truth: Floats, rng: np.random.Generator) -> Floats:
        simulated = np.array([model.sample(unpooled(truth), rng=rng) + 0 * view for view in views])
        return pooled(_at_once(simulated, model, layout, settings).image)

    return unpooled(error_with_detail(pooled(image), again))


def _in_tiles(view: Floats, model: ObservationModel, axes: str, settings: Settings) -> Restoration:
    operator: Any = model.operator
    margins, valid = np.broadcast_to(operator.stencil.margins, (view.ndim, 2)), np.isfinite(view)
    inside = inside_of(np.multiply(view.shape, operator.stencil.factors), margins)
    start = None if settings.start is None else settings.start[inside]
    found = solve(Source.of(view, axes), model, replace(settings, fill=not valid.all(), start=start))
    if not margins.any():
        return found
    # What lies around the frame is a mirror image, corrected by least squares for what the data say of it.
    x = np.pad(found.solution.image, margins, "symmetric")
    outside = np.pad(np.zeros_like(x[inside]), margins, constant_values=1)
    target = outside * operator.adjoint(np.where(valid, view - operator(x), 0))
    x += conjugate_gradients(lambda u: outside * operator.adjoint(valid * operator(u)), target, most=_STEPS).image
    std = None if found.std is None else np.pad(found.std, margins, "symmetric") + outside * x.std()
    return replace(found, solution=replace(found.solution, image=x), std=std)


def solve_views(views: Floats, model: ObservationModel, layout: Layout, settings: Settings) -> Restoration:
    """Restore x, of this `layout`, from views on a first axis. A complex x has its two parts on a first axis too."""
    if len(views) == 1 and stencil_on_planes(model, layout):
        return _in_tiles(informative(views, model)[0], model, layout.axes, settings)
    (model, notes), views = with_law(views, model), views.astype(np.float64)
    found = _at_once(views, model, layout, settings)
    std = _error(found.image, views, model, layout, settings) if settings.uncertainty else None
    return Restoration(found, std, model.noise, (*notes, *verdict_notes(found.converged, found.misfit)))
