"""Blind estimation: from an image, or from several views of it, to its noise law."""
