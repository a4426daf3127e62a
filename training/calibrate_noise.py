"""Fit the noise estimator's constants: python training/calibrate_noise.py FOLDER... [--parts PART...]

Each part starts from the values in noise_estimation/calibration.json, and writes its own there.
"""

import argparse
import json
from dataclasses import asdict, replace
from unittest.mock import patch

import numpy as np
import scenes
from noise_cases import exposure, log_uniform, noisy_drawing, rough_field, tinted_texture
from scipy.optimize import least_squares, minimize
from scipy.special import expit

import clearbayes as cb
from clearbayes.core.filters import halve
from clearbayes.noise.clipping import Limits
from clearbayes.noise.colour import TIED, mix, shared_sigma, typical_sigmas
from clearbayes.noise_estimation import calibration, correlation, fit_law, fit_spectrum, grain
from clearbayes.noise_estimation.blocks import Blocks
from clearbayes.noise_estimation.calm import RINGS, Calm
from clearbayes.noise_estimation.components import components_of
from clearbayes.noise_estimation.fit_colour import Colour
from clearbayes.noise_estimation.floor import fit_floor
from clearbayes.noise_estimation.points import Values
from clearbayes.noise_estimation.sensor import Sensor
from clearbayes.noise_estimation.stated import Stated
from clearbayes.noise_estimation.strokes import Strokes

HARM = 12
"""A decibel under the input counts this many times more than a decibel that is not gained."""
STAKES = -8, 4
"""The most decibels that one picture can count against and for a choice, so that a few do not decide a fit."""
WRONG_LAW = 0.5
"""The decibels that it costs to call white noise correlated, even where the picture comes out as well."""
WRONG_SIGMA = 0.05
"""The decibels that it costs if the root of a floor's share is out by a factor of e: the error map is out as well."""
REMOVABLE = 0.6
"""The share of the noise that a denoiser removes from an ordinary picture."""
LEAST_GAIN = 0.005
"""The decibels for which a constant is changed."""
SHARES = np.array([0, 0.2, 0.5, 0.75, 1])
RIDGE = 6
"""The penalty on a squared weight, of evidence in units of its spread."""


def store(**fields):
    """Use these constants from now on, and write them to their file."""
    calibration.CALIBRATION = replace(calibration.CALIBRATION, **fields)
    lines = (f'"{name}": {json.dumps(values)}' for name, values in asdict(calibration.CALIBRATION).items())
    calibration.PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def regression(evidence, loss):
    """The rows of the model for `calibration.log_odds` that minimises ``loss(odds)``, which also gives its gradient."""
    centres, spreads = np.median(evidence, axis=0), evidence.std(axis=0) + 1e-3
    signs = calibration.squashed(evidence, centres, spreads)

    def penalised(weights):
        value, slopes = loss(weights[0] + signs @ weights[1:])
        gradient = np.append(slopes.sum(), slopes @ signs + 2 * RIDGE * weights[1:])
        return value + RIDGE * weights[1:] @ weights[1:], gradient

    weights = minimize(penalised, np.zeros(len(centres) + 1), jac=True, method="L-BFGS-B").x
    return [row.round(4).tolist() for row in (weights[:1], centres, spreads, weights[1:])]


def gain(noisy, truth, law=None, preset="fast"):
    """In decibels over the input."""
    result = cb.denoise(noisy, law, preset=preset, workers=1).image
    return 10 * np.log10(np.mean((noisy - truth) ** 2) / np.mean((result - truth) ** 2))


def worth(gains):
    return gains + HARM * np.minimum(gains, 0)


def components(noisy, truth, *, coloured):
    """The components that the estimator measures, the true noise in them, and the colours' `sharing`; or None."""
    noisy, truth = (np.moveaxis(np.atleast_3d(image), -1, 0)[:, None].astype(np.float32) for image in (noisy, truth))
    colours = [Colour.fit(planes, Sensor(), Stated()) for planes in noisy]
    if any(colour.blocks is None for colour in colours):
        return None
    colours = [colour.whitened().refitted(Sensor()) for colour in colours] if coloured else colours
    (basis, measured, shared), laws = components_of(colours, None, False), [colour.law for colour in colours]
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


def odds_row(pictures, seed, kinds, colour):
    """The evidence on one picture, and the decibels that are gained by a yes; None if there is no choice.

    Where a coefficient has the power P, of which S is noise, a Wiener filter that is told A removes (2 A S - A²) / P
    from the squared error. A no tells it the white floor. A yes tells it S if it is right, and P if not.
    """
    rng = np.random.default_rng([seed, colour])
    kind = rng.choice(list(kinds), p=list(kinds.values()))
    is_white = kind in ("white", "clean", "drawing", "field")
    # A large picture is more often as its device made it, and a small one a crop that was chosen for its content.
    side = rng.choice(
        [64, 96, 128, 180, 256, 288], p=np.array([3, 1, 3, 1, 1, 1] if is_white else [1, 1, 2, 1, 2, 3]) / 10
    )
    if kind == "drawing":
        case = tinted_texture(pictures, rng) if colour else noisy_drawing(rng)
    elif kind == "field":
        case = rough_field(rng, side, starry=seed % 2)
    else:
        case = exposure(pictures, rng, kind, side, colour)
    measured, noise, _ = components(*case, coloured=False) or ([], [], 0)
    if len(measured) != 1 + 2 * colour or (evidence := correlation.evidence_of(measured)) is None:
        return None
    seen, actual = ([Blocks.of(planes, 600) for planes in stack] for stack in (measured, noise))
    if None in seen or None in actual:
        return None
    actual = np.array([blocks.powers.mean(axis=0) * blocks.unit**2 for blocks in actual])
    powers = np.maximum([Calm.of(blocks).powers for blocks in seen], actual)
    no, yes = (
        np.sum(actual - REMOVABLE * (2 * told * actual - told**2) / powers)
        for told in (np.minimum(actual, actual[:, RINGS == 3].mean(axis=1)[:, None]), powers if is_white else actual)
    )
    return [*evidence, np.clip(10 * np.log10(no / yes) - WRONG_LAW * is_white, *STAKES)]


def fitted_odds(pictures, count, kinds, colour):
    """A logistic regression in which each picture counts by what is at stake in it."""
    rows = np.array([row for seed in range(count) if (row := odds_row(pictures, seed, kinds, colour))])
    evidence, stakes = rows[:, :-1], rows[:, -1]

    def loss(odds):
        wrong = -np.sign(stakes) * odds
        return abs(stakes) @ np.logaddexp(0, wrong), -stakes * expit(wrong)

    model = regression(evidence, loss)
    yes = np.array([calibration.log_odds(row, model) > 0 for row in evidence])
    print(f"finds {yes[stakes > 1].mean():.1%}, with {yes[stakes < 0].mean():.1%} false alarms", flush=True)
    return model


def fit_grey(pictures, count):
    """The odds of correlation in grey."""
    kinds = {
        "white": 0.33,
        "clean": 0.07,
        "drawing": 0.11,
        "field": 0.08,
        "correlated": 0.2,
        "film": 0.08,
        "camera": 0.04,
    }
    kinds |= {"telescope": 0.03, "microscope": 0.04, "speckle": 0.02}
    store(grey=fitted_odds(pictures, 8 * count, kinds, False))


def fit_colour(pictures, count):
    """The odds of correlation in colour."""
    kinds = {"white": 0.47, "clean": 0.1, "drawing": 0.02, "correlated": 0.09, "camera": 0.29, "stains": 0.03}
    store(colour=fitted_odds(pictures, 5 * count, kinds, True))


def grain_row(pictures, seed):
    """The evidence, the noise's true share of the floor, and what removing each of `SHARES` is worth.

    It is None if the floor is strokes.
    """
    rng = np.random.default_rng(seed)
    noisy, truth = exposure(
        pictures, rng, "white", rng.choice([40, 64, 128, 192], p=[0.15, 0.35, 0.35, 0.15]), False, 3.5
    )
    if seed % 12 == 0:
        truth = noisy_drawing(rng)[1]
        noisy = rng.normal(truth, log_uniform(rng, 1, 50))
    elif seed % 12 == 6:
        noisy, truth = rough_field(rng, len(truth), starry=False)
    floor = fit_floor(blocks := Blocks.of(noisy[None], 2000), steps=8)
    if Strokes.of(blocks, np.zeros(len(blocks), int), floor, np.zeros(1), Values(Limits(), 0)).drawn[0]:
        return None
    gains = [gain(noisy, truth, (share * floor.variances[0]) ** 0.5) if share else 0 for share in SHARES]
    true_share = min(np.var(noisy - truth) / floor.variances[0], 1)
    return grain.grain_evidence(blocks, floor), true_share, np.maximum(worth(np.array(gains)), -40)


def fit_grain(pictures, count):
    """The share of a white floor whose removal is worth most."""
    rows = [row for seed in range(3 * count) if (row := grain_row(pictures, seed))]
    evidence, true_shares, worths = map(np.array, zip(*rows, strict=True))
    slopes = np.diff(worths) / np.diff(SHARES)

    def loss(odds):
        roots = expit(-odds)  # of the shares, as in `noise_share`
        at, gaps = (np.arange(len(rows)), np.digitize(roots**2, SHARES[1:-1])), np.log(roots / true_shares**0.5)
        found = worths[at] + slopes[at] * (roots**2 - SHARES[at[1]]) - WRONG_SIGMA * gaps**2
        return -found.sum(), 2 * (1 - roots) * (slopes[at] * roots**2 - WRONG_SIGMA * gaps)

    store(grain=regression(evidence, loss))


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
    shares = []
    for kind in range(3):
        table = np.array([row[1:] for row in rows if row[0] == kind])
        found = least_squares(
            lambda w, t=table: t[:, :-1] @ w - t[:, -1], np.zeros(table.shape[1] - 1), loss="soft_l1", f_scale=0.3
        )
        shares.append(found.x.round(3).tolist())
        print(f"median error of a log share {np.median(abs(found.fun)):.2f}", flush=True)
    store(shares=shares)


def search(cases, names, change):
    """One sweep over these fields' entries. Each is changed up or down for as long as that gains on the cases."""

    def mean_gain(fitted):
        with patch.object(calibration, "CALIBRATION", fitted), patch.object(fit_law, "correlated_share", lambda *_: 1):
            return np.mean([gain(*case, preset="balanced") for case in cases])

    cases = [case for case in cases if is_recognised(*case)]
    best, score = calibration.CALIBRATION, mean_gain(calibration.CALIBRATION)
    for name, index in names:
        for sign in 1, -1:
            start = best
            while True:
                values = list(getattr(best, name))
                values[index] = round(change(values[index], sign), 2)
                if (found := mean_gain(tried := replace(best, **{name: values}))) < score + LEAST_GAIN:
                    break
                best, score = tried, found
            if best is not start:
                break
        print(f"{name} {getattr(best, name)} gains {score:.3f} dB", flush=True)
    store(**asdict(best))


def fit_smoothness(pictures, count):
    """The prior of a spectrum and the errors of its measurements, for the best result under correlated noise."""
    kinds = ["correlated"] * 4 + ["film", "telescope"]
    cases = [exposure(pictures, np.random.default_rng(at), kinds[at % 6], 192, False) for at in range(count // 20)]
    fields = {name: getattr(calibration.CALIBRATION, name) for name in ("errors", "smoothness")}
    entries = [(name, index) for name, values in fields.items() for index in range(len(values))]
    search(cases, entries, lambda value, sign: value * 2.0**sign)


def fit_margins(pictures, count):
    """The margin of each kind of component, for the best result."""
    for kinds, indices in (["correlated", "film", "telescope", "speckle"], [0, 3]), (["camera"], [1, 2]):
        rngs = map(np.random.default_rng, range(count // 25))
        cases = [exposure(pictures, rng, rng.choice(kinds), 200, kinds == ["camera"]) for rng in rngs]
        search(cases, [("margins", index) for index in indices], lambda value, sign: value + 0.15 * sign)


def main():
    fits = fit_grain, fit_grey, fit_colour, fit_shares, fit_smoothness, fit_margins
    parts = {fit.__name__.removeprefix("fit_"): fit for fit in fits}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", help="clean photographs; some must be in colour")
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--images", type=int, default=1000)
    options = parser.parse_args()
    pictures = scenes.photographs(options.folders)
    for part in options.parts:
        parts[part](pictures, options.images)


if __name__ == "__main__":
    main()
