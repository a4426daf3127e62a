"""FITS, plain, gzipped or tile-compressed. Every science image is restored; all else is carried over."""

from clearbayes.files.fits.reading import read
from clearbayes.files.fits.writing import write

__all__ = ["read", "write"]
