"""Which of a folder's files are frames of the scene."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import clearbayes as cb
from clearbayes.cli.paths import expand
from clearbayes.core.errors import InputError
from clearbayes.files.formats import PICTURE_FORMATS, by_name, stem_of, suffix_of

_RESULT = re.compile(r"_(denoised|deconvolved|inpainted|enlarged|stacked|std)$")
_CALIBRATION = re.compile("dark|flat|bias|offset")
_WORDS = {"restored": "an earlier result", "stack": "an earlier stack", "error map": "an error map"}
_TAGS = {"stacked": "stack", "std": "error map"}


def _role(path: Path, *, was_named: bool = False) -> str:
    """What the file says it is, or else its name; empty for an exposure of the scene.

    A picture that the user named is no calibration frame: ``dark.jpg`` is then the dark end of a bracket.
    """
    from clearbayes.files.access import role_of

    if stated := role_of(path):
        return "" if stated == "light" else stated
    if found := _RESULT.search(stem := stem_of(path).lower()):
        return _TAGS.get(found[1], "restored")
    is_picture = bool(suffix_of(path)) and by_name(path).name in PICTURE_FORMATS
    found = None if was_named and is_picture else _CALIBRATION.search(stem)
    return found[0].replace("offset", "bias") if found else ""


def calibration_files(places: Sequence[Path], kind: str, tag: str) -> list[Path]:
    """The files that were named, and those of each folder that are of this `kind`, or else do not say what they are."""
    files = []
    for place in places:
        found, failures = expand([place], tag)
        if failures:
            raise failures[place]
        roles = {path: _role(path) for path in found} if found != [place] else {place: kind}
        chosen = next(
            filter(None, ([path for path in found if roles[path] == role] for role in (kind, "", "stack"))), None
        )
        if not chosen:
            raise InputError(f"the folder {place} holds no {kind} frames; name the files themselves if they are.")
        files += chosen
    return list(dict.fromkeys(files))


def level_in(places: Sequence[Path] | None) -> float | None:
    """The number that was given in place of a file, if one was."""
    if places and len(places) == 1 and not os.path.exists(places[0]):
        with suppress(ValueError):
            return float(str(places[0]))
    return None


def taken_through(paths: Sequence[Path], name: str) -> list[Path]:
    """The frames whose header names this filter, in any letter case. Its first word is enough, as in "r DECam"."""
    filters = {path: str(cb.read(path, in_memory=0).metadata.get("filter", "")) for path in paths}
    chosen = [path for path in paths if filters[path].casefold() == name.casefold()]
    if not (chosen := chosen or [path for path in paths if filters[path].casefold().split()[:1] == [name.casefold()]]):
        stated = ", ".join(sorted(set(filters.values()) - {""})) or "none"
        raise InputError(f"no frame was taken through the filter {name}; their FILTER cards name {stated}.")
    return chosen


def frames_among(inputs: Sequence[Path], tag: str, helpers: Sequence[Path]) -> tuple[list[Path], dict[Path, str]]:
    """The frames among the `inputs`, less the `helpers` that options name; and for each other file what it is.

    Where there are no exposures of a scene, the commonest kind is stacked, as when darks become a master dark.
    """
    (found, failures), given = expand(inputs, tag), set(map(os.path.realpath, helpers))
    if failures:
        raise next(iter(failures.values()))
    paths = [path for path in found if os.path.realpath(path) not in given] or found
    roles = (
        {path: _role(path, was_named=path in inputs) for path in paths} if len(paths) > 1 else dict.fromkeys(paths, "")
    )
    counts = Counter(roles.values())
    wanted = "" if counts[""] > 1 else max(counts, key=lambda role: (role != "error map", counts[role], not role))
    others = {path: role for path, role in roles.items() if role != wanted}
    described = {
        path: _WORDS.get(role, f"a {role} frame" if role else "unlike the others") for path, role in others.items()
    }
    return [path for path in paths if path not in others], described
