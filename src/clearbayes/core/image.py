"""An array together with what its file said about it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class Image:
    """Pixels, their axes, and what must survive a trip from file to file.

    Parameters
    ----------
    data : array
        The pixels, in the file's own units.
    axes : str, optional
        One letter per axis, such as ``"YX"``, ``"YXS"`` or ``"TZCYX"``. ``S`` is a photograph's
        colours and ``C`` is independent channels. None leaves them to be guessed from the shape.
    metadata : mapping
        Tasks read three keys: ``"alpha"``, the number of trailing ``S`` samples to pass through;
        ``"nodata"``, the value of missing pixels; and ``"mosaic"``, the (rows, columns) period of
        a colour filter array. The rest belongs to the file formats.
    companions : tuple of Image
        Further images of the same file, such as FITS extensions. Each is restored by itself.
    """

    data: Any
    axes: str | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)
    companions: tuple["Image", ...] = ()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.data, dtype, copy=copy)
