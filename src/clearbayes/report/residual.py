"""Whether what was removed looks like the noise. It is compared with noise simulated on the result."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import fft

from clearbayes.core.filters import fill_missing, regional_mean
from clearbayes.core.survey import Survey
from clearbayes.core.thinning import thinned
from clearbayes.core.types import Floats
from clearbayes.estimators.law_plan import LawPlan
from clearbayes.noise import NoiseLaw

_BINS = 16
_LEAST_PIXELS = 256


@dataclass(frozen=True, eq=False)
class Residual:
    """Rows 0 and 1 of `sigmas` and `powers` are the law's and the removed part's, at `levels` and `frequencies`."""

    levels: Floats
    sigmas: Floats
    frequencies: Floats
    powers: Floats
    verdict: str
    findings: tuple[str, ...]
    lost_detail: bool

    def curves(self) -> dict[str, Any]:
        """The four arrays as lists."""
        return {name: getattr(self, name).tolist() for name in ("levels", "sigmas", "frequencies", "powers")}


def robust_sigma(removed: Floats) -> float:
    """The standard deviation, without a few wild values."""
    known = (sample := thinned(removed, 200_000))[np.isfinite(sample)]
    return float(np.std(np.clip(known, *np.quantile(known, [0.01, 0.99])))) if known.size else 0.0


def _spectra(scores: Floats) -> tuple[Floats, Floats]:
    """Mean power in rings of frequency, for scores of shape (kinds, colours, rows, columns)."""
    radii = np.hypot(*np.ix_(*map(fft.fftfreq, scores.shape[2:]))).ravel()
    rings = np.minimum(radii * 2 * _BINS, _BINS).astype(int)
    counts, power = np.bincount(rings), (abs(fft.fft2(scores, norm="ortho")) ** 2).mean(axis=1)
    used = np.flatnonzero(counts[:_BINS])
    return (used + 0.5) / (2 * _BINS), np.array([np.bincount(rings, row.ravel())[used] / counts[used] for row in power])


def _in_words(strength: float, bound: float, tilt: float, patchy: float) -> tuple[str, tuple[str, ...], bool]:
    """From the removed part's sigma over the law's, a bound on the input's noise in that unit, the ratio of the
    removed part's low to its high frequencies, and the share of the area where it is too strong.
    """
    strong, weak, shaped, uneven = strength > 1.12, strength < 0.6, tilt > 1.25, patchy > 0.03
    overstated = bound < 0.7
    findings = [f"It is {strength:.0%} as strong as the noise."]
    if overstated:
        findings[0] += f" The input's finest patterns allow at most {bound:.0%} of that noise: the law overstates it."
    elif strong:
        findings[0] += " Either the noise is stronger than the law says, or some of the image went with it."
    elif weak:
        findings[0] += " Either the image is so detailed that much noise had to stay, or the law overstates it."
    else:
        findings[0] += " A little under 100% is right, since some noise cannot be told from detail."
    findings.append(
        "It has more large-scale structure than the noise has, as with lost texture, lost shading or a wrong blur."
        if shaped
        else "It has no more large-scale structure than the noise has."
    )
    findings.append(
        f"It is clearly stronger than the noise in {patchy:.0%} of the area; look there for lost detail."
        if uneven
        else "Almost nowhere is it clearly stronger than the noise."
    )
    if overstated or strong or shaped or uneven:
        return "Detail may have been lost: what was removed does not quite look like the noise.", tuple(findings), True
    return f"What was removed looks like the noise{', but weaker' * weak}.", tuple(findings), False


def examine(before: Floats, expected: Floats, law: NoiseLaw, multiples: Floats | None, margin: int) -> Residual | None:
    """Compare one plane, as (colours, rows, columns), with the result as the instrument would see it.

    `multiples` is a map that scales the law's noise, and `margin` pixels along the border depend on what lies
    outside. None if there was no noise to remove, or too few pixels to tell.
    """
    inner = np.s_[:, *(slice(margin, side - margin) if side > 1 else slice(1) for side in before.shape[1:])]
    before, expected = before[inner], expected[inner]
    valid = np.isfinite(before) & np.isfinite(expected)
    if valid.sum() < _LEAST_PIXELS:
        return None
    clean = fill_missing(expected, valid).astype(np.float64)
    plan = LawPlan.fit(law, Survey(before[:, None], valid[:, None]))
    noise = plan.simulate(clean[:, None], np.random.default_rng(0))[:, 0] - clean
    both = np.where(valid, [noise * (1 if multiples is None else multiples[inner]), before - clean], 0)
    if not (any(plan.noisy) or any(plan.outliers)) or not both[0].any():
        return None
    limit = 2 * np.quantile(abs(both[0][valid]), 0.99) or np.inf  # or a few wild values would decide everything
    both = both.clip(-limit, limit)
    groups = np.array_split(np.flatnonzero(valid)[np.argsort(clean[valid])], min(_BINS, valid.sum() // _LEAST_PIXELS))
    levels = np.array([clean.ravel()[group].mean() for group in groups])
    sigmas = np.sqrt([[np.mean(row.ravel()[group] ** 2) for group in groups] for row in both])
    unit = np.maximum(np.interp(clean, levels, sigmas[0]), 1e-3 * sigmas[0].max())
    scores = both / unit
    frequencies, powers = _spectra(scores)
    # The scene only adds power, so the input's power at the highest frequencies bounds that of its noise.
    fine = slice(-max(len(frequencies) // 4, 1), None)
    seen = _spectra(((np.where(valid, before, clean) - regional_mean(clean, 2)) / unit)[None])[1][0]
    bound = float(np.sqrt(seen[fine].sum() / powers[0, fine].sum()))
    bound = bound if seen.sum() > 1.5 * bound**2 * powers[0].sum() else 1.0  # a flat scene has no detail to lose
    powers /= powers[0].mean()
    low, high = (row.sum(axis=1) + 1e-12 for row in np.array_split(powers, [len(frequencies) // 4], axis=1))
    local = regional_mean((scores**2).mean(axis=1), 2)
    # Under a map of sigmas the simulation varies too, so the bar rises with it.
    bar = 1.3 * np.maximum(np.quantile(local[0], 0.995), local[0])
    strength = float(np.sqrt(np.mean(scores[1] ** 2) / np.mean(scores[0] ** 2)))
    tilt = float(np.sqrt(low[1] / low[0] / max(high[1] / high[0], 1)))
    words = _in_words(strength, bound, tilt, float(np.mean(local[1] > bar)))
    return Residual(levels, sigmas, frequencies, powers, *words)
