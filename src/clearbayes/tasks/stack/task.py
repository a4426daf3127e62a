"""The stacking task: register, scale, weigh, combine."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from clearbayes.core import progress
from clearbayes.core.errors import InputError
from clearbayes.core.filters import fill_missing
from clearbayes.core.source import Source
from clearbayes.core.threads import thread_map, using_workers
from clearbayes.core.types import Floats
from clearbayes.estimators.methods import PRESETS
from clearbayes.noise import NoiseLaw
from clearbayes.registration.aligner import LEAST_SIDE, Aligner
from clearbayes.registration.defects import fixed_spots
from clearbayes.registration.motion import Motion, centre_of
from clearbayes.tasks.estimate import Estimate
from clearbayes.tasks.inverse import refuse_mosaic
from clearbayes.tasks.path import as_law, carried_metadata, choose
from clearbayes.tasks.stack.combining import METHODS, PlaneRule
from clearbayes.tasks.stack.finer import FinerGrid, filled
from clearbayes.tasks.stack.frames import Frames, split_frames
from clearbayes.tasks.stack.planning import Sampler, law_of_all, plan_planes
from clearbayes.tasks.stack.residual import denoise_stack
from clearbayes.tasks.stack.spill import Reader, Spill
from clearbayes.tasks.super_resolve import checked_factor

_RUN_VALUES = 2**19
_FRAMES_AT_ONCE = 4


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


def register(frames: Frames, *, align: bool, advance: Callable[[], None]) -> dict[int, Motion]:
    """The motion of each frame that fits the first."""
    reference = frames[0]
    still = Motion(centre_of(reference.shape[1:]))
    aligner = (
        Aligner(reference.mean(axis=0))
        if align and len(frames) > 1 and min(reference.shape[1:]) >= LEAST_SIDE
        else None
    )

    def find(index: int) -> Motion | None:
        motion = aligner(frames[index].mean(axis=0)) if aligner and index else still
        advance()
        return motion

    found = thread_map(find, range(len(frames)), at_once=_FRAMES_AT_ONCE)
    return {index: motion for index, motion in enumerate(found) if motion is not None}


@contextmanager
def _aligned(
    frames: Frames, motions: dict[int, Motion], sampler: Sampler, law: NoiseLaw | None, advance: Callable[[], None]
) -> Iterator[tuple[Reader, list[Any], Floats]]:
    """Yield a reader of the aligned frames, each frame's sample, and the hot pixels."""
    indices, reference = list(motions), frames[0]
    spots = fixed_spots(list(motions.values()), lambda slot: frames[indices[slot]])
    sites, direct = (
        frames.sites(len(reference)),
        frames.as_views() if all(motion.is_still for motion in motions.values()) else None,
    )
    direct = direct if len(motions) == len(frames) else None
    with Spill(len(motions) * (direct is None), reference.size, reference.dtype) as spill:

        def prepare(slot: int) -> Any:
            planes = frames.raw(indices[slot]) if direct is None else direct[slot].reshape(reference.shape)
            motion = motions[indices[slot]]
            if law is not None:
                law.check(planes)
            planes = frames.calibrate(planes) if spots is None else np.where(spots, np.nan, frames.calibrate(planes))
            if not motion.is_still:
                planes = np.array([motion.warp(plane, site) for plane, site in zip(planes, sites, strict=True)])
            if direct is None:
                spill.write(slot, planes)
            advance()
            return sampler(planes)

        samples = thread_map(prepare, range(len(motions)), at_once=_FRAMES_AT_ONCE)
        read = spill.read if direct is None else lambda run, slots: direct[:slots, run].copy()
        yield read, samples, np.array(False) if spots is None else spots


def _combine(
    read: Reader, rules: Sequence[PlaneRule], like: Floats, maps: Sequence[Any]
) -> tuple[Floats, Floats, Floats, Floats]:
    """Planes of estimates, standard errors and counts, and each frame's rejections."""
    size, step = like[0].size, max(_RUN_VALUES // len(rules[0].gains), 4096)
    image, std, counts = np.empty(like.size, like.dtype), np.empty(like.size, like.dtype), np.empty(like.size, np.int32)

    def combine(run: slice) -> Floats:
        own = (part.ravel()[run] if np.ndim(part) else part for part in maps)
        image[run], std[run], counts[run], rejected = rules[run.start // size](read(run, len(rules[0].gains)), *own)
        return rejected

    runs = [
        slice(first + at, first + min(at + step, size))
        for first in range(0, like.size, size)
        for at in range(0, size, step)
    ]
    rejected = np.sum(thread_map(combine, runs), axis=0)
    std[np.isnan(image)] = np.nan
    return image.reshape(like.shape), std.reshape(like.shape), counts.reshape(like.shape), rejected / like.size


def _reports(
    frames: Frames, motions: dict[int, Motion], rules: Sequence[PlaneRule], rejected: Floats
) -> tuple[FrameReport, ...]:
    gains, offsets, variances = (
        np.mean([getattr(rule, name) for rule in rules], axis=0) for name in ("gains", "offsets", "variances")
    )
    weights = 1 / variances if rules[0].reducer is None else np.ones(len(motions))
    down, across = frames.first.layout.mosaic
    reports = [FrameReport(used=False)] * len(frames)
    for slot, (index, motion) in enumerate(motions.items()):
        shift, angle = (motion.shift.imag * down, motion.shift.real * across), float(np.angle(motion.turn, deg=True))
        levels = (float(part[slot]) for part in (gains, offsets, weights / weights.sum(), rejected))
        reports[index] = FrameReport(True, shift, angle, abs(motion.turn), motion.flow is not None, *levels)
    return tuple(reports)


def _notes(reports: Sequence[FrameReport], spots: int) -> Iterator[str]:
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


def _metadata(first: Source, history: str, zoom: int = 1) -> dict[str, Any]:
    """The first frame's. A stack of 8-bit frames has finer steps than 8 bits can hold, and says so."""
    metadata = carried_metadata(first, history, zoom)
    return metadata | {"deepen": True} if first.layout.dtype == np.uint8 else metadata


def stack(
    frames: Any,
    noise: Any = None,
    *,
    method: str = "auto",
    align: bool = True,
    dark: Any = None,
    flat: Any = None,
    denoise: bool = False,
    factor: int = 1,
    blur: float = 0.0,
    uncertainty: bool = False,
    preset: str = "balanced",
    axes: str | None = None,
    mask: Any = None,
    workers: int | None = None,
) -> Estimate:
    """Estimate one image from several frames of the same scene.

    By default this is ``sum(w * y) / sum(w)`` over the aligned frames, with each frame scaled to the
    first one's exposure and background, w its inverse noise variance, and outliers left out.

    Parameters
    ----------
    frames : array_like, Image or sequence
        Frames on the first axis, a multi-page image, or a sequence of arrays or images. A
        sequence is indexed a few frames at a time, so it may read them from files on demand.
    noise : NoiseLaw or float, optional
        The noise of one frame before calibration. By default it is measured from their differences.
    method : {"auto", "mean", "median", "mode", "trimmed", "moments", "mle"}
        All but ``auto`` are the plain estimators, with no scaling, weights or rejection.
        ``trimmed`` keeps the central half.
    align : bool
        Register the frames onto the first one's grid.
    dark, flat : array_like or Image, optional
        Frames become ``(frame - dark) / flat``, with the flat scaled to a median of 1.
    denoise : bool
        Then denoise the result, with `preset`, under the noise that is left.
    factor : int
        From 2 to 4: solve for a grid that many times finer, with the frames' shifts and the
        pixels' area as the observation model and the denoiser as the prior.
    blur : float
        With `factor`, the sigma of the lens's Gaussian blur, in pixels of the frames; it is undone too.
    uncertainty : bool
        With `factor`, ``.std`` costs two more solves and is given only on request.
    axes : str, optional
        Of one frame, or of the whole array.
    mask : array_like of bool, optional
        True where pixels are missing, in all frames or in each.
    workers : int, optional
        Threads; by default one per core.

    Returns
    -------
    Estimate
        In the first frame's units. ``.std`` is its standard error and ``.details`` a `StackDetails`.
    """
    reducer, given = choose(METHODS, method, "method"), None if noise is None else as_law(noise)
    source = Frames(*split_frames(frames, axes), mask, dark, flat)
    factor, effort = checked_factor(factor, 4), choose(PRESETS, preset, "preset")
    if factor > 1:
        refuse_mosaic(source.first, "enlarged")
        if min(source.first.layout.extent[1:]) < LEAST_SIDE or not 0 <= blur <= 10:
            raise InputError(
                f"factor needs frames of {LEAST_SIDE} x {LEAST_SIDE} pixels or more, and a blur from 0 to 10."
            )
    with using_workers(workers):
        reference, advance = source[0], progress.counter(2 * len(source))
        motions = register(source, align=align, advance=advance)
        if len(motions) == 1 and len(source) > 2:
            raise InputError("no frame fits the first one; put a good frame first, or pass align=False (--no-align).")
        sampler = Sampler(reference, len(motions), match_exposure=reducer is None)
        with _aligned(source, motions, sampler, given, advance) as (read, samples, spots):
            rules, maps = plan_planes(source, sampler, samples, motions, method, given)
            image, std, counts, rejected = _combine(read, rules, reference, maps)
            if (holes := spots & (counts == 0)).any():  # near the border, no other frame may cover a hot pixel
                image, std = (np.where(holes, fill_missing(part, counts > 0), part) for part in (image, std))
            reports = _reports(source, motions, rules, rejected)
            law = given or law_of_all(source, rules)
            notes = (
                *source.first.notes,
                *([] if given else [f"found {law} in each frame"]),
                *_notes(reports, int(spots.sum())),
            )
            estimate = Estimate(
                source.assemble(image, with_alpha=True),
                law,
                source.assemble(std),
                notes,
                StackDetails(reports, source.assemble(counts)),
                source.first.layout.axes,
                _metadata(source.first, f"stack of {len(motions)} frames ({method})"),
            )
            if factor > 1:
                fine, spread, converged = FinerGrid(source, motions, rules, filled(image), factor, blur).restore(
                    effort, uncertainty=uncertainty
                )
                estimate = replace(
                    estimate,
                    image=source.assemble(fine, with_alpha=True, zoom=factor),
                    std=None if spread is None else source.assemble(spread, zoom=factor),
                    notes=(*notes, f"enlarged {factor} times", *([] if converged else ["the solver did not converge"])),
                    metadata=_metadata(
                        source.first, f"stack of {len(motions)} frames, enlarged {factor} times", factor
                    ),
                )
            elif denoise:
                estimate = denoise_stack(estimate, image, read, rules, preset)
    if getattr(frames, "ndim", 0) == 1 or (isinstance(frames, list | tuple) and np.isscalar(frames[0])):
        return replace(estimate, image=estimate.image[0], std=estimate.std[0], axes=None)
    return estimate
