"""From whatever the user passes as frames, to a sequence of single frames."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from clearbayes.core.errors import InputError
from clearbayes.core.image import Image
from clearbayes.core.source import as_array, as_image


class _Pages(Sequence[Any]):
    """The frames along one axis of an image."""

    def __init__(self, image: Image, axis: int) -> None:
        self._image, self._axis = image, axis
        self.whole = None if axis else image.data

    def __len__(self) -> int:
        return self._image.data.shape[self._axis]

    def __getitem__(self, index: Any) -> Any:
        image, axes = self._image, self._image.axes
        page = image.data[(slice(None),) * self._axis + (index,)]
        metadata = dict(image.metadata)
        if "errors" in metadata:
            metadata["errors"] = metadata["errors"][(slice(None),) * self._axis + (index,)]
        axes = axes and axes[: self._axis] + axes[self._axis + 1 :]
        return replace(image, data=page if page.ndim else page[None], axes=axes, metadata=metadata)


def split_frames(frames: Any, axes: str | None) -> tuple[Sequence[Any], str | None]:
    """A sequence of frames, and the axes of each. `axes` may name those of one frame, or of all."""
    if not (isinstance(frames, Image) or hasattr(frames, "shape")):
        if isinstance(frames, str) or not isinstance(frames, Iterable):
            raise InputError("frames must be an array with frames on its first axis, or a sequence of images.")
        frames = frames if isinstance(frames, Sequence) else list(frames)
        if not (len(frames) and np.isscalar(frames[0])) or isinstance(frames[0], str):
            return frames, axes
    image = as_image(frames)
    data = as_array(image.data, "frames")
    whole = axes.upper() if axes and len(axes) == data.ndim else None if axes else image.axes
    candidates = [letter for letter in "TIQZ" + (whole or "") if letter in (whole or "") and letter not in "YXSC"]
    if whole and not candidates:
        if whole[0] not in "CS":  # libraries save three frames as colour planes unless they are told otherwise
            return [image], axes
        candidates = [whole[0]]
    image = replace(image, data=data, axes=whole)
    return (_Pages(image, whole.index(candidates[0])), None) if whole else (_Pages(image, 0), axes)
