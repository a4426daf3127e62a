"""Which files are read, and the names of their results."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from clearbayes.core.errors import InputError
from clearbayes.files.formats import PICTURE_FORMATS, by_name, suffix_of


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


def batch_targets(inputs: Sequence[Path], sources: Sequence[Path], output: str | None, tag: str) -> list[Path]:
    """Where each of the `sources`, which `expand` found in `inputs`, goes."""
    to_folder = len(sources) > 1 or _is_folder(inputs[0])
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


def refuse_shared(written: Iterable[tuple[Path, Path]]) -> None:
    """Raise `InputError` if two of these (source, target) pairs would write one file."""
    claimed: dict[object, Path] = {}
    for source, target in written:
        if (other := claimed.setdefault(_identity(target), source)) != source:
            raise InputError(f"{other} and {source} would both be written to {target}; run them with separate outputs.")
