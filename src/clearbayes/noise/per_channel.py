"""One law for each channel."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from clearbayes.core.errors import InputError
from clearbayes.core.types import Floats
from clearbayes.noise.averages import as_views, weights_of
from clearbayes.noise.gaussian import Gaussian
from clearbayes.noise.law import NoiseLaw


@dataclass(frozen=True, eq=False)
class PerChannel(NoiseLaw):
    """Independent noise in each channel, each under its own law.

    Parameters
    ----------
    laws : sequence of NoiseLaw
        One for each ``C`` channel or, if the image has none, for each ``S`` colour.
    """

    laws: tuple[NoiseLaw, ...]

    def __post_init__(self) -> None:
        if not (
            isinstance(self.laws, list | tuple) and self.laws and all(isinstance(law, NoiseLaw) for law in self.laws)
        ):
            raise InputError("laws must be a list with one noise law for each channel.")
        object.__setattr__(self, "laws", tuple(self.laws))

    def __str__(self) -> str:
        texts = [str(law) for law in self.laws]
        return texts[0] if len(set(texts)) == 1 else "; ".join(f"channel {at}: {text}" for at, text in enumerate(texts))

    def _each(self, call: Callable[..., Floats], *arrays: Floats) -> Floats:
        if arrays[0].shape[-1:] != (len(self.laws),):
            raise InputError(
                f"the law has {len(self.laws)} channels and the array the shape {arrays[0].shape}; put channels last."
            )
        return np.stack(
            [call(law, *(array[..., index] for array in arrays)) for index, law in enumerate(self.laws)], -1
        )

    def _sample(self, clean: Floats, rng: np.random.Generator) -> Floats:
        return self._each(lambda law, x: law.sample(x, rng=rng), clean)

    def _log_likelihood(self, observed: Floats, clean: Floats) -> Floats:
        return self._each(lambda law, y, x: law.log_likelihood(y, x), observed, clean)

    def variance(self, clean: Floats) -> Floats:
        """Each channel's variance; channels are on the last axis."""
        return self._each(lambda law, x: law.variance(x), clean)

    def deviation(self, clean: Floats) -> Floats:
        """Each channel's."""
        return self._each(lambda law, x: law.deviation(x), clean)

    @property
    def inliers(self) -> NoiseLaw:
        """Each channel's."""
        return PerChannel(tuple(law.inliers for law in self.laws))

    def weights(self, observed: Floats, predicted: Floats, least: float = 0.0) -> Floats:
        """Each channel's."""
        return self._each(lambda law, y, x: law.weights(y, x, least), observed, predicted)

    def expectation(self, clean: Floats) -> Floats:
        """Each channel's mean."""
        return self._each(lambda law, x: law.expectation(x), clean)

    def score(self, observed: Floats, clean: Floats) -> Floats:
        """Each channel's."""
        return self._each(lambda law, y, x: law.score(y, x), observed, clean)

    def _fisher_information(self, clean: Floats) -> Floats:
        return self._each(lambda law, x: law.fisher_information(x), clean)

    def mle(self, views: Floats, weights: Any = None) -> Floats:
        """Each channel's MLE."""
        views = as_views(views)
        return self._each(lambda law, y, w: law.mle(y, w), views, weights_of(views, weights))

    @property
    def channels(self) -> int:
        """The number of laws."""
        return len(self.laws)

    def channel(self, index: int) -> NoiseLaw:
        """The law of one channel."""
        return self.laws[index]

    def split_shading(self) -> tuple[NoiseLaw, list[Floats | None]]:
        """Each channel's."""
        laws, grids = zip(*(law.split_shading() for law in self.laws), strict=True)
        return PerChannel(laws), [grid[0] for grid in grids]


def join_channels(laws: Sequence[NoiseLaw]) -> NoiseLaw:
    """One law for independent channels, in its simplest form."""
    if all(law == laws[0] for law in laws) and (len(laws) == 1 or laws[0].channels is None):
        return laws[0]
    sigmas = [law.sigma for law in laws if isinstance(law, Gaussian) and law.channels is None]
    return Gaussian(sigmas) if len(sigmas) == len(laws) else PerChannel(tuple(laws))
