"""Denoising one image."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from clearbayes.core.errors import InputError, choose
from clearbayes.core.image import Image
from clearbayes.core.source import Source
from clearbayes.core.survey import Survey
from clearbayes.core.tiling import plan_tiles
from clearbayes.estimators.any_prior import method_builder, prior_builder
from clearbayes.estimators.emission.refitting import Refitted
from clearbayes.estimators.grain import Grainy, checked_amount
from clearbayes.estimators.methods import PRESETS, Setting
from clearbayes.estimators.prior import Prior
from clearbayes.estimators.series.grouping import may_hold_views, with_lines_as_rows
from clearbayes.estimators.swath import WithinSwath
from clearbayes.estimators.tiled import Plan, apply_plans, fit_channels
from clearbayes.estimators.under_law import ALIGNMENT, LawDenoiser
from clearbayes.noise import NoiseLaw
from clearbayes.noise.gaussian import as_law
from clearbayes.noise_estimation.fit_law import estimate_law
from clearbayes.tasks.estimate import Estimate, Origin, recorded
from clearbayes.tasks.estimate_noise import as_intensity
from clearbayes.tasks.frames import joined
from clearbayes.tasks.metadata import carried_metadata


@dataclass(frozen=True)
class DenoiseDetails:
    """What `denoise` found.

    Parameters
    ----------
    lone_pixels : int
        The number of single bright pixels. On a large image it is estimated from a sample.
    weights : tuple of array
        If transforms were combined, a map of each one's weight. For ``combined`` they are
        Haar wavelets, the oriented pyramid (smooth wavelets for a signal) and local cosines.
    amount : float
        The share of the noise that was removed.
    """

    lone_pixels: int
    weights: tuple[Any, ...] = field(default=(), repr=False)
    amount: float = 1.0


def _posterior_mode(source: Source, law: NoiseLaw | None, options: tuple[Any, ...]) -> Estimate:
    """Under an explicit density, the solver uses the law's own likelihood. It is imported late, with SciPy's FFT."""
    from clearbayes.estimators.inverse.solver import solve
    from clearbayes.observation.model import ObservationModel
    from clearbayes.operators.fourier import Identity
    from clearbayes.tasks.inverse import estimate_of, settings_for

    found = solve(source, ObservationModel(Identity(source.layout.shape), law), settings_for(source, *options))
    return estimate_of(source, found, "denoised", lambda other: _posterior_mode(other, law, options))


@recorded
def denoise(
    image: Any,
    noise: Any = None,
    *,
    prior: Any = None,
    method: str | Prior = "auto",
    preset: str = "balanced",
    axes: str | None = None,
    mask: Any = None,
    amount: float = 1.0,
    uncertainty: bool = False,
    hot_pixels: bool = False,
    workers: int | None = None,
) -> Estimate:
    """Estimate the clean image x behind a noisy one y.

    Non-local Bayes groups similar patches, takes their mean mu and covariance L as a Gaussian
    prior, and averages the overlapping estimates ``mu + L (L + N)^-1 (y - mu)``, where N is the
    noise's covariance. With ``method="auto"``, the two slower presets then correct that estimate
    with a small network, which reads it and the data in units of the noise. A series also gets a Gaussian
    prior across its views, fitted in each block and along the motion. Stars and fluorescence get
    a network of their own, and significant point sources keep their least-squares flux.

    Parameters
    ----------
    image : array_like or Image
        Any real type and units. NaN, infinities and masked values are missing. Of a complex image, such as a
        radar's single-look product, the intensity ``abs(z)**2`` is restored. A list of `Image` is one series,
        along a new first axis ``T``.
    noise : NoiseLaw, float or array_like, optional
        A noise law, or the standard deviation of Gaussian noise in the image's units.
        By default it is estimated.
    prior : optional
        Replaces the default denoiser. Pass any function ``prior(image, sigma)`` that removes white Gaussian noise in
        the image's units, such as a trained network; or a method's name, a shrinkage rule, a `Shrinkage`, or a prior
        from `clearbayes.priors`. A Gaussian prior or a penalty gives the most probable image (MAP).
    method : str or object
        ``auto``, ``nlbayes``, ``nlmeans``, ``wiener``, ``wavelet``, ``gsm``, ``curvelet`` and ``combined`` are
        our own variants. For a method as its authors state it, put ``published-`` before ``nlbayes``, ``nlmeans``,
        ``block-nlmeans``, ``bessel-k``, ``bessel-k-map``, ``alpha-stable``, ``multivariate``,
        ``multivariate-curvelet``, ``combined`` or ``markov-tree``. Or pass a `Shrinkage`, a `Combination`,
        `TextbookBayes` or `TextbookMeans`, from `clearbayes.estimators`.
    preset : {"fast", "balanced", "best"}
        Trades speed for quality in ``auto`` and ``nlbayes``.
    axes : str, optional
        One letter per axis, such as ``"TZCYX"``. ``S`` is a photograph's colours, filtered
        together; ``C`` is channels or bands; ``T`` and ``Z`` are views of one scene, which help each other;
        ``N`` is separate images. By default a file's own, or a guess from the shape.
    mask : array_like of bool, optional
        True where pixels are missing.
    amount : float
        From 0 to 1: the share of the noise that is removed. Under 1, grey grain stays, but colour noise is removed.
    uncertainty : bool
        Also give ``.std``, the standard deviation of each pixel's error, in the image's units.
    hot_pixels : bool
        Replace lone bright pixels. By default they are kept, since they may be stars.
    workers : int, optional
        The number of threads; by default one per core. The result does not depend on it.

    Returns
    -------
    Estimate
        In the input's units, with NaN where pixels are missing. It is float32, or float64 if the
        input has more digits than that.
    """
    if isinstance(image, list | tuple) and image and all(isinstance(frame, Image) for frame in image):
        if any(frame.companions for frame in image):
            raise InputError("a series takes one image from each file, and these hold several; pass one of each.")
        image, axes = joined(list(map(as_intensity, image)), axes), None
    source, given = Source.of(as_intensity(image), axes, mask), None if noise is None else as_law(noise)
    source = with_lines_as_rows(source) if prior is None and method in ("auto", "nlbayes") else source
    layout, amount = source.layout, checked_amount(amount)
    level = choose(PRESETS, preset, "preset")
    if prior is not None and method != "auto":
        raise InputError("a method has a prior of its own; pass either method= or prior=.")
    build = prior_builder(prior, layout) or method_builder(method)
    if prior is not None and build(Setting(level, layout.extent, False)).proximal:
        if amount < 1:
            raise InputError("amount is for denoisers; with a Gaussian prior or a penalty, weaken the prior instead.")
        if hot_pixels:
            raise InputError("a Gaussian prior or a penalty cannot tell hot pixels; mask them, or use another prior.")
        return _posterior_mode(source, given, (prior, preset, uncertainty, workers))

    def fit(survey: Survey, known: NoiseLaw | None) -> tuple[NoiseLaw, LawDenoiser]:
        law = known or estimate_law(survey, may_vary=True)
        fitted = LawDenoiser.fit(law, survey, layout.extent, build, level)
        return law, replace(fitted, hot_pixels=hot_pixels, uncertainty=uncertainty, strict=given is not None)

    if prior is None and method in ("auto", "nlbayes") and may_hold_views(layout):
        # Imported here, so that a single picture need not wait for SciPy's FFT.
        from clearbayes.estimators.series.planning import fit_series, plan_series_tiles

        source, law, plans, sigmas, notes = fit_series(source, given, fit, build, level, workers)
        tiles = plan_series_tiles(source.layout, plans)
    else:
        law, plans, sigmas, notes = fit_channels(source, given, fit, workers)
        tiles = plan_tiles(layout, plans[0].prior.halo, ALIGNMENT)
    if count := sum(fitted.plan.lone_count for fitted in plans):
        notes.append(f"{'replaced' if hot_pixels else 'kept'} {count} lone bright pixel{'s' * (count > 1)}")
    if hot := sum(fitted.plan.hot_count for fitted in plans):
        notes.append(f"replaced {hot} hot photosite{'s' * (hot > 1)}")
    if plans[0].plan.bayer and all(plans[0].plan.noisy):
        notes.append("matched the levels of the sensor's two green channels")
    if any(isinstance(fitted.prior, Refitted) and fitted.plan.emission == 1 for fitted in plans):
        notes.append("used the prior for stars or fluorescence")
    again = partial(denoise, noise=noise, prior=prior, method=method, preset=preset, amount=amount, workers=workers)
    weighed = max(fitted.weighed for fitted in plans)
    plans = [replace(fitted, weighed=weighed) for fitted in plans]
    clips = hot_pixels or law.has_outliers
    applied: list[Plan] = [WithinSwath(fitted) if fitted.plan.looks else fitted for fitted in plans]
    applied = applied if amount == 1 else [Grainy(plan, amount, source.layout, uncertainty, clips) for plan in applied]
    notes += [f"left {1 - amount:.0%} of the noise as grain"] * (amount < 1)
    image, std, weights = apply_plans(source, applied, tiles, sigmas, workers, with_std=uncertainty, weighed=weighed)
    return Estimate(
        image,
        law,
        std,
        notes=tuple(notes),
        details=DenoiseDetails(count, tuple(weights), amount),
        axes=layout.axes,
        metadata=carried_metadata(source, f"denoised ({preset}) under {law}"),
        origin=Origin(source.image, source.mask),
        companions=tuple(
            again(other, uncertainty=uncertainty, hot_pixels=hot_pixels) for other in source.image.companions
        ),
    )
