"""Running a task over many files without ever losing one."""

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

import clearbayes as cb
from clearbayes.cli.console import command_line, complain, progress_bar, say
from clearbayes.core.errors import InputError
from clearbayes.files.formats import PICTURE_FORMATS, by_name, error_map_path, suffix_of

Flag = Annotated[bool, Parameter(negative=())]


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


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not suffix_of(path).lower().endswith(".zarr")


def _named(source: Path, tag: str) -> str:
    """An output's name. Raw files, and files with no known ending, become TIFF."""
    suffix = suffix_of(source)
    if not suffix or by_name(source).name == "raw":
        return f"{source.stem}{tag}.tif"
    return f"{source.name.removesuffix(suffix)}{tag}{suffix}"


def expand(inputs: Iterable[Path], tag: str) -> list[Path]:
    """The inputs, with each folder replaced by its images, less earlier results beside them."""
    found: list[Path] = []
    for path in inputs:
        if not _is_folder(path):
            found.append(path)
            continue
        images = sorted(entry for entry in path.iterdir() if suffix_of(entry) and not entry.name.startswith("."))
        stems = {image.name: image.name.removesuffix(suffix_of(image)) for image in images}
        results = {f"{stem}{tag}{ending}" for stem in stems.values() for ending in ("", "_std")}
        if not images:
            raise InputError(f"the folder {path} holds no image files.")
        found += [image for image in images if stems[image.name] not in results]
    return list(dict.fromkeys(found))


def _identity(path: Path) -> object:
    """Equal for two names of one file, through links or letter case."""
    return (path.stat().st_dev, path.stat().st_ino) if path.exists() else str(path.resolve()).casefold()


def refuse_inputs(targets: Iterable[Path], inputs: Sequence[Path]) -> None:
    """Raise `InputError` if writing would replace an input, or change a Zarr store that is one."""
    taken = {_identity(path) for path in inputs}
    holders = {parent for path in inputs for parent in path.resolve().parents}
    for target in targets:
        if taken & set(map(_identity, (target, *target.resolve().parents))) or target.resolve() in holders:
            raise InputError(f"the output {target} would change an input; choose another name with -o.")


def _targets(sources: Sequence[Path], output: str | None, tag: str, *, to_folder: bool) -> list[Path]:
    if output is None:
        return [source.with_name(_named(source, tag)) for source in sources]
    place = Path(output)
    if not (output.endswith(("/", "\\")) or _is_folder(place)):
        if not to_folder or (len(sources) == 1 and suffix_of(place)):
            by_name(place)
            return [place]
        if suffix_of(place) or place.exists():
            raise InputError(f"there are {len(sources)} inputs and -o names one file, {place}; name a folder.")
    return [place / _named(source, tag if source.parent.resolve() == place.resolve() else "") for source in sources]


def stack_target(first_input: Path, first_file: Path, output: str | None, tag: str) -> Path:
    """Where a stack goes: named after the first input, as TIFF unless the frames' format holds floats."""
    name = Path(_named(first_file, tag))
    suffix = ".tif" if by_name(name).name in PICTURE_FORMATS else suffix_of(name)
    stem = first_input.resolve().name + tag if _is_folder(first_input) else name.name.removesuffix(suffix_of(name))
    if output is None:
        return (first_input.resolve() if _is_folder(first_input) else first_input).with_name(stem + suffix)
    return Path(output, stem + suffix) if output.endswith(("/", "\\")) or _is_folder(Path(output)) else Path(output)


def prepare(target: Path, options: Output) -> None:
    """Check, before any work, that `target` may be written, and make its folder."""
    if (taken := next(filter(Path.exists, options.files(target)), None)) and not options.overwrite:
        raise InputError(f"{taken} exists; pass --overwrite to replace it, or --skip-existing to resume.")
    try:
        for file in options.files(target):
            file.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot write {target}: {error.strerror}.") from error


def run_batch(
    inputs: Sequence[Path],
    options: Output,
    tag: str,
    job: Callable[[Path, Path, Output], Sequence[str]],
    also_read: Sequence[Path] = (),
) -> int:
    """Call ``job(source, target, options)``, which returns notes, for each input. Return the exit code."""
    sources = expand(inputs, tag)
    targets = _targets(sources, options.output, tag, to_folder=len(sources) > 1 or _is_folder(inputs[0]))
    jobs = [(source, target, options) for source, target in zip(sources, targets, strict=True)]
    if (page := options.report) and len(sources) > 1:
        jobs = [(*pair, replace(options, report=page.with_stem(f"{page.stem}_{pair[1].name}"))) for *pair, _ in jobs]  # type: ignore[misc]
    written = [(source, file) for source, target, own in jobs for file in own.files(target)]
    refuse_inputs([file for _, file in written], [*sources, *also_read])
    claimed: dict[object, Path] = {}
    for source, target in written:
        if (other := claimed.setdefault(_identity(target), source)) != source:
            raise InputError(f"{other} and {source} would both be written to {target}; run them with separate outputs.")
    failed, skipped = [], 0
    for source, target, own in jobs:
        if options.skip_existing and target.exists():
            skipped += 1
            continue
        start = time.perf_counter()
        try:
            if source.exists():
                prepare(target, own)
            with progress_bar(source.name):
                notes = job(source, target, own)
        except Exception as error:  # whatever one file does, the others are still owed their turn
            message = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
            complain(message if str(source) in message or str(target) in message else f"{source}: {message}")
            failed.append(str(source))
        else:
            say(f"{source} -> {target}: {'; '.join(notes)} ({time.perf_counter() - start:.1f} s)")
    if len(sources) > 1 or skipped:
        done = len(sources) - len(failed) - skipped
        say(f"{done} done, {skipped} skipped, {len(failed)} failed{': ' * bool(failed)}{', '.join(failed)}")
    return 2 if failed else 0
