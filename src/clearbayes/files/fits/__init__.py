"""FITS, plain, gzipped or tile-compressed. Every science image is restored; all else is carried over."""

from clearbayes.files.fits.reading import adds_error_map, has_error_map, read
from clearbayes.files.fits.writing import write

__all__ = ["adds_error_map", "has_error_map", "read", "write"]
