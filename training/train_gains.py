"""Train the learned gains: python training/train_gains.py FOLDER... (needs PyTorch)."""

import argparse
import time
from functools import partial
from itertools import chain
from multiprocessing import Pool
from pathlib import Path

import numpy as np
import scenes
import torch
from examples import examples
from torch import nn
from torch.nn import functional

from clearbayes.estimators.learned import network
from clearbayes.kernels.convolution import CHANNELS
from clearbayes.kernels.gains import FEATURES, SHRINK_LIMIT

PICTURES = []
ATOMS = torch.tensor(network.ATOMS).reshape(16, 1, 4, 4)
RATE = 2.0  # over the root of the depth
CROP, BATCH = 40, 6  # in cells


def weights_file(twin):
    return Path(network.__file__).with_name(f"{twin.name}.npz")


class Network(nn.Module):
    """The twin of the kernels in `estimators.learned.network`."""

    def __init__(self, twin):
        super().__init__()
        self.file = weights_file(twin)
        self.head = nn.Conv2d(FEATURES, CHANNELS, 3, padding=1)
        self.body = nn.ModuleList(
            nn.Conv2d(CHANNELS, CHANNELS, 3, padding=step, dilation=step) for step in twin.dilations
        )
        self.tail = nn.Conv2d(CHANNELS, 32, 2, padding=1)
        self.lean = nn.Conv2d(CHANNELS, 16, 2, padding=1)
        self.spread = nn.Conv2d(CHANNELS, 4, 1)
        # A block that starts as the identity can be added to a trained network without harm.
        for layer, bias in (
            (self.tail, -2.5),
            (self.lean, 0),
            (self.spread, -2),
            *((layer, 0) for layer in self.body[1::2]),
        ):
            nn.init.zeros_(layer.weight)
            nn.init.constant_(layer.bias, bias)

    def forward(self, cells, planes):
        state = self.head(cells).relu_()
        for first, second in zip(self.body[::2], self.body[1::2], strict=True):
            state = (second(first(state).relu_()) + state).relu_()
        gain, loss = self.tail(state).sigmoid().split(16, dim=1)
        removed, revised, detail = (
            functional.conv2d(functional.pad(plane, (2,) * 4, "replicate"), ATOMS, stride=2)
            for plane in planes.split(1, dim=1)
        )
        detail, revised = (part.clamp(-SHRINK_LIMIT, SHRINK_LIMIT) for part in (detail, revised))
        lowered = detail * loss - revised * (2 * self.lean(state).sigmoid() - 1)
        change = functional.conv_transpose2d((removed + lowered) * gain - lowered, ATOMS, stride=2)[..., 2:-2, 2:-2] / 4
        return change, functional.pixel_shuffle(self.spread(state), 2)

    def load(self, twin):
        """Take over the layers that a stored network has."""
        arrays = {name: value[:4] if "spread" in name else value for name, value in np.load(weights_file(twin)).items()}
        self.load_state_dict({name: torch.tensor(value) for name, value in arrays.items()}, strict=False)
        return self

    def save(self):
        arrays = {name: value.numpy() for name, value in self.state_dict().items()}
        for name in ("spread.weight", "spread.bias"):  # the kernels work on 16 outputs at a time
            arrays[name] = np.concatenate([arrays[name], np.zeros_like(arrays[name]).repeat(3, axis=0)])
        np.savez(self.file, **{name: value.astype(np.float16) for name, value in arrays.items()})


def orthogonal(gradient):
    """The nearest semi-orthogonal matrix, by Newton-Schulz steps: the Muon optimiser's direction."""
    matrix = gradient.flatten(1)
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = 3.4445 * matrix + (2.0315 * gram @ gram - 4.775 * gram) @ matrix
    return matrix.reshape(gradient.shape)


def batch(data, rng):
    cells, planes, weights = [], [], []
    for index in rng.integers(len(data), size=BATCH):
        features, pixels, weight = data[index]
        top, left = rng.integers(features.shape[1] - CROP + 1, size=2)
        sign = np.ones((FEATURES, 1, 1), np.float32)
        sign[[12, 13, 14, 15, 17]] = rng.choice([-1, 1])  # a colour axis has no direction
        cells.append(features[:, top : top + CROP, left : left + CROP] * sign)
        planes.append(pixels[:, 2 * top : 2 * (top + CROP), 2 * left : 2 * (left + CROP)])
        weights.append(weight)
    cells, planes, weights = (torch.tensor(np.array(part, np.float32)) for part in (cells, planes, weights))
    return cells.contiguous(memory_format=torch.channels_last), planes, weights[:, None, None, None]


def train(net, data, minutes):
    net, rng = net.to(memory_format=torch.channels_last), np.random.default_rng(0)
    hidden = [net.head.weight, *(layer.weight for layer in net.body)]
    adam = torch.optim.AdamW(
        [value for value in net.parameters() if all(value is not weight for weight in hidden)], betas=(0.9, 0.98)
    )
    momenta, start, step, totals = [torch.zeros_like(weight) for weight in hidden], time.process_time(), 0, np.zeros(2)
    while (done := (time.process_time() - start) / (60 * minutes)) < 1:
        pace, step = min(step / 100 + 0.02, 1, (1 - done) * 1.25) * RATE / len(net.body) ** 0.5, step + 1
        cells, planes, weights = batch(data, rng)
        change, log_variance = net(cells, planes[:, :3])
        squares = (change - planes[:, 3:]) ** 2
        error = (weights * squares).mean()
        net.zero_grad()
        (error + 0.03 * (squares.detach() * (-log_variance).exp() + log_variance).mean()).backward()
        nn.utils.clip_grad_norm_(net.parameters(), 0.5)
        adam.param_groups[0]["lr"] = 3e-3 * pace
        adam.step()
        with torch.no_grad():
            for weight, momentum in zip(hidden, momenta, strict=True):
                momentum.lerp_(weight.grad, 0.05)
                weight.mul_(1 - 2e-4 * pace).sub_(orthogonal(weight.grad.lerp(momentum, 0.95)), alpha=0.012 * pace)
        totals += error.item(), (weights * planes[:, 3:] ** 2).mean().item()
        if step % 1000 == 0:
            print(
                f"step {step}, {done:.0%}: {10 * np.log10(totals[1] / totals[0]):.3f} dB over non-local Bayes",
                flush=True,
            )
            totals[:] = 0
    net.save()


def examples_for(seed, effort):
    return examples(PICTURES, seed, effort)


def simulate(images, effort):
    with Pool() as pool:
        seeds = range(effort * images, (effort + 1) * images)
        return list(chain.from_iterable(pool.imap(partial(examples_for, effort=effort), seeds, chunksize=20)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", help="clean photographs of at least 180x180; some must be in colour")
    parser.add_argument("--images", type=int, default=4000, help="noisy images to simulate")
    parser.add_argument("--minutes", type=float, default=90, help="of processor time for each of the two networks")
    options = parser.parse_args()
    PICTURES.extend(scenes.photographs(options.folders))
    torch.manual_seed(0)
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    train(Network(network.FIRST), simulate(options.images, 1), options.minutes)
    train(Network(network.SECOND).load(network.FIRST), simulate(options.images, 2), options.minutes)


if __name__ == "__main__":
    main()
