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
from examples import examples, exposure
from torch import nn
from torch.nn import functional

from clearbayes.estimators.learned import network
from clearbayes.estimators.learned.features import Evidence
from clearbayes.kernels.convolution import CHANNELS
from clearbayes.kernels.gains import FEATURES, SHRINK_LIMIT

PICTURES = []
ATOMS = torch.tensor(network.ATOMS).reshape(16, 1, 4, 4)
RATE = 2.0  # over the root of the depth
CROP, BATCH = 40, 6  # in cells
PER_PIXEL = "spread", "add"  # layers with one output for each pixel of a cell
BFLOAT16 = torch.cpu.get_capabilities().get("avx512_bf16", False)  # twice as fast where the processor has it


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
        self.add = nn.Conv2d(CHANNELS, 4, 3, padding=1) if twin.adds else None
        # A block that starts as the identity can be added to a trained network without harm.
        for layer, bias in (
            (self.tail, -2.5),
            (self.lean, 0),
            (self.spread, -2),
            *[(self.add, 0)] * twin.adds,
            *((closing, 0) for closing in self.body[1::2]),
        ):
            nn.init.zeros_(layer.weight)
            nn.init.constant_(layer.bias, bias)

    def forward(self, cells, planes):
        with torch.autocast("cpu", enabled=BFLOAT16):
            state = self.head(cells).relu_()
            for first, second in zip(self.body[::2], self.body[1::2], strict=True):
                state = (second(first(state).relu_()) + state).relu_()
            tail, lean, spread = (layer(state).float() for layer in (self.tail, self.lean, self.spread))
            added = functional.pixel_shuffle(self.add(state).float() * network.ADDED_SCALE, 2).tanh() if self.add else 0
        gain, loss = tail.sigmoid().split(16, dim=1)
        removed, revised, detail = (
            functional.conv2d(functional.pad(plane, (2,) * 4, "replicate"), ATOMS, stride=2)
            for plane in planes.split(1, dim=1)
        )
        detail, revised = (part.clamp(-SHRINK_LIMIT, SHRINK_LIMIT) for part in (detail, revised))
        lowered = detail * loss - revised * (2 * lean.sigmoid() - 1)
        change = functional.conv_transpose2d((removed + lowered) * gain - lowered, ATOMS, stride=2)[..., 2:-2, 2:-2] / 4
        return change + added, functional.pixel_shuffle(spread, 2)

    def load(self, twin):
        """Take over the layers that a stored network has."""
        stored = np.load(weights_file(twin))
        arrays = {name: value[:4] if name.startswith(PER_PIXEL) else value for name, value in stored.items()}
        self.load_state_dict({name: torch.tensor(value) for name, value in arrays.items()}, strict=False)
        return self

    def save(self):
        arrays = {name: value.numpy() for name, value in self.state_dict().items()}
        for name in [name for name in arrays if name.startswith(PER_PIXEL)]:  # the kernels work on 16 outputs at a time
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
    """Features, planes and weights of random crops, turned at random."""
    cells = np.empty((BATCH, CROP, CROP, FEATURES), np.float32)
    crops, weights = np.empty((BATCH, 5, 2 * CROP, 2 * CROP), np.float32), np.empty((BATCH, 1, 1, 1), np.float32)
    for slot, index in enumerate(rng.integers(len(data), size=BATCH)):
        planes, context, weights[slot] = data[index]
        top, left = rng.integers(np.array(planes.shape[1:]) - 2 * CROP + 1)
        crop = np.rot90(planes[:, top : top + 2 * CROP, left : left + 2 * CROP], rng.integers(4), axes=(1, 2))
        crops[slot] = crop[:, :: rng.choice([-1, 1])]
        crops[slot, 3] *= rng.choice([-1, 1])  # a colour axis has no direction
        Evidence(*crops[slot, :4], context).fill(cells[slot])
    return torch.from_numpy(cells).permute(0, 3, 1, 2), torch.from_numpy(crops), torch.from_numpy(weights)


def train(net, data, minutes, *, rate=RATE, emphasis=None, checkpoint=None):
    """Fit `net` for so many minutes of processor time.

    ``emphasis(planes, change)`` weighs each pixel's error. A run goes on from the file `checkpoint`, and renews it.
    """
    net = net.to(memory_format=torch.channels_last)
    hidden = [net.head.weight, *(layer.weight for layer in net.body)]
    adam = torch.optim.AdamW(
        [value for value in net.parameters() if all(value is not weight for weight in hidden)], betas=(0.9, 0.98)
    )
    momenta, spent, step, totals = [torch.zeros_like(weight) for weight in hidden], 0, 0, np.zeros(2)
    if checkpoint and checkpoint.exists():
        weights, moments, momenta, spent, step = torch.load(checkpoint)
        net.load_state_dict(weights)
        adam.load_state_dict(moments)
    rng, start = np.random.default_rng(step), time.process_time() - spent
    while (done := (time.process_time() - start) / (60 * minutes)) < 1:
        pace, step = min(step / 100 + 0.02, 1, (1 - done) * 1.25) * rate / len(net.body) ** 0.5, step + 1
        cells, planes, weights = batch(data, rng)
        change, log_variance = net(cells, planes[:, :3])
        squares = (change - planes[:, 4:]) ** 2
        error = (weights * squares * (emphasis(planes, change.detach()) if emphasis else 1)).mean()
        net.zero_grad()
        (error + 0.03 * (squares.detach() * (-log_variance).exp() + log_variance).mean()).backward()
        nn.utils.clip_grad_norm_(net.parameters(), 0.5)
        adam.param_groups[0]["lr"] = 3e-3 * pace
        adam.step()
        with torch.no_grad():
            for weight, momentum in zip(hidden, momenta, strict=True):
                momentum.lerp_(weight.grad, 0.05)
                weight.mul_(1 - 2e-4 * pace).sub_(orthogonal(weight.grad.lerp(momentum, 0.95)), alpha=0.012 * pace)
        totals += (weights * squares).mean().item(), (weights * planes[:, 4:] ** 2).mean().item()
        if step % 1000 == 0:
            gain = 10 * np.log10(totals[1] / totals[0])
            print(f"step {step}, {done:.0%}: {gain:.3f} dB over non-local Bayes", flush=True)
            totals[:] = 0
            if checkpoint:
                torch.save(
                    (net.state_dict(), adam.state_dict(), momenta, time.process_time() - start, step), checkpoint
                )
    return net


def examples_for(seed, effort):
    return examples(*exposure(PICTURES, np.random.default_rng(seed)), effort)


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
    train(Network(network.FIRST), simulate(options.images, 1), options.minutes).save()
    train(Network(network.SECOND).load(network.FIRST), simulate(options.images, 2), options.minutes).save()


if __name__ == "__main__":
    main()
