"""Names for arrays in annotations."""

from typing import Any

from numpy.typing import NDArray

Floats = NDArray[Any]
"""float32 or float64; NumPy's stubs cannot follow which through arithmetic."""
