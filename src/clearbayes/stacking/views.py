"""The stored frames as views of one plane, in the first frame's units."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from clearbayes.core.filters import smooth
from clearbayes.core.types import Floats
from clearbayes.stacking.background import Background
from clearbayes.stacking.boxes import Box, area, overlap, sides
from clearbayes.stacking.gathering import NEAR_CEILING, StoredFrame
from clearbayes.stacking.placement import sample_at

_DEEPER = 1.25  # a frame with this much more range replaces another where that is saturated


@dataclass(frozen=True, eq=False)
class Views:
    """Frame i holds ``gains[i] * x + backgrounds[i]`` in this `plane`. `flat` is the sensor's, as float32."""

    frames: Sequence[StoredFrame]
    plane: int
    gains: Floats
    backgrounds: Sequence[Background]
    flat: Floats | None

    @cached_property
    def offsets(self) -> Floats:
        """The level of each background."""
        return np.array([background.level for background in self.backgrounds])

    @cached_property
    def _ceilings(self) -> tuple[Floats, Floats]:
        """The calibrated value from which each frame is saturated, and the same in the first frame's units."""
        highest, stated = np.array([(frame.info.highest, frame.info.ceiling) for frame in self.frames]).T
        common = stated[np.isfinite(stated)].max(initial=0)  # a frame that never reached it has it too
        raw = np.where(np.isinf(stated) & (highest <= common) & (common > 0), common, stated)
        ceilings = NEAR_CEILING * (raw - [frame.dark_levels[self.plane] for frame in self.frames])
        ceilings *= [frame.flux_scale for frame in self.frames]
        return ceilings, (ceilings - self.offsets) / self.gains

    @cached_property
    def saturates_early(self) -> Any:
        """Whether each frame saturates well before another does, as the long exposures of a bracket do."""
        reach = self._ceilings[1]
        return (self.gains > _DEEPER * self.gains.min()) & (_DEEPER * reach < reach.max())

    @property
    def highest_measurable(self) -> float:
        """The value, in the first frame's units, from which every frame is saturated."""
        return float(self._ceilings[1].max())

    def covering(self, box: Box) -> list[int]:
        """The frames that may have values in a box."""
        return [slot for slot, frame in enumerate(self.frames) if area(overlap(frame.values.box, box))]

    def _saturated(self, slot: int, box: Box, values: Floats) -> Any:
        """With their neighbours, into which resampling spreads them."""
        response = 1 if self.flat is None else sample_at(self.flat, self.frames[slot].placement.places(box))
        return smooth((values * response >= self._ceilings[0][slot]).astype(np.float32)) > 0

    def read(self, box: Box, slots: Sequence[int]) -> Floats:
        """(frames, rows, columns), with NaN where values are missing, or saturated while another frame's are not."""
        views, saturated = np.empty((len(slots), *sides(box)), self.frames[0].values.dtype), {}
        for at, (slot, view) in enumerate(zip(slots, views, strict=True)):
            self.frames[slot].values.read(self.plane, box, view)
            if self.saturates_early[slot]:
                saturated[at] = self._saturated(slot, box, view)
            if self.backgrounds[slot].coefficients.any():
                view -= self.backgrounds[slot].over(box, view.dtype)
            if self.gains[slot] != 1:
                view *= float(1 / self.gains[slot])
        if any(part.any() for part in saturated.values()):
            covered = np.zeros(sides(box), bool)
            for at in np.argsort(-self._ceilings[1][slots], kind="stable"):
                views[at][saturated.get(at, False) & covered] = np.nan
                covered |= np.isfinite(views[at])
        return views

    def matched(self, slot: int, values: Floats, places: Floats) -> Floats:
        """A frame's own pixels, which lie at these places of the grid."""
        values, background = values * self.frames[slot].flux_scale, self.backgrounds[slot]
        values = np.where(values < self._ceilings[0][slot], values, np.nan) if self.saturates_early[slot] else values
        offsets = background.at(places.imag, places.real) if background.coefficients.size > 1 else background.level
        return (values - offsets) / float(self.gains[slot])

    def sampled(self, rows: Floats, columns: Floats) -> Floats:
        """The same for the pixels that were sampled, as (frames, pixels)."""
        values = np.array([frame.samples[self.plane] for frame in self.frames], np.float64)
        values[self.saturates_early[:, None] & (values >= 0.9 * self._ceilings[0][:, None])] = np.nan
        return (values - [background.at(rows, columns) for background in self.backgrounds]) / self.gains[:, None]
