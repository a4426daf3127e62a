"""Differences in exposure and background between aligned frames."""

import numpy as np

from clearbayes.core.types import Floats

_MOST_BLOCKS = 4096
_SIGNIFICANT = 5.0  # standard errors


def block_means(plane: Floats) -> Floats:
    """Means of a few thousand blocks at most, in which noise and changes of focus average out."""
    side = min(max(int((plane.size / _MOST_BLOCKS) ** 0.5), 4), 16)
    down, across = min(side, plane.shape[0]), min(side, plane.shape[1])
    blocks = plane[: plane.shape[0] // down * down, : plane.shape[1] // across * across].reshape(
        -1, down, plane.shape[1] // across, across
    )
    chosen = blocks[:: max(blocks.shape[0] * blocks.shape[2] // _MOST_BLOCKS, 1)]
    return chosen.sum(axis=1, dtype=np.float64).sum(axis=2).ravel() / (down * across)


def exposure_of(reference: Floats, frame: Floats) -> tuple[float, float]:
    """The gain and offset in ``frame = gain * reference + offset``; 1 and 0 unless they clearly differ."""
    known = np.isfinite(reference) & np.isfinite(frame)
    x, y = reference[known], frame[known]
    if len(x) < 16:
        return 1.0, 0.0
    gain, weights = 1.0, np.ones(len(x))
    for _ in range(5):
        dx, dy = x - np.average(x, weights=weights), y - np.average(y, weights=weights)
        xx, xy, yy = (np.sum(weights * a * b) for a, b in ((dx, dx), (dx, dy), (dy, dy)))
        agreement = xy / np.sqrt(xx * yy) if xy > 0 else 0
        # Both have noise, so the slope lies between the two regressions; without clear detail it stays 1.
        gain = np.sqrt(yy / xx) if agreement > 0.8 else 1.0
        offset = np.median(y - gain * x)
        residuals = y - gain * x - offset
        spread = 1.48 * np.median(abs(residuals)) + 1e-300
        weights = 1 / (1 + np.minimum(abs(residuals) / (3 * spread + 0.05 * gain * abs(x - np.median(x))), 1e9) ** 4)
    doubt = _SIGNIFICANT * spread / np.sqrt(yy) + 1 - agreement if agreement > 0.8 else np.inf
    gain = float(gain) if abs(np.log(gain)) > max(doubt, 0.005) else 1.0
    offset = float(np.median(y - gain * x))
    return gain, offset if gain != 1 or abs(offset) > _SIGNIFICANT * 1.25 * spread / len(x) ** 0.5 else 0.0
