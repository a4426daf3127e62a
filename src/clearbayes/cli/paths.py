"""Which files are read, and the names of their results."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from clearbayes.core.errors import InputError, unreadable
from clearbayes.files.formats import PICTURE_FORMATS, by_name, is_zarr, stem_of, suffix_of


def _is_folder(path: Path) -> bool:
    return os.path.isdir(path) and not is_zarr(path) and not suffix_of(path).lower().endswith(".zarr")


def _outside_store(source: Path) -> Path:
    """For a part of a Zarr store, a name beside that store, since nothing is written into an input."""
    if not is_zarr(source):
        return source
    root = absolute = Path(os.path.abspath(source))
    while is_zarr(root.parent):
        root = root.parent
    if root == absolute and suffix_of(source):
        return source
    name = "_".join([stem_of(root), *map(stem_of, map(Path, absolute.relative_to(root).parts))])
    return Path(os.path.relpath(root) if not source.is_absolute() else root).parent / (
        name + (suffix_of(root) or ".zarr")
    )


def _named(source: Path, tag: str, suffix: str | None = None) -> str:
    """An output's name, in the input's format unless that is only read, or unknown."""
    if not suffix_of(source):
        return f"{source.stem}{tag}{suffix or '.tif'}"
    return f"{stem_of(source)}{tag}{suffix or by_name(source).result_suffix or suffix_of(source)}"


def _is_error_map(path: Path) -> bool:
    from clearbayes.files.access import role_of

    return stem_of(path).endswith("_std") and role_of(path) == "error map"


def _images_in(folder: Path, tag: str) -> list[Path]:
    """Its images, less this command's earlier results and the error maps of any."""
    with unreadable(folder):
        images = sorted(entry for entry in folder.iterdir() if suffix_of(entry) and not entry.name.startswith("."))
    if not images:
        raise InputError(f"the folder {folder} holds no image files.")
    results = {stem_of(image) + ending for image in images for ending in (tag, f"{tag}_std")}
    return [image for image in images if stem_of(image) not in results and not _is_error_map(image)]


def expand(inputs: Iterable[Path], tag: str) -> tuple[list[Path], dict[Path, InputError]]:
    """The inputs, with each folder replaced by its images; and the folders that gave none, with the reason."""
    found, failures = [], {}
    for path in inputs:
        try:
            found += _images_in(path, tag) if _is_folder(path) else [path]
        except InputError as error:
            failures[path] = error
    return list(dict.fromkeys(found)), failures


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))  # unlike Path.resolve, this passes over a loop of links


def _identity(path: Path) -> object:
    """Equal for two names of one file, through links or letter case."""
    return (path.stat().st_dev, path.stat().st_ino) if os.path.exists(path) else str(_real(path)).casefold()


def refuse_inputs(targets: Iterable[Path], inputs: Sequence[Path]) -> None:
    """Raise `InputError` if writing would replace an input, or change a Zarr store that is one."""
    taken = {_identity(path) for path in inputs}
    holders = {parent for path in inputs for parent in _real(path).parents}
    for target in targets:
        if taken & set(map(_identity, (target, *_real(target).parents))) or _real(target) in holders:
            raise InputError(f"the output {target} would change an input; choose another name with -o.")


def batch_targets(
    inputs: Sequence[Path], sources: Sequence[Path], output: str | None, tag: str, suffix: str | None
) -> list[Path]:
    """Where each of the `sources`, which `expand` found in `inputs`, goes. `suffix` is from --format."""
    to_folder, sources = len(inputs) > 1 or _is_folder(inputs[0]), list(map(_outside_store, sources))
    if output is None:
        return [source.parent / _named(source, tag, suffix) for source in sources]
    place = Path(output)
    if not ((output.endswith(("/", "\\")) and not is_zarr(place)) or _is_folder(place)):
        if not to_folder or (len(sources) == 1 and suffix_of(place)):
            by_name(place)
            return [place]
        if suffix_of(place) or os.path.exists(place):
            raise InputError(f"there are {len(sources)} inputs and -o names one file, {place}; name a folder.")
    return [place / _named(source, tag if _real(source.parent) == _real(place) else "", suffix) for source in sources]


def stack_target(first_input: Path, first_file: Path, output: str | None, tag: str, suffix: str | None) -> Path:
    """Where a stack goes: named after the first input, as TIFF unless the frames' format holds floats."""
    first_file = _outside_store(first_file)
    name = Path(_named(first_file, tag))
    suffix = suffix or (".tif" if by_name(name).name in PICTURE_FORMATS else suffix_of(name))
    beside, stem = first_file, stem_of(name)
    if _is_folder(first_input):
        beside, stem = _real(first_input), _real(first_input).name + tag
    if output is None:
        return beside.parent / (stem + suffix)
    is_folder = _is_folder(Path(output)) or (output.endswith(("/", "\\")) and not is_zarr(Path(output)))
    return Path(output, stem + suffix) if is_folder else Path(output)


def refuse_shared(written: Iterable[tuple[Path, Path]]) -> None:
    """Raise `InputError` if two of these (source, target) pairs would write one file."""
    claimed: dict[object, Path] = {}
    for source, target in written:
        if (other := claimed.setdefault(_identity(target), source)) != source:
            raise InputError(f"{other} and {source} would both be written to {target}; run them with separate outputs.")
