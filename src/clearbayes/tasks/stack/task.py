"""The stacking task: register, scale, weigh, combine."""

from dataclasses import replace
from typing import Any

import numpy as np

from clearbayes.core import progress
from clearbayes.core.errors import InputError, choose
from clearbayes.core.filters import fill_missing
from clearbayes.core.masks import painted
from clearbayes.core.threads import using_workers
from clearbayes.core.types import Floats
from clearbayes.estimators.inverse.channel import Settings
from clearbayes.noise.gaussian import as_law
from clearbayes.registration.aligner import LEAST_SIDE
from clearbayes.stacking.aligning import Alignment, register
from clearbayes.stacking.combining import METHODS, PlaneRule, combine_planes
from clearbayes.stacking.finer import FinerGrid
from clearbayes.stacking.frames import Frames, split_frames
from clearbayes.stacking.holding import Reader, held
from clearbayes.stacking.planning import FrameSamples, law_of_all, plan_planes
from clearbayes.stacking.reporting import StackDetails, notes_on, report_frames
from clearbayes.tasks.estimate import Estimate, Origin, recorded
from clearbayes.tasks.inverse import refuse_mosaic, settings_for
from clearbayes.tasks.path import carried_metadata
from clearbayes.tasks.stack.residual import denoise_stack
from clearbayes.tasks.super_resolve import checked_factor


def _metadata(frames: Frames, history: str, zoom: int = 1) -> dict[str, Any]:
    """The first frame's, for calibrated values."""
    first = frames.first
    depth = {"dtype": first.layout.dtype} if first.layout.dtype == np.uint8 else {}  # TIFF then adds 8 bits
    image = first.image.described(frames.description, **depth)
    return carried_metadata(replace(first, image=image), history, zoom) | {"role": "stack"}


def _enlarged(stacked: Estimate, frames: Frames, grid: FinerGrid, settings: Settings) -> Estimate:
    layout, factor = frames.first.layout, grid.factor
    found = grid.restore(len(layout.units()), layout.colours, settings)
    planes = -1, *found.solution.image.shape[3:]
    return replace(
        stacked,
        image=frames.assemble(found.solution.image.reshape(planes), with_alpha=True, zoom=factor),
        std=None if found.std is None else frames.assemble(found.std.reshape(planes), zoom=factor),
        notes=(*stacked.notes, f"enlarged {factor} times", *found.notes),
        metadata=_metadata(frames, f"{stacked.metadata['history']}, enlarged {factor} times", factor),
    )


def _combined(
    frames: Frames, alignment: Alignment, read: Reader, samples: FrameSamples, method: str
) -> tuple[Estimate, Floats, list[PlaneRule]]:
    """The ordinary stack, its planes, and their rules."""
    first, given, spots = frames.first, frames.law, alignment.spots
    rules, maps = plan_planes(frames, samples, alignment.motions, method, given)
    image, std, counts, rejected = combine_planes(read, rules, frames.reference, maps)
    if spots is not None and (holes := spots & (counts == 0)).any():  # near the border, no other frame may cover them
        image, std = (np.where(holes, fill_missing(part, counts > 0), part) for part in (image, std))
    reports, law = report_frames(frames, alignment, rules, rejected), given or law_of_all(frames, rules)
    found = [] if given else [f"found {law} in each frame"]
    estimate = Estimate(
        frames.assemble(image, with_alpha=True),
        law,
        frames.assemble(std),
        (*first.notes, *found, *notes_on(reports, 0 if spots is None else int(spots.sum()))),
        StackDetails(reports, frames.assemble(counts)),
        first.layout.axes,
        _metadata(frames, f"stack of {len(alignment.motions)} frames ({method})"),
        origin=Origin(replace(first.image, data=frames.assemble(frames.reference, with_alpha=True))),
    )
    return estimate, image, rules


@recorded
def stack(
    frames: Any,
    noise: Any = None,
    *,
    method: str = "auto",
    align: bool = True,
    dark: Any = None,
    flat: Any = None,
    denoise: bool = False,
    prior: Any = None,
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
        Frames become ``(frame - dark) / flat``, with the flat scaled to a median of 1. A black level
        that their files state is taken off each of the three once.
    denoise : bool
        Then denoise the result, with `preset`, under the noise that is left.
    prior : optional
        As in `clearbayes.denoise`, for that denoising or for the finer grid. Giving one implies `denoise`.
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
    source = Frames(*split_frames(frames, axes), painted(mask), dark, flat, given)
    factor, settings = checked_factor(factor, 4), settings_for(source.first, prior, preset, uncertainty, None)
    if factor > 1:
        refuse_mosaic(source.first, "enlarged")
        if min(source.first.layout.extent[1:]) < LEAST_SIDE or not 0 <= blur <= 10:
            raise InputError(
                f"factor needs frames of {LEAST_SIDE} x {LEAST_SIDE} pixels or more, and a blur from 0 to 10."
            )
    with using_workers(workers, source.reference.size * factor**2):
        advance = progress.counter(2 * len(source))
        alignment = register(source, align=align, advance=advance)
        indices = alignment.indices
        if len(indices) == 1 and len(source) > 2:
            raise InputError("no frame fits the first one; put a good frame first, or pass align=False (--no-align).")
        samples = FrameSamples(source.reference, len(indices), match_exposure=reducer is None)

        def visit(slot: int, planes: Floats) -> None:
            samples.take(slot, planes)
            advance()

        with held(source, indices, None if alignment.is_still else alignment.warp, visit) as read:
            estimate, image, rules = _combined(source, alignment, read, samples, method)
            if (denoise or prior is not None) and factor == 1:
                estimate = denoise_stack(estimate, image, read, rules, preset, prior)
        if factor > 1:
            with held(source, indices, None if alignment.spots is None else alignment.without_spots) as read:
                grid = FinerGrid(read, alignment.motions, rules, fill_missing(image, np.isfinite(image)), factor, blur)
                estimate = _enlarged(estimate, source, grid, settings)
    if getattr(frames, "ndim", 0) == 1 or (isinstance(frames, list | tuple) and np.isscalar(frames[0])):
        return replace(estimate, image=estimate.image[0], std=estimate.std[0], axes=None, origin=None)
    return estimate
