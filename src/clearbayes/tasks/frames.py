"""Separate frames, such as the files of a folder, as one series; and each frame's part of the result."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from clearbayes.core.errors import InputError
from clearbayes.core.image import Image
from clearbayes.core.layout import guess_axes
from clearbayes.core.source import Source, as_array, as_image
from clearbayes.noise import Gaussian
from clearbayes.tasks.estimate import Estimate, Origin
from clearbayes.tasks.metadata import carried_metadata


def _pixels(image: Image, first: Image, name: str) -> Any:
    """A frame's array, masked where its own marker of missing pixels is not the first frame's."""
    array, nodata = as_array(image.data, name), image.description.nodata
    if array.shape != np.shape(first.data):
        raise InputError(f"{name} has the shape {array.shape} and the first {np.shape(first.data)}; they must agree.")
    if not image.description.has_scale_of(first.description):
        raise InputError(f"{name} has another scale or offset than the first; save all frames in the same units.")
    return array if nodata in (None, first.description.nodata) else np.ma.masked_equal(array[...], nodata)


def joined(frames: Sequence[Any], axes: str | None) -> Image:
    """The frames along a new first axis, with the first one's metadata. `axes` may name one frame's axes, or all."""
    images = [as_image(frame) for frame in frames]
    arrays = [_pixels(image, images[0], f"frame {index}") for index, image in enumerate(images)]
    named = (axes or images[0].axes or guess_axes(arrays[0].shape)).upper()
    data = np.ma.stack(arrays) if any(map(np.ma.isMaskedArray, arrays)) else np.stack(arrays)
    metadata = {key: value for key, value in images[0].metadata.items() if key not in ("errors", "std")}
    if all("errors" in image.metadata for image in images):
        metadata["errors"] = np.stack([image.metadata["errors"] for image in images])
    return Image(data, named if len(named) == data.ndim else "T" + named, metadata, images[0].companions)


def frame_of(estimate: Estimate, index: int, frame: Image, mask: Any = None) -> Estimate:
    """One frame's part of the result for `joined` frames, with that frame's metadata."""
    source, noise = Source.of(frame, (estimate.axes or "")[1:], mask), estimate.noise
    if isinstance(noise, Gaussian) and np.ndim(noise.sigma) == estimate.image.ndim:
        sigmas = np.broadcast_to(noise.sigma, (len(estimate.image), *np.shape(noise.sigma)[1:]))[index]
        noise = Gaussian(sigmas.item() if sigmas.size == 1 else sigmas)
    return replace(
        estimate,
        image=estimate.image[index],
        noise=noise,
        std=None if estimate.std is None else estimate.std[index],
        notes=tuple(note.replace(f"found {estimate.noise}", f"found {noise}") for note in estimate.notes),
        axes=source.layout.axes,
        metadata=carried_metadata(source, estimate.metadata["history"]),
        origin=Origin(source.image, source.mask),
    )
