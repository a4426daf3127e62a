"""Fit the noise estimator's few constants: python training/calibrate_noise.py PART FOLDER...

It prints one field of `CALIBRATION` in noise_estimation/calibration.py.
Fit `grain` first, then `shares`, `grey` (with --images 2636), `colour` and `margins`.
Each takes a few minutes on one core.
"""

import argparse
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import scenes
import simulation
from PIL import Image
from scipy import ndimage
from scipy.optimize import least_squares, minimize

import clearbayes as cb
from clearbayes.core.filters import halve
from clearbayes.noise.colour import TIED, mix, shared_sigma, typical_sigmas
from clearbayes.noise_estimation import calibration, fit_law, fit_spectrum, grain
from clearbayes.noise_estimation.blocks import Blocks
from clearbayes.noise_estimation.calm import RINGS
from clearbayes.noise_estimation.fit_colour import Colour
from clearbayes.noise_estimation.sensor import Sensor

HARM = 12
"""A decibel under the input counts this many times more than a decibel that is not gained."""
WRONG_LAW = 0.5
"""The decibels that it costs to call white noise correlated, even where the picture comes out as well."""
STAKES = -25, 3
"""The most that one picture can count against and for a choice, so that a few do not decide a fit."""


def log_uniform(rng, low, high):
    return np.exp(rng.uniform(np.log(low), np.log(high)))


def scene(pictures, rng, side, colour):
    """A clean picture: a photograph, perhaps reduced or with a grain of its own, or a synthetic scene."""
    if not colour and rng.random() < 0.12:
        return scenes.synthetic(rng, side)
    usable = [picture for picture in pictures if picture.ndim == 3 or not colour]
    picture = Image.fromarray(usable[rng.integers(len(usable))])
    if rng.random() < 0.3:
        picture = picture.resize((np.array(picture.size) * rng.uniform(0.6, 1.6)).astype(int).tolist())
    clean = scenes.crop(np.asarray(picture), rng, side)
    clean = clean if colour or clean.ndim == 2 else clean @ simulation.LUMA
    if rng.random() < 0.25:
        fine = ndimage.gaussian_filter(rng.normal(size=clean.shape[:2]), rng.uniform(0.3, 0.7))
        clean = (clean.T + (fine / fine.std() * rng.uniform(0.5, 3.5)).T).T
    return clean


def exposure(pictures, rng, kind, side, colour):
    """A noisy picture and its truth."""
    if kind in ("camera", "microscope"):
        coloured = [picture for picture in pictures if picture.ndim == 3]
        expose, truth = getattr(simulation, kind)(coloured[rng.integers(len(coloured))], rng, side)
        return [image if colour or image.ndim == 2 else image @ simulation.LUMA for image in (expose(), truth)]
    clean = scene(pictures, rng, side, colour)
    if kind == "speckle":
        clean = np.maximum(clean, 1)
        return clean * simulation.speckle(rng, clean.shape, rng.choice([1, 1, 2, 5, 10]), rng.uniform(0.55, 0.9)), clean
    if kind == "white":
        return rng.normal(clean, log_uniform(rng, 1, rng.choice([8, 50]))), clean
    law = simulation.random_spectrum(rng, log_uniform(rng, 6, 40), len(clean))
    return np.dstack([law.sample(plane, rng=rng) for plane in np.atleast_3d(clean).T]).swapaxes(0, 1).squeeze(), clean


def noisy_pattern(rng):
    """Stripes or cells under strong white noise, which hides their edges and leaves them as even as noise is."""
    side = rng.choice([64, 128, 192])
    widths = [rng.integers(1, 6) + rng.integers(rng.integers(1, 5), size=side) for _ in range(2)]
    rows, columns = (np.repeat(np.arange(side), width)[:side] for width in widths)
    cells = rng.integers(2, size=(side, side)) if rng.random() < 0.5 else np.indices((side, side)).sum(axis=0) % 2
    clean = cells[np.ix_(rows * (rng.random() < 0.6), columns)] * rng.uniform(60, 255)
    clean = np.rot90(ndimage.gaussian_filter(clean, rng.uniform(0, 0.9)), rng.integers(2))
    return rng.normal(clean, log_uniform(rng, 10, 60)), clean


def gain(noisy, truth, law=None):
    """In decibels over the input."""
    result = cb.denoise(noisy, law, preset="fast", workers=1).image
    return 10 * np.log10(np.mean((noisy - truth) ** 2) / np.mean((result - truth) ** 2))


def worth(gains):
    return gains + HARM * np.minimum(gains, 0)


def components(noisy, truth, *, coloured):
    """The components that the estimator measures, the true noise in them, and the colours' `sharing`; or None."""
    noisy, truth = (np.moveaxis(np.atleast_3d(image), -1, 0)[:, None].astype(np.float32) for image in (noisy, truth))
    colours = [Colour.fit(planes, Sensor()) for planes in noisy]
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


def print_odds(name, rows):
    """Logistic regression. Each row has the evidence and then the advantage of a yes, by which it is weighed."""
    features, advantages = np.array(rows)[:, :-1], np.array(rows)[:, -1]

    def loss(weights):
        costs = abs(advantages) * np.logaddexp(0, -np.sign(advantages) * (features @ weights))
        return costs.mean() + 1e-3 * weights[1:] @ weights[1:]

    weights = minimize(loss, np.zeros(features.shape[1])).x
    false, found = (np.mean(features[part] @ weights > 0) for part in (advantages < 0, advantages > 1))
    print(f"{name}={tuple(weights.round(2).tolist())},  # finds {found:.0%}, with {false:.0%} false alarms")


def trial(pictures, seed, kinds, colour, sides=(64, 64, 100, 128, 256)):
    """The kind of noise, which is white or one of `kinds`; a noisy picture; and its truth."""
    rng = np.random.default_rng(seed)
    kind, side = rng.choice(kinds) if rng.random() < 0.45 else "white", rng.choice(sides)
    return kind, *exposure(pictures, rng, kind, side, colour)


def grey_row(kind, noisy, truth):
    """The evidence, and what denoising as correlated is worth over denoising as white; None if there is no choice."""
    with patch.object(fit_law, "is_correlated", return_value=False) as asked:
        white = gain(noisy, truth)
    if not asked.called or (evidence := fit_spectrum.evidence_of(asked.call_args.args[0])) is None:
        return None
    with patch.object(fit_law, "is_correlated", return_value=True):
        return [*evidence, np.clip(worth(gain(noisy, truth)) - worth(white), *STAKES) - WRONG_LAW * (kind == "white")]


def fit_grey(pictures, count):
    """The odds of correlation in grey, where each picture is denoised both ways."""
    kinds = ["correlated"] * 3 + ["camera", "microscope", "speckle"]
    rows = [grey_row(*trial(pictures, seed, kinds, False)) for seed in range(count)]
    rows += [grey_row(*trial(pictures, count + seed, kinds, False, (32, 40, 48))) for seed in range(count // 3)]
    rows += [grey_row("white", *noisy_pattern(np.random.default_rng(seed))) for seed in range(count // 8)]
    print_odds("grey", [row for row in rows if row])


def fit_colour(pictures, count):
    """The odds of correlation in colour, where the power that would be removed stands for what is at stake."""
    rows = []
    for seed in range(count // 4):
        kind, noisy, truth = trial(pictures, seed, ["correlated", "camera"], True)
        found = components(noisy, truth, coloured=False)
        evidence = found and fit_spectrum.evidence_of(found[0])
        if evidence is None or len(evidence) != len(calibration.CALIBRATION.colour):
            continue
        variance = found[1][0].var()  # the white floor is about 1
        if kind == "white":
            removed = fit_spectrum.calm_scales(found[0][0])[0].powers.mean()
            rows.append([*evidence, -WRONG_LAW - 2 * np.clip(np.log(removed / variance) - 0.4, 0, 2)])
        else:
            rows.append([*evidence, np.clip(2 * np.log(variance) - 0.2, 0, 2.5)])
    print_odds("colour", rows)


def fit_grain(pictures, count):
    """The share of a white floor whose removal is worth most."""
    shares, rows = np.array([0, 0.2, 0.5, 0.75, 1]), []
    for seed in range(count):
        rng = np.random.default_rng(seed)
        noisy, truth = exposure(pictures, rng, "white", rng.choice([64, 128, 192], p=[0.4, 0.45, 0.15]), False)
        with patch.object(grain, "noise_share", lambda evidence: evidence):
            variance, evidence = grain.white_variance(noisy[None])
        rows.append((evidence, [0, *(gain(noisy, truth, (share * variance) ** 0.5) for share in shares[1:])]))

    def loss(weights):
        with patch.object(calibration, "CALIBRATION", replace(calibration.CALIBRATION, grain=weights)):
            gains = [np.interp(grain.noise_share(evidence), shares, curve) for evidence, curve in rows]
        return 2e-3 * weights[1:] @ weights[1:] - worth(np.array(gains)).mean()

    found = minimize(loss, calibration.CALIBRATION.grain, options={"eps": 1e-3})
    print(f"grain={tuple(found.x.round(2).tolist())},  # {-found.fun:.2f} dB")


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
    for seed in range(count // 3):
        rng = np.random.default_rng(seed)
        kind = rng.choice(["camera", "correlated", "microscope", "speckle"], p=[0.25, 0.6, 0.05, 0.1])
        rows += true_shares(*exposure(pictures, rng, kind, rng.choice([96, 180, 256, 256]), kind == "camera"))
    for kind in range(3):
        table = np.array([row[1:] for row in rows if row[0] == kind])
        found = least_squares(
            lambda w, t=table: t[:, :-1] @ w - t[:, -1], np.zeros(table.shape[1] - 1), loss="soft_l1", f_scale=0.3
        )
        print(f"{tuple(found.x.round(2).tolist())},  # median error {np.median(abs(found.fun)):.2f}")


def fit_margins(pictures, count):
    """The mean gain for several margins of each kind of component."""
    for index, kind in enumerate(("correlated", "camera", "camera")):
        cases = [exposure(pictures, np.random.default_rng(seed), kind, 200, index > 0) for seed in range(count // 50)]
        for margin in (0.0, 0.25, 0.5, 0.75):
            margins = (*calibration.CALIBRATION.margins[:index], margin, *calibration.CALIBRATION.margins[index + 1 :])
            with patch.object(calibration, "CALIBRATION", replace(calibration.CALIBRATION, margins=margins)):
                print(f"margins={margins},  # {np.mean([gain(*case) for case in cases]):.2f} dB", flush=True)


def main():
    parts = {"grey": fit_grey, "colour": fit_colour, "grain": fit_grain, "shares": fit_shares, "margins": fit_margins}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("folders", nargs="+", help="clean photographs; some must be in colour")
    parser.add_argument("--images", type=int, default=1200)
    options = parser.parse_args()
    parts[options.part](scenes.photographs(options.folders), options.images)


if __name__ == "__main__":
    main()
