"""Calibrate the noise estimator's texture models: python training/calibrate_noise.py FOLDER...

Every simulated image is exposed twice. The estimator sees one exposure; the noise of the other
is the answer. The level model comes first, since the spectrum is measured after stabilising.
"""

import argparse
from itertools import pairwise
from multiprocessing import Pool
from pathlib import Path

import numpy as np
import scenes
import simulation
import torch
from PIL import Image
from scipy.linalg import block_diag

import clearbayes.noise as laws
from clearbayes.noise.colour import mix
from clearbayes.noise_estimation import fit_colour, fit_law, fit_level, fit_spectrum
from clearbayes.noise_estimation.blocks import RADIUS, RING_SIZES, RINGS, Blocks

PICTURES = []
LOG_SHARES = -4, 1.4
JITTER = 0.15
MEMBERS = {"level": 1, "spectrum": 3}


def experiment(seed):
    """Two exposures and their truth, each as (colours, 1, rows, columns)."""
    rng = np.random.default_rng(seed)
    side = int(rng.choice([40, 64, 128, 180, 256, 320], p=[0.04, 0.1, 0.16, 0.2, 0.3, 0.2]))
    picture = scenes.synthetic(rng, side) if rng.random() < 0.2 else PICTURES[rng.integers(len(PICTURES))]
    kind = rng.choice(
        ["white", "correlated", "photon", "speckle", "camera", "microscope", "clean"],
        p=[0.27, 0.18, 0.06, 0.07, 0.25, 0.08, 0.09],
    )
    if kind == "camera":
        colour = [picture for picture in PICTURES if picture.ndim == 3]
        expose, truth = simulation.camera(colour[rng.integers(len(colour))], rng, min(side, 224))
    elif kind == "microscope":
        expose, truth = simulation.microscope(picture, rng, side)
    else:
        zoomed = kind != "clean" and rng.random() < 0.3
        if picture.ndim == 3 and (kind == "clean" or rng.random() < 0.3):  # reduced, it loses its own grain
            picture = np.asarray(
                Image.fromarray(picture).resize(
                    (np.array(picture.shape[1::-1]) * rng.uniform(0.5, 0.95)).astype(int).tolist()
                )
            )
        truth = (
            simulation.enlarged(picture, rng, side, rng.uniform(1, 2)) if zoomed else scenes.crop(picture, rng, side)
        )
        truth = (
            truth @ simulation.LUMA if truth.ndim == 3 and rng.random() < (0.4 if kind == "clean" else 0.75) else truth
        )
        sigma = np.exp(rng.uniform(np.log(2), np.log(70)))
        law = {
            "white": lambda: laws.Gaussian(sigma),
            "clean": lambda: laws.Gaussian(0.3),
            "correlated": lambda: simulation.random_spectrum(rng, max(sigma, 4), len(truth)),
            "photon": lambda: laws.PoissonGaussian(10 ** rng.uniform(-0.5, 2.5), rng.choice([0, rng.uniform(0, 10)])),
            "speckle": lambda: laws.Gamma(rng.choice([1, 10 ** rng.uniform(0, 1.8)]), amplitude=rng.random() < 0.4),
        }[kind]()
        truth = np.maximum(truth, 0.5)
        if kind in ("white", "correlated") and rng.random() < 0.1:
            law = laws.Composite(
                laws.PoissonGaussian(sigma**2 / 100, sigma / 4),
                simulation.random_spectrum(rng, 1, len(truth)).psd[None],
            )

        def expose():
            return np.dstack([law.sample(plane, rng=rng) for plane in np.moveaxis(np.atleast_3d(truth), -1, 0)])

    return [np.moveaxis(np.atleast_3d(image), -1, 0)[:, None].astype(float) for image in (expose(), expose(), truth)]


def level_examples(exposures):
    noisy, other, truth = (image[len(image) // 2] for image in exposures)
    standard, _, unit = fit_colour.standardised(noisy, noisy.ravel()[::17])
    if len((blocks := Blocks(standard)).usable) < 16:
        return []
    bins = fit_level.level_bins(blocks.means)
    features, _, flat = fit_level.level_features(blocks, bins)
    (order, starts), bands = blocks.ranks(bins), Blocks((other - truth) / unit).bands
    rings = bands[order[0], :6] + bands[order[1], 6:12]
    wanted = np.array([rings[start:stop].mean(axis=0) for start, stop in starts[:, [0, 2]]])
    return list(zip(features, np.log(wanted / flat + 1e-9), strict=True))


def spectrum_examples(exposures):
    found, channels = zip(*map(fit_colour.fit_colour, exposures[0]), strict=True)
    if any(planes is None for planes in channels):
        return []
    basis, components, scale = fit_law.components_of(found, channels, exposures[0])
    noises = np.array([law.stabilise(y) - law.stabilise(x) for law, y, x in zip(found, *exposures[1:], strict=True)])
    noises = noises if scale is None else (exposures[1] - exposures[2]) / scale
    measured, examples = [fit_spectrum.measure_scales(planes) for planes in components], []
    for index, noise in enumerate(mix(np.linalg.inv(basis), noises)):
        powers = [blocks.powers.mean(axis=0) for blocks in fit_spectrum.scale_blocks(noise)]
        if not powers or not measured[index]:
            continue
        wanted = np.full((fit_spectrum.SCALES, len(RING_SIZES)), np.nan)
        for row, power, scale in zip(wanted, powers, measured[index], strict=False):
            row[:] = np.log(np.bincount(RINGS[1:], power[1:]) / RING_SIZES / scale.profile.flat[0] + 1e-9)
        bands = [
            powers[0][band].mean() for band in (*fit_spectrum.AXIS_BANDS, RADIUS >= 5, (RADIUS > 0) & (RADIUS < 3))
        ]
        white = max(bands) < (1.15 + 15 / noise.size**0.5) * min(bands)
        examples.append((fit_spectrum.spectrum_features(measured, index), np.append(wanted, white)))
    return examples


def fit(examples, epochs, name):
    """Fit each share's median and spread (a Student likelihood); a last odd column is a yes or no."""
    inputs, targets = (torch.tensor(np.array(part), dtype=torch.float32) for part in zip(*examples, strict=True))
    bounds = np.quantile(inputs, [0.001, 0.999], axis=0)
    inputs = inputs.clamp(*torch.tensor(bounds, dtype=torch.float32))
    mean, count = inputs.mean(0), targets.shape[1] // 2 * 2
    # Partial whitening: small differences between the features carry most of the evidence.
    values, vectors = torch.linalg.eigh(inputs.T.cov())
    whiten = vectors / (values + 0.03).sqrt()
    inputs = (inputs - mean) @ whiten
    sizes = [inputs.shape[1], 96, 64, count + targets.shape[1]]
    linears = [torch.nn.Linear(a, b) for a, b in pairwise(sizes)]
    net = torch.nn.Sequential(linears[0], torch.nn.ReLU(), linears[1], torch.nn.ReLU(), linears[2])

    def loss(rows, jitter=0.0):
        out, wanted = net(inputs[rows] + jitter * torch.randn(len(rows), len(mean))), targets[rows]
        known, spread = wanted[:, :count].isfinite(), out[:, count : 2 * count]
        gap = out[:, :count] - wanted[:, :count].nan_to_num().clamp(*LOG_SHARES)
        misfit = 2.5 * torch.log1p((gap**2 + 1e-4) * (-2 * spread).exp() / 4) + spread
        decision = torch.nn.functional.binary_cross_entropy_with_logits(
            out[:, 2 * count :], wanted[:, count:], reduction="sum"
        )
        return misfit[known].mean() + decision / len(rows)

    held, batch = len(inputs) // 12, 256
    optimiser = torch.optim.AdamW(net.parameters(), weight_decay=0.15)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, 5e-3, total_steps=epochs * ((len(inputs) - held) // batch + 1), pct_start=0.1
    )
    for _ in range(epochs):
        for rows in (held + torch.randperm(len(inputs) - held)).split(batch):
            optimiser.zero_grad()
            loss(rows, JITTER).backward()
            torch.nn.utils.clip_grad_norm_(net.parameters(), 1)
            optimiser.step()
            schedule.step()
    with torch.no_grad():
        fitted, unseen = loss(torch.arange(held, len(inputs))), loss(torch.arange(held))
        print(f"{name}: {len(inputs)} examples, loss {fitted:.3f}, held out {unseen:.3f}")
        layers = [torch.vstack([layer.weight.T, layer.bias]) for layer in linears]
        first = whiten @ layers[0][:-1]
        layers[0] = torch.vstack([first, layers[0][-1] - mean @ first])
    return bounds, [layer.numpy() for layer in layers]


def train(examples, epochs, name):
    """Average several fits, stored side by side as one network: each errs in its own way on unfamiliar cameras."""
    fits = [fit(examples, epochs, name) for _ in range(MEMBERS[name])]
    firsts, middles, lasts = zip(*(layers for _, layers in fits), strict=True)
    middle = np.vstack([block_diag(*(layer[:-1] for layer in middles)), np.hstack([layer[-1] for layer in middles])])
    last = np.vstack([*(layer[:-1] for layer in lasts), np.sum([layer[-1] for layer in lasts], axis=0)]) / len(fits)
    layers = (part.astype(np.float32) for part in (fits[0][0], np.hstack(firsts), middle, last))
    np.savez_compressed(Path(fit_law.__file__).with_name(f"texture_{name}.npz"), *layers)


def examples_for(job):
    extract, seed = job
    return extract(experiment(seed))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", help="clean photographs; some must be in colour")
    parser.add_argument("--images", type=int, default=12_000, help="simulated images for the spectrum model")
    options = parser.parse_args()
    PICTURES.extend(scenes.photographs(options.folders))
    torch.manual_seed(0)
    for name, extract, count, epochs in (
        ("level", level_examples, options.images // 2, 40),
        ("spectrum", spectrum_examples, options.images, 90),
    ):
        with Pool() as pool:
            found = pool.map(examples_for, [(extract, seed) for seed in range(count)], chunksize=50)
        train([example for examples in found for example in examples], epochs, name)


if __name__ == "__main__":
    main()
