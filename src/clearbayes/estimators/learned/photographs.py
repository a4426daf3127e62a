"""The U-Net that corrects non-local Bayes on photographs."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from clearbayes.core.types import Floats
from clearbayes.estimators.learned.corrected import Draft
from clearbayes.estimators.learned.evidence import Evidence
from clearbayes.estimators.learned.unet import Chosen, UNet
from clearbayes.kernels.cells import COLOURS

NETWORK = UNet("photographs")
_LAGS = 1, 2, 4
CONTEXT_SIZE = 4 + COLOURS * len(_LAGS)


@dataclass(frozen=True)
class PhotographNetwork:
    """A `Corrector`. It is told whether the draft is a `thorough` one, and whether that drew on `related_planes`."""

    thorough: bool
    related_planes: bool

    def evidence(self, draft: Draft, chosen: Chosen) -> Evidence:
        """On these components. The hint is how the first estimate of the first one differed from the last."""
        lags, numbers = np.zeros((COLOURS, len(_LAGS))), np.arange(len(draft.data))[chosen]
        lags[: len(numbers)] = [draft.noises[index].lag_sums(_LAGS) for index in numbers]
        context = np.array([len(numbers) > 1, self.thorough, draft.refining, self.related_planes, *lags.flat], "f")
        revised, sigma = draft.first[:1] - draft.last[:1], None if draft.sigma is None else draft.sigma[chosen]
        hint = revised if sigma is None else revised / sigma[:1]
        return Evidence.of(draft.data[chosen], draft.last[chosen], hint, context, sigma)

    def __call__(self, draft: Draft, with_variance: bool) -> tuple[Floats, Floats | None]:
        """The change and the variance."""
        return NETWORK(partial(self.evidence, draft), draft.data.shape, with_variance)
