"""The one error that bad input raises, and the wording of all others."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

Option = TypeVar("Option")


class InputError(ValueError):
    """The input cannot be used. The message names the cause and the remedy."""


def choose(options: Mapping[str, Option], name: Any, what: str) -> Option:
    """Look up a named option."""
    if not isinstance(name, str) or name not in options:
        raise InputError(f"{what} is {name!r}; choose from {', '.join(options)}.")
    return options[name]


def cause_of(error: Exception, otherwise: str = "an unexpected error stopped it") -> str:
    """One line on why something failed. `otherwise` is the reason for errors that do not state their own."""
    text = " ".join(str(error).split())
    if isinstance(error, InputError):
        return text.rstrip(".")
    if isinstance(error, MemoryError):
        return "there is not enough memory; close other programs, or use fewer --workers"
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    return f"{otherwise} ({type(error).__name__}{': ' * bool(text)}{text.rstrip('.')})"


@contextmanager
def unreadable(what: object, otherwise: str = "it is truncated or damaged") -> Iterator[None]:
    """Turn whatever a decoder raises on a bad file into one line that names the file."""
    try:
        yield
    except Exception as error:
        if isinstance(error, InputError) and str(error).startswith("cannot read"):
            raise
        raise InputError(f"cannot read {what}: {cause_of(error, otherwise)}.") from error


def missing_extra(what: str, error: ImportError, extra: str) -> InputError:
    """The error for a library that is not installed."""
    return InputError(f"{what} needs {error.name}; install it with: pip install 'clearbayes[{extra}]'.")
