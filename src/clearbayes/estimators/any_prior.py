"""From whatever a user passes as a method or a prior, to a `Prior`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from clearbayes.core.errors import choose
from clearbayes.core.types import Floats
from clearbayes.estimators.methods import METHODS, Setting
from clearbayes.estimators.prior import Prior
from clearbayes.noise.field import NoiseField


@dataclass(frozen=True)
class _OnComponents(Prior):
    """A bare function with the arguments of `Prior.__call__`."""

    function: Callable[..., Sequence[Floats]]

    def __call__(self, components: Sequence[Any], noises: Sequence[NoiseField], pilots: Any = None) -> Sequence[Floats]:
        return self.function(components, noises, pilots)


def builder_of(method: Any) -> Callable[[Setting], Prior]:
    """The function that gives a method's prior for any setting. `method` is a name, or the prior itself."""
    if not callable(method):
        return choose(METHODS, method, "method")
    return lambda _: method if isinstance(method, Prior) else _OnComponents(method)
