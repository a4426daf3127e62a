"""Correcting the motion of a series."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clearbayes.core.errors import InputError, choose
from clearbayes.core.layout import Layout, guess_axes
from clearbayes.core.source import Source, as_array, as_image
from clearbayes.core.survey import survey_of
from clearbayes.core.threads import using_workers
from clearbayes.core.tiling import TILE_SAMPLES, Tile, cut
from clearbayes.core.types import Floats
from clearbayes.estimators.series.grouping import regrouped
from clearbayes.estimators.series.registering import series_motions
from clearbayes.estimators.tiled import apply_plans
from clearbayes.noise.per_channel import join_channels
from clearbayes.noise_estimation.fit_law import estimate_law
from clearbayes.registration.motion import Motion
from clearbayes.tasks.estimate import Estimate
from clearbayes.tasks.frames import joined
from clearbayes.tasks.metadata import carried_metadata, notes_on_scenes

_WINDOWS = 2  # the noise is only reported, and a full estimate would take longer than aligning


@dataclass(frozen=True, eq=False)
class AlignDetails:
    """The motion that was found in each frame, relative to the first.

    Parameters
    ----------
    shifts : ndarray
        As (frames, 2): the pixels by which the scene had moved down and to the right, at the frame's centre.
    rotations : ndarray
        In degrees, clockwise as the picture is shown.
    scales : ndarray
        The scene's size over that in the first frame.
    """

    shifts: Floats = field(repr=False)
    rotations: Floats = field(repr=False)
    scales: Floats = field(repr=False)


@dataclass(frozen=True, eq=False)
class _Warp:
    """Moves the frames of a tile, which lie along this `axis` of the user's array."""

    motions: Sequence[Motion]
    axis: int

    def __call__(self, values: Floats, valid: NDArray[np.bool_], sigmas: None, tile: Tile) -> list[Floats]:
        values, motions = np.where(valid, values, np.nan), self.motions[tile.core[self.axis]]
        return [np.array([list(map(Motion.warp, motions, colour)) for colour in values])]


def _series(frames: Any, axes: str | None, mask: Any) -> Source:
    """The input, with its frames as the planes."""
    if isinstance(frames, Sequence) and not isinstance(frames, str) and len(frames):
        frames, axes = joined(frames, axes), None
    image = as_image(frames)
    shape = as_array(image.data, "frames").shape
    axes = axes or image.axes or ("T" + guess_axes(shape[1:]) if 2 < len(shape) < 5 else None)
    source = regrouped(Source.of(image, axes, mask), along="T")
    if source.layout.roles[1] is None or source.layout.roles[2] is None:
        raise InputError(
            f"the image (axes {source.layout.axes}, shape {shape}) is no series of pictures; "
            "pass at least two frames, with axes such as 'TYX'."
        )
    return source


def _whole_frames(layout: Layout) -> list[Tile]:
    count, rows, columns = layout.extent
    batches = cut(count, max(TILE_SAMPLES // (rows * columns * layout.colours), 1), 0, 1)
    boxes = (
        layout.within(unit, (at, slice(0, rows), slice(0, columns))) for unit in layout.units() for at, _ in batches
    )
    return [Tile(box, box) for box in boxes]


def align(
    frames: Any, *, motion: str = "rigid", axes: str | None = None, mask: Any = None, workers: int | None = None
) -> Estimate:
    """Move every frame of a series onto the first one's grid.

    Shifts are measured against the mean of many frames, which works even if one frame is too noisy to show the scene.
    All channels and slices of a time point move together, within their planes.

    Parameters
    ----------
    frames : array_like, Image, or sequence of them
        The frames lie along ``T``, or else along ``Z`` or another axis; those of a bare array along its first.
    motion : {"shift", "rigid", "flexible"}
        ``shift`` corrects shifts only, and ``rigid`` also rotation. ``flexible`` also corrects scale and local motion,
        and so undoes a specimen's own movement too.
    axes, mask, workers
        As in `denoise`.

    Returns
    -------
    Estimate
        The series in its own units and layout, with NaN where a frame did not see the scene. It is lazy if the
        input was. ``.details`` holds the ``shifts``, ``rotations`` and ``scales``; ``.noise`` is the white part
        of the input's.
    """
    kind = choose({name: name for name in ("shift", "rigid", "flexible")}, motion, "motion")
    source = _series(frames, axes, mask)
    layout, axis = source.layout, source.layout.roles[1] or 0
    with using_workers(workers, math.prod(layout.shape)):
        motions = series_motions(source, kind)
        surveys = (survey_of(source, channel, windows=_WINDOWS) for channel in range(layout.channels))
        laws = [estimate_law(survey, may_correlate=False) for survey in surveys]
    shifts = np.array([(found.shift.imag, found.shift.real) for found in motions]) * layout.mosaic
    turns = np.array([found.turn for found in motions], complex)
    details = AlignDetails(shifts, np.angle(turns, deg=True), abs(turns))
    plans = [_Warp(motions, axis)] * layout.channels
    image, *_ = apply_plans(source, plans, _whole_frames(layout), None, workers, with_std=False)
    turned = f", turned by up to {abs(details.rotations).max():.2g} degrees" * bool(details.rotations.any())
    moved = f"moved by up to {np.hypot(*shifts.T).max():.1f} pixels{turned}"
    note = "found no motion" if all(found.is_still for found in motions) else moved
    return Estimate(
        image,
        join_channels(laws),
        notes=(
            *source.notes,
            f"aligned {len(motions)} frames along {layout.axes[axis]}",
            note,
            *notes_on_scenes(source.image, "aligned"),
        ),
        details=details,
        axes=layout.axes,
        metadata=carried_metadata(source, f"aligned ({kind})"),
    )
