"""Gaussian priors as NPZ files. Nothing in them is pickled."""

from dataclasses import fields
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from clearbayes.core.errors import InputError, unreadable
from clearbayes.core.writing import replacing
from clearbayes.priors.gaussian import GaussianPrior, White
from clearbayes.priors.low_rank import LowRank
from clearbayes.priors.power_law import PowerLaw

_VERSION = 1


def save(path: str | PathLike[str], prior: Any) -> None:
    """Write a Gaussian prior: its ``type``, the format's ``version``, and one array per parameter."""
    if not isinstance(prior, GaussianPrior):
        raise InputError(f"{type(prior).__name__} is not a Gaussian prior; only those are saved.")
    parameters = {field.name: getattr(prior, field.name) for field in fields(prior)}  # type: ignore[arg-type]
    with replacing(Path(path)) as temporary, temporary.open("wb") as file:
        np.savez(file, type=type(prior).__name__, version=_VERSION, **parameters)


def load(path: str | PathLike[str]) -> GaussianPrior:
    """Read a prior that `save` wrote."""
    kinds: dict[str, Any] = {kind.__name__: kind for kind in (White, LowRank, PowerLaw)}
    with unreadable(f"a prior from {path}", "it is damaged, or clearbayes.priors.save did not write it"):
        with np.load(path, allow_pickle=False) as stored:
            entries = {name: stored[name][()] for name in stored.files}
        if (version := entries.pop("version")) != _VERSION:
            raise InputError(f"its format version is {version}, not {_VERSION}; upgrade clearbayes")
        return kinds[entries.pop("type")](**entries)
