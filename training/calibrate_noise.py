"""Fit the noise estimator's few constants: python training/calibrate_noise.py PART FOLDER...

It prints fields of `CALIBRATION` in noise_estimation/calibration.py. Each part starts from the values that are there,
in the order `grain`, `grey`, `colour`, `shares`, `smoothness` and `margins`. Each takes a few minutes on one core.
"""

import argparse
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import scenes
from noise_cases import exposure, log_uniform, noisy_pattern, noisy_print, tinted_texture
from scipy.optimize import least_squares, minimize
from scipy.special import expit

import clearbayes as cb
from clearbayes.core.filters import halve
from clearbayes.noise.clipping import Limits
from clearbayes.noise.colour import TIED, mix, shared_sigma, typical_sigmas
from clearbayes.noise_estimation import calibration, correlation, fit_law, fit_spectrum, grain
from clearbayes.noise_estimation.blocks import Blocks
from clearbayes.noise_estimation.calm import RINGS
from clearbayes.noise_estimation.fit_colour import Colour
from clearbayes.noise_estimation.fit_level import Values
from clearbayes.noise_estimation.floor import fit_floor
from clearbayes.noise_estimation.sensor import Sensor
from clearbayes.noise_estimation.stated import Stated
from clearbayes.noise_estimation.strokes import Strokes

HARM = 12
"""A decibel under the input counts this many times more than a decibel that is not gained."""
WRONG_LAW = 0.5
"""The decibels that it costs to call white noise correlated, even where the picture comes out as well."""
STAKES = -15, 4
"""The most that one picture can count against and for a choice, so that a few do not decide a fit."""
LEAST_GAIN = 0.005
"""The decibels for which a constant is changed."""
SHARES = np.array([0, 0.2, 0.5, 0.75, 1])
RIDGE = 3
"""The penalty on a squared weight, of evidence in units of its spread."""


def gain(noisy, truth, law=None):
    """In decibels over the input."""
    result = cb.denoise(noisy, law, preset="fast", workers=1).image
    return 10 * np.log10(np.mean((noisy - truth) ** 2) / np.mean((result - truth) ** 2))


def worth(gains):
    return gains + HARM * np.minimum(gains, 0)


def components(noisy, truth, *, coloured):
    """The components that the estimator measures, the true noise in them, and the colours' `sharing`; or None."""
    noisy, truth = (np.moveaxis(np.atleast_3d(image), -1, 0)[:, None].astype(np.float32) for image in (noisy, truth))
    colours = [Colour.fit(planes, Sensor(), Stated()) for planes in noisy]
    if any(colour.blocks is None for colour in colours):
        return None
    colours = [colour.refitted(Sensor(), coloured=True) for colour in colours] if coloured else colours
    (basis, measured, shared), laws = fit_law.components_of(colours, None, False), [colour.law for colour in colours]
    if shared > TIED:
        typical = typical_sigmas(laws, noisy)
        noise = (noisy - truth) / np.reshape(typical, (-1, 1, 1, 1)) / shared_sigma(laws, typical, noisy)
    else:
        noise = np.array([law.stabilise(y) - law.stabilise(x) for law, y, x in zip(laws, noisy, truth, strict=True)])
    return measured, mix(np.linalg.inv(basis), noise), shared


def is_recognised(noisy, truth):
    """Whether most of the floor counts as correlated noise. No other picture meets the constants of spectra."""
    found = components(noisy, truth, coloured=False)
    return found and correlation.correlated_share(found[0]) > 0.7


def print_odds(name, rows):
    """Logistic regression. Each row has the evidence and then the advantage of a yes, by which it is weighed."""
    features, advantages = np.array(rows)[:, :-1], np.array(rows)[:, -1]
    spreads = features.std(axis=0)

    def loss(weights):
        costs = abs(advantages) * np.logaddexp(0, -np.sign(advantages) * (features @ weights))
        return costs.sum() + RIDGE * np.sum((spreads * weights) ** 2)

    weights = minimize(loss, np.zeros(features.shape[1])).x
    false, found = (np.mean(features[part] @ weights > 0) for part in (advantages < 0, advantages > 1))
    print(f"{name}={tuple(weights.round(2).tolist())},  # finds {found:.0%}, with {false:.0%} false alarms")


def trial(pictures, seed, kinds, colour, sides=(40, 64, 64, 100, 128, 128, 180, 256)):
    """The kind of noise, which is white or one of `kinds`; a noisy picture; and its truth."""
    rng = np.random.default_rng(seed)
    kind, side = rng.choice(kinds) if rng.random() < 0.5 else "white", rng.choice(sides)
    return kind, *exposure(pictures, rng, kind, side, colour)


def grey_row(kind, noisy, truth):
    """The evidence, and what denoising as correlated is worth over denoising as white; None if there is no choice."""
    with patch.object(fit_law, "correlated_share", return_value=0.0) as asked:
        law = cb.estimate_noise(noisy, workers=1)
    if not asked.called or (evidence := correlation.evidence_of(asked.call_args.args[0])) is None:
        return None
    with patch.object(fit_law, "correlated_share", return_value=1.0):
        advantage = worth(gain(noisy, truth)) - worth(gain(noisy, truth, law))
    return [*evidence, np.clip(advantage, *STAKES) - WRONG_LAW * (kind == "white")]


def fit_grey(pictures, count):
    """The odds of correlation in grey, where each picture is denoised both ways."""
    kinds = ["correlated"] * 6 + ["film"] * 3 + ["camera", "telescope", "microscope", "speckle"]
    rows = [grey_row(*trial(pictures, seed, kinds, False)) for seed in range(2 * count)]
    for drawing in noisy_pattern, noisy_print:
        rows += [grey_row("white", *drawing(np.random.default_rng(seed))) for seed in range(count // 6)]
    print_odds("grey", [row for row in rows if row])


def colour_row(kind, noisy, truth):
    """The evidence, and what is at stake by the power that would be removed; None if there is no choice."""
    found = components(noisy, truth, coloured=False)
    if not found or len(found[0]) == 1 or (evidence := correlation.evidence_of(found[0])) is None:
        return None
    variance = found[1][0].var()  # the white floor is about 1
    if kind == "white":
        removed = fit_spectrum.calm_scales(found[0][0])[0].powers.mean()
        return [*evidence, -WRONG_LAW + np.clip(-4 * (np.log(removed / variance) - 0.4), STAKES[0], 0)]
    # A large picture is most often a camera's, and a small one a crop that was chosen for its content.
    return [*evidence, np.clip(2 * np.log(variance) - 0.2, 0, STAKES[1]) * (len(noisy) / 100) ** 2]


def fit_colour(pictures, count):
    """The odds of correlation in colour."""
    rows = [colour_row(*trial(pictures, seed, ["correlated", "camera", "camera"], True)) for seed in range(count // 2)]
    rows += [colour_row("white", *tinted_texture(pictures, np.random.default_rng(at))) for at in range(count // 16)]
    print_odds("colour", [row for row in rows if row])


def grain_row(pictures, seed):
    """The evidence, and what removing each of `SHARES` of the floor is worth; None if the floor is strokes."""
    rng = np.random.default_rng(seed)
    noisy, truth = exposure(pictures, rng, "white", rng.choice([64, 128, 192], p=[0.4, 0.45, 0.15]), False, 3.5)
    if seed % 12 == 0:
        truth = (noisy_print if seed % 24 else noisy_pattern)(rng)[1]
        noisy = rng.normal(truth, log_uniform(rng, 1, 50))
    floor = fit_floor(blocks := Blocks.of(noisy[None], 2000), steps=8)
    if Strokes.of(blocks, np.zeros(len(blocks), int), floor, np.zeros(1), Values(Limits(), 0)).drawn[0]:
        return None
    gains = [gain(noisy, truth, (share * floor.variances[0]) ** 0.5) if share else 0 for share in SHARES]
    return grain.grain_evidence(blocks, floor), np.maximum(worth(np.array(gains)), -40)


def fit_grain(pictures, count):
    """The share of a white floor whose removal is worth most."""
    rows = [row for seed in range(2 * count) if (row := grain_row(pictures, seed))]
    features, worths = map(np.array, zip(*rows, strict=True))
    slopes, spreads = np.diff(worths) / np.diff(SHARES), features.std(axis=0)

    def loss(weights):
        roots = expit(-features @ weights)  # of the shares, as in `noise_share`
        at = np.arange(len(rows)), np.digitize(roots**2, SHARES[1:-1])
        found = worths[at] + slopes[at] * (roots**2 - SHARES[at[1]])
        gradient = 2 * slopes[at] * roots**2 * (1 - roots) @ features
        penalty = RIDGE * spreads**2 * weights
        return penalty @ weights - found.sum(), 2 * penalty + gradient

    found = minimize(loss, -np.eye(features.shape[1])[0], jac=True, method="L-BFGS-B")
    print(f"grain={tuple(found.x.round(2).tolist())},  # {-found.fun / len(rows):.2f} dB")


def true_shares(noisy, truth):
    """For each component: its kind, and for each scale and ring the evidence and the log of the noise's true share."""
    measured, noise, shared = components(noisy, truth, coloured=True) or ((), (), 0)
    for index, (planes, actual) in enumerate(zip(measured, noise, strict=True)):
        scales = fit_spectrum.calm_scales(planes)
        for scale, (calm, evidence) in enumerate(
            zip(scales, fit_spectrum.texture_evidence(scales) if scales else (), strict=True)
        ):
            if blocks := Blocks.of(actual, 4000):
                wanted = (
                    np.bincount(RINGS, blocks.powers.mean(axis=0)) * blocks.unit**2 / np.bincount(RINGS, calm.powers)
                )
                for ring in range(2 if scale else len(wanted)):
                    yield (shared > TIED) * (2 if index else 1), *evidence[ring], np.log(wanted[ring] + 1e-3)
            actual = 2 * halve(actual)


def fit_shares(pictures, count):
    """A robust regression for the log of the noise's share in each ring."""
    rows = []
    for seed in range(count // 2):
        rng = np.random.default_rng(seed)
        kind = rng.choice(["camera", "correlated", "film", "telescope", "speckle"], p=[0.15, 0.62, 0.1, 0.05, 0.08])
        case = exposure(pictures, rng, kind, rng.choice([128, 180, 256, 256]), kind == "camera")
        rows += true_shares(*case) if kind == "speckle" or is_recognised(*case) else ()
    for kind in range(3):
        table = np.array([row[1:] for row in rows if row[0] == kind])
        found = least_squares(
            lambda w, t=table: t[:, :-1] @ w - t[:, -1], np.zeros(table.shape[1] - 1), loss="soft_l1", f_scale=0.3
        )
        print(f"{tuple(found.x.round(2).tolist())},  # median error {np.median(abs(found.fun)):.2f}")


def search(cases, names, change):
    """One sweep over these fields' entries. Each is changed up or down for as long as that gains on the cases."""

    def mean_gain(fitted):
        with patch.object(calibration, "CALIBRATION", fitted), patch.object(fit_law, "correlated_share", lambda *_: 1):
            return np.mean([gain(*case) for case in cases])

    cases = [case for case in cases if is_recognised(*case)]
    best, score = calibration.CALIBRATION, mean_gain(calibration.CALIBRATION)
    for name, index in names:
        for sign in 1, -1:
            start = best
            while True:
                values = list(getattr(best, name))
                values[index] = round(change(values[index], sign), 2)
                if (found := mean_gain(tried := replace(best, **{name: tuple(values)}))) < score + LEAST_GAIN:
                    break
                best, score = tried, found
            if best is not start:
                break
        print(f"{name}={getattr(best, name)},  # {score:.3f} dB", flush=True)


def fit_smoothness(pictures, count):
    """The prior of a spectrum and the errors of its measurements, for the best result under correlated noise."""
    kinds = ["correlated"] * 4 + ["film", "telescope"]
    cases = [exposure(pictures, np.random.default_rng(at), kinds[at % 6], 192, False) for at in range(count // 20)]
    fields = {name: getattr(calibration.CALIBRATION, name) for name in ("errors", "smoothness")}
    entries = [(name, index) for name, values in fields.items() for index in range(len(values))]
    search(cases, entries, lambda value, sign: value * 2.0**sign)


def fit_margins(pictures, count):
    """The margin of each kind of component, for the best result."""
    for kind, indices in ("correlated", [0, 3]), ("camera", [1, 2]):
        rngs = map(np.random.default_rng, range(count // 40))
        cases = [exposure(pictures, rng, kind, 200, kind == "camera") for rng in rngs]
        search(cases, [("margins", index) for index in indices], lambda value, sign: value + 0.15 * sign)


def main():
    fits = fit_grain, fit_grey, fit_colour, fit_shares, fit_smoothness, fit_margins
    parts = {fit.__name__.removeprefix("fit_"): fit for fit in fits}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("folders", nargs="+", help="clean photographs; some must be in colour")
    parser.add_argument("--images", type=int, default=1200)
    options = parser.parse_args()
    parts[options.part](scenes.photographs(options.folders), options.images)


if __name__ == "__main__":
    main()
