"""The ``--prior`` option."""

import runpy
from dataclasses import dataclass
from typing import Any

from cyclopts import Parameter

import clearbayes as cb
from clearbayes.core.errors import InputError, unreadable


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class ChosenPrior:
    """A prior other than the task's own.

    Parameters
    ----------
    prior
        Restore with another denoiser: a method's name such as wavelet, a prior saved as FILE.npz, or FILE.py:NAME for
        a Python function NAME(image, sigma) of your own.
    """

    prior: str | None = None

    def loaded(self) -> Any:
        """The value for a task's ``prior=``."""
        file, _, name = (text := self.prior or "").rpartition(":")
        if file.endswith(".py"):
            with unreadable(file, "running it failed"):
                names = runpy.run_path(file)
            if name not in names:
                raise InputError(f"{file} defines no {name}; name its function(image, sigma).")
            return names[name]
        return cb.priors.load(text) if text.lower().endswith(".npz") else self.prior
