"""What a command says of each result: a few short lines."""

import re
from bisect import bisect
from collections.abc import Sequence
from typing import Any

from clearbayes.cli.options import KnownNoise

_WIDTH = 96
_LONGEST_LAW = 56
_WINDOW = 256
_STRENGTHS = (0.01, 0.03, 0.08), ("faint", "light", "moderate", "heavy")  # by the share of the image's range


def _share_of_range(estimate: Any) -> float:
    """The noise's typical size over the range of the values, in the middle of the first channel."""
    import numpy as np

    from clearbayes.core.layout import ANY_MOSAIC, centred
    from clearbayes.core.source import Source
    from clearbayes.estimators.tiled import channel_laws, split_map

    source = Source.of(estimate.origin.observed, None, estimate.origin.mask)
    layout = source.layout
    window = centred(layout.extent[0], 1), *(centred(side, 4 * _WINDOW, ANY_MOSAIC) for side in layout.extent[1:])
    values, valid = (part[0, 0, ::4, ::4] for part in source.read(layout.within(layout.units()[0], window)))
    if not valid.any():
        return 0.0
    law = channel_laws(split_map(estimate.noise, source)[0] or estimate.noise, layout)[0].channel(0)
    levels = np.maximum(np.where(valid, values, np.median(values[valid])), law.least_clean, dtype=np.float64)
    sigma = np.quantile(abs(law.sample(levels, rng=0) - levels), 0.68)
    return float(sigma / (np.ptp(np.quantile(levels, [0.001, 0.999])) or np.inf))


def _noise_line(estimate: Any, verb: str) -> str:
    """How strong it is in everyday words, and the start of the law's own description."""
    law = str(estimate.noise)
    if len(law) > _LONGEST_LAW:
        first = re.sub(r"^channel \d+: ", "", law.split(";")[0])
        while len(first) > _LONGEST_LAW and "," in first:
            first = first.rpartition(",")[0]
        law = f"{first}, ..."
    if estimate.origin is None or not (share := _share_of_range(estimate)):
        return f"{verb} {law}"
    strength, percent = _STRENGTHS[1][bisect(_STRENGTHS[0], share)], float(f"{100 * share:.2g}")
    return f"{verb} {strength} noise, {percent:g}% of the range ({law})"


def summary_of(estimate: Any, further: Sequence[str], known: KnownNoise = KnownNoise()) -> list[str]:
    """The noise in one line; then the estimate's other notes and `further` ones, several to a line."""
    found = f"found {estimate.noise}"
    others = [note for note in estimate.notes if not note.startswith(found)]
    lines: list[str] = []
    for note in (*others, *further):
        if lines and len(lines[-1]) + len(note) < _WIDTH:
            lines[-1] += f"; {note}"
        else:
            lines.append(note)
    has_noise = known != KnownNoise() or len(others) < len(estimate.notes)
    is_given = known.sigma is not None or known.noise is not None
    return [_noise_line(estimate, "given" if is_given else "found"), *lines] if has_noise else lines
