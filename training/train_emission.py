"""Train the gains for emission scenes: python training/train_emission.py PAIRS FOLDER... (needs PyTorch).

It learns from photographs first. It uses CUDA where there is one. Run it again to go on from its checkpoints.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import emission_scenes
import numpy as np
import scenes
import torch
from examples import exposure
from gains import GainNetwork, examples, train
from torch.nn import functional

import clearbayes as cb

SIDE = 128
REAL_SHARE, PHOTOGRAPH_SHARE = 0.3, 0.07  # a few photographs keep a wrong choice of prior harmless


def _blurred(planes, width):
    taps = torch.exp(-((torch.arange(-int(2 * width), int(2 * width) + 1) / width) ** 2) / 2)
    side = planes.shape[-1]
    matrix = functional.conv1d(torch.eye(side)[:, None], taps[None, None], padding="same")[:, 0]
    matrix = matrix / matrix.sum(dim=1, keepdim=True)
    return matrix.to(planes) @ planes @ matrix.to(planes).T


def emphasis(planes, change):
    """Each pixel's weight in the loss. Errors cost more on true peaks, and much more where a peak is invented."""
    truth = planes[:, 2:3] + planes[:, 4:]
    fine = _blurred(truth, 1.2)
    peaks = fine - _blurred(truth, 3.5)
    invented = (change - planes[:, 4:] > 0.55) & (planes[:, 2:3] + change - fine > 0.55) & (peaks < 0.1)
    return 0.85 + 2 * peaks.clamp(0, 0.8) + 8 * invented


def gather(pairs, pictures, seeds):
    """Examples from a simulated scene or a photograph for each seed, and from the real pairs, which are repeated."""
    truths, data, real = [truth for _, truth in pairs], [], []
    for seed in seeds:
        rng = np.random.default_rng(seed)
        is_photograph = rng.random() < PHOTOGRAPH_SHARE
        shot = exposure(pictures, rng) if is_photograph else emission_scenes.exposure(rng, SIDE, truths)
        data += examples(*shot, emission=float(not is_photograph))
    for noisy, truth in pairs:
        law = cb.estimate_noise(noisy)
        law = law.inliers if law.has_outliers else law
        real += examples(noisy, truth, "YX", law, emission=1.0)
        for error in (0.9, 1.1) if isinstance(law, cb.noise.PoissonGaussian) else ():  # as other estimates would have
            real += examples(noisy, truth, "YX", replace(law, gain=law.gain * error), emission=1.0)
    return data + real * round(len(data) * REAL_SHARE / (1 - REAL_SHARE) / len(real))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pairs", type=Path, help="real micrographs, as noisy/X with truth/X")
    parser.add_argument("folders", nargs="+", help="clean photographs of at least 180x180; some must be in colour")
    parser.add_argument("--first", type=int, default=24, help="pairs to train on; the others are left for testing")
    parser.add_argument("--images", type=int, default=3000, help="noisy images to simulate")
    parser.add_argument("--seed", type=int, default=0, help="of the first image; a resumed run may take new ones")
    parser.add_argument("--minutes", type=float, default=[30, 15], nargs=2, help="for photographs, then emission")
    parser.add_argument("--checkpoint", type=Path, default=Path("emission.checkpoint"))
    options = parser.parse_args()
    torch.manual_seed(0)
    seeds = range(options.seed, options.seed + options.images)
    pictures, first = scenes.photographs(options.folders), options.checkpoint.with_suffix(".photographs")
    data = [example for seed in seeds for example in examples(*exposure(pictures, np.random.default_rng(seed)))]
    net = train(GainNetwork(), data, options.minutes[0], 1.0, first)
    data = gather(scenes.pairs(options.pairs)[: options.first], pictures, seeds)
    train(net, data, options.minutes[1], 0.42, options.checkpoint, emphasis).save()


if __name__ == "__main__":
    main()
