"""Recognising impulses and heavy tails, from how pixels differ from their eight neighbours."""

from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from clearbayes.core.types import Floats
from clearbayes.noise.composite import Composite
from clearbayes.noise.gaussian import Gaussian
from clearbayes.noise.heavy_tails import Cauchy

_MOST_PIXELS = 20_000
_LEAST_PIXELS = 100
_LEAST_IMPULSES = 0.003
_FAR = 6.0  # median deviations of the neighbours: four sigmas of Gaussian noise
_PARTS = 5
_LINE_SHARE = 0.3  # by chance, a quarter of the outliers lie on a line when half the pixels are salt and pepper
_CALM_SHARE = 0.15
_CLIPPED_SHARE = 0.1
_CAUCHY_WIDENING = 1.2  # of the median residual, through the error of the neighbours' median


def _neighbourhoods(planes: Floats) -> tuple[Floats, Floats, Floats, Floats, Floats]:
    """For a sample of pixels: the value, the neighbours' median, and their median and largest deviation from it.

    Last comes how far the value is from lying on a line: from the nearest pair of opposite neighbours.
    """
    step = max(3 if planes.size > 9 * 2000 else 1, int((planes.size / _MOST_PIXELS) ** 0.5))
    cells = sliding_window_view(planes, (3, 3), axis=(-2, -1))[..., ::step, ::step, :, :].reshape(-1, 9)
    cells = cells[np.isfinite(cells.sum(axis=1))]
    ring = np.sort(np.delete(cells, 4, axis=1), axis=1)
    middle = (ring[:, 3] + ring[:, 4]) / 2
    deviations = np.sort(abs(ring - middle[:, None]), axis=1)
    gaps = abs(cells - cells[:, 4:5])
    off_line = np.maximum(gaps[:, :4], gaps[:, :4:-1]).min(axis=1)
    return cells[:, 4], middle, (deviations[:, 3] + deviations[:, 4]) / 2, deviations[:, 7], off_line


def _commonest(values: Floats) -> float:
    """The value that most of `values` have, or NaN."""
    middle = np.median(values) if len(values) >= 4 else np.nan
    return float(middle) if 2 * np.count_nonzero(values == middle) > len(values) else np.nan


def fit_outliers(values: Floats) -> Composite | Cauchy | None:
    """Impulses over a placeholder base, Cauchy noise, or neither. NaNs are missing.

    Photon noise, speckle and stars also give outliers, but only bright ones, and ever fewer
    towards the top. Impulses fill every part of the range alike.
    """
    if min(values.shape[-2:]) < 3:
        return None
    centres, middles, deviations, largest, off_line = _neighbourhoods(values)
    if len(centres) < _LEAST_PIXELS or np.ptp(centres) == 0:
        return None
    low, high = float(np.nanmin(values)), float(np.nanmax(values))
    residuals, typical = centres - middles, np.median(deviations)
    reach = _FAR * np.maximum(deviations, typical)
    # Outliers strike regardless of their neighbours, so they are as common where all eight agree. Strokes are not.
    far, calm = abs(residuals) > reach, largest <= np.quantile(largest, _CALM_SHARE)
    on_lines = np.mean(far & (off_line < abs(residuals) / 5))
    if np.mean(far[calm]) < np.mean(far) / 2 or on_lines > np.mean(far) * _LINE_SHARE or len(np.unique(centres)) < 3:
        return None

    def share(start: float, stop: float) -> float:
        """The share of pixels in [start, stop], where no honest pixel would be; NaN if that is rare."""
        apart = np.maximum(start - middles, middles - stop) > np.maximum(reach, (high - low) / 10)
        count = np.count_nonzero(apart)
        return (
            np.count_nonzero(apart & (start <= centres) & (centres <= stop)) / count
            if count >= _LEAST_PIXELS
            else np.nan
        )

    edges = np.linspace(low, high, _PARTS + 1)
    inset = (high - low) * 1e-3
    even = np.array([share(start + inset, stop - inset) for start, stop in pairwise(edges)]) * _PARTS
    even = even[np.isfinite(even)]
    # They cannot be commoner in any part of the range than all values are. A noisy dither leaves the middle empty.
    rarest = _PARTS * np.histogram(centres, edges)[0].min() / len(centres)
    impulses = float(even.mean()) if len(even) > 2 and min(even.min(), rarest) > even.mean() / 3 else 0.0
    deep = far & (
        abs(residuals) > (high - low) / 3
    )  # beside clipped neighbours, plain noise stands out, but not so far
    impulses *= bool(np.mean(deep[calm]) >= np.mean(deep) / 2)
    dark, bright = (_commonest(centres[sign * residuals > reach]) for sign in (-1, 1))
    if bright - dark > (high - low) / 2:
        ends = [np.nan_to_num(share(end, end), nan=np.mean(centres == end)) for end in (dark, bright)]
        if sum(ends) > _LEAST_IMPULSES and min(ends) > max(ends) / 4:
            return Composite(
                Gaussian(0), impulses=min(sum(ends), 0.95), impulse_range=(dark, bright), salt_and_pepper=True
            )
    near = np.mean((abs(residuals) > reach) & (abs(residuals) < 2 * reach) & (low < centres) & (centres < high))
    tails = min(np.mean(residuals > reach), np.mean(residuals < -reach))
    # The tails of a Cauchy law reach a hundred times its scale, as those of a two-valued picture do not.
    # Nor do those of clipped noise, though they stand far out of neighbours that are all clipped.
    reaching = 0 < typical < (high - low) / 20 and np.mean((middles == low) | (middles == high)) < _CLIPPED_SHARE
    if reaching and tails > 0.012 + impulses / 2 and near > 0.8 * tails:
        return Cauchy(float(np.median(abs(residuals[residuals != 0]))) / _CAUCHY_WIDENING)
    if impulses > _LEAST_IMPULSES:
        return Composite(Gaussian(0), impulses=min(impulses, 0.9), impulse_range=(low, high))
    return None
