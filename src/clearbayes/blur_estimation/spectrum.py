"""The evidence that an image's power spectrum gives for a PSF, by Whittle's likelihood.

The model is ``(abs(K)**2 + error) * S + N``. `error` is the power of what the PSF gets wrong, and N the noise's.
The scene's S is a power law that may wander, plus a constant for point sources, and may be soft: it can fall
faster than that, but hardly slower. So a PSF is contradicted where it removes power that the image has.
"""

from dataclasses import dataclass
from functools import reduce

import numpy as np
from scipy import fft

from clearbayes.blur_estimation.pyramid import Picture
from clearbayes.core.filters import halve, regional_mean, smooth
from clearbayes.core.types import Floats
from clearbayes.operators.fourier import frequencies, transfer_of

_SAMPLES = 4000
_PART = 96
_LOWEST = 3.0  # cycles across the window; the taper mixes up lower ones
_TAILS = 8.0  # degrees of freedom of each value
_KNOTS = np.arange(-6, -0.4, 0.5)  # log2 of the frequency
_WANDER, _ANISOTROPY, _STREAKS = 0.22, 0.7, 0.3  # standard deviations of log S
_GRAIN = 4 * np.pi**2 * 0.7**2  # demosaicing and resampling correlate noise about as a Gaussian of 0.7 pixels does
_POINT_SKEWNESS = 1.5
_LEAST_TRUSTED = 0.4
_FADE, _POINT_FADE = 4, 10  # pixels around those that are not trusted
_UNEVEN = 4.0  # a photograph's mean local power is up to so many times its median; a star field's is far more
_MOSTLY_CLEAR, _LEAST_EVENNESS = 0.8, 0.05
_PEAK, _MOST_PEAKS = 10.0, 0.01  # the model lets 0.1% of the values be so many times their mean
# The parameters, as logs but for the slope. Those of the wandering follow.
_LEVEL, _SLOPE, _SOFTNESS, _POINTS, _ERROR, _WHITE, _COLOURED, _FIXED = range(8)


@dataclass(frozen=True, eq=False)
class SpectralFit:
    """The model's parts at the sampled frequencies, and its log posterior `evidence`.

    `error_share` is the error's power over the PSF's mean one, up to 1. `white` is the least variance of white noise
    that the data allow, and `softness` the sigma in pixels of the Gaussian by which the scene itself is soft.
    """

    evidence: float
    blur: Floats
    error: float
    scene: Floats
    noise: Floats
    error_share: float
    white: float
    softness: float
    parameters: Floats


def taper_of(side: int) -> Floats:
    """Tukey's window, flat over the middle third."""
    from_end = side / 2 - abs(np.arange(side) + 0.5 - side / 2)
    return np.sin(np.pi * np.minimum(1.5 * from_end / side, 0.5)) ** 2


def has_points(picture: Picture) -> bool:
    """Whether the detail is bright spots more than dark ones, as stars, beads and stained structures are."""
    grey = smooth(np.atleast_2d(picture.grey))
    detail = ((grey - regional_mean(grey, 2)) * picture.trusted).ravel()
    return bool(np.mean(detail * detail * detail) > _POINT_SKEWNESS * np.mean(detail * detail) ** 1.5)


def _local_power(detail: Floats, trusted: Floats) -> Floats:
    """The mean square in blocks of 16 pixels a side, where they are trusted."""
    power, trusted = np.atleast_2d(detail**2), np.atleast_2d(trusted)
    for _ in range(4):
        power, trusted = halve(power), halve(trusted)
    return power[trusted >= 0.9 * trusted.max()]


def _gram(rows: Floats) -> Floats:
    """``rows @ rows.T``, in parts so small that BLAS starts no threads of its own."""
    parts = np.pad(rows, ((0, 0), (0, -rows.shape[1] % _PART))).reshape(len(rows), -1, _PART).swapaxes(0, 1)
    return np.sum(parts @ parts.swapaxes(1, 2), axis=0)


class Spectrum:
    """A sample of the periodogram of a picture on one to three axes, in which what is not trusted is faded out."""

    def __init__(self, picture: Picture) -> None:
        from scipy import ndimage

        window, weights = picture.grey.squeeze(), picture.trusted.squeeze()
        self.shape, ndim = window.shape, window.ndim
        self.has_points = has_points(picture)
        self.is_sound = True
        """False if so much is missing or saturated around bright points that the gaps make the spectrum."""
        self._clear = 1.0
        if weights.min() < 1:
            reach = _POINT_FADE if self.has_points else _FADE
            faded = ndimage.uniform_filter(ndimage.minimum_filter(weights, 2 * reach + 1), reach | 1)
            self._clear = float(faded.mean())
            is_enough = self._clear > _LEAST_TRUSTED
            weights, self.is_sound = faded if is_enough else np.ones_like(faded), is_enough or not self.has_points
        # The Laplacian flattens the spectrum, so that the taper does not leak the strong part into the weak.
        detail = -ndimage.laplace(window, mode="nearest")
        coarse = ndimage.uniform_filter(detail, 3)
        powers = _local_power(coarse, weights) * 3**ndim / (4 * ndim / 3)  # white noise gives its variance
        self.calm = float(np.quantile(powers, 0.25))
        """The variance of the calm parts, which bounds that of the noise."""
        self.evenness = min(_UNEVEN * float(np.median(powers) / (powers.mean() + 1e-30)), 1)
        """1 for a photograph, and far less where a few places hold most of the power."""
        tapers = [taper_of(side) for side in self.shape]
        weights = weights * reduce(np.multiply.outer, tapers)
        lags = [fft.irfft(abs(fft.rfft(taper)) ** 2, len(taper)) for taper in tapers]
        self._lag_window = reduce(np.multiply.outer, [lag / lag[0] for lag in lags])
        axes = np.array(np.broadcast_arrays(*frequencies(self.shape))).reshape(ndim, -1)
        radii = np.sqrt(np.sum(axes**2, axis=0))
        usable = np.sum((axes * np.array(self.shape)[:, None]) ** 2, axis=0) >= _LOWEST**2
        chances = usable / np.maximum(radii, 0.02) ** max(ndim - 1, 0)
        chances = np.minimum(chances * (_SAMPLES / chances.sum()), 1)
        self._chosen = np.flatnonzero(np.random.default_rng(0).random(len(radii)) < chances)
        self.frequencies, self.radii = axes[:, self._chosen], radii[self._chosen]
        self.shares = 1 / (chances[self._chosen] * len(radii))
        """The part of all frequencies that each sample stands for."""
        self._count = 0.6 if ndim > 1 else 0.8  # the taper ties neighbours together
        laplacian = np.sum(4 * np.sin(np.pi * self.frequencies) ** 2, axis=0)
        power = abs(fft.rfftn(detail * weights).ravel()[self._chosen] / laplacian) ** 2 / np.sum(weights**2)
        self.unit = float(np.exp(np.mean(np.log(power + 1e-12 * power.mean() + 1e-30))))
        self.power = power / self.unit
        self._basis, self._spreads = self._wandering()

    def _wandering(self) -> tuple[Floats, Floats]:
        """How log S may depart from the power law, with the radius and with the direction; and how far."""
        octaves, directions = np.log2(self.radii), self.frequencies / self.radii
        bumps = np.exp(-(((octaves - _KNOTS[:, None]) / 0.5) ** 2))
        angular = [directions[0] ** 2 - 1 / 3] * (len(directions) == 3)
        if len(directions) > 1:
            turn = (directions[-1] + 1j * directions[-2]) ** 2
            angular += [turn.real, turn.imag, (turn**2).real, (turn**2).imag]
        tilts = [each * (octaves + 3) / 3 for each in angular]
        spreads = [_WANDER] * len(bumps) + [_ANISOTROPY] * len(angular) + [_ANISOTROPY / 2] * len(tilts)
        # Straight edges put streaks in a spectrum, and narrow ones if they run along the rows or columns.
        streaks = []
        if len(directions) == 2:
            streaks = [np.exp(-(abs(turn - along) ** 2) * 8) for along in np.exp(2j * np.pi * np.arange(16) / 16)]
            streaks += [np.exp(-abs(axis) * side / 2) for axis, side in zip(self.frequencies, self.shape, strict=True)]
        return np.array([*bumps, *angular, *tilts, *streaks]), np.array(spreads + [_STREAKS] * len(streaks))

    def _blur(self, psf: Floats) -> Floats:
        """``abs(K)**2`` as the periodogram shows it: the taper fills its zeros in part."""
        power = abs(transfer_of(psf.astype(np.float64), self.shape)) ** 2
        lags = fft.irfftn(np.broadcast_to(power, (*self.shape[:-1], power.shape[-1])), self.shape) * self._lag_window
        return np.maximum(fft.rfftn(lags).real.ravel()[self._chosen], 1e-14)

    def fit(self, psf: Floats, near: SpectralFit | None = None) -> SpectralFit:
        """The most probable scene, noise and error under this PSF, by Fisher scoring from a `near` fit."""
        blur, logs, squares = self._blur(psf), np.log(self.radii / 0.1), self.radii**2
        low, grain = self.radii <= np.quantile(self.radii, 0.1), np.exp(-_GRAIN * squares)
        level = np.median(np.log(self.power / (blur + 0.01) + 1e-12)[low] + 2.3 * logs[low])
        floor = np.log(np.quantile(self.power, 0.15) + 1e-12)
        size, points = np.log(np.sum(psf**2)), self.has_points
        priors = {  # each parameter's mean and standard deviation
            _LEVEL: (level, 10),
            _SLOPE: (-2.4, 1 if points else 0.45),
            _SOFTNESS: (np.log(4 * np.pi**2 * (0.25 if points else 0.5) ** 2), 1.3),
            _POINTS: (level - (2 if points else 30), 5),
            _ERROR: (size - 9, 4),
            _WHITE: (floor, 6),
            _COLOURED: (min(np.log(self.calm / self.unit + 1e-9) - 2, floor), 1),
        }
        means, spreads = np.array([*priors.values(), *((0, spread) for spread in self._spreads)]).T
        slopes = np.empty((len(means), len(blur)))

        def parts(at: Floats) -> tuple[float, Floats, Floats, Floats, Floats]:
            soft = np.exp(-np.exp(at[_SOFTNESS]) * squares)
            extended = soft * np.exp(at[_LEVEL] + at[_SLOPE] * logs + np.einsum("i,in->n", at[_FIXED:], self._basis))
            scene = extended + soft * np.exp(at[_POINTS])
            noise = np.exp(at[_WHITE]) + np.exp(at[_COLOURED]) * grain
            total = (blur + np.exp(at[_ERROR])) * scene + noise
            cost = np.sum(np.log(total) + (_TAILS + 1) * np.log1p(self.power / (_TAILS * total))) * self._count
            return -float(cost + np.sum(((at - means) / spreads) ** 2) / 2), extended, scene, noise, total

        at = means.copy()
        at[_ERROR] = size - 4
        if near is not None:
            at = near.parameters.copy()
            at[_ERROR] = np.clip(at[_ERROR], size - 8, size - 2)
        found = parts(at)
        for _ in range(40):
            evidence, extended, scene, noise, total = found
            passed = (blur + np.exp(at[_ERROR])) / total
            slopes[_LEVEL] = passed * extended
            slopes[_SLOPE], slopes[_POINTS] = slopes[_LEVEL] * logs, passed * (scene - extended)
            slopes[_SOFTNESS] = -np.exp(at[_SOFTNESS]) * squares * passed * scene
            slopes[_ERROR], slopes[_WHITE] = np.exp(at[_ERROR]) * scene / total, np.exp(at[_WHITE]) / total
            slopes[_COLOURED] = noise / total - slopes[_WHITE]
            np.multiply(self._basis, slopes[_LEVEL], out=slopes[_FIXED:])
            pulls = (_TAILS + 1) * self.power / (_TAILS * total + self.power) - 1
            information = self._count * _TAILS / (_TAILS + 2) * _gram(slopes) + np.diag(spreads**-2.0)
            ascent = self._count * np.einsum("in,n->i", slopes, pulls) - (at - means) / spreads**2
            if at[_ERROR] > size - 1e-6 and ascent[_ERROR] > 0:  # the error is held at the PSF's own power
                information[_ERROR, _ERROR] = 1e12
            for damping in (0.1, 3, 30, 1000):
                step = np.linalg.solve(information + damping * np.eye(len(at)), ascent)
                step /= max(abs(step).max() / 2.5, 1)
                step[_ERROR] = min(step[_ERROR], size - at[_ERROR])
                if (trial := parts(at + step))[0] > evidence:
                    at, found = at + step, trial
                    break
            if found[0] < evidence + 0.1:
                break
        evidence, _, scene, noise, _ = found
        doubt = 2 * np.sqrt(np.linalg.inv(information)[_WHITE, _WHITE])
        unit = self.unit * _TAILS / (_TAILS - 1)  # the mean of a heavy-tailed value is above its scale
        white = float(np.exp(at[_WHITE] - doubt)) * unit
        error, share, softness = np.exp([at[_ERROR], at[_ERROR] - size, at[_SOFTNESS] / 2]).tolist()
        return SpectralFit(evidence, blur, error, scene * unit, noise * unit, share, white, softness / (2 * np.pi), at)

    def is_ordinary(self, *fits: SpectralFit) -> bool:
        """Whether the model suits the scene. Bright points, gaps, one huge edge or a periodic pattern do not suit it.

        Each has a spectrum of its own, which passes for a fault in the PSF.
        """
        totals = ((fit.blur + fit.error) * fit.scene + fit.noise for fit in fits)
        is_periodic = all(np.mean(self.power * self.unit > _PEAK * total) > _MOST_PEAKS for total in totals)
        return self._clear > _MOSTLY_CLEAR and self.evenness > _LEAST_EVENNESS and not (self.has_points or is_periodic)

    def equivalent_variances(self, fit: SpectralFit) -> tuple[float, float]:
        """The variances of white noises that do as much harm as the noise, and as the PSF's error.

        A regulariser matters at the frequencies where the blurred scene is about as strong as they are.
        """
        signal, wrong = fit.blur * fit.scene, fit.error * fit.scene
        total = signal + wrong + fit.noise
        weights = self.shares * fit.scene * (signal / total) ** 2 * (1 - signal / total) / total + 1e-300
        noise, error = (float(np.average(part, weights=weights)) for part in (fit.noise, wrong))
        # Photon noise and the PSF's error both gather at bright points, and must not smooth all the rest.
        return min(noise, _UNEVEN * self.calm), error * self.evenness
