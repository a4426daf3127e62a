"""One pool of threads per call, shared by every level of the work."""

import math
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from numbers import Integral
from threading import Semaphore
from typing import Any, TypeVar

from clearbayes.core.errors import InputError

Item = TypeVar("Item")
Result = TypeVar("Result")

_FEW_SAMPLES = 50_000  # threads would mostly wait for the interpreter
_pool: ContextVar[tuple[ThreadPoolExecutor, int, Semaphore] | None] = ContextVar("pool", default=None)
_on_pool = ContextVar("on_pool", default=False)


def usable_cores() -> int:
    """The number of cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def using_workers(workers: int | None, samples: float = math.inf) -> Iterator[None]:
    """Let `thread_map` use this many threads on an image of so many `samples`.

    None keeps an outer choice, or else takes every core.
    """
    if workers is not None and (not isinstance(workers, Integral) or workers < 1):
        raise InputError(f"workers is {workers!r}; pass a whole number of 1 or more, or None for every core.")
    workers = 1 if samples < _FEW_SAMPLES else workers
    if workers is None and _pool.get():
        yield
        return
    count = workers or usable_cores()
    with ThreadPoolExecutor(count) as pool:
        token = _pool.set((pool, count, Semaphore(count)))
        try:
            yield
        finally:
            _pool.reset(token)


def free_threads() -> int:
    """How many threads a library may start here: all that the call has, unless they are already at work."""
    pool = _pool.get()
    return 1 if pool is None or _on_pool.get() else pool[1]


def thread_map(
    function: Callable[[Item], Result], items: Iterable[Item], *, at_once: int | None = None
) -> list[Result]:
    """``[function(item) for item in items]`` on the pool, with at most `at_once` in progress.

    Calls may nest: a thread that runs out of outer items helps with the inner ones of others.
    """
    waiting = list(enumerate(items))[::-1]
    pool, workers, idle = _pool.get() or (None, 1, Semaphore(0))
    threads = min(workers, len(waiting), at_once or workers)
    results: list[Any] = [None] * len(waiting)

    def drain() -> None:
        try:
            while True:
                try:
                    index, item = waiting.pop()
                except IndexError:
                    return
                results[index] = function(item)
        finally:
            waiting.clear()  # after a failure, the others stop too

    def assist() -> None:
        _on_pool.set(True)
        try:
            drain()
        finally:
            idle.release()

    # Only idle threads are asked: a request that waited in the queue would keep its buffers alive.
    nested = _on_pool.get()
    wanted = threads - nested if threads > 1 else 0
    helpers = [pool.submit(copy_context().run, assist) for _ in range(wanted) if pool and idle.acquire(blocking=False)]
    try:
        if nested or not helpers:
            drain()
        wait(helpers)
    finally:
        waiting.clear()
        wait(helpers)
    for helper in helpers:
        helper.result()
    return results
