"""The path that all restorations share: fitting a plan to each channel, and applying it tile by tile."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from clearbayes.core.errors import InputError
from clearbayes.core.layout import Layout, result_type
from clearbayes.core.source import Source, is_dask
from clearbayes.core.survey import Survey, survey_of
from clearbayes.core.threads import thread_map, using_workers
from clearbayes.core.tiling import Tile, TiledArray
from clearbayes.core.types import Floats
from clearbayes.noise import NoiseLaw
from clearbayes.noise.per_channel import join_channels
from clearbayes.noise.shading import ShadingMap
from clearbayes.noise_estimation.stated import stated_law

Fitted = TypeVar("Fitted")
Plan = Callable[..., Sequence[Floats]]
"""``plan(values, valid, sigmas, tile)`` restores one tile, as (colours, planes, rows, columns); maps may follow."""


def split_map(law: NoiseLaw | None, source: Source) -> tuple[NoiseLaw | None, Any]:
    """A Gaussian law with a map becomes one sigma, and a map of multiples of it. Shading becomes such a map too."""
    if law is None:
        return None, None
    unshaded, grids = law.split_shading()
    if any(grid is not None for grid in grids):
        return unshaded, ShadingMap(grids, source.layout)
    law, multiples = law.split_map(len(source.layout.shape))
    return law, None if multiples is None else source.spread(multiples, "the sigma map")


def channel_laws(law: NoiseLaw, layout: Layout) -> list[NoiseLaw]:
    """The law of each ``C`` channel; that of a photograph's colours stays whole."""
    channels = layout.channels
    if channels > 1 and law.channels == channels:
        return [law.channel(index) for index in range(channels)]
    if law.channels not in (None, layout.colours):
        raise InputError(
            f"the noise law describes {law.channels} channels and the image (axes {layout.axes}) has "
            f"{channels * layout.colours}; give one value for all, or one for each."
        )
    return [law] * channels


def fit_channels(
    source: Source,
    given: NoiseLaw | None,
    fit: Callable[[Survey, NoiseLaw | None], tuple[NoiseLaw, Fitted]],
    workers: int | None,
) -> tuple[NoiseLaw, Sequence[Fitted], Any, list[str]]:
    """The image's law, each channel's plan, the map of sigmas or None, and the notes so far.

    ``fit(survey, law)`` returns one channel's law and plan. It is passed None where it must find the law.
    """
    stated = None if given else stated_law(source)
    plain, sigmas = split_map(given := given or stated, source)
    known = None if plain is None else channel_laws(plain, source.layout)

    def fit_channel(channel: int) -> tuple[NoiseLaw, Fitted]:
        return fit(survey_of(source, channel, sigmas), None if known is None else known[channel])

    with using_workers(workers, math.prod(source.layout.shape)):
        laws, plans = zip(*thread_map(fit_channel, range(source.layout.channels)), strict=True)
    law = given or join_channels(laws)
    sigmas = sigmas if given or stated else split_map(law, source)[1]
    found = (
        [f"took the noise from {source.image.metadata.get('errors_name')}"]
        if stated
        else []
        if given
        else [f"found {law}"]
    )
    return law, plans, sigmas, [*source.notes, *found]


@dataclass(frozen=True)
class _Process:
    """A tile's way through its channel's plan. It holds no pixels, so it travels cheaply to other machines."""

    layout: Layout
    plans: Sequence[Plan]
    dtype: np.dtype

    def __call__(self, tile: Tile, block: Any, mask: Any, sigmas: Any) -> Floats:
        layout = self.layout
        sigmas = None if sigmas is None else layout.arrange(sigmas)
        outputs = self.plans[layout.channel_of(tile.core)](*layout.unpack(block, mask), sigmas, tile)
        for axis, zoom in enumerate(tile.zooms or ()):  # alpha is enlarged by repeating it
            block = block.repeat(zoom, axis) if zoom > 1 else block
        result = layout.pack(outputs[0], block)[tile.inner]
        if self.dtype.names is None:
            return result
        fields = np.empty(result.shape, self.dtype)
        for index, name in enumerate(self.dtype.names):
            fields[name] = layout.pack(outputs[index], np.zeros(block.shape, bool))[tile.inner] if index else result
        return fields


def apply_plans(
    source: Source,
    plans: Sequence[Plan],
    tiles: Sequence[Tile],
    sigmas: Any,
    workers: int | None,
    *,
    with_std: bool,
    weighed: int = 0,
    zoom: int = 1,
) -> tuple[Any, Any, list[Any]]:
    """The image, its error map or None, and `weighed` maps of weights: now for an array in memory, else on demand."""
    data, layout = source.image.data, source.layout
    zooms = layout.zooms(zoom)
    shape, dtype = tuple(np.multiply(layout.shape, zooms).tolist()), result_type(layout.dtype)
    fields = [
        ("image", dtype),
        *[("std", dtype)] * with_std,
        *((f"weight {index}", np.float16) for index in range(weighed)),
    ]
    dtype = np.dtype(fields) if len(fields) > 1 else dtype
    result: Any = TiledArray(
        shape,
        dtype,
        [tile.zoomed(zooms) for tile in tiles],
        _Process(layout, plans, dtype),
        (data, source.mask, sigmas),
        workers,
    )
    in_memory = isinstance(data, np.ndarray)
    result = np.asarray(result) if in_memory else result.to_dask() if is_dask(data) else result
    image, *rest = [result[name].copy() if in_memory else result[name] for name in dtype.names or ()] or [result]
    return image, rest[0] if with_std else None, rest[with_std:]
