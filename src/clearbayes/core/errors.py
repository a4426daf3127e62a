"""The one error that bad input raises."""

from collections.abc import Mapping
from typing import Any, TypeVar

Option = TypeVar("Option")


class InputError(ValueError):
    """The input cannot be used. The message names the cause and the remedy."""


def choose(options: Mapping[str, Option], name: Any, what: str) -> Option:
    """Look up a named option."""
    if not isinstance(name, str) or name not in options:
        raise InputError(f"{what} is {name!r}; choose from {', '.join(options)}.")
    return options[name]
