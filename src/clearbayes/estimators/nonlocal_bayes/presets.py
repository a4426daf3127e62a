"""The chains of passes in our variant of non-local Bayes, as (fast, balanced, best).

The constants maximise PSNR on training images (``training/tune_presets.py``).
"""

from dataclasses import replace
from functools import partial
from typing import Any

from clearbayes.estimators.nonlocal_bayes.passes import CosinePass, GroupPass
from clearbayes.estimators.nonlocal_bayes.scheme import Scheme
from clearbayes.estimators.nonlocal_bayes.search import Search
from clearbayes.kernels.group_filter import ACROSS_PATCHES, MEAN_ONLY

SMALL, MEDIUM, LARGE, HUGE = (1,) * 4, (1, 2, 2, 2, 2, 1), (1, 2, 2, 2, 2, 2, 2, 1), (2,) * 10

Bayes, Cosine = GroupPass, CosinePass
Gram = partial(GroupPass, form=ACROSS_PATCHES, pixels=64)
Opening = partial(Gram, size=16, ridge=0.22, boost=6.8, flat=0.66)

_LOCAL = Scheme((Cosine(ridge=7.0, slope=0.2), Cosine(ridge=0.8)), (Cosine(ridge=10.0, slope=0.2), Cosine()))
_CHROMA_SPARSE = Cosine(ridge=12.8, slope=0.45, step=4, taper=0.4)
_WHITE_FAST = Scheme(
    (
        Opening(search=Search(SMALL, 16, skip=4, pull=1.36), boost=6.4, flat=0.78),
        Gram(size=16, kept=0.45, taper=0.2, ridge=1.54, flat=0.94, pilot_mean=0.55),
        Cosine(kept=0.85, share=0.7, ridge=0.7, slope=1.43, step=3),
    ),
    (_CHROMA_SPARSE, Gram(size=16, kept=0.6, share=1.1, ridge=2.75, flat=1.12, pilot_mean=0.45)),
)
_CHROMA_GRAM = Gram(size=16, kept=0.55, share=1.2, ridge=2.75, flat=1.12, pilot_mean=0.45)
_WHITE_BALANCED = Scheme(
    (
        Opening(search=Search(MEDIUM, 16, skip=3, pull=1.7)),
        Cosine(kept=0.53, share=0.34, ridge=1.37, slope=2.47),
        Gram(
            search=Search(LARGE, 32, skip=3, phase=1, pull=0.1),
            kept=0.42,
            taper=-0.9,
            ridge=0.8,
            flat=0.86,
            pilot_mean=-0.8,
        ),
        Bayes(kept=0.61, share=1.05, taper=1.0, flat=0.74, pilot_mean=1.15),
        Cosine(kept=0.28, share=0.4, ridge=0.63, slope=1.75),
    ),
    (
        Cosine(ridge=10.0, slope=0.87),
        Gram(kept=0.8, share=1.3, ridge=2.14, flat=1.0, pilot_mean=0.37),
        Cosine(kept=0.56, share=0.5, slope=0.75),
    ),
    _LOCAL,
    (0.4, 0.3),
)
_WHITE_BEST = Scheme(
    (
        Opening(search=Search(LARGE, 16, pull=0.73)),
        Cosine(kept=0.46, share=0.24, ridge=1.76, slope=1.95),
        Gram(
            search=Search(LARGE, 32, phase=1, pull=0.6), kept=0.47, taper=0.0, ridge=0.94, flat=0.95, pilot_mean=-0.28
        ),
        Cosine(kept=0.4, share=0.1, slope=1.2),
        Bayes(search=Search(HUGE, 64, pull=0.4), size=64, kept=0.61, share=1.05, taper=1.5, flat=0.74, pilot_mean=1.15),
        Gram(pixels=48, kept=0.18, share=0.7, ridge=1.2),
        Cosine(kept=0.19, share=0.4, ridge=0.49, slope=1.0),
    ),
    (
        Opening(ridge=0.27, flat=0.89),
        Cosine(kept=0.94, share=0.5, ridge=2.75, slope=0.75),
        Gram(kept=0.52, ridge=1.73, flat=1.0, pilot_mean=0.2),
        Bayes(size=64, kept=0.58, ridge=1.2, pilot_mean=0.65),
        Cosine(kept=0.46, share=0.19, ridge=0.77, slope=0.75),
    ),
    _WHITE_BALANCED,
    (0.7, 0.5),
)
WHITE = _WHITE_FAST, _WHITE_BALANCED, _WHITE_BEST
QUICK_DRAFT = Scheme(
    (
        Opening(search=Search(MEDIUM, 16, skip=4, pull=1.7), flat=0.6),
        Cosine(kept=0.62, share=0.34, ridge=0.73, slope=2.47, step=3),
        Gram(
            search=Search(LARGE, 32, skip=4, phase=1, pull=0.1),
            size=16,
            kept=0.57,
            taper=-0.5,
            ridge=1.1,
            flat=0.8,
            pilot_mean=0.1,
        ),
        Bayes(kept=0.55, share=1.05, taper=1.0, flat=0.74, pilot_mean=1.15),
    ),
    (_CHROMA_SPARSE, _CHROMA_GRAM, Cosine(kept=0.7, share=0.5, slope=0.75, step=4, taper=0.4)),
)
THOROUGH_DRAFT = Scheme(
    (
        Opening(search=Search(MEDIUM, 16, skip=3, pull=1.7), flat=0.6),
        Cosine(kept=0.62, share=0.34, ridge=0.73, slope=2.47),
        Gram(
            search=Search(LARGE, 32, skip=3, phase=1, pull=0.1),
            kept=0.57,
            taper=-0.9,
            ridge=0.8,
            flat=0.8,
            pilot_mean=-0.3,
        ),
        Bayes(kept=0.55, share=1.05, taper=1.0, flat=0.74, pilot_mean=1.15),
    ),
    (_WHITE_BALANCED.following[0], _CHROMA_GRAM, _WHITE_BALANCED.following[2]),
)
"""For white noise when a network follows, in place of a last pass and a coarse scale."""


def across_planes(scheme: Scheme, coarse: Scheme | None = None) -> Scheme:
    """The same scheme, with three planes on each side joining the groups.

    In heavy noise, patches match only once they are averaged, so `coarse` then finds groups too.
    """
    passes = (
        replace(step, search=replace(step.search, planes=3)) if isinstance(step, GroupPass) and step.search else step
        for step in scheme.leading
    )
    if coarse is None or scheme.coarse is None:
        return replace(scheme, leading=tuple(passes))
    return replace(
        scheme,
        leading=tuple(passes),
        coarse=replace(scheme.coarse, leading=across_planes(coarse).leading),
        fusion=(1.0, scheme.fusion[1]),
    )


# Neighbouring planes hold near copies of a patch, so the groups get more weight and the cosine basis less.
_VOLUME_OPENING = (
    Opening(search=Search(MEDIUM, 16, skip=3, pull=7.0), boost=7.2, flat=0.6),
    Cosine(kept=0.36, share=0.41, ridge=2.26, slope=2.7),
)
_VOLUME_GRAM = Gram(
    search=Search(MEDIUM, 32, skip=3, phase=1, pull=0.1), kept=0.57, taper=-0.9, ridge=1.32, flat=0.86, pilot_mean=-0.8
)
_VOLUME_CLOSING = (
    Bayes(kept=0.47, share=0.8, taper=-0.25, flat=0.74, pilot_mean=1.8),
    Cosine(kept=0.19, share=0.15, ridge=0.81, slope=1.75),
)
_VOLUME_AGAIN = replace(_VOLUME_GRAM, search=Search(LARGE, 32, pull=0.1), kept=0.4, pilot_mean=0.0)
_VOLUME_BALANCED = replace(_WHITE_BALANCED, leading=(*_VOLUME_OPENING, _VOLUME_GRAM, *_VOLUME_CLOSING))
VOLUME = (
    across_planes(
        replace(_WHITE_FAST, leading=(*_WHITE_FAST.leading[:2], Cosine(kept=0.5, share=0.4, ridge=0.8, slope=1.5)))
    ),
    across_planes(_VOLUME_BALANCED, _VOLUME_BALANCED),
    across_planes(
        replace(_WHITE_BALANCED, leading=(*_VOLUME_OPENING, _VOLUME_GRAM, _VOLUME_AGAIN, *_VOLUME_CLOSING)),
        _VOLUME_BALANCED,
    ),
)

# Correlated noise needs a noise covariance, which only `Bayes` and `Cosine` passes take.
_SLOW = Scheme((Cosine(ridge=8.0, slope=-0.1), Cosine()), (Cosine(ridge=8.0, slope=-0.1), Cosine()))
_CHROMA_OPENING = Cosine(ridge=12.0)
_CHROMA_LOCAL = _CHROMA_OPENING, Cosine(ridge=2.14, slope=-0.6)
_QUARTER = replace(_SLOW, coarse=_SLOW, fusion=(0.9, 1.1))
_HALF = Scheme((Cosine(ridge=8.0, slope=-0.7), Cosine(ridge=1.3, slope=-0.6)), _CHROMA_LOCAL, _QUARTER, (1.1, 1.1))
_CORRELATED_FAST = Scheme(
    (
        Cosine(ridge=8.2),
        Bayes(search=Search(SMALL, 32, skip=4, pull=0.5), kept=0.81, share=1.25, taper=1.9, ridge=0.9, pilot_mean=1.3),
        Cosine(kept=0.42, share=0.7, ridge=0.71, slope=1.3),
    ),
    _CHROMA_LOCAL,
    _HALF,
    (0.9, 1.1),
)
_CHROMA_GROUPS = (
    _CHROMA_OPENING,
    Bayes(share=1.15, ridge=2.4, pilot_mean=0.95),
    Cosine(kept=0.38, share=0.5, ridge=2.5, slope=0.55),
)
_HALF_GROUPS = replace(_CORRELATED_FAST, following=_CHROMA_GROUPS, coarse=_QUARTER)
_CORRELATED_BALANCED = Scheme(
    (
        Cosine(ridge=8.2),
        Bayes(search=Search(MEDIUM, 32, skip=3, pull=0.8), kept=0.81, share=1.5, taper=3.5, ridge=0.9, pilot_mean=1.14),
        Bayes(
            search=Search(LARGE, 48, skip=3, phase=1, pull=0.5),
            size=48,
            kept=0.81,
            share=1.15,
            taper=2.2,
            ridge=0.9,
            pilot_mean=1.16,
        ),
        Cosine(kept=0.28, share=0.7, ridge=0.31, slope=1.3),
    ),
    _CHROMA_GROUPS,
    _HALF_GROUPS,
    (0.8, 0.9),
)
_CORRELATED_BEST = Scheme(
    (
        Cosine(ridge=8.2, slope=-0.44),
        Bayes(search=Search(MEDIUM, 32, pull=0.5), kept=0.81, share=1.5, taper=3.5, ridge=0.9, pilot_mean=1.14),
        Gram(search=Search(LARGE, 32, phase=1, pull=0.5), kept=0.34, share=0.45, ridge=0.93, pilot_mean=0.55),
        Bayes(
            search=Search(LARGE, 64, skip=3, pull=0.5),
            size=64,
            pixels=48,
            kept=0.88,
            share=1.25,
            taper=2.2,
            ridge=0.9,
            pilot_mean=1.16,
        ),
        Cosine(kept=0.29, share=0.77, ridge=0.32, slope=2.05),
    ),
    (
        _CHROMA_OPENING,
        Bayes(share=1.15, taper=2.0, ridge=2.4, pilot_mean=1.0),
        Bayes(size=48, kept=0.94, share=0.91, taper=0.4, ridge=1.91, pilot_mean=0.8),
        Cosine(kept=0.34, share=0.17, ridge=0.7, slope=0.8),
    ),
    _HALF_GROUPS,
    (0.84, 0.8),
)
CORRELATED = _CORRELATED_FAST, _CORRELATED_BALANCED, _CORRELATED_BEST
CORRELATED_VOLUME = tuple(
    across_planes(scheme, _VOLUME_BALANCED if effort else None) for effort, scheme in enumerate(CORRELATED)
)

# Our variant of non-local means weighs only a group of the 32 nearest patches.
# Here `boost` is the width of the weights exp(-(distance - 2) / width).
_MEAN = Bayes(form=MEAN_ONLY, size=32, boost=0.4)
MEANS = Scheme((replace(_MEAN, search=Search(MEDIUM, 32, skip=1, pull=1.0)),), (_MEAN,))


def interpolating(sizes: tuple[int, ...], within: Any = None) -> tuple[Scheme, ...]:
    """Single passes that take turns, each with every group's Gaussian fitted to the current image.

    There is one for each of the patch `sizes`, in pixels, and they share the references out among them. For patches
    of 64 pixels, the form across patches is the quicker.
    """
    steps = (
        (Gram if pixels == 64 else Bayes)(
            search=Search(LARGE, 32, skip=len(sizes), phase=phase, pull=0.3), within=within, pixels=pixels, share=1.5
        )
        for phase, pixels in enumerate(sizes)
    )
    return tuple(Scheme((step,), (replace(step, search=None),)) for step in steps)
