"""Which images of a FITS file are measurements. The others are flags, errors and models, and stay as they are."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
from astropy.io import fits
from numpy.typing import NDArray

from clearbayes.core.layout import centred

Role = Literal["science", "errors", "other"]
_ROLE_CARDS = "HDUCLAS2", "EXTTYPE", "PRODTYPE", "EXTNAME"
_WORD = "(?<![A-Z])(?:{})(?:MAP)?(?![A-Z])".format
_LAST_WORD = "(?<![A-Z])(?:{})(?:MAP)?$".format  # of those that also begin the names of objects and quantities
_ERRORS = re.compile(
    "UNCERT|VARIANCE|INVVAR|WEIGHT|WTMAP|STDDEV|ERRORS?$|(?:FLUX|SCI|DATA)(?:ERR|VAR)|"
    f"{_WORD('ERRS?|ERROR|UNC|I?VAR|STD|RMS|WHT|WGT|R?D?NOISE')}|{_LAST_WORD('SIG|SIGMA|STAT')}"
)
_OTHER = re.compile(
    "MASK|FLAG|QUALITY|SEGM|APERTURE|PSF|KERNEL|WAVELENGTH|COVERAGE|WCSDVARR|D2IMARR|DQ(?![A-Z])|"
    f"{_WORD('FLG|MSK|BPM|QUAL|SEG|CTX|BKG|BACKGROUND')}|"
    f"{_LAST_WORD('CON|SAMP|TIME|COUNT|AREA|WAVE|MODEL|SKY|DARK|FLAT|BIAS|EXP|EXPOSURE')}"
)
_SCIENCE = re.compile(r"(SCI(ENCE)?|IM(AGE|G)?|DATA|FLUX|CCD|CHIP|AMP|DET)[\W_]*\d*")
_WINDOW = 256
_LEAST_SHARE = 1 / 16  # of the main image's pixels; smaller ones are stamps and previews


@dataclass(frozen=True)
class Candidate:
    """An image of the file. `data` can be sliced."""

    header: fits.Header
    data: Any

    @property
    def name(self) -> str:
        """Its EXTNAME, in capitals."""
        return str(self.header.get("EXTNAME", "")).strip().upper()

    @property
    def is_float(self) -> bool:
        """Whether its values have fractions."""
        return self.header["BITPIX"] < 0 or self.header.get("BSCALE", 1) != 1

    @cached_property
    def steps(self) -> NDArray[np.float64]:
        """Differences along the rows, in the middle of the image."""
        shape = self.data.shape
        window = tuple(centred(side, _WINDOW if axis >= len(shape) - 2 else 1) for axis, side in enumerate(shape))
        with np.errstate(all="ignore"):
            return np.diff(np.asarray(self.data[window], np.float64))


def stated_words(image: Candidate) -> str:
    """The cards that pipelines use for an extension's role, and its name."""
    return " ".join(str(image.header.get(key, "")) for key in _ROLE_CARDS).strip().upper()


def _stated(image: Candidate) -> Role | None:
    """What its header says."""
    words = stated_words(image)
    if _ERRORS.search(words) or "UTYPE" in image.header:  # the last is how astropy names an uncertainty
        return "errors"
    return "other" if _OTHER.search(words) else None


def _has_noise(image: Candidate) -> bool:
    """Flags and labels are mostly equal to their neighbours, and a model's slope hardly changes between pixels.

    Under noise the second differences are larger than the first: the square root of 3 times, if it is white.
    """
    with np.errstate(all="ignore"):
        first, second = (abs(part[np.isfinite(part)]) for part in (image.steps, np.diff(image.steps)))
    return bool(second.size and 0 < np.median(first) < 2 * np.median(second))


def _follows(image: Candidate, science: Candidate) -> bool:
    """Whether it rises and falls with every pixel of the other's noise, as an error computed from the counts does."""
    if image.data.shape != science.data.shape:
        return False
    agreement = np.nan_to_num(np.sign(image.steps) * np.sign(science.steps))
    return bool(abs(agreement.sum()) > 0.95 * np.count_nonzero(agreement) > 0)


def _inferred(image: Candidate, science: Sequence[Candidate]) -> Role:
    """For an extension whose header does not say: it is a measurement if it is of the main image's kind."""
    main = science[0]
    is_sibling = bool(main.name) and re.sub(r"\d+", "", image.name) == re.sub(r"\d+", "", main.name)
    if is_sibling or _SCIENCE.fullmatch(image.name):
        return "science"
    if image.is_float and _follows(image, science[-1]):
        return "errors"
    is_alike = image.is_float == main.is_float and image.data.ndim == main.data.ndim
    is_large = np.prod(image.data.shape) >= _LEAST_SHARE * np.prod(main.data.shape)
    return "science" if is_alike and is_large and _has_noise(image) else "other"


def roles_of(images: Sequence[Candidate]) -> list[Role]:
    """The role of each image. One is always science, so that a file of flags or errors alone can be restored too."""
    stated = list(map(_stated, images))
    unstated = [at for at, role in enumerate(stated) if role is None] or [0]
    # An image in the primary unit is the main one, unless it says otherwise.
    named = (at for at in unstated if "SIMPLE" in images[at].header or _SCIENCE.fullmatch(images[at].name))
    main = next(named, unstated[0])
    science, roles = [images[main]], list[Role]()
    for at, image in enumerate(images):
        roles.append("science" if at == main else stated[at] or _inferred(image, science))
        science += [image] * (roles[-1] == "science" and at != main)
    return roles
