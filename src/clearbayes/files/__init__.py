"""Reading and writing image files, with their axes and metadata."""

from clearbayes.files.access import read, write

__all__ = ["read", "write"]
