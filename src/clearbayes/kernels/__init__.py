"""All Numba code."""
