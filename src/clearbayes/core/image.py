"""An array together with what its file said about it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from clearbayes.core.description import Description, description_in, with_description


@dataclass(frozen=True, eq=False)
class Image:
    """Pixels with their axes and metadata. `read` returns one, and every task and `write` take one.

    Parameters
    ----------
    data : array
        The pixels, in the file's own units.
    axes : str, optional
        One letter per axis, such as ``"YX"``, ``"YXS"`` or ``"TZCYX"``. ``S`` is a photograph's
        colours and ``C`` is independent channels. With None, they are guessed from the shape.
    metadata : mapping
        The fields of `Description` by name, such as ``"nodata"``, ``"alpha"``, ``"mosaic"`` and
        ``"spacing"``. Other entries belong to the file formats.
    companions : tuple of Image
        Further images of the same file, such as other scenes or FITS extensions. Each is restored by itself.
    """

    data: Any
    axes: str | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)
    companions: tuple["Image", ...] = ()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.data, dtype, copy=copy)

    @property
    def description(self) -> Description:
        """What the pixels mean: their size, calibration, channels and so on."""
        return description_in(self.metadata)

    def described(self, description: Description | None = None, **changes: Any) -> "Image":
        """The same pixels under another description, or with some of its fields changed."""
        changed = replace(description or self.description, **changes)
        return replace(self, metadata=with_description(self.metadata, changed))

    def noting(self, note: str) -> "Image":
        """With a note on how its file was understood, which a task repeats in its own notes."""
        return replace(self, metadata={**self.metadata, "notes": (*self.metadata.get("notes", ()), note)})
