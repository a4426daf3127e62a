"""Reporting how far a task has come."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import count

_listener: ContextVar[Callable[[float], None]] = ContextVar("listener", default=lambda share: None)


@contextmanager
def on_progress(listener: Callable[[float], None]) -> Iterator[None]:
    """Call ``listener(share)`` as tasks inside this block advance from 0 to 1, from any thread."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def counter(total: int) -> Callable[[], None]:
    """A function to call after each of `total` steps."""
    listener, done = _listener.get(), count(1)
    return lambda: listener(next(done) / total)
