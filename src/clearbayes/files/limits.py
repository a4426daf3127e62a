"""Refusing files that are damaged or too large, before they cost memory."""

from collections.abc import Callable

from clearbayes.core.errors import InputError
from clearbayes.core.image import Image

MAX_PIXELS = 1_000_000_000
"""The largest image in a format that must be decoded whole."""
DEFLATE_RATIO = 1032
"""No deflated stream expands more than this."""
ZERO_FILLED = "it is truncated: it ends in zeros where pixels should be, as after a failed copy."


def check_size(pixels: int) -> None:
    """Refuse an image that cannot be streamed and is past the limit."""
    if pixels > MAX_PIXELS:
        raise InputError(
            f"it has {pixels / 1e6:,.0f} megapixels, and a file of this kind is read whole, up to "
            f"{MAX_PIXELS // 10**6:,}; convert it to tiled TIFF, FITS, NPY or Zarr, which are streamed."
        )


def check_claim(needed: float, present: int) -> None:
    """Refuse a header that promises more pixels than the file's bytes could hold."""
    if needed > present:
        raise InputError(
            f"it is truncated or its header is wrong: it needs at least {needed:,.0f} bytes and has {present:,}."
        )


def refuse_animation(animated: bool) -> None:
    """Reading only the first frame would lose the others without a word."""
    if animated:
        raise InputError("it is an animation; save its frames as a TIFF stack.")


def leniently(image: Image, what: str, describe: Callable[[Image], Image]) -> Image:
    """``describe(image)``. Metadata that make no sense are no reason to refuse the pixels, so they only get a note."""
    try:
        return describe(image)
    except (ValueError, TypeError, LookupError, ArithmeticError, SyntaxError, AttributeError):
        return image.noting(f"{what} could not be understood, and was ignored")
