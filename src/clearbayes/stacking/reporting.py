"""What a stack says of its frames."""

import cmath
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from clearbayes.core.types import Floats
from clearbayes.stacking.aligning import Alignment
from clearbayes.stacking.combining import PlaneRule
from clearbayes.stacking.frames import Frames


@dataclass(frozen=True)
class FrameReport:
    """What became of one frame.

    Parameters
    ----------
    used : bool
        False if it did not fit the first frame.
    shift : tuple of float
        How far the scene's centre lies from its place in the first frame, in (rows, columns).
    rotation, scale : float
        Of the scene about that centre; degrees, clockwise on a screen.
    local_motion : bool
        Whether parts of it were moved further.
    gain, offset : float
        It holds ``gain * first + offset``.
    weight, rejected : float
        Its share of the total weight, and the share of its values that were outliers.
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


@dataclass(frozen=True, eq=False)
class StackDetails:
    """A report for each frame, and the `count` of frames behind each pixel."""

    frames: tuple[FrameReport, ...]
    count: Floats = field(repr=False)

    @property
    def shifts(self) -> Floats:
        """Each frame's shift, in (rows, columns)."""
        return np.array([frame.shift for frame in self.frames])


def report_frames(
    frames: Frames, alignment: Alignment, rules: Sequence[PlaneRule], rejected: Floats
) -> tuple[FrameReport, ...]:
    """One report for each frame, used or not."""
    gains, offsets, variances = (
        np.mean([getattr(rule, name) for rule in rules], axis=0) for name in ("gains", "offsets", "variances")
    )
    weights = 1 / variances if rules[0].reducer is None else np.ones(len(gains))
    levels = np.column_stack([gains, offsets, weights / weights.sum(), rejected]).tolist()
    down, across = frames.first.layout.mosaic
    reports = [FrameReport(used=False)] * len(frames)
    for slot, (index, motion) in enumerate(zip(alignment.indices, alignment.motions, strict=True)):
        shift, angle = (motion.shift.imag * down, motion.shift.real * across), math.degrees(cmath.phase(motion.turn))
        reports[index] = FrameReport(True, shift, angle, abs(motion.turn), motion.flow is not None, *levels[slot])
    return tuple(reports)


def notes_on(reports: Sequence[FrameReport], spots: int) -> Iterator[str]:
    """The same in a few words."""
    used = [report for report in reports if report.used]
    yield f"combined {len(used)} of {len(reports)} frames" if len(reports) > 1 else "one frame, so nothing to combine"
    if left := [str(index) for index, report in enumerate(reports) if not report.used]:
        yield f"left out frame{'s' * (len(left) > 1)} {', '.join(left)} (counted from 0), which did not fit the first"
    if farthest := max(np.hypot(*report.shift) for report in used):
        local = " and local motion" * any(report.local_motion for report in used)
        yield f"aligned shifts of up to {farthest:.2f} pixels{local}"
    if any((report.gain, report.offset) != (1, 0) for report in used):
        yield "matched exposure and background to the first frame"
    if spots:
        yield f"left out {spots} hot pixels"
    if rejected := np.mean([report.rejected for report in used]):
        yield f"rejected {100 * rejected:.2g}% of the values"
