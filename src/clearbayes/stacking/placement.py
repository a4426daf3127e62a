"""Where each pixel of the stack's grid lies in one frame."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from clearbayes.core.types import Floats
from clearbayes.kernels.placing import noise_shares, sample_linear, sample_nearest, spread_mesh
from clearbayes.kernels.resampling import PHASES, TAPS
from clearbayes.registration.interpolation import grid
from clearbayes.registration.motion import Motion, centre_of
from clearbayes.stacking.boxes import Box, grown, overlap, sides, whole
from clearbayes.stacking.projection import Projection

Places = tuple[Floats, Floats]
"""Rows and columns, as float32."""
_MESH_OCTAVES = 5
_HALF_WAY = np.sum(TAPS[PHASES // 2] ** 2)
_ANYWHERE = np.random.default_rng(0).random((2, 256))
_FINER = 1.3  # a frame whose pixels are so many times smaller than the grid's is smoothed before it is sampled


def sample_at(plane: Floats, places: Places, *, linear: bool = False) -> Floats:
    """A plane's nearest value to each place, or its bilinear one."""
    plane, out = np.require(plane, np.float32, ("C", "W")), np.empty(places[0].shape, np.float32)
    (sample_linear if linear else sample_nearest)(plane, places[0].ravel(), places[1].ravel(), out.reshape(-1))
    return out


def _noise_kept(places: Places) -> Floats:
    out = np.empty(places[0].shape, np.float32)
    noise_shares(_HALF_WAY, places[0].ravel(), places[1].ravel(), out.reshape(-1))
    return out


@dataclass(frozen=True, eq=False)
class Placement:
    """The grid's place z lies at ``projection(motion(z + origin))`` in a frame whose planes have this `shape`.

    `origin` is where the grid starts, in the first frame. `motion` was found from the data, and `projection` from
    the frames' coordinates.
    """

    motion: Motion
    shape: tuple[int, ...]
    projection: Projection | None = None
    origin: complex = 0

    @cached_property
    def _flow(self) -> tuple[Floats, int]:
        """The local motion on a grid that is fine enough to interpolate linearly, and that grid's octaves."""
        assert self.motion.flow is not None
        octaves = max(self.motion.flow_octaves - 2, 0)
        lines = (range(side << (self.motion.flow_octaves - octaves)) for side in self.motion.flow.shape)
        return self.motion.flow_over(*lines, octaves), octaves  # type: ignore[call-arg,arg-type]

    def _flow_at(self, places: Floats) -> Any:
        if self.motion.flow is None:
            return 0
        flow, octaves = self._flow
        cells = (places + 0.5 + 0.5j) / 2**octaves - 0.5 - 0.5j
        at = np.array(cells.imag, np.float32), np.array(cells.real, np.float32)
        return sample_at(flow.real, at, linear=True) + 1j * sample_at(flow.imag, at, linear=True)

    def __call__(self, places: Any) -> Floats:
        """Places of the grid, ``column + 1j * row``, in the frame."""
        places = np.asarray(places) + self.origin
        moved = self.motion(places) + self._flow_at(places)
        return moved if self.projection is None else self.projection.forward(moved)

    def back(self, places: Any) -> Floats:
        """Places of the frame, on the grid."""
        motion, places = self.motion, places if self.projection is None else self.projection.back(places)
        rigid = motion.centre + (np.asarray(places) - motion.centre - motion.shift) / motion.turn
        return rigid - self._flow_at(rigid - self._flow_at(rigid) / motion.turn) / motion.turn - self.origin

    @cached_property
    def shift(self) -> complex | None:
        """What is added to each place, if that is all that happens."""
        plain = self.projection is None and self.motion.turn == 1 and self.motion.flow is None
        return complex(self.motion.shift + self.origin) if plain else None

    @property
    def is_exact(self) -> bool:
        """Whether the frame's pixels fall on the grid's, and so need no resampling."""
        return self.shift is not None and self.shift.real.is_integer() and self.shift.imag.is_integer()

    @cached_property
    def steps(self) -> tuple[complex, complex]:
        """What a step across, and one down, become in the middle of the frame, apart from local motion."""
        turn = complex(self.motion.turn)
        if self.projection is None:
            return turn, 1j * turn
        middle, across, down = self.projection.forward(
            self.projection.back(centre_of(self.shape)) + np.array([0, turn, 1j * turn])
        )
        return across - middle, down - middle

    @property
    def pixel_area(self) -> float:
        """How many of the frame's pixels make one of the grid's."""
        return abs((self.steps[0].conjugate() * self.steps[1]).imag)

    @property
    def smoothing(self) -> float:
        """The variance, in the frame's pixels squared, of the blur that keeps a finer frame from aliasing."""
        return (self.pixel_area - 1) / 6 if self.pixel_area > _FINER**2 else 0.0

    @cached_property
    def box(self) -> Box:
        """The pixels of the grid, or beyond it, that the frame can cover."""
        rows, columns = (np.linspace(-0.5, side - 0.5, 9) for side in self.shape)
        outline = self.back(np.add.outer(1j * rows, columns))
        down, across = (
            range(math.ceil(line.min()), math.floor(line.max()) + 1) for line in (outline.imag, outline.real)
        )
        return grown((down, across), 0 if self.motion.flow is None else 4)

    @cached_property
    def _mesh(self) -> tuple[Floats, Floats, int]:
        """Rows and columns in the frame of nodes that start at the box's corner, and the octaves between nodes."""
        octaves = _MESH_OCTAVES if self.motion.flow is None else min(max(self._flow[1], 1), _MESH_OCTAVES)
        rows, columns = (np.arange(lines.start, lines.stop + (2 << octaves), 1 << octaves) for lines in self.box)
        nodes = self(np.add.outer(1j * rows, columns))
        return nodes.imag.astype(np.float32), nodes.real.astype(np.float32), octaves

    def site_shift(self, site: complex) -> complex:
        """How much further a plane moves that sits at `site` in the cells of a colour mosaic."""
        return self.steps[0] * site.real + self.steps[1] * site.imag - site

    def places(self, box: Box, offset: complex = 0) -> Places:
        """Where each pixel of a box lies in the frame, plus `offset`."""
        out = np.empty((2, *sides(box)), np.float32)
        if self.shift is not None:
            out[0] = (np.arange(box[0].start, box[0].stop) + (self.shift + offset).imag).astype(np.float32)[:, None]
            out[1] = (np.arange(box[1].start, box[1].stop) + (self.shift + offset).real).astype(np.float32)
            return out[0], out[1]
        *meshes, octaves = self._mesh
        corner = box[0].start - self.box[0].start, box[1].start - self.box[1].start
        for mesh, extra, lines in zip(meshes, (offset.imag, offset.real), out, strict=True):
            spread_mesh(mesh + np.float32(extra) if extra else mesh, octaves, *corner, lines)
        return out[0], out[1]

    def noise_kept(self, places: Places | None = None) -> Any:
        """The share of white noise's variance that resampling leaves at these places of the frame, or on average."""
        if self.smoothing:  # a Gaussian of variance v averages 4 pi v pixels
            return min(1 / (4 * math.pi * self.smoothing), 0.8)
        return self._mean_noise_kept if places is None or self.shift is not None else _noise_kept(places)

    @cached_property
    def _mean_noise_kept(self) -> float:
        rows, columns = (
            lines.start + np.floor(share * len(lines)) for lines, share in zip(self.box, _ANYWHERE, strict=True)
        )
        places = self(columns + 1j * rows)
        return float(_noise_kept((places.imag.astype(np.float32), places.real.astype(np.float32))).mean())

    def source(self, box: Box, margin: int) -> Box:
        """The part of the frame that sees a box of the grid, with a margin."""
        outline = self(np.add.outer(1j * np.linspace(box[0][0], box[0][-1], 5), np.linspace(box[1][0], box[1][-1], 5)))
        margin += 0 if self.motion.flow is None else math.ceil(2 * abs(self.motion.flow).max())
        rows, columns = (
            range(math.floor(line.min()), math.ceil(line.max()) + 1) for line in (outline.imag, outline.real)
        )
        return overlap(grown((rows, columns), margin), whole(self.shape))

    def pixels_over(self, box: Box) -> tuple[Box, Floats]:
        """The part of the frame that sees a box of the grid, and where its pixels lie on the grid."""
        part = self.source(box, 2)
        return part, self.back(grid(*part)) if all(part) else np.empty((0, 0), complex)
