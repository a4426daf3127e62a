"""The stacking task: register, scale, weigh, combine."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from clearbayes.core import progress
from clearbayes.core.errors import InputError, choose
from clearbayes.core.filters import fill_missing
from clearbayes.core.masks import painted
from clearbayes.core.threads import using_workers
from clearbayes.estimators.inverse.channel import Settings
from clearbayes.noise.gaussian import as_law
from clearbayes.registration.aligner import LEAST_SIDE
from clearbayes.stacking.aligning import Alignment, register
from clearbayes.stacking.boxes import area
from clearbayes.stacking.combining import Stacked, stack_frames
from clearbayes.stacking.finer import FinerGrid
from clearbayes.stacking.frames import Frames
from clearbayes.stacking.masters import calibration_for
from clearbayes.stacking.planning import StackOptions, law_of_all
from clearbayes.stacking.reporting import StackDetails, details_of, notes_on
from clearbayes.stacking.splitting import split_frames
from clearbayes.stacking.storage import temporary_store
from clearbayes.tasks.estimate import Estimate, Origin, recorded
from clearbayes.tasks.inverse import refuse_mosaic, settings_for
from clearbayes.tasks.metadata import carried_metadata, notes_on_scenes
from clearbayes.tasks.stack.residual import denoise_stack
from clearbayes.tasks.super_resolve import checked_factor

_MOST_GROWTH = 4  # a mosaic's area over that of all its frames


def _metadata(frames: Frames, details: StackDetails, stacked: Stacked, history: str, zoom: int = 1) -> dict[str, Any]:
    """The first frame's, for calibrated values, with the record of the stack."""
    first, known = frames.first, frames.description
    if (
        any(rule.noise.views.saturates_early.any() for rule in stacked.plan.rules)
        and np.nanmax(stacked.image) > 1.02 * frames.info[0].highest
    ):
        known = replace(known, dtype=np.dtype(np.float32), white=None, bits=None)  # a bracket outgrows its type
    elif first.layout.dtype == np.uint8:
        known = replace(known, dtype=first.layout.dtype)  # TIFF then adds 8 bits
    metadata = carried_metadata(replace(first, image=first.image.described(known)), history, zoom)
    metadata.pop("saturation", None)
    return (
        metadata
        | {"role": "stack", "stack": details}
        | ({"calibrated": True} if frames.calibration.level is not None else {})
    )


def _enlarged(stacked: Estimate, frames: Frames, grid: FinerGrid, settings: Settings) -> Estimate:
    layout, factor = frames.first.layout, grid.factor
    found = grid.restore(len(layout.units()), layout.colours, settings)
    planes = -1, *found.solution.image.shape[3:]
    image, std = found.solution.image.reshape(planes), None if found.std is None else found.std.reshape(planes)
    if grid.stacked.image.shape != frames.shape:  # nothing is known of a mosaic's empty corners
        empty = np.isnan(grid.stacked.image).repeat(factor, 1).repeat(factor, 2)
        image, std = np.where(empty, np.nan, image), None if std is None else np.where(empty, np.nan, std)
    return replace(
        stacked,
        image=frames.assemble(image, with_alpha=True, zoom=factor),
        std=None if std is None else frames.assemble(std, zoom=factor),
        notes=(*stacked.notes, f"enlarged {factor} times", *found.notes),
        metadata=_metadata(
            frames, stacked.details, grid.stacked, f"{stacked.metadata['history']}, enlarged {factor} times", factor
        ),
    )


def _estimate(frames: Frames, alignment: Alignment, stacked: Stacked, method: str) -> Estimate:
    first, plan, details = frames.first, stacked.plan, details_of(frames, stacked)
    law = frames.law or law_of_all(frames, plan.rules)
    found = [] if frames.law else [f"found {law} in each frame"]
    observed = first.image.data
    if not frames.calibration.is_empty or frames.mask is not None or stacked.image.shape != frames.shape:
        planes = np.empty_like(stacked.image)
        for at, plane in enumerate(planes):
            plan.frames[0].values.read(at, alignment.box, plane)
        observed = frames.assemble(planes, with_alpha=True)
    return Estimate(
        frames.assemble(stacked.image, with_alpha=True),
        law,
        frames.assemble(stacked.std),
        (
            *first.notes,
            *details.calibration,
            *found,
            *notes_on(details.frames, alignment, stacked),
            *notes_on_scenes(first.image, "stacked"),
        ),
        details,
        first.layout.axes,
        _metadata(frames, details, stacked, f"stack of {len(plan.frames)} frames ({method})"),
        origin=Origin(replace(first.image, data=observed)),
    )


def _placed(frames: Frames, options: StackOptions, align: bool, union: bool, advance: Callable[[], None]) -> Alignment:
    if union and frames.first.image.metadata.get("coordinates") and "fits" not in frames.first.image.metadata:
        raise InputError(
            "the frames' map coordinates would not follow a larger grid; pass grid='first' (--grid first)."
        )
    alignment = register(frames, align=align, union=union, classify=options.compares, advance=advance)
    if len(alignment.placements) == 1 and len(frames) > 2:
        raise InputError(
            "no frame could be aligned to the first one; put a good frame first, or pass align=False (--no-align). "
            "For the tiles of a mosaic, pass grid='union' (--grid union)."
        )
    if area(alignment.box) > _MOST_GROWTH * sum(area(placed.box) for placed in alignment.placements.values()):
        raise InputError(
            "the frames' coordinates lie so far apart that a mosaic would be mostly empty; stack each field by itself."
        )
    return alignment


@recorded
def stack(
    frames: Any,
    noise: Any = None,
    *,
    method: str = "auto",
    align: bool = True,
    bias: Any = None,
    dark: Any = None,
    flat: Any = None,
    grid: str = "first",
    reject: float = 3.6,
    normalise: str = "full",
    moving: str = "auto",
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
        Images whose FITS headers name different filters are refused.
    noise : NoiseLaw or float, optional
        The noise of one frame before calibration. By default it is measured from the differences between frames.
    method : {"auto", "mean", "median", "mode", "trimmed", "moments", "mle"}
        All but ``auto`` are the plain estimators, with no scaling, weights or rejection.
        ``trimmed`` keeps the central half.
    align : bool
        Align the frames to the first one, by their celestial coordinates if they have any.
    bias, dark, flat : array_like, Image or sequence, optional
        A master, or frames from which one is made; `bias` may be a number. Frames become ``(frame - dark) / flat``,
        with the flat scaled to a median of 1. A dark of another exposure is scaled, which needs the bias.
    grid : {"first", "union"}
        Keep the first frame's field of view, or cover all frames, which makes a mosaic.
    reject : float
        Values that differ from the other frames by more than about this many sigmas are rejected; 0 keeps all.
    normalise : {"full", "background", "none"}
        What is matched to the first frame: exposure and background, the background alone, or nothing.
    moving : {"auto", "first", "remove"}
        Show moving things where they are in the first frame, or remove them. ``auto`` removes them
        from star fields only.
    denoise : bool
        Denoise the stack afterwards, with `preset`, using its error map.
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
        The axes of one frame, or of the whole array, as in `clearbayes.denoise`.
    mask : array_like of bool, optional
        True where pixels are missing, in all frames or in each.
    workers : int, optional
        The number of threads; by default one per core.

    Returns
    -------
    Estimate
        In the first frame's units. ``.std`` is its standard error and ``.details`` a `StackDetails`.
    """
    union = choose({"first": False, "union": True}, grid, "grid")
    source = Frames(*split_frames(frames, axes), painted(mask), None if noise is None else as_law(noise))
    factor, settings = checked_factor(factor, 4), settings_for(source.first, prior, preset, uncertainty, None)
    options = StackOptions(
        method, StackOptions.reject if reject is True else reject, normalise, moving, finer=factor > 1
    )
    if factor > 1:
        refuse_mosaic(source.first, "enlarged")
        if min(source.first.layout.extent[1:]) < LEAST_SIDE or not 0 <= blur <= 10:
            raise InputError(
                f"factor needs frames of {LEAST_SIDE} x {LEAST_SIDE} pixels or more, and a blur from 0 to 10."
            )
    with using_workers(workers, math.prod(source.shape) * factor**2), temporary_store() as store:
        advance = progress.counter(2 * len(source))
        source = source.calibrated(calibration_for(source, bias, dark, flat))
        alignment = _placed(source, options, align, union, advance)
        stacked, gatherer = stack_frames(source, alignment, options, store, advance)
        estimate, image = _estimate(source, alignment, stacked, method), stacked.image
        if factor > 1:
            layers = source.each(gatherer.as_taken, [frame.index for frame in stacked.plan.frames])
            finer = FinerGrid(layers, stacked, fill_missing(image, np.isfinite(image)), factor, blur)
            estimate = _enlarged(estimate, source, finer, settings)
        elif denoise or prior is not None:
            estimate = denoise_stack(estimate, image, stacked.plan.rules, preset, prior)
    if getattr(frames, "ndim", 0) == 1 or (isinstance(frames, list | tuple) and np.isscalar(frames[0])):
        return replace(estimate, image=estimate.image[0], std=estimate.std[0], axes=None, origin=None)
    return estimate
