"""Denoising one image."""

from dataclasses import dataclass, field, replace
from typing import Any

from clearbayes.core.errors import choose
from clearbayes.core.source import Source
from clearbayes.core.survey import Survey
from clearbayes.core.tiling import plan_tiles
from clearbayes.estimators.any_prior import builder_of
from clearbayes.estimators.methods import PRESETS
from clearbayes.estimators.prior import Prior
from clearbayes.estimators.tiled import apply_plans, fit_channels
from clearbayes.estimators.under_law import LawDenoiser
from clearbayes.noise import NoiseLaw
from clearbayes.noise.gaussian import as_law
from clearbayes.noise_estimation.fit_law import estimate_law
from clearbayes.tasks.estimate import Estimate, Origin, recorded
from clearbayes.tasks.path import carried_metadata

_ALIGNMENT = (1, 96)  # every lattice of references, on two scales, repeats in this many pixels


@dataclass(frozen=True)
class DenoiseDetails:
    """What `denoise` found.

    Parameters
    ----------
    lone_pixels : int
        Single bright pixels; on a large image, counted from a sample.
    weights : tuple of array
        If transforms were combined, each one's share in every pixel. For ``combined`` they are
        Haar wavelets, the oriented pyramid (smooth wavelets for a signal) and local cosines.
    """

    lone_pixels: int
    weights: tuple[Any, ...] = field(default=(), repr=False)


@recorded
def denoise(
    image: Any,
    noise: Any = None,
    *,
    method: str | Prior = "auto",
    preset: str = "balanced",
    axes: str | None = None,
    mask: Any = None,
    uncertainty: bool = False,
    hot_pixels: bool = False,
    workers: int | None = None,
) -> Estimate:
    """Estimate the clean image x behind a noisy one y.

    Non-local Bayes groups similar patches, takes their mean mu and covariance L as a Gaussian
    prior, and averages the overlapping estimates ``mu + L (L + N)^-1 (y - mu)``, where N is the
    noise's covariance. With ``method="auto"``, the two slower presets then apply learned Wiener
    gains, which weigh that estimate against the data band by band.

    Parameters
    ----------
    image : array_like or Image
        Any real type and units. NaN, infinities and masked values are missing.
    noise : NoiseLaw, float or array_like, optional
        A law, or a Gaussian sigma in the image's units. By default it is estimated.
    method : str or object
        ``auto``, ``nlbayes``, ``nlmeans``, ``wiener``, ``wavelet``, ``gsm``, ``curvelet`` and ``combined`` are
        our own variants. For a method as its authors state it, put ``published-`` before ``nlbayes``, ``nlmeans``,
        ``block-nlmeans``, ``bessel-k``, ``bessel-k-map``, ``alpha-stable``, ``multivariate``,
        ``multivariate-curvelet``, ``combined`` or ``markov-tree``. Or pass a `Shrinkage`, a `Combination`,
        `TextbookBayes` or `TextbookMeans`, from `clearbayes.estimators`.
    preset : {"fast", "balanced", "best"}
        Time against quality, for ``auto`` and ``nlbayes``.
    axes : str, optional
        One letter per axis, such as ``"TZCYX"``. ``S`` is a photograph's colours, filtered
        together; ``C`` is independent channels. By default a file's own, or a guess from the shape.
    mask : array_like of bool, optional
        True where pixels are missing.
    uncertainty : bool
        Also give ``.std``, the standard deviation of each pixel's error, in the image's units.
    hot_pixels : bool
        Replace lone bright pixels. By default they are kept, since they may be stars.
    workers : int, optional
        Threads; by default one per core. The result does not depend on it.

    Returns
    -------
    Estimate
        In the input's units, with NaN where pixels are missing. It is float32, or float64 if the
        input has more digits than that.
    """
    source, given = Source.of(image, axes, mask), None if noise is None else as_law(noise)
    layout = source.layout
    level = choose(PRESETS, preset, "preset")
    build = builder_of(method)

    def fit(survey: Survey, known: NoiseLaw | None) -> tuple[NoiseLaw, LawDenoiser]:
        law = known or estimate_law(survey)
        fitted = LawDenoiser.fit(law, survey, layout.extent, build, level)
        return law, replace(fitted, hot_pixels=hot_pixels, uncertainty=uncertainty, strict=given is not None)

    law, plans, sigmas, notes = fit_channels(source, given, fit, workers)
    if count := sum(fitted.plan.lone_count for fitted in plans):
        notes.append(f"{'replaced' if hot_pixels else 'kept'} {count} lone bright pixel{'s' * (count > 1)}")
    options = {
        "method": method,
        "preset": preset,
        "uncertainty": uncertainty,
        "hot_pixels": hot_pixels,
        "workers": workers,
    }
    tiles, weighed = plan_tiles(layout, plans[0].prior.halo, _ALIGNMENT), max(fitted.weighed for fitted in plans)
    plans = [replace(fitted, weighed=weighed) for fitted in plans]
    image, std, weights = apply_plans(source, plans, tiles, [sigmas], workers, with_std=uncertainty, weighed=weighed)
    return Estimate(
        image,
        law,
        std,
        notes=tuple(notes),
        details=DenoiseDetails(count, tuple(weights)),
        axes=layout.axes,
        metadata=carried_metadata(source, f"denoised ({preset}) under {law}"),
        origin=Origin(source.image, source.mask),
        companions=tuple(denoise(other, noise, **options) for other in source.image.companions),  # type: ignore[arg-type]
    )
