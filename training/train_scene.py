"""Fit the classifier of scenes: python training/train_scene.py PAIRS FOLDER... (needs PyTorch)."""

import argparse
from functools import partial
from pathlib import Path

import emission_scenes
import numpy as np
import scenes
import simulation
import torch
from PIL import Image
from scipy import ndimage
from torch import nn

import clearbayes as cb
from clearbayes.core.source import Source
from clearbayes.core.survey import survey_of
from clearbayes.estimators.emission import scene
from clearbayes.estimators.law_plan import LawPlan

HIDDEN = 16
PHOTOGRAPH_WEIGHT = 2  # in doubt, the general prior is the safer one


def statistics(noisy, law, rng):
    if rng.random() < 0.3:  # hot and dead pixels tell nothing of the scene
        bad = rng.random(noisy.shape) < emission_scenes.log_uniform(rng, 1e-4, 1e-2)
        noisy = noisy + bad * rng.normal(3, 4) * np.diff(noisy, axis=0).std()
    survey = survey_of(Source.of(np.float32(noisy), "YXS"[: noisy.ndim]), 0)
    plan = LawPlan.fit(law, survey)
    return scene.statistics_of(plan.axes.leading(plan.stabilise(survey.values)))


def ruled(rng, picture):
    """Regular light lines over a faint picture, as on a wall or a grid. They are bright and thin, but no fibres."""
    rows, columns = np.indices(picture.shape)
    angle, lines = rng.uniform(0, np.pi), 0
    for turn in (0, np.pi / 2)[: rng.integers(1, 3)]:
        along = rows * np.cos(angle + turn) + columns * np.sin(angle + turn)
        lines = np.maximum(lines, along % rng.uniform(10, 70) < rng.uniform(1.5, 7))
    return (
        picture * rng.uniform(0, 0.2)
        + 60
        + rng.uniform(30, 120) * ndimage.gaussian_filter(lines * 1.0, rng.uniform(0.4, 1.5))
    )


def photograph(rng, pictures):
    """A noisy photograph or drawing, and its law."""
    picture, kind = pictures[rng.integers(len(pictures))], rng.random()
    if kind < 0.06 and picture.ndim == 3:
        noisy = simulation.camera(picture, rng, 160)[0]()
        return noisy, cb.estimate_noise(noisy)
    size = (np.array(picture.shape[1::-1]) * rng.uniform(0.6, 1.8)).astype(int).tolist()
    truth = scenes.crop(np.asarray(Image.fromarray(picture).resize(size)), rng, int(rng.uniform(48, 400)))
    truth = truth @ simulation.LUMA if truth.ndim == 3 and rng.random() < 0.85 else truth
    truth = scenes.dead_leaves(rng, int(rng.uniform(48, 160))) if kind > 0.88 else truth
    truth = ruled(rng, truth) if 0.8 < kind <= 0.88 and truth.ndim == 2 else truth
    sigma = emission_scenes.log_uniform(rng, 1.5, 90)
    law = rng.choice(
        [
            lambda: cb.noise.Gaussian(sigma),
            lambda: cb.noise.PoissonGaussian(emission_scenes.log_uniform(rng, 0.5, 300)),
            lambda: cb.noise.Gamma(rng.choice([1, 1, 2, 4, 9])),
            lambda: simulation.random_spectrum(rng, sigma, 64),
        ],
        p=[0.55, 0.25, 0.08, 0.12],
    )()
    noisy = law.sample(np.maximum(truth, 0.5), rng=rng)
    drowned = truth.std() < 0.3 * np.std(noisy - truth)  # it would pass for an empty sky
    return photograph(rng, pictures) if drowned else (noisy, law)


def mirrored(small, side):
    return np.pad(small, (0, side), "symmetric")[:side, :side]


def sky(rng, side):
    """A noisy star field on an uneven sky, and a law that may be well off."""
    log_uniform, kind = partial(emission_scenes.log_uniform, rng), rng.random()
    if kind < 0.45:  # stars or beads of one brightness
        points = 1.0 * (rng.random((224, 224)) < log_uniform(3e-5, 6e-4))
        stars = emission_scenes.through_optics(rng, points, rng.uniform(0.7, 2.5))
        stars *= log_uniform(1, rng.choice([8, 2000])) / (stars.max() + 1e-9)
    else:
        stars = emission_scenes.sky(rng, 112) * log_uniform(0.05, 2)
    if kind > 0.85:  # crowded, and stretched for display
        crowd = emission_scenes.through_optics(rng, emission_scenes.puncta(rng, 224), rng.uniform(0.5, 1.5))
        stars = (white := rng.uniform(5, 40)) * np.tanh((stars + crowd / crowd.max() * rng.uniform(5, 60)) / white)
    light, level = mirrored(stars, side) + scenes.background(rng, side) * log_uniform(0.02, 4), log_uniform(20, 1e4)
    noisy = rng.normal(light, np.sqrt(1 + light / level**0.5))
    return noisy, rng.choice([cb.noise.Gaussian(np.exp(rng.normal(0, 0.12))), cb.noise.PoissonGaussian(level**-0.5, 1)])


def emission(rng, pairs):
    """A noisy emission scene, and its law. Large ones are mirrored from a small one, with empty parts."""
    side, kind = (
        int(rng.uniform(48, 400)),
        rng.choice(["cells", "sky", "resampled", "real"], p=[0.33, 0.45, 0.14, 0.08]),
    )
    noisy, truth = pairs[rng.integers(len(pairs))]
    if kind == "real":
        noisy = scenes.crop(noisy, rng, side + 112)
        return noisy, cb.estimate_noise(noisy)
    if kind == "resampled":
        return emission_scenes.detected(rng, emission_scenes.resampled(rng, truth, side))[::2]
    if kind == "sky":
        return sky(rng, side)
    whole = mirrored(emission_scenes.cells(rng, 112), side)
    if rng.random() < 0.6:
        ground = scenes.background(rng, side)
        whole = whole * np.clip((ground - np.quantile(ground, rng.uniform(0.1, 0.8))) * 20, 0, 1)
    return emission_scenes.detected(rng, whole)[::2]


def fit(features, labels):
    """One hidden layer, with the scaling of the features folded into it."""
    mean, spread = features.mean(axis=0), features.std(axis=0)
    inputs, targets = torch.tensor((features - mean) / spread).float(), torch.tensor(labels).float()
    net = nn.Sequential(nn.Linear(len(mean), HIDDEN), nn.Tanh(), nn.Linear(HIDDEN, 1))
    adam, loss = (
        torch.optim.Adam(net.parameters(), 0.02, weight_decay=1e-3),
        nn.BCEWithLogitsLoss(PHOTOGRAPH_WEIGHT ** (1 - targets)),
    )
    for step in range(500):
        adam.param_groups[0]["lr"] = 0.02 * (1 - step / 500)
        adam.zero_grad()
        loss(net(inputs + 0.25 * torch.randn_like(inputs))[:, 0], targets).backward()
        adam.step()
    chosen = net(inputs)[:, 0].detach().numpy() > 0
    print(
        f"taken for emission: {chosen[labels].mean():.1%} of such scenes, {chosen[~labels].mean():.1%} of photographs"
    )
    hidden, hidden_bias, output, output_bias = (value.detach().numpy() for value in net.parameters())
    hidden = hidden / spread
    return {
        "hidden": hidden,
        "hidden_bias": hidden_bias - hidden @ mean,
        "output": output[0],
        "output_bias": output_bias[0],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pairs", type=Path, help="real micrographs, as noisy/X with truth/X")
    parser.add_argument("folders", nargs="+", help="clean photographs")
    parser.add_argument("--first", type=int, default=24, help="pairs to train on; the others are left for testing")
    parser.add_argument("--images", type=int, default=2000, help="of each kind")
    options = parser.parse_args()
    torch.manual_seed(0)
    torch.set_num_threads(1)
    pairs, pictures = scenes.pairs(options.pairs)[: options.first], scenes.photographs(options.folders)
    rng, labels = np.random.default_rng(0), np.arange(2 * options.images) % 2 == 1
    features = [statistics(*(emission(rng, pairs) if label else photograph(rng, pictures)), rng) for label in labels]
    np.savez(Path(scene.__file__).with_name("scene.npz"), **fit(np.array(features), labels))


if __name__ == "__main__":
    main()
