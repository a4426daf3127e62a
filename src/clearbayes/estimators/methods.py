"""The denoisers that `denoise` knows by name."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from clearbayes.estimators.colour import Denoiser
from clearbayes.estimators.learned.gains import LearnedGains
from clearbayes.estimators.nonlocal_bayes import presets
from clearbayes.estimators.nonlocal_bayes.scheme import Scheme
from clearbayes.estimators.textbook import TextbookBayes

PRESETS = {"fast": 0, "balanced": 1, "best": 2}
_THIN = 4


@dataclass(frozen=True)
class Setting:
    """What a method may adapt to: the preset's rank, (planes, rows, columns), the noise and the planes."""

    effort: int
    extent: tuple[int, ...]
    correlated: bool
    related_planes: bool = False
    sample: Callable[[], Any] | None = None
    """Gives a survey's components and their noises, for methods that are fitted first."""

    @property
    def thin(self) -> bool:
        """Whether the data are signals, or too narrow for square patches."""
        return min(self.extent[1:]) < _THIN


def _for_signals(*, use_covariance: bool) -> Denoiser:
    return TextbookBayes(
        patch_size=16, group_size=48 if use_covariance else 16, window=97, step=8, use_covariance=use_covariance
    )


def _scheme(setting: Setting) -> Scheme:
    if setting.correlated:
        return (presets.CORRELATED_VOLUME if setting.related_planes else presets.CORRELATED)[setting.effort]
    return (presets.VOLUME if setting.related_planes else presets.WHITE)[setting.effort]


def _nlbayes(setting: Setting) -> Denoiser:
    if setting.thin:
        return _for_signals(use_covariance=True)
    return _scheme(setting)


def _auto(setting: Setting) -> Denoiser:
    if setting.thin or not setting.effort:
        return _nlbayes(setting)
    scheme = _scheme(setting)
    return LearnedGains(
        presets.UNDER_GAINS if scheme is presets.WHITE[1] else scheme, views=1 if setting.effort == 1 else 4
    )


def _nlmeans(setting: Setting) -> Denoiser:
    if setting.thin:
        return _for_signals(use_covariance=False)
    return presets.across_planes(presets.MEANS) if setting.related_planes else presets.MEANS


def _wiener(setting: Setting) -> Denoiser:
    from clearbayes.estimators.wiener import WienerDenoiser

    assert setting.sample is not None
    return WienerDenoiser.fit(*setting.sample())


METHODS: dict[str, Callable[[Setting], Denoiser]] = {
    "auto": _auto,
    "nlbayes": _nlbayes,
    "nlmeans": _nlmeans,
    "wiener": _wiener,
}
