"""What a stack says of its frames."""

import cmath
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from clearbayes.core.types import Floats
from clearbayes.registration.motion import centre_of
from clearbayes.stacking.aligning import Alignment
from clearbayes.stacking.combining import Stacked
from clearbayes.stacking.frames import Frames
from clearbayes.stacking.gathering import NEAR_CEILING


@dataclass(frozen=True)
class FrameReport:
    """What became of one frame.

    Parameters
    ----------
    used : bool
        False if it could not be aligned to the first frame, or is a copy of an earlier one.
    shift : tuple of float
        How far the scene's centre lies from its place in the first frame, in (rows, columns).
    rotation, scale : float
        Of the scene about that centre; degrees, clockwise on a screen.
    local_motion : bool
        Whether parts of it were moved further.
    gain, offset : float
        Its brightness against the first frame's: ``frame = gain * first + offset``.
    weight, rejected : float
        Its share of the total weight, and the share of its values that were outliers.
    name : str
        Of its file, if it came from one.
    fwhm : float, optional
        The width of its stars, in pixels.
    trails : int
        The number of satellite or aircraft trails that were removed from it.
    """

    used: bool
    shift: tuple[float, float] = (0.0, 0.0)
    rotation: float = 0.0
    scale: float = 1.0
    local_motion: bool = False
    gain: float = 1.0
    offset: float = 0.0
    weight: float = 0.0
    rejected: float = 0.0
    name: str = ""
    fwhm: float | None = None
    trails: int = 0


@dataclass(frozen=True, eq=False)
class StackDetails:
    """What went into a stack.

    Parameters
    ----------
    frames : tuple of FrameReport
        One for each frame, used or not.
    count : ndarray
        The number of frames behind each pixel.
    origin : (int, int)
        The row and column of the result at which the first frame starts.
    exposure : float, optional
        The seconds of all frames that were used, if each states its own.
    calibration : tuple of str
        The calibration steps, in words.
    """

    frames: tuple[FrameReport, ...]
    count: Floats = field(repr=False)
    origin: tuple[int, int] = (0, 0)
    exposure: float | None = None
    calibration: tuple[str, ...] = ()

    @property
    def shifts(self) -> Floats:
        """Each frame's shift, in (rows, columns)."""
        return np.array([frame.shift for frame in self.frames])


def _reports(frames: Frames, stacked: Stacked) -> list[FrameReport]:
    plan, (down, across), centre = stacked.plan, frames.first.layout.mosaic, centre_of(frames.shape)
    noises = [rule.noise for rule in plan.rules]
    gains, offsets = np.mean([(noise.views.gains, noise.views.offsets) for noise in noises], axis=0)
    variances = np.mean([np.maximum(noise.typical / noise.unit, 1e-5) ** 2 for noise in noises], axis=0)
    weights = plan.sharpness_weights / variances if plan.rules[0].reducer is None else np.ones(len(gains))
    levels = np.column_stack([gains, offsets, weights / weights.sum(), stacked.rejected]).tolist()
    widths = [rule.stars.widths for rule in plan.rules if rule.stars]
    reports = [
        FrameReport(
            used=False, name=frames.info[at].name if at in frames.info else frames.image(at).metadata.get("file", "")
        )
        for at in range(len(frames))
    ]
    for slot, frame in enumerate(plan.frames):
        placed = frame.placement
        shift = (
            complex(placed(np.array([centre - placed.origin]))[0]) - centre
            if placed.projection
            else placed.motion.shift
        )
        reports[frame.index] = FrameReport(
            True,
            (shift.imag * down, shift.real * across),
            math.degrees(cmath.phase(placed.steps[0])),
            abs(placed.steps[0]),
            placed.motion.flow is not None,
            **dict(zip(("gain", "offset", "weight", "rejected"), levels[slot], strict=True)),
            name=frame.info.name,
            fwhm=float(np.mean(widths, axis=0)[slot]) * across if widths else None,
            trails=len(plan.trails[slot]) if plan.trails else 0,
        )
    return reports


def details_of(frames: Frames, stacked: Stacked) -> StackDetails:
    """The record of a stack."""
    origin, (down, across) = stacked.plan.frames[0].placement.origin, frames.first.layout.mosaic
    times = [frame.info.exposure for frame in stacked.plan.frames]
    return StackDetails(
        tuple(_reports(frames, stacked)),
        frames.assemble(stacked.counts),
        (-round(origin.imag) * down, -round(origin.real) * across),
        None if None in times else sum(filter(None, times)),
        frames.calibration.notes,
    )


def notes_on(reports: Sequence[FrameReport], alignment: Alignment, stacked: Stacked) -> Iterator[str]:
    """The same in a few words."""
    used, plan = [report for report in reports if report.used], stacked.plan
    yield f"combined {len(used)} of {len(reports)} frames" if len(reports) > 1 else "one frame, so nothing to combine"
    unused = {index: report.name or str(index) for index, report in enumerate(reports) if not report.used}
    for is_placed, cause in (False, "which could not be aligned"), (True, "which only repeated another"):
        if left := [name for index, name in unused.items() if (index in alignment.placements) == is_placed]:
            counted = "" if reports[0].name else " (counted from 0)"
            yield f"left out frame{'s' * (len(left) > 1)} {', '.join(left)}{counted}, {cause}"
    if alignment.by_sky:
        yield "placed frames by their celestial coordinates"
    if farthest := max(np.hypot(*report.shift) for report in used):
        local = " and local motion" * any(report.local_motion for report in used)
        yield f"aligned shifts of up to {farthest:.2f} pixels{local}"
    if any((report.gain, report.offset) != (1, 0) for report in used):
        yield "matched exposure and background to the first frame"
    if any(frame.errors for frame in plan.frames):
        yield "weighted by the errors that the files state"
    if plan.sharpness_weights.min() < 0.9 * plan.sharpness_weights.max():
        yield "gave sharper frames more weight"
    reached = np.array([frame.info.highest >= NEAR_CEILING * frame.info.ceiling for frame in plan.frames])
    if any((rule.noise.views.saturates_early & reached).any() for rule in plan.rules):
        yield "took highlights from the shorter exposures"
    tops = [rule.noise.views.highest_measurable if rule.stars else np.inf for rule in plan.rules]
    if saturated := sum(int(np.sum(plane >= top)) for plane, top in zip(stacked.image, tops, strict=True)):
        yield f"{saturated} pixel{'s' * (saturated > 1)} saturated in every frame, so those stars lack flux"
    if alignment.spots is not None:
        yield f"left out {np.count_nonzero(alignment.spots)} hot pixels"
    if trails := sum(report.trails for report in used):
        yield f"left out {trails} trail{'s' * (trails > 1)}"
    if stacked.moved > 1e-3:
        yield f"showed moving things as in the first frame, in {100 * stacked.moved:.2g}% of the picture"
    if rejected := np.mean([report.rejected for report in used]):
        yield f"rejected {100 * rejected:.2g}% of the values"
