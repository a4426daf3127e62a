"""Noise laws as JSON files."""

import json
from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from clearbayes.core.errors import InputError, unreadable
from clearbayes.core.writing import replacing
from clearbayes.noise.law import NoiseLaw

_FORMAT, _VERSION = "clearbayes noise law", 1


def _kinds(parent: type = NoiseLaw) -> Iterator[type]:
    kind: type
    for kind in parent.__subclasses__():
        if hasattr(kind, "__dataclass_fields__"):
            yield kind
        yield from _kinds(kind)


def _encode(value: Any) -> Any:
    return (
        {"type": type(value).__name__, **value.parameters()}
        if isinstance(value, NoiseLaw)
        else np.asarray(value).tolist()
    )


def _decode(entries: dict[str, Any]) -> Any:
    if "type" not in entries:
        return entries
    kinds, name = {kind.__name__: kind for kind in _kinds()}, entries.pop("type")
    if name not in kinds:
        raise InputError(f"it names the law {name!r}; the laws are {', '.join(sorted(kinds))}.")
    return kinds[name](**entries)


def save(path: str | PathLike[str], law: NoiseLaw) -> None:
    """Write a law as JSON, so that a series of images can be treated alike."""
    with replacing(Path(path)) as temporary:
        document = {"format": _FORMAT, "version": _VERSION, "summary": str(law), "law": law}
        temporary.write_text(json.dumps(document, default=_encode) + "\n", encoding="utf-8")


def load(path: str | PathLike[str]) -> NoiseLaw:
    """Read a law that `save` or ``clearbayes noise`` wrote."""
    with unreadable(f"a noise law from {path}", "it is damaged, or no JSON file"):
        document = json.loads(Path(path).read_bytes())
        if not isinstance(document, dict) or document.get("format") != _FORMAT:
            raise InputError("it was not written by 'clearbayes noise -o FILE.json'.")
        if document.get("version") != _VERSION:
            raise InputError(f"its format version is {document.get('version')!r}, not the number {_VERSION}; upgrade.")
        law = json.loads(json.dumps(document.get("law")), object_hook=_decode)
        if not isinstance(law, NoiseLaw):
            raise InputError('its "law" entry has no "type".')
    return law
