"""The steps that all tasks share: choosing the law, and applying a plan tile by tile."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from clearbayes.core.errors import InputError
from clearbayes.core.layout import Layout, result_type
from clearbayes.core.source import Source, is_dask
from clearbayes.core.tiling import Tile, TiledArray
from clearbayes.core.types import Floats
from clearbayes.noise import Gaussian, NoiseLaw

Option = TypeVar("Option")
Plan = Callable[..., Floats]
"""``plan(values, valid, *maps)`` restores one tile, as (colours, planes, rows, columns)."""


def choose(options: Mapping[str, Option], name: Any, what: str) -> Option:
    """Look up a named option."""
    if not isinstance(name, str) or name not in options:
        raise InputError(f"{what} is {name!r}; choose from {', '.join(options)}.")
    return options[name]


def as_law(noise: Any) -> NoiseLaw:
    """A law as it is; numbers as Gaussian sigmas."""
    return noise if isinstance(noise, NoiseLaw) else Gaussian(noise)


def channel_laws(law: NoiseLaw, layout: Layout) -> list[NoiseLaw]:
    """The law of each ``C`` channel; that of a photograph's colours stays whole."""
    channels = layout.size("C")
    if channels > 1 and law.channels == channels:
        return [law.channel(index) for index in range(channels)]
    if law.channels not in (None, layout.colours):
        raise InputError(
            f"the noise law describes {law.channels} channels and the image (axes {layout.axes}) has "
            f"{channels * layout.colours}; give one value for all, or one for each."
        )
    return [law] * channels


@dataclass(frozen=True)
class _Process:
    """A tile's way through its channel's plan. It holds no pixels, so it travels cheaply to other machines."""

    layout: Layout
    plans: Sequence[Plan]

    def __call__(self, tile: Tile, block: Any, mask: Any, *maps: Any) -> Floats:
        layout = self.layout
        arranged = (None if own is None else layout.arrange(own) for own in maps)
        result = self.plans[layout.channel_of(tile.core)](*layout.unpack(block, mask), *arranged)
        return layout.pack(result, block)[tile.inner]


def apply_plans(
    source: Source, plans: Sequence[Plan], tiles: Sequence[Tile], maps: Sequence[Any], workers: int | None
) -> Any:
    """Restore every tile: now for an array in memory, and on demand for one on disk or in Dask."""
    data, layout = source.image.data, source.layout
    inputs = data, source.mask, *maps
    result = TiledArray(layout.shape, result_type(layout.dtype), tiles, _Process(layout, plans), inputs, workers)
    if is_dask(data):
        return result.to_dask()
    return np.asarray(result) if isinstance(data, np.ndarray) else result
