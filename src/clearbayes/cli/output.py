"""The options that say how results are written."""

import os
import re
import shlex
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

import clearbayes as cb
from clearbayes.cli.console import command_line
from clearbayes.cli.options import Flag
from clearbayes.cli.paths import refuse_inputs
from clearbayes.core.errors import InputError
from clearbayes.core.writing import check_replaceable, together
from clearbayes.files.formats import by_name, error_map_path, suffix_of


def _check_region(kind: Any, text: str | None) -> None:
    if text is not None and not re.fullmatch(r"\d+(,\d+){3}", text):
        raise ValueError("Give four whole numbers, as in 100,200,256,256.")


def _to_repeat() -> str:
    """The command, such that it still runs now that its outputs exist."""
    words = [word for word in shlex.split(command_line.get()) if word not in ("--overwrite", "--skip-existing")]
    return shlex.join([*words, "--overwrite"])


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Output:
    """Where and how results are written.

    Parameters
    ----------
    output
        The output file, or a folder for several inputs. By default beside each input, as NAME_denoised or the like.
    format
        The format to write, as a file ending such as dng, png or ome.zarr. A file name given with -o overrides it.
    dtype
        The sample type to write, such as uint16 or float32. Values are rounded and clipped to it, not rescaled.
    overwrite
        Replace outputs that exist. Inputs are never replaced.
    uncertainty
        Also write an error map, the standard deviation of each pixel's error: as NAME_std, or in FITS as an extension.
    report
        Also write this HTML file, which shows before and after. With several inputs, it is an index of their reports.
    region
        A part of the image that the report must show in full detail, as TOP,LEFT,HEIGHT,WIDTH in pixels.
    skip_existing
        Resume a batch: skip inputs whose outputs all exist. A missing error map or report is added.
    """

    output: Annotated[str | None, Parameter(name=("--output", "-o"))] = None
    format: str | None = None
    dtype: str | None = None
    overwrite: Flag = False
    skip_existing: Flag = False
    uncertainty: Flag = False
    report: Path | None = None
    region: Annotated[str | None, Parameter(validator=_check_region)] = None

    @property
    def suffix(self) -> str | None:
        """The ending that --format asks for."""
        return self.format and f".{self.format.lstrip('.')}"

    def files(self, target: Path) -> list[Path]:
        """Everything that writing one result creates."""
        if self.report and self.report.suffix.lower() not in (".html", ".htm"):
            raise InputError(f"--report is {self.report}; give it a name that ends in .html.")
        if self.region and not self.report:
            raise InputError("--region only affects the report; pass --report FILE.html too.")
        beside = self.uncertainty and by_name(target).name != "fits"
        return [target, *([error_map_path(target)] if beside else []), *([self.report] if self.report else [])]

    def touched(self, target: Path) -> list[Path]:
        """Those, and the error map that goes when an earlier result is replaced."""
        from clearbayes.files.access import earlier_error_map

        earlier = earlier_error_map(target) if self.overwrite else None
        return [*self.files(target), *([earlier] if earlier else [])]

    def is_done(self, target: Path) -> bool:
        """Whether this result is to be skipped, because all that is asked for is there."""
        if not (self.skip_existing and all(map(os.path.exists, self.files(target)))):
            return False
        return not (self.uncertainty and (kind := by_name(target)).name == "fits") or kind.module.has_error_map(target)

    @property
    def needs_std(self) -> bool:
        """Whether the task must give an error map."""
        return self.uncertainty or self.report is not None

    def write(self, target: Path, estimate: Any, title: str) -> list[str]:
        """Write a result and its report, and return notes on them."""
        refuse_inputs(self.touched(target), estimate.metadata.get("files", ()))  # an image may span several files
        with together("replace" if self.overwrite else "keep" if self.skip_existing else "refuse"):
            notes = list(cb.write(target, estimate if self.uncertainty else _without_std(estimate), dtype=self.dtype))
            if self.report is not None:
                region = [int(number) for number in self.region.split(",")] if self.region else None
                cb.write_report(self.report, estimate, title=title, command=_to_repeat(), region=region, notes=notes)
                notes.append(f"report in {self.report}")
        return notes


def _without_std(estimate: Any) -> Any:
    return replace(estimate, std=None, companions=tuple(map(_without_std, estimate.companions)))


def prepare(target: Path, options: Output) -> None:
    """Check, before any work, that `target` may be written, and make its folder."""
    from clearbayes.files.access import check_target

    for file in options.files(target):
        if os.path.exists(file) and not (options.overwrite or options.skip_existing):
            raise InputError(f"{file} exists; pass --overwrite to replace it, or --skip-existing to resume.")
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"cannot write {file}: {error.strerror}.") from error
        (check_target if suffix_of(file) else check_replaceable)(file)
