"""TIFF in its plain, ImageJ, OME and GeoTIFF forms."""

from clearbayes.files.tiff.reading import read
from clearbayes.files.tiff.writing import write

__all__ = ["read", "write"]
