"""Noise laws as JSON files."""

import json
from collections.abc import Iterator
from dataclasses import fields
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from clearbayes.core.errors import InputError, unreadable
from clearbayes.core.writing import replacing
from clearbayes.noise.law import NoiseLaw
from clearbayes.noise.spectrum_table import NODES, SIZE, expanded, table_of

_FORMAT, _VERSION = "clearbayes noise law", 2
_FREQUENCIES = f"cycles per {SIZE} pixels"


def _kinds(parent: type = NoiseLaw) -> Iterator[type]:
    kind: type
    for kind in parent.__subclasses__():
        if hasattr(kind, "__dataclass_fields__"):
            yield kind
        yield from _kinds(kind)


def _encode(value: Any) -> Any:
    """Plain JSON values. A law leaves out what is at its default, and a smooth spectrum is stored as its table."""
    if isinstance(value, NoiseLaw):
        defaults: dict[str, Any] = {field.name: field.default for field in fields(value)}  # type: ignore[arg-type]
        given = {name: entry for name, entry in value.parameters().items() if not np.array_equal(entry, defaults[name])}
        return {"type": type(value).__name__, **{name: _encode(entry) for name, entry in given.items()}}
    if isinstance(value, tuple | list):
        return [_encode(entry) for entry in value]
    if np.shape(value)[-2:] == (SIZE, SIZE) and np.array_equal(expanded(table := table_of(value)), value):
        return {_FREQUENCIES: NODES.tolist(), "powers": table.tolist()}
    return np.asarray(value).tolist()


def _text(value: Any, indent: str = "") -> str:
    """JSON with one entry on each line, and each row of numbers on one."""
    inner = indent + "  "
    if isinstance(value, dict):
        lines, ends = [f"{json.dumps(name)}: {_text(entry, inner)}" for name, entry in value.items()], "{}"
    elif isinstance(value, list) and value and isinstance(value[0], list | dict):
        lines, ends = [_text(entry, inner) for entry in value], "[]"
    else:
        return json.dumps(value)
    return f"{ends[0]}\n{inner}" + f",\n{inner}".join(lines) + f"\n{indent}{ends[1]}"


def _decode(entries: dict[str, Any]) -> Any:
    if _FREQUENCIES in entries:
        if entries[_FREQUENCIES] != NODES.tolist() or np.shape(entries.get("powers", []))[-2:] != (len(NODES),) * 2:
            raise InputError(f"a spectrum's table must have a row and a column for each of {NODES.tolist()}.")
        return expanded(np.array(entries["powers"], float))
    if "type" not in entries:
        return entries
    kinds, name = {kind.__name__: kind for kind in _kinds()}, entries.pop("type")
    if name not in kinds:
        raise InputError(f"it names the law {name!r}; the laws are {', '.join(sorted(kinds))}.")
    return kinds[name](**entries)


def save(path: str | PathLike[str], law: NoiseLaw) -> None:
    """Write a law as JSON, so that a series of images can be treated alike."""
    with replacing(Path(path)) as temporary:
        document = {"format": _FORMAT, "version": _VERSION, "summary": str(law), "law": _encode(law)}
        temporary.write_text(_text(document) + "\n", encoding="utf-8")


def load(path: str | PathLike[str]) -> NoiseLaw:
    """Read a law that `save` or ``clearbayes noise`` wrote."""
    with unreadable(f"a noise law from {path}", "it is damaged, or no JSON file"):
        document = json.loads(Path(path).read_bytes())
        if not isinstance(document, dict) or document.get("format") != _FORMAT:
            raise InputError("it was not written by 'clearbayes noise -o FILE.json'.")
        if document.get("version") not in (1, _VERSION):
            raise InputError(f"its format version is {document.get('version')!r}, not 1 or {_VERSION}; upgrade.")
        law = json.loads(json.dumps(document.get("law")), object_hook=_decode)
        if not isinstance(law, NoiseLaw):
            raise InputError('its "law" entry has no "type".')
    return law
