"""A Zarr store on disk that has stopped writing by the time that it reports a failure."""

import asyncio
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from zarr.storage import LocalStore


class OrderlyStore(LocalStore):
    """Zarr starts many writes at once and reports the first that fails while the others go on.

    Those would make the staging folder anew after it was removed. Here writes take turns, and none follows a failure.
    Chunks are still compressed in parallel.
    """

    def __init__(self, root: Path | str, *, read_only: bool = False) -> None:
        super().__init__(root, read_only=read_only)
        self._turn, self._failures = asyncio.Lock(), list[Exception]()

    async def _in_turn(self, write: Callable[..., Awaitable[None]], *arguments: Any) -> None:
        async with self._turn:
            if self._failures:
                raise self._failures[0]
            try:
                await write(*arguments)
            except Exception as error:
                self._failures.append(error)
                raise

    async def set(self, key: str, value: Any) -> None:
        """Write one file."""
        await self._in_turn(super().set, key, value)

    async def set_if_not_exists(self, key: str, value: Any) -> None:
        """Write one file unless it is there."""
        await self._in_turn(super().set_if_not_exists, key, value)
