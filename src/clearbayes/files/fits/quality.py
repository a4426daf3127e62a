"""What a file's flags and errors say of a science image: which pixels are missing, and how noisy the others are."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clearbayes.core.image import Image
from clearbayes.core.layout import Index, centred
from clearbayes.files.disk import LazyArray, Masked
from clearbayes.files.fits.roles import Candidate, Role, stated_words

_FLAGS = re.compile(r"MASK|FLAG|QUAL|BPM|MSK|FLG|DQ(?![A-Z])")
_OF_OBJECTS = re.compile("OBJ|SRC|SOURCE|SEG|SKY|STAR|APER")  # such masks mark what is in the scene
_FAULTY_PLANES = re.compile(r"(HIERARCH )?MP_(BAD|SAT|CR|NO_DATA|UNMASKEDNAN)")  # of the Rubin pipelines' masks
_PARTS_OF_NOISE = re.compile("POISSON|RNOISE|RDNOISE|VAR_FLAT")
_POWERS = {"INVVAR|IVAR|INVERSE|WEIGHT|WTMAP|WHT|WGT": -0.5, "VAR|STAT|MSE(?<!RMSE)": 0.5}
_WINDOW = 256
_PLAUSIBLE = 0.5, 1.5  # the noise over what weights predict, if they are inverse variances and not only relative
_IMPLAUSIBLE = 0.1, 30.0  # the same for errors that must be in other units


@dataclass(frozen=True)
class _Usable(LazyArray):
    """False where one of `bits` is set in the `flags` (or none is, if they mark `good` pixels), or a weight is 0."""

    path: Path
    shape: tuple[int, ...]
    flags: Sequence[tuple[Any, int, bool]]
    weights: Any
    dtype: np.dtype = np.dtype(bool)  # noqa: RUF009

    def region(self, index: Index) -> NDArray[Any]:
        usable = np.ones([part.stop - part.start for part in index], bool)
        for data, bits, good in self.flags:
            values = data[index[-data.ndim :]]
            usable &= (values != 0 if bits < 0 else np.nan_to_num(values).astype(np.int64) & bits != 0) == good
        return usable if self.weights is None else usable & (self.weights[index] > 0)


@dataclass(frozen=True)
class _Deviations(LazyArray):
    """``scale * data**power``, with NaN where that is no standard deviation."""

    path: Path
    shape: tuple[int, ...]
    data: Any
    power: float
    scale: float = 1.0
    dtype: np.dtype = np.dtype(np.float32)  # noqa: RUF009

    def region(self, index: Index) -> NDArray[Any]:
        with np.errstate(all="ignore"):
            values = (self.scale * self.data[index].astype(np.float64) ** self.power).astype(np.float32)
        return np.where((values > 0) & (values < np.inf), values, np.nan)


def _middle(data: Any) -> NDArray[Any]:
    return np.asarray(
        data[tuple(centred(side, _WINDOW if at >= data.ndim - 2 else 1) for at, side in enumerate(data.shape))]
    )


def _flags(unit: Candidate, cards: Mapping[str, Any]) -> tuple[Any, int, bool] | None:
    """Its data, the bits that count (-1 for all) and whether they mark good pixels; None if it marks no faults."""
    if not _FLAGS.search(words := stated_words(unit)) or _OF_OBJECTS.search(words):
        return None
    planes = [1 << bit for key, bit in unit.header.items() if _FAULTY_PLANES.fullmatch(key) and isinstance(bit, int)]
    # Webb's pipeline sets many flags for information, and the first one on every pixel that is not to be used.
    bits = sum(planes) or (1 if str(cards.get("TELESCOP", "")).strip().upper() == "JWST" else -1)
    sample = np.nan_to_num(_middle(unit.data))
    if np.any(sample % 1):
        return None
    if np.mean(sample.astype(np.int64) & bits != 0) <= 0.5:
        return unit.data, bits, False
    return (unit.data, -1, True) if "MASK" in words and sample.max() == 1 else None


def _deviations(path: Path, unit: Candidate, science: Candidate) -> _Deviations | None:
    """Its standard deviations, unless they cannot be those of the image."""
    words = f"{stated_words(unit)} {unit.header.get('UTYPE', '')} {unit.header.get('HDUCLAS3', '')}".upper()
    if _PARTS_OF_NOISE.search(words) or unit.data.shape != science.data.shape:
        return None
    power = next((power for pattern, power in _POWERS.items() if re.search(pattern, words)), 1.0)
    found = _Deviations(path, unit.data.shape, unit.data, power)
    with np.errstate(all="ignore"):
        stated = _middle(found)
        scores = abs(np.diff(_middle(science.data).astype(np.float64), 2) / stated[..., 1:-1])
    if np.count_nonzero(known := np.isfinite(scores)) < max(scores.size / 10, 1):
        return None
    ratio = 1.48 * float(np.median(scores[known])) / 6**0.5
    if power < 0:
        return found if _PLAUSIBLE[0] < ratio < _PLAUSIBLE[1] or not ratio else replace(found, scale=ratio)
    return found if _IMPLAUSIBLE[0] < ratio < _IMPLAUSIBLE[1] or not ratio else None


def ancillary_units(
    at: int, candidates: Mapping[int, Candidate], roles: Mapping[int, Role]
) -> list[tuple[Candidate, Role]]:
    """The other units that belong to the science image `at`: those of its EXTVER, or else those that follow it."""
    sciences = [position for position, role in roles.items() if role == "science"]
    versions = [candidates[position].header.get("EXTVER", 1) for position in sciences]

    def owner(position: int) -> int:
        version = candidates[position].header.get("EXTVER", 1)
        if len(set(versions)) == len(versions) and version in versions:
            return sciences[versions.index(version)]
        return max((other for other in sciences if other < position), default=sciences[0])

    shape = candidates[at].data.shape
    fitting = {position: unit for position, unit in candidates.items() if unit.data.shape in (shape, shape[-2:])}
    return [
        (unit, roles[position])
        for position, unit in fitting.items()
        if position not in sciences and owner(position) == at
    ]


def with_quality(
    path: Path, image: Image, science: Candidate, others: Sequence[tuple[Candidate, Role]], primary: Any
) -> Image:
    """The image with flagged pixels masked, and its standard deviations as ``metadata["errors"]``."""
    if image.description.role in ("restored", "error map"):
        return image  # its flags have been used, and its error map is not that of noise
    current = [(unit, role) for unit, role in others if not unit.name.endswith("_INPUT")]
    flags = {unit.name: found for unit, role in current if role == "other" and (found := _flags(unit, primary))}
    stated = ((unit.name, _deviations(path, unit, science)) for unit, role in current if role == "errors")
    name, errors = next(((name, found) for name, found in stated if found), ("", None))
    is_lazy, weights = isinstance(image.data, LazyArray), errors.data if errors and errors.power < 0 else None
    if errors:
        kept = errors.loaded_up_to(0) if is_lazy else errors[...]
        image = replace(
            image, metadata={**image.metadata, "errors": kept, "errors_name": name or "the error extension"}
        )
    if not flags and weights is None:
        return image
    usable, shape = _Usable(path, science.data.shape, tuple(flags.values()), weights), science.data.shape
    masked = Masked(image.data, usable, tuple(range(len(shape))), path, shape, image.data.dtype)
    if not is_lazy and not np.ma.is_masked(masked := masked[...]):  # type: ignore[assignment]
        return image
    names = ", ".join([*flags, *[name] * (weights is not None)])
    return replace(image, data=masked).described(masked=True).noting(f"pixels flagged in {names} are missing")
