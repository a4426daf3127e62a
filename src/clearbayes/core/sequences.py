"""A sequence whose items are made when they are asked for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class LazySequence(Sequence[Any]):
    """``[function(key) for key in keys]``, without keeping any item. Frames in files then take no memory."""

    function: Callable[[Any], Any]
    keys: Sequence[Any]

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, index: Any) -> Any:
        return self.function(self.keys[index])
