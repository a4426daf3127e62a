"""Between napari's layers and our images."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import clearbayes as cb
from clearbayes.core.description import spacings
from clearbayes.core.errors import InputError
from clearbayes.core.labelled import letters_for
from clearbayes.core.layout import Index, centred

LayerData = tuple[Any, dict[str, Any], str]
"""napari's (data, options, kind) for a new layer."""
_PREVIEW_SIDE, _PREVIEW_PLANES = 512, 4
_KEY = "clearbayes"  # under which a layer's metadata hold our image's


def axes_of(layer: Any) -> str:
    """By the layer's own labels, or else in napari's order, in which the last two axes are the screen's."""
    return (letters_for(layer.axis_labels) or "ABDEFGTZYX"[-layer.ndim :]) + "S" * layer.rgb


def image_of(layer: Any, axes: str, part: Index | None = None) -> cb.Image:
    """The layer's finest level, or a `part` of it, with its scale as the pixel size."""
    data = layer.data[0] if layer.multiscale else layer.data
    if len(axes) != data.ndim:
        raise InputError(f"axes is {axes!r} for the shape {data.shape}; give one letter per axis, as in ZYX.")
    if axes.endswith("S") != layer.rgb:
        raise InputError(f"axes is {axes!r}; it ends in S for an RGB layer, and for no other.")
    steps = spacings(dict(zip(axes, zip(layer.scale, map(str, layer.units), strict=True), strict=False)))
    image = cb.Image(data if part is None else data[part], axes, layer.metadata.get(_KEY, {}))
    stated = {letter: step for letter, step in steps.items() if step != cb.Spacing(1)}
    return image.described(spacing=stated, alpha=int(layer.rgb and data.shape[-1] == 4))


def visible_part(layer: Any, viewer: Any, axes: str, *, all_frames: bool) -> Index:
    """What is on the screen, at most its middle; and a few planes around the one shown, which help it."""
    shape = (layer.data[0] if layer.multiscale else layer.data).shape
    shown = [axis - viewer.dims.ndim + layer.ndim for axis in viewer.dims.displayed if viewer.dims.ndisplay == 2]
    corners = layer.corner_pixels * (layer.downsample_factors[layer.data_level] if layer.multiscale else 1)
    here, part = np.round(layer.world_to_data(viewer.dims.point)).astype(int), []
    for axis, (letter, side) in enumerate(zip(axes[: layer.ndim], shape, strict=False)):
        start, stop = (int(corners[0, axis]), int(corners[1, axis]) + 1) if axis in shown else (0, side)
        if axis in shown or letter in "YX":
            middle = centred(stop - start, _PREVIEW_SIDE, 2)
            start, stop = start + middle.start, start + middle.stop
        elif letter != "C" and not all_frames:
            at = int(np.clip(here[axis], 0, side - 1))
            start, stop = at - _PREVIEW_PLANES, at + _PREVIEW_PLANES + 1
        part.append(slice(max(start, 0), min(stop, side)))
    if any(piece.stop - piece.start < min(side, 2) for piece, side in zip(part, shape, strict=False)):
        raise InputError("the layer is not on the screen; bring it into view to preview it.")
    return tuple(part)


def _grey(values: Any, axes: str, alpha: int) -> Any:
    return values[..., : values.shape[-1] - alpha].mean(axis=-1) if axes.endswith("S") else values


def results(estimate: cb.Estimate, given: cb.Image, layer: Any, part: Index | None, name: str) -> Iterator[LayerData]:
    """What was removed, the error map and the result, placed over the `layer` that `given` came from."""
    axes, alpha = str(estimate.axes), given.description.alpha
    kept = [str(given.axes).index(letter) for letter in axes.removesuffix("S" if layer.rgb else "")]
    corner = np.array([0] * layer.ndim if part is None else [piece.start for piece in part])
    origin = np.array(layer.data_to_world(corner))
    steps = np.transpose([layer.data_to_world(corner + unit) - origin for unit in np.eye(layer.ndim)])[
        np.ix_(kept, kept)
    ]
    scale = np.array(layer.scale)[kept]
    place: dict[str, Any] = {"scale": scale, "translate": origin[kept]}
    if not np.allclose(steps, np.diag(scale)):  # turned, sheared or under an affine map
        place = {"scale": scale, "affine": np.block([[steps / scale, origin[kept, None]], [0 * scale, 1]])}
    place |= {"units": [layer.units[at] for at in kept], "axis_labels": [layer.axis_labels[at] for at in kept]}
    aside = place | {"visible": False, "rgb": False}
    if estimate.origin is not None and estimate.origin.observed.data.shape == estimate.image.shape:
        removed = _grey(estimate.origin.observed.data - estimate.image, axes, alpha)
        yield removed, aside | {"name": f"{name}, removed"}, "image"
    if estimate.std is not None:
        yield _grey(estimate.std, axes, alpha), aside | {"name": f"{name}, error", "colormap": "viridis"}, "image"
    look = {
        "rgb": layer.rgb,
        "colormap": layer.colormap,
        "contrast_limits": layer.contrast_limits,
        "gamma": layer.gamma,
    }
    image = estimate.image
    if layer.rgb and given.data.dtype.kind == "u":  # napari shows float colours only from 0 to 1
        image = np.nan_to_num(image).round().clip(0, np.iinfo(given.data.dtype).max).astype(given.data.dtype)
    yield image, place | look | {"name": name, "metadata": {_KEY: estimate.metadata}}, "image"


def _opened(path: str) -> list[LayerData]:
    layers, first = [], cb.read(path)
    for image in (first, *first.companions):
        axes, spacing = str(image.axes), image.description.spacing
        is_rgb = axes.endswith("S") and image.data.shape[-1] in (3, 4)
        steps = [spacing.get(letter, cb.Spacing(1)) for letter in axes[: len(axes) - is_rgb]]
        options = {"rgb": is_rgb, "axis_labels": list(axes[: len(steps)]), "metadata": {_KEY: image.metadata}}
        options |= {
            "scale": [step.size for step in steps],
            "units": [step.unit if step.kind else "pixel" for step in steps],
        }
        layers.append((image.data, options | ({"name": name} if (name := image.metadata.get("name")) else {}), "image"))
    return layers


def reader_for(path: str | list[str]) -> Callable[[str], list[LayerData]] | None:
    """napari's hook for opening one file, with its axes, scale and optics."""
    return _opened if isinstance(path, str) else None
