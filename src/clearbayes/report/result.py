"""What a page needs of a task's result. `Estimate` has all of it."""
# ruff: noqa: D102

from collections.abc import Mapping
from typing import Any, Protocol

from clearbayes.noise import NoiseLaw


class Result(Protocol):
    """See `Estimate`, which shows itself through this package and so cannot be imported here."""

    @property
    def image(self) -> Any: ...
    @property
    def noise(self) -> NoiseLaw: ...
    @property
    def std(self) -> Any: ...
    @property
    def notes(self) -> tuple[str, ...]: ...
    @property
    def details(self) -> Any: ...
    @property
    def axes(self) -> str | None: ...
    @property
    def metadata(self) -> Mapping[str, Any]: ...
    @property
    def origin(self) -> Any: ...
