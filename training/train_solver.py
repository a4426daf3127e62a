"""Train the U-Net for the solver's last round: python training/train_solver.py FOLDER... (needs PyTorch).

It starts from the network for photographs, and takes its examples from the solver itself. It uses CUDA where there
is one. Run it again to go on from its checkpoint.
"""

from unittest.mock import patch

import numpy as np
import scenes
import simulation
import torch
import unet
from scipy import ndimage

import clearbayes as cb
from clearbayes import operators as op
from clearbayes.estimators.inverse.stretch import Stretch
from clearbayes.estimators.learned import solving
from clearbayes.noise.colour import mix

SIDE = 120


def scene(pictures, rng, side):
    """As (rows, columns) or (rows, columns, colours)."""
    if rng.random() < 0.1:
        return (scenes.drawing if rng.random() < 0.4 else scenes.synthetic)(rng, side) + 1
    picture = scenes.crop(scenes.rescaled(pictures[rng.integers(len(pictures))], rng, side), rng, side)
    if picture.ndim == 3 and rng.random() < 0.62:
        return picture @ simulation.LUMA + 1
    return (scenes.recoloured(picture, rng) if picture.ndim == 3 and rng.random() < 0.3 else picture) + 1


def holed(pictures, rng, preset):
    """Each problem gives ``(solve, truth)``."""
    truth, shape = scene(pictures, rng, SIDE), (SIDE, SIDE)
    holes = rng.random(shape) < rng.uniform(0.05, 0.92)
    if rng.random() < 0.35:
        radius, waves = rng.integers(1, 7), ndimage.gaussian_filter(rng.normal(size=shape), rng.uniform(4, 12))
        lines = [rng.random(shape) < 0.04 / radius**2, abs(waves) < 0.02 * waves.std(), rng.random(SIDE) < 0.1 / radius]
        holes = ndimage.binary_dilation(np.broadcast_to(lines[rng.integers(3)], shape), iterations=radius)
        holes = holes ^ ndimage.binary_erosion(holes, iterations=radius) if rng.random() < 0.2 else holes
    holes[0, 0] = holes[-1, -1] = True  # so that the solver works on the whole square
    holes[1, 1] = False
    return lambda: cb.inpaint(truth, holes, preset=preset), truth


def reduced(pictures, rng, preset):
    truth, factor = scene(pictures, rng, SIDE), rng.choice([2, 3, 4, 6], p=[0.5, 0.27, 0.2, 0.03])
    small = op.Downsampling((factor, factor, 1)[: truth.ndim], truth.shape)(truth)
    return lambda: cb.super_resolve(small, factor, 0.0, preset=preset), truth


def shifted(pictures, rng, preset):
    truth, factor = scene(pictures, rng, SIDE + 16), rng.choice([2, 2, 3])
    shifts = np.append([[0, 0, 0]], rng.uniform(-4, 4, (rng.choice([3, 7, 15]), 3)) * [1, 1, 0], axis=0)
    views = [op.Shift(shift[: truth.ndim], truth.shape)(truth)[8:-8, 8:-8] for shift in shifts]
    reduce = op.Downsampling((factor, factor, 1)[: truth.ndim], views[0].shape)
    frames = rng.normal([reduce(view) for view in views], np.exp(rng.uniform(0, 3)))
    return lambda: cb.stack(frames, factor=factor, preset=preset), views[0]


def examples(solve, truth):
    """What the network is shown while a problem is solved, with the error that it should correct."""
    found, errors, call = [], [], solving.LearnedRound.__call__
    truth = np.moveaxis(np.atleast_3d(truth), -1, 0)

    def noting_error(rounds, fitted, previous, *others):
        if fitted[:, 0].shape == truth.shape:  # not a coarser grid
            offset = np.mean(fitted[:, 0] - truth, axis=(1, 2), keepdims=True)
            error = truth - previous[:, 0] + offset * (rounds.degradation is solving.Degradation.FRAMES)
            errors.append(mix(rounds.basis.T / rounds.contrast, error))
        return call(rounds, fitted, previous, *others)

    def noting_evidence(seen):
        if errors:
            evidence, unit = seen.evidence(slice(None)), seen.unit
            found.append(unet.Example.of(evidence, errors.pop() / unit, emphasis=unit**2, signed=False))
        return np.zeros_like(seen.fitted)

    with (
        patch.object(Stretch, "fit", return_value=None),  # the truth is known only in the image's own units
        patch.object(solving.LearnedRound, "__call__", noting_error),
        patch.object(solving.RoundPlane, "change", noting_evidence),
    ):
        try:
            solve()
        except cb.InputError:  # frames that cannot be aligned
            return []
    return found


def main():
    options = unet.parse_options(__doc__, "solving", minutes=21)
    torch.manual_seed(0)
    pictures = scenes.photographs(options.folders)
    net = unet.UNet(solving.CONTEXT_SIZE).start_from("photographs")

    def simulate(rng):
        problem = rng.choice([holed, reduced, shifted], p=[0.45, 0.38, 0.17])
        return examples(*problem(pictures, rng, rng.choice(["fast", "balanced", "best"], p=[0.2, 0.6, 0.2])))

    unet.train(net, simulate, options.minutes, 0.4, options.checkpoint).save("solving")


if __name__ == "__main__":
    main()
