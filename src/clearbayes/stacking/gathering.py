"""Reading each frame once, and keeping it on the stack's grid with an overview and a sample of its pixels."""

import math
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from clearbayes.core.filters import halve
from clearbayes.core.thinning import quantile, scattered, thinned
from clearbayes.core.threads import thread_map
from clearbayes.core.types import Floats
from clearbayes.registration.defects import SHARPEST, rough_sigma, star_sharpness, take_spikes
from clearbayes.stacking.aligning import Alignment
from clearbayes.stacking.boxes import Box, area, coarser, inside, overlap, sides, tiles, whole
from clearbayes.stacking.frames import FrameInfo, Frames
from clearbayes.stacking.placement import Placement, sample_at
from clearbayes.stacking.projection import holds_flux
from clearbayes.stacking.storage import MARGIN, PANEL, Layer, Store
from clearbayes.stacking.warping import warp

_MOST_CELLS = 100_000
_CLEAR_SKY = 4.0  # sigmas between zero and the darkest sky
_SAMPLED_VALUES = 100_000
NEAR_CEILING = 0.96
"""The share of a sensor's range from which values may be saturated, once resampling has mixed them."""


@dataclass(frozen=True, eq=False)
class StoredFrame:
    """One frame on the grid.

    Parameters
    ----------
    index : int
        Among the user's frames.
    values, errors : Layer
        Its calibrated planes, and the standard deviations that its file states, if any.
    overview : Layer
        Means of cells, without spikes, and without cells that hold saturated pixels.
    samples : ndarray
        By plane, its values at the pixels that all frames are sampled at.
    sigmas, dark_levels : ndarray
        By plane, its rough noise and what calibration typically took off.
    flux_scale : float
        What its values were multiplied by, for the area of its pixels.
    sharpness : float
        What is sharper is a spike and no star.
    fingerprint : int
        Equal for copies of one frame.
    """

    index: int
    placement: Placement
    info: FrameInfo
    values: Layer
    errors: Layer | None
    overview: Layer
    samples: Floats
    sigmas: Floats
    dark_levels: Floats
    flux_scale: float
    sharpness: float
    fingerprint: int


def _cell_means(values: Floats, octaves: int, ceiling: float) -> Floats:
    """NaN for a cell that is a quarter empty, or that reaches the ceiling."""
    valid = np.isfinite(values)
    values = np.where(values < ceiling, values, np.inf) if ceiling < np.inf else values
    sums, shares = (values, None) if valid.all() else (np.where(valid, values, 0), valid.astype(np.float32))
    for _ in range(octaves):
        sums, shares = halve(sums), None if shares is None else halve(shares)
    means = sums if shares is None else sums / np.where(shares > 0.75, shares, np.nan)
    return np.where(np.isfinite(means), means, np.nan)


def _is_padded(planes: Any) -> bool:
    """Whether a program that moved this frame filled its corners with zeros, which its sky cannot reach."""
    if planes[:, [0, 0, -1, -1], [0, -1, 0, -1]].any(axis=0).all():
        return False
    known = (sample := thinned(planes[0], 4000))[(sample != 0) & np.isfinite(sample)]
    return bool(known.size) and quantile(known, 0.05) > _CLEAR_SKY * rough_sigma(planes[0])


class Gatherer:
    """Puts frames into a store. Overviews are left empty unless frames will be `compared`."""

    def __init__(self, frames: Frames, alignment: Alignment, store: Store, *, compared: bool) -> None:
        self._frames, self._alignment, self._store, self._compared = frames, alignment, store, compared
        pixels, size = math.prod(frames.shape[1:]), area(alignment.box)
        self._octaves = next(octaves for octaves in range(2, 7) if pixels <= _MOST_CELLS * 4**octaves or octaves == 6)
        self.cell = 1 << self._octaves
        wanted = min(max(_SAMPLED_VALUES // len(alignment.placements), 1000), 4000) * min(size // pixels, 16)
        self.sampled = np.divmod(scattered(size, min(size, wanted)), len(alignment.box[1]))

    def planes(self, index: int) -> tuple[Any, Floats | None, bool]:
        """As `Frames.read`, with the hot pixels missing, and the empty borders of a star field."""
        planes, errors, is_view = self._frames.read(index, placed=index in self._alignment.by_sky)
        spots = self._alignment.spots
        unwanted = [spots] if spots is not None and spots.shape == planes.shape else []
        if self._alignment.scene == "stars" and _is_padded(planes):
            unwanted.append(planes == 0)
        if not unwanted:
            return planes, errors, is_view
        planes = planes.astype(self._frames.dtype, copy=is_view)
        for pixels in unwanted:
            planes[pixels] = np.nan
        return planes, errors, False

    def as_taken(self, index: int) -> Layer:
        """A frame on its own grid."""
        planes, _, is_view = self.planes(index)
        return Layer(whole(planes.shape), self._frames.dtype, planes if is_view else self._store.put(planes))

    def _tile(
        self, planes: Any, placement: Placement, sigmas: Floats, sharpness: float, box: Box
    ) -> tuple[Floats, Floats]:
        """A box of the planes on the grid, and the same without spikes."""
        dtype, stars = self._frames.dtype, self._alignment.scene != "picture"
        if placement.is_exact:
            layer = Layer(placement.box, dtype, planes)
            values = np.array([layer.read(plane, box) for plane in range(len(planes))])
            quiet = values.astype(np.float32) if self._compared else values
            for plane, sigma in zip(quiet, sigmas, strict=True) if self._compared else ():
                take_spikes(plane, sigma, sharpness)
            return values, quiet
        sites = self._frames.sites(len(planes))
        parts = [
            warp(plane, placement, box, sigma, site=site, stars=stars, sharpness=sharpness, dtype=dtype)
            for plane, sigma, site in zip(planes, sigmas, sites, strict=True)
        ]
        quiet = parts[0][0][None] if len(parts) == 1 else np.array([plane for plane, _ in parts])
        if all(spikes is None for _, spikes in parts):
            return quiet, quiet
        return np.array([plane if spikes is None else plane + spikes for plane, spikes in parts]), quiet

    def __call__(self, index: int) -> StoredFrame:
        """Read one frame."""
        frames, store, placement = self._frames, self._store, self._alignment.placements[index]
        planes, errors, is_view = self.planes(index)
        info, dtype, box = frames.info[index], frames.dtype, overlap(placement.box, self._alignment.box)
        offsets = frames.calibration.offset(info.exposure, np.s_[:, ::16, ::16])
        dark_levels = np.zeros(len(planes)) if offsets is None else np.median(np.nan_to_num(offsets), axis=(1, 2))
        scale = placement.pixel_area if placement.projection and holds_flux(frames.first.image) else 1.0
        sigmas, cells = np.array([rough_sigma(plane) for plane in planes]), coarser(box, self.cell)
        has_stars = self._alignment.scene == "stars"
        sharpness = max(map(star_sharpness, planes, sigmas)) if has_stars else SHARPEST
        in_place = is_view and placement.is_exact
        values = Layer(placement.box, dtype, planes) if in_place else Layer(box, dtype)
        deviations = None if errors is None else Layer(box, dtype)
        overview = np.full((len(planes), *(sides(cells) if self._compared else (1, 1))), np.nan, dtype)
        samples = np.full((len(planes), len(self.sampled[0])), np.nan, dtype)

        def keep(core: Box) -> None:
            outer = overlap((core[0], range(core[1].start - MARGIN, core[1].stop + MARGIN)), self._alignment.box)
            key, (tile, quiet) = (
                (core[0].start // PANEL, core[1].start // PANEL),
                self._tile(planes, placement, sigmas, sharpness, outer),
            )
            tile = tile * scale if scale != 1 else tile
            if not in_place:
                values.blocks[key] = outer, store.put(tile)
            if deviations is not None and errors is not None:
                places = placement.places(outer)
                deviations.blocks[key] = (
                    outer,
                    store.put(np.array([sample_at(plane, places) * scale for plane in errors])),
                )
            rows, columns = self.sampled
            chosen = (
                (core[0].start <= rows) & (rows < core[0].stop) & (core[1].start <= columns) & (columns < core[1].stop)
            )
            samples[:, chosen] = tile[:, rows[chosen] - outer[0].start, columns[chosen] - outer[1].start]
            for at, plane in enumerate(quiet[:, *inside(core, outer)] if self._compared else ()):
                means = _cell_means(plane, self._octaves, NEAR_CEILING * (info.ceiling - dark_levels[at]))
                overview[at, *inside(coarser(core, self.cell), cells)] = means * scale

        rows, columns = (range(lines.start * self.cell, lines.stop * self.cell) for lines in cells)
        if in_place and not self._compared and placement.shift == 0:
            samples[:] = planes[:, *self.sampled]
        else:
            thread_map(keep, tiles(overlap((rows, columns), self._alignment.box), PANEL, PANEL))
        held = Layer(cells, dtype, store.put(overview))
        fingerprint = zlib.crc32(planes[:, ::7, ::7].tobytes())
        measured = samples, sigmas * scale, dark_levels, scale, sharpness, fingerprint
        return StoredFrame(index, placement, info, values, deviations, held, *measured)

    def _without_copies(self, held: list[StoredFrame]) -> list[StoredFrame]:
        """A copy shares its original's noise, so both would seem to have none and take all the weight."""
        originals: dict[int, int] = {}

        def is_copy(frame: StoredFrame) -> bool:
            original = originals.setdefault(frame.fingerprint, frame.index)
            is_suspect = original != frame.index and frame.sigmas.all()
            return bool(is_suspect) and np.array_equal(self.planes(original)[0], self.planes(frame.index)[0], True)

        distinct = [frame for frame in held if not is_copy(frame)]
        return distinct if len(distinct) > 1 else held

    def all(self, advance: Callable[[], None]) -> list[StoredFrame]:
        """Read every frame that is placed. If frames will be compared, copies are left out."""

        def gather(index: int) -> StoredFrame:
            frame = self(index)
            advance()
            return frame

        held = self._frames.each(gather, self._alignment.placements)
        return self._without_copies(held) if self._compared else held
