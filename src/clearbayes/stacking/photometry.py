"""Each frame's transparency and seeing, and the photon noise of stars, from apertures.

Seeing moves a star's light about and does not change its sum. So a wide aperture measures transparency alone, and the
scatter of its sums measures the noise that photometry will have.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from clearbayes.core.filters import fill_missing, smooth
from clearbayes.core.thinning import middle_value
from clearbayes.core.threads import thread_map
from clearbayes.core.types import Floats
from clearbayes.registration.defects import take_spikes
from clearbayes.stacking.background import high_passed
from clearbayes.stacking.boxes import Box, around, inside, sides
from clearbayes.stacking.gathering import StoredFrame

_PER_FRAME, _FOR_WIDTHS = 60, 16  # stars
_RADII = np.array([1.5, 2.5, 4.0])  # of apertures, in widths of the softest frame; the sky is measured beyond the last
_MOST_RADIUS = 36.0
_GOOD_GAIN = 0.003  # a narrower aperture is taken only if a wider one has a larger relative error
_SYSTEMATIC = 0.005  # of one star's flux: no star outvotes the others however bright it is
_DEGREES = 5.0  # of freedom of Student's law, which allows for variable stars and cosmic rays
_SPOILT = 0.02  # of its flux: the typical error of the one sum in twenty that a cosmic ray or a real change spoils
_SCATTERS = np.geomspace(0.01, 1, 14)  # of their fluxes: how far all stars may differ by more than noise
_SCATTER_COST = 2 * math.log(9 * len(_SCATTERS))  # -2 log of each one's prior odds, if one stack in ten has any
_FWHM = 2.355


def find_stars(frames: Sequence[StoredFrame], plane: int, grid: Box, cell: int) -> list[tuple[int, int]]:
    """The pixels of bright stars that several frames show unsaturated, from the brightest down."""
    sums, counts, highest = np.zeros((3, *sides(grid)), np.float32)
    for frame in frames:
        detail = high_passed(frame.overview.read(plane, frame.overview.box))
        known, part = np.isfinite(detail), inside(frame.overview.box, grid)
        scores = np.where(known, detail, 0) * (
            cell / (frame.sigmas[plane] or np.max(abs(detail[known]), initial=0) or 1)
        )
        sums[part], counts[part] = sums[part] + scores, counts[part] + known
        highest[part] = np.maximum(highest[part], scores)
    scores = np.where(counts > 1, (sums - highest) / np.maximum(counts - 1, 1), 0)  # one frame alone makes no star
    peaks = np.argwhere((scores == ndimage.maximum_filter(scores, 5)) & (scores > 5))
    peaks = peaks[np.argsort(-scores[*peaks.T], kind="stable")]
    stars: dict[int, tuple[int, int]] = {}
    for frame in frames:
        rows, columns = frame.overview.box
        seen = (
            (rows.start <= peaks[:, 0])
            & (peaks[:, 0] < rows.stop)
            & (columns.start <= peaks[:, 1])
            & (peaks[:, 1] < columns.stop)
        )
        for rank in np.flatnonzero(seen)[:_PER_FRAME].tolist():
            if rank not in stars:
                box = around(*(peaks[rank] * cell + cell // 2).tolist(), cell)  # type: ignore[call-arg]
                soft = smooth(_stamps(frame, plane, [box])[0])
                if np.isfinite(soft).any():
                    row, column = divmod(int(np.nanargmax(soft)), soft.shape[1])
                    stars[rank] = box[0][row], box[1][column]
    return [stars[rank] for rank in sorted(stars)]


def _stamps(frame: StoredFrame, plane: int, boxes: Sequence[Box]) -> Floats:
    """Without spikes, around their typical level, and with small holes filled. A saturated one is all missing."""
    values = np.array([frame.values.read(plane, box) for box in boxes])
    ceiling = 0.85 * (frame.info.ceiling - frame.dark_levels[plane]) * frame.flux_scale
    values[np.fmax.reduce(values, axis=(1, 2)) > ceiling] = np.nan
    known = np.isfinite(values)
    values = (values - (middle_value(values[known]) if known.any() else 0)).astype(np.float32)
    take_spikes(
        values.reshape(-1, values.shape[2]),
        frame.sigmas[plane],
        frame.sharpness * max(frame.placement.pixel_area, 1) ** 2,
    )
    if few := [at for at, valid in enumerate(known) if 0.8 < valid.mean() < 1]:
        # Zero is no better than a guess for a star's own pixels, so only holes that leave its peak are filled.
        middle = values.shape[1] // 2
        whole_peak = known[few, middle - 1 : middle + 2, middle - 1 : middle + 2].all(axis=(1, 2))
        outside = ndimage.binary_opening(~known[few], np.ones((1, 5, 5)), border_value=1)
        values[few] = np.where(
            outside | (~known[few] & ~whole_peak[:, None, None]), np.nan, fill_missing(values[few], known[few])
        )
    return values


def _distances(radius: int) -> Floats:
    return np.hypot(*np.mgrid[-radius : radius + 1, -radius : radius + 1])


def _less_sky(stamps: Floats, ring: Floats, sigma: float) -> Floats:
    """Stamps less a clipped mean of their `ring`; a median of integers would be too coarse."""
    values = stamps[:, ring]
    counts = np.isfinite(values).sum(axis=1)
    middle = np.take_along_axis(np.sort(values), counts[:, None] // 2, 1)
    near = abs(values - middle) <= 3 * sigma
    sky = middle[:, 0] + np.where(near, values - middle, 0).sum(axis=1) / np.maximum(near.sum(axis=1), 1)
    return stamps - np.where(counts > ring.sum() / 4, sky, np.nan)[:, None, None].astype(np.float32)


def _width(frame: StoredFrame, plane: int, stars: Sequence[tuple[int, int]]) -> float:
    """The median FWHM of a frame's brightest stars, from their second moments under a matched Gaussian weight."""
    radius, (rows, columns) = 16, frame.values.box
    boxes = [around(*star, radius) for star in stars if star[0] in rows and star[1] in columns][:_FOR_WIDTHS]
    if not boxes:
        return math.nan
    stamps = _less_sky(_stamps(frame, plane, boxes), _distances(radius) > radius - 3, frame.sigmas[plane])
    stamps = np.nan_to_num(stamps[np.isfinite(stamps[:, radius, radius])]).astype(np.float64)
    lines, centres, variances = (
        np.arange(-radius, radius + 1),
        np.zeros((2, len(stamps), 1)),
        np.full((len(stamps), 1), 2.0),
    )
    for _ in range(10):
        down, across = np.exp(-((lines - centres) ** 2) / (2 * variances))
        sums = np.array(
            [np.einsum("sij,sj->si", stamps, across) * down, np.einsum("sij,si->sj", stamps, down) * across]
        )
        shares = sums / np.maximum(sums.sum(axis=2, keepdims=True), abs(sums).sum(axis=2, keepdims=True) / 2 + 1e-300)
        centres = (shares @ lines)[..., None].clip(-3, 3)
        variances = np.sum(shares * (lines - centres) ** 2, axis=(0, 2))[:, None].clip(0.15, 64)
    return _FWHM * float(np.median(variances)) ** 0.5 if len(stamps) else math.nan


def _fit_gains(fluxes: Floats, variances: Floats, expected: Floats) -> tuple[Floats, Floats, Floats]:
    """Robustly solve ``fluxes[frame, star] = gains[frame] * totals[star]``: gains, their relative errors, totals.

    A frame that shares no star with the others keeps its `expected` gain.
    """
    known = np.isfinite(fluxes) & (fluxes > 0)
    logs, gains = np.log(np.where(known, fluxes, 1)), np.log(expected)
    weights = precisions = known / (variances[:, None] / np.where(known, fluxes, 1) ** 2 + _SYSTEMATIC**2)
    for _ in range(8):
        shares = weights / np.maximum(weights.sum(axis=0), 1e-300)
        system = np.diag(weights.sum(axis=1) + 1) - weights @ shares.T
        target = np.sum(weights * (logs - np.sum(shares * logs, axis=0)), axis=1) + np.log(expected)
        covariance = np.linalg.inv(system[1:, 1:])
        gains = np.append(0, covariance @ target[1:])
        totals = np.sum(shares * (logs - gains[:, None]), axis=0)
        scores = precisions * (logs - gains[:, None] - totals) ** 2
        excess = max(float(np.median(scores[known])) / 0.4, 1) if known.any() else 1
        weights = precisions / excess * (_DEGREES + 1) / (_DEGREES + scores / excess)
        # Weights from each frame's own fluxes would favour those that noise has raised.
        precisions = known / (variances[:, None] / np.exp(2 * (gains[:, None] + totals)) + _SYSTEMATIC**2)
    return np.exp(gains), np.append(0, covariance.diagonal() ** 0.5), np.exp(totals)


@dataclass(frozen=True, eq=False)
class Photometry:
    """By frame: its `gains` against the first, and the `widths` (FWHM) of its stars in pixels.

    `fluxes` (frames, stars) are sums over the narrowest aperture, and have the noise of `sky_area` pixels of sky.
    `strays` are the shares of their light that the frames surely have outside it, beyond what a typical frame has.
    """

    stars: list[tuple[int, int]]
    gains: Floats
    widths: Floats
    fluxes: Floats
    sky_area: float
    strays: Floats

    def photon_gain(self, likely: float, sigmas: Floats) -> float:
        """The variance that a star gains per unit of flux, at the posterior's mode, on skies of these `sigmas`.

        The prior is log-normal around the `likely` value, beside the hypothesis that it is 0. Filters and flat
        fields can make every star differ between frames by a share of its flux. That scatter is fitted too, or it
        would pass for photon noise and hide cosmic rays.
        """
        skies = self.sky_area * sigmas**2
        gains, _, totals = _fit_gains(self.fluxes, skies, self.gains)
        counts = np.isfinite(self.fluxes).sum(axis=0)
        known, expected = np.isfinite(self.fluxes) & (counts > 1), np.outer(gains, totals)
        if not known.any():
            return 0.0
        sky, candidates = (
            np.broadcast_to(skies[:, None], known.shape),
            np.append(0, likely * np.geomspace(1 / 300, 300, 160)),
        )

        def cost(gain: float, scatter: float) -> float:
            weights = known / (variances := sky + gain * expected + (scatter * expected) ** 2)
            information = np.maximum(weights * expected**2, 1e-300)
            differences = np.where(known, self.fluxes / expected - 1, 0)
            for axis in (0, 1) * 2:  # the totals and gains are fitted again under these weights
                damped = information / (4 * _DEGREES + information * differences**2)
                differences = differences - np.sum(damped * differences, axis=axis, keepdims=True) / damped.sum(
                    axis=axis, keepdims=True
                )
            free = np.prod([1 - information / information.sum(axis=axis, keepdims=True) for axis in (0, 1)], axis=0)
            squares, wide = (
                (expected * differences) ** 2 / np.maximum(free, 1e-3),
                25 * variances + (_SPOILT * expected) ** 2,
            )
            densities = 0.95 * np.exp(-squares / variances / 2) / np.sqrt(variances) + 0.04 * np.sqrt(wide) / (
                wide + squares
            )
            return float(-2 * np.sum((free * np.log(densities))[known]))

        def best_gain(scatter: float) -> tuple[float, float]:
            costs = np.append(2, np.log(candidates[1:] / likely) ** 2) + [cost(gain, scatter) for gain in candidates]
            return float(costs.min()), float(candidates[costs.argmin()])

        steady_cost, steady_gain = best_gain(1e-6)
        scattered_cost, scatter = min((cost(likely, scatter), scatter) for scatter in _SCATTERS)
        return steady_gain if steady_cost <= scattered_cost + _SCATTER_COST else best_gain(scatter)[1]


def measure_stars(frames: Sequence[StoredFrame], plane: int, grid: Box, cell: int) -> Photometry | None:
    """Photometry of one plane of all frames; None if they have no stars in common."""
    if not (stars := find_stars(frames, plane, grid, cell)):
        return None
    widths = np.array(thread_map(lambda frame: _width(frame, plane, stars), frames))
    if np.isnan(widths).all():
        return None
    widths = np.where(np.isnan(widths), np.nanmedian(widths), widths)
    radii = np.minimum(_RADII * max(np.quantile(widths, 0.9), 1.5) + 0.5, _MOST_RADIUS)
    distances = _distances(reach := math.ceil(1.3 * radii[-1]))
    boxes, ring = [around(*star, reach) for star in stars], distances > radii[-1]
    apertures = np.array([distances.ravel() <= radius for radius in radii], np.float32)

    def sums(frame: StoredFrame) -> Floats:
        found = np.full((len(radii), len(stars)), np.nan)
        if seen := [
            at for at, (row, column) in enumerate(stars) if row in frame.values.box[0] and column in frame.values.box[1]
        ]:
            stamps = _less_sky(_stamps(frame, plane, [boxes[at] for at in seen]), ring, frame.sigmas[plane]).reshape(
                len(seen), -1
            )
            found[:, seen] = np.where(apertures @ np.isnan(stamps).T > 0, np.nan, apertures @ np.nan_to_num(stamps).T)
        return found

    fluxes = np.stack(thread_map(sums, frames), axis=1)
    sizes = apertures.sum(axis=1, dtype=float)
    skies = np.outer(
        areas := sizes * (1 + sizes / ring.sum()),
        [frame.sigmas[plane] ** 2 / max(frame.placement.pixel_area, 1) for frame in frames],
    )
    times = np.array([frame.info.exposure or math.nan for frame in frames])
    expected = np.nan_to_num(times / times[0], nan=1)
    fits = [_fit_gains(*pair, expected)[:2] for pair in zip(fluxes, skies, strict=True)]
    gains, errors = (np.array(part) for part in zip(*fits, strict=True))
    if errors[0, 1:].min() > 0.9:
        return None
    # A narrow aperture loses light to seeing, so it is taken only where it is much the surer.
    typical = np.median(errors[:, 1:], axis=1)
    widest = np.flatnonzero(typical <= max(_GOOD_GAIN, 2 * typical.min())).max()
    chosen = np.where(errors[widest] < 0.5, widest, errors.argmin(axis=0)), np.arange(len(frames))
    cores = gains[0] * np.exp(2 * errors[0]) / gains[chosen]
    gains, errors = gains[chosen], errors[chosen]
    strays = np.maximum(1 - cores / np.median(cores), 0)
    is_steady = np.all((abs(np.log(gains)) <= 3.5 * errors) & (errors < 0.5))
    return Photometry(stars, np.ones(len(frames)) if is_steady else gains, widths, fluxes[0], areas[0], strays)
