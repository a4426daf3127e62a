"""The options that say how results are written."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

import clearbayes as cb
from clearbayes.cli.console import command_line
from clearbayes.cli.options import Flag
from clearbayes.core.errors import InputError
from clearbayes.files.formats import by_name, error_map_path


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Output:
    """Where and how results are written.

    Parameters
    ----------
    output
        A file, or a folder for several inputs. By default, beside each input under a longer name.
    dtype
        The sample type to write, such as uint16 or float32. Values are never rescaled.
    overwrite
        Replace outputs that exist. Inputs are never replaced.
    uncertainty
        Also write the standard deviation of each pixel's error: beside the result, or in it for FITS.
    report
        Also write a page, FILE.html, that shows before and after. In a batch, each output's name is added to FILE.
    skip_existing
        Leave out inputs whose output exists, to resume a batch.
    """

    output: Annotated[str | None, Parameter(name=("--output", "-o"))] = None
    dtype: str | None = None
    overwrite: Flag = False
    skip_existing: Flag = False
    uncertainty: Flag = False
    report: Path | None = None

    def files(self, target: Path) -> list[Path]:
        """Everything that writing one result creates."""
        if self.report and self.report.suffix.lower() not in (".html", ".htm"):
            raise InputError(f"--report is {self.report}; give it a name that ends in .html.")
        beside = self.uncertainty and by_name(target).name != "fits"
        return [target, *([error_map_path(target)] if beside else []), *([self.report] if self.report else [])]

    @property
    def needs_std(self) -> bool:
        """Whether the task must give an error map."""
        return self.uncertainty or self.report is not None

    def write(self, target: Path, estimate: Any, title: str) -> list[str]:
        """Write a result and its report, and return notes on them."""
        lost = cb.write(target, estimate if self.uncertainty else _without_std(estimate), dtype=self.dtype)
        if self.report is None:
            return list(lost)
        cb.write_report(self.report, estimate, title=title, command=command_line.get())
        return [*lost, f"report in {self.report}"]


def _without_std(estimate: Any) -> Any:
    return replace(estimate, std=None, companions=tuple(map(_without_std, estimate.companions)))


def prepare(target: Path, options: Output) -> None:
    """Check, before any work, that `target` may be written, and make its folder."""
    if (taken := next(filter(Path.exists, options.files(target)), None)) and not options.overwrite:
        raise InputError(f"{taken} exists; pass --overwrite to replace it, or --skip-existing to resume.")
    try:
        for file in options.files(target):
            file.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot write {target}: {error.strerror}.") from error
