"""Undoing a known blur."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from clearbayes.core.errors import InputError, choose
from clearbayes.core.filters import fill_missing
from clearbayes.core.layout import centred
from clearbayes.core.source import Source, as_image
from clearbayes.core.survey import Survey
from clearbayes.core.types import Floats
from clearbayes.estimators import sources
from clearbayes.estimators.error_maps import resolution_of, unresolved_detail
from clearbayes.estimators.plug_and_play import Schedule
from clearbayes.estimators.wiener import middle, wiener
from clearbayes.noise import Gaussian, NoiseLaw
from clearbayes.noise.composite import join_channels
from clearbayes.observation.psf import checked_psf, measure_psf, named_psf
from clearbayes.operators.fourier import ValidConvolution, transfer_of
from clearbayes.priors.power_law import PowerLaw
from clearbayes.tasks.estimate import Estimate, recorded
from clearbayes.tasks.inverse import Footing, InversePlan, Job, refuse_mosaic, run_job

SCHEDULE = Schedule(rounds=17, first=0.42, last=3.0, least=0.02, trust=0.3, momentum=0.5, closing=12.0)
_STAR_SIDE = 2048


def schedule_for(passed: float) -> Schedule:
    """For an operator that passes this share of white noise's power. The less, the more a pull amplifies the noise."""
    return replace(SCHEDULE, last=1 + (SCHEDULE.last - 1) * max(1 - passed, 0) ** 8)


@dataclass(frozen=True, eq=False)
class _Blurred(InversePlan):
    psf: Floats

    def _operator(self, tile: Floats) -> ValidConvolution:
        return ValidConvolution(self.psf.astype(tile.dtype), tile.shape[1:])

    def unobserved(self, estimate: Floats, valid: Any) -> Floats:
        shape = tuple(max(side, 64) if side > 1 else 1 for side in self.psf.shape)
        snr = self.footing.contrast / (float(np.mean(self.footing.sigmas)) or 1)
        return unresolved_detail(estimate, resolution_of(abs(transfer_of(self.psf, shape)) ** 2, shape, snr))

    def observe(self, clean: Floats) -> Floats:
        operator = self._operator(clean)
        return np.array([operator(operator.extend(colour, "symmetric")) for colour in clean])

    def restore(self, observed: Floats, weights: Floats) -> Floats:
        operator = self._operator(observed)
        start = np.array([operator.extend(colour, "edge") for colour in observed])
        return self.footing.solve(
            self.footing.data(operator, observed, weights), start, schedule_for(float(np.sum(self.psf**2)))
        )[:, *operator.inside]


class _OnDarkGround(_Blurred):
    def restore(self, observed: Floats, weights: Floats) -> Floats:
        operator = self._operator(observed)
        data = sources.Sources.of(self.footing.data(operator, observed, weights), self.psf.shape)
        start = np.array([operator.extend(colour, "edge") for colour in observed - data.ground])
        return self.footing.solve(data, start, sources.SCHEDULE)[:, *operator.inside] + data.ground


def _plan(psf: Floats, footing: Footing, survey: Survey) -> InversePlan:
    ordinary = not any(law.has_outliers for law in footing.laws)
    dark = ordinary and sources.has_dark_ground(survey, float(np.mean(footing.sigmas)))
    return (_OnDarkGround if dark else _Blurred)(footing, psf)


@dataclass(frozen=True, eq=False)
class _Wiener(_Blurred):
    priors: list[PowerLaw]

    def restore(self, observed: Floats, weights: Floats) -> Floats:
        parts = zip(observed, self.priors, self.footing.sigmas, strict=True)
        if len(self.psf) > 1:
            return np.array([wiener(colour, prior, sigma**2, self.psf) for colour, prior, sigma in parts])
        return np.array(
            [[wiener(plane, prior, sigma**2, self.psf[0]) for plane in colour] for colour, prior, sigma in parts]
        )


def _spectral_fits(survey: Survey, psf: Floats, powers: list[Any]) -> list[tuple[PowerLaw, Any]]:
    """Fit each colour on one window. A volume's windows are planes, so the blur across planes counts as signal."""
    windows = [
        fill_missing(middle(colour[len(colour) // 2]), middle(valid[len(valid) // 2]))
        for colour, valid in zip(survey.values, survey.valid, strict=True)
    ]
    return [
        PowerLaw.fit_observation(window, power, psf.sum(axis=0)) for window, power in zip(windows, powers, strict=True)
    ]


def _wiener_law(psf: Floats, survey: Survey) -> NoiseLaw:
    return join_channels(
        [Gaussian(power**0.5) for _, power in _spectral_fits(survey, psf, [None] * len(survey.values))]
    )


def _wiener_job(job: Job, psf: Floats) -> Job:
    def plan(footing: Footing, survey: Survey) -> InversePlan:
        return _Wiener(
            footing, psf, [prior for prior, _ in _spectral_fits(survey, psf, [sigma**2 for sigma in footing.sigmas])]
        )

    return replace(job, plan=plan, find_law=partial(_wiener_law, psf))


_METHODS = {"auto": lambda job, psf: job, "wiener": _wiener_job}


def _psf_for(source: Source, given: Any) -> Floats:
    """The PSF as (planes, rows, columns), summing to 1."""
    layout = source.layout
    if isinstance(given, str) and given.lower() == "stars":
        region = [centred(side, _STAR_SIDE) for side in layout.extent]
        values, valid = source.read(layout.within(layout.units()[0], tuple(region)))
        grey = np.where(valid, values, np.nan).mean(axis=0)
        given = measure_psf(grey if "Z" in layout.axes and len(grey) > 1 else grey[0])
    if isinstance(given, str):
        psf = named_psf(given)
        psf = psf.sum(axis=0) if layout.extent[1] == 1 and psf.ndim == 2 else psf
    else:
        image = as_image(given)
        psf = checked_psf(np.asarray(image.data)[..., :3].mean(axis=2) if image.axes == "YXS" else image.data)
    psf = psf.reshape((1,) * (3 - psf.ndim) + psf.shape)
    if any(size > 1 and axis is None for size, axis in zip(psf.shape, layout.roles[1:], strict=True)):
        shape = tuple(side for side in psf.shape if side > 1)
        raise InputError(
            f"the PSF has the shape {shape}, with more axes than the image ({layout.axes}); pass one per spatial axis."
        )
    return psf


@recorded
def deconvolve(
    image: Any,
    psf: Any,
    noise: Any = None,
    *,
    method: str = "auto",
    preset: str = "balanced",
    axes: str | None = None,
    mask: Any = None,
    uncertainty: bool = False,
    workers: int | None = None,
) -> Estimate:
    """Estimate x from ``y = psf * x + noise``, where what lies around the frame is unknown.

    Saturated pixels count only as lower bounds. Bright sources on a dark ground stay above that ground.

    Parameters
    ----------
    image : array_like or Image
        A signal, a picture or a volume.
    psf : array_like, Image or str
        The image of a point, in the image's pixels, with its centre at ``size // 2``; it is scaled to
        sum to 1. Or ``"gaussian:1.5"``, ``"disk:3"``, ``"motion:9,30"``, or ``"stars"`` to measure
        it from the image's stars or beads.
    method : {"auto", "wiener"}
        ``auto`` has the denoiser as its prior and uses the law's likelihood. ``wiener`` is one
        linear filter, under a power-law spectrum fitted to the image.
    noise, preset, axes, mask, uncertainty, workers
        As in `denoise`.

    Returns
    -------
    Estimate
        Of the image's shape and units. ``.details`` has the PSF, and whether the solver converged.
    """
    source, adapt = Source.of(image, axes, mask), choose(_METHODS, method, "method")
    refuse_mosaic(source, "deconvolved")
    kernel = _psf_for(source, psf)
    halo = len(kernel) // 2 + 2, min(max(kernel.shape[1:]), 200) + 32
    job = Job("deconvolved", partial(_plan, kernel), halo, psf=kernel)
    return run_job(source, adapt(job, kernel), noise, preset, uncertainty, workers)
