"""Zarr arrays, xarray's datasets, and OME-Zarr images."""

from clearbayes.files.zarr.reading import read
from clearbayes.files.zarr.writing import check_replaceable, write

__all__ = ["check_replaceable", "read", "write"]
