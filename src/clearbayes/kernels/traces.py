"""The posterior mean of traces that jump now and then, and decay in between.

The model is ``y[t] = x[t] + n[t]`` with ``x[t] = decay * x[t - 1] + s[t]`` and unit noise. The innovations s follow a
mixture of Gaussians around one mean. Expectation propagation replaces each one's prior by a Gaussian *site*, so that
a Kalman smoother solves the chain; EM fits the mixture's weights, the mean and the decay on the way.
"""

import numpy as np
from numpy.typing import NDArray

from clearbayes.kernels.compiling import kernel, routine

Doubles = NDArray[np.float64]
SCRATCH_ROWS = 7
_ROUNDS = 12
_DAMPING = 0.6
_WIDEST = 20.0  # a site is at most this many times wider than what the data leave of its innovation


@routine
def _smooth(trace: Doubles, decay: float, scratch: Doubles, out: Doubles) -> None:
    """Write the mean of x under the sites to `out`, and what all else says of each innovation to the cavities."""
    site_mean, site_variance, mean, variance, cavity_mean, cavity_variance = (
        scratch[0], scratch[1], scratch[2], scratch[3], scratch[4], scratch[5],
    )  # fmt: skip
    mean[0], variance[0] = trace[0], 1.0
    for t in range(1, len(trace)):
        predicted, spread = decay * mean[t - 1] + site_mean[t], decay * decay * variance[t - 1] + site_variance[t]
        variance[t] = spread / (spread + 1)
        mean[t] = predicted + variance[t] * (trace[t] - predicted)
    precision = pull = 0.0  # the information about x[t] in the later samples
    for t in range(len(trace) - 1, -1, -1):
        out[t] = (mean[t] + variance[t] * pull) / (1 + variance[t] * precision)
        if t:
            precision, pull = precision + 1, pull + trace[t]
            cavity_mean[t] = pull / precision - decay * mean[t - 1]
            cavity_variance[t] = 1 / precision + decay * decay * variance[t - 1]
            through = decay / (1 + precision * site_variance[t])
            precision, pull = decay * through * precision, through * (pull - precision * site_mean[t])


@routine
def _update_sites(atoms: Doubles, weights: Doubles, centre: float, scratch: Doubles) -> float:
    """Match each site to its innovation's posterior, and refit the mixture; return its new mean."""
    site_mean, site_variance, cavity_mean, cavity_variance, counts = (
        scratch[0], scratch[1], scratch[4], scratch[5], scratch[6],
    )  # fmt: skip
    size, pulls, precisions = len(atoms), 0.0, 0.0
    for atom in range(size):
        counts[atom] = 0.05
    for t in range(1, scratch.shape[1] - 2 * size):
        gap, noise = cavity_mean[t] - centre, cavity_variance[t]
        mass = first = second = 0.0
        for atom in range(size):
            precision = 1 / (atoms[atom] + noise)
            excess = 0.5 * gap * gap * (precision - 1 / (atoms[size - 1] + noise))
            chance = weights[atom] * np.sqrt(precision) * np.exp(-min(excess, 60.0))
            counts[size + atom], gain = chance, atoms[atom] * precision
            mass, first, second = mass + chance, first + chance * gain, second + chance * gain * gain
        for atom in range(size):
            counts[atom] += counts[size + atom] / mass
        first, second = first / mass, second / mass
        pulls, precisions = pulls + (1 - first) / noise * gap, precisions + (1 - first) / noise
        kept = min(first + gap * gap * (second - first * first) / noise, max(_WIDEST / (_WIDEST + 1), first))
        kept = min(kept, 1 - 1e-9)
        site_variance[t] += _DAMPING * (noise * kept / (1 - kept) - site_variance[t])
        # The site's mean gives the innovation its posterior mean, at the variance that the site now has.
        target = centre + gap * (first - (1 - first) * site_variance[t] / noise)
        site_mean[t] += _DAMPING * (target - site_mean[t])
    for atom in range(size):
        weights[atom] = counts[atom]
    return centre + pulls / (precisions + 1e-12)


@kernel
def smooth_traces(
    traces: Doubles, decays: Doubles, atoms: Doubles, weights: Doubles, scratch: Doubles, out: Doubles
) -> None:
    """Estimate each row of `traces`, given its decay, its mixture's variances `atoms` and their first `weights`.

    `scratch` has `SCRATCH_ROWS` rows, each longer than a trace by twice the number of atoms.
    """
    for index in range(len(traces)):
        trace, decay, centre, power = traces[index], decays[index], 0.0, 0.0
        for t in range(1, len(trace)):
            power += (trace[t] - decay * trace[t - 1]) ** 2 / len(trace)
        for t in range(len(trace)):
            scratch[0, t], scratch[1, t] = 0.0, max(power - 1 - decay * decay, 0.1)
        for _ in range(_ROUNDS):
            _smooth(trace, decay, scratch, out[index])
            centre = _update_sites(atoms[index], weights[index], centre, scratch)
        _smooth(trace, decay, scratch, out[index])
