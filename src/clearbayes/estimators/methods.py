"""The denoisers that `denoise` knows by name. Those not named ``published-...`` are our own variants."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from clearbayes.estimators.emission.refitting import Refitted
from clearbayes.estimators.learned.corrected import BothWays, Corrected
from clearbayes.estimators.learned.gains import EMISSION
from clearbayes.estimators.learned.photographs import PhotographNetwork
from clearbayes.estimators.nonlocal_bayes import presets
from clearbayes.estimators.nonlocal_bayes.scheme import Scheme
from clearbayes.estimators.prior import Prior
from clearbayes.estimators.textbook import TextbookBayes, TextbookMeans

PRESETS = {"fast": 0, "balanced": 1, "best": 2}
_THIN = 4
_PUBLISHED_SPARSE = (
    "published-bessel-k",
    "published-bessel-k-map",
    "published-alpha-stable",
    "published-multivariate",
    "published-multivariate-curvelet",
    "published-combined",
    "published-markov-tree",
)


@dataclass(frozen=True)
class Setting:
    """What a method may adapt to: the preset's rank, (planes, rows, columns), the noise, planes and scene."""

    effort: int
    extent: tuple[int, ...]
    correlated: bool
    related_planes: bool = False
    emission: float = 0.0

    @property
    def is_signal(self) -> bool:
        """Whether the data have one axis."""
        return min(self.extent[1:]) == 1

    @property
    def thin(self) -> bool:
        """Whether the data are signals, or too narrow for square patches."""
        return min(self.extent[1:]) < _THIN


def _for_signals(*, use_covariance: bool) -> Prior:
    return TextbookBayes(
        patch_size=16, group_size=48 if use_covariance else 16, window=97, step=8, use_covariance=use_covariance
    )


def _scheme(setting: Setting) -> Scheme:
    if setting.correlated:
        return (presets.CORRELATED_VOLUME if setting.related_planes else presets.CORRELATED)[setting.effort]
    return (presets.VOLUME if setting.related_planes else presets.WHITE)[setting.effort]


def _nlbayes(setting: Setting) -> Prior:
    if setting.thin:
        return _for_signals(use_covariance=True)
    return _scheme(setting)


def is_thorough(setting: Setting) -> bool:
    """Whether the networks need a thorough draft. Only that for photographs, under white noise, mends a quick one."""
    return setting.effort > 1 or setting.correlated or setting.related_planes or bool(setting.emission)


def ready_denoiser(setting: Setting) -> Prior:
    """The best one for its time that needs no fit."""
    if setting.thin or not setting.effort:
        return _nlbayes(setting)
    thorough, related = is_thorough(setting), setting.related_planes
    draft = presets.THOROUGH_DRAFT if thorough else presets.QUICK_DRAFT
    shares = (PhotographNetwork(thorough, related), 1 - setting.emission), (EMISSION, setting.emission)
    once = Corrected(
        _scheme(replace(setting, effort=1)) if setting.correlated or related else draft,
        tuple((network, weight) for network, weight in shares if weight),
        1 - setting.emission * related / 2,  # that network is not told how much other planes have already added
    )
    return once if setting.effort == 1 else BothWays(once)


def _auto(setting: Setting) -> Prior:
    if setting.is_signal:  # a signal has too few like patches
        return _sparse("combined" if setting.effort else "wavelet", setting)
    return Refitted(ready_denoiser(setting), setting.related_planes) if setting.emission else ready_denoiser(setting)


def _nlmeans(setting: Setting) -> Prior:
    if setting.thin:
        return _for_signals(use_covariance=False)
    return presets.across_planes(presets.MEANS) if setting.related_planes else presets.MEANS


def _wiener(setting: Setting) -> Prior:
    from clearbayes.estimators.wiener import WienerDenoiser

    return WienerDenoiser()


def _sparse(name: str, setting: Setting) -> Prior:
    from clearbayes.estimators.sparse.presets import FOR_IMAGES, FOR_SIGNALS

    return (FOR_SIGNALS if setting.is_signal else FOR_IMAGES)[name]


METHODS: dict[str, Callable[[Setting], Prior]] = {
    "auto": _auto,
    "nlbayes": _nlbayes,
    "nlmeans": _nlmeans,
    "wiener": _wiener,
    **{name: partial(_sparse, name) for name in ("wavelet", "gsm", "curvelet", "combined")},
    "published-nlbayes": lambda _: TextbookBayes(),
    "published-nlmeans": lambda _: TextbookMeans(),
    "published-block-nlmeans": lambda _: TextbookMeans(blockwise=True),
    **{name: partial(_sparse, name) for name in _PUBLISHED_SPARSE},
}
