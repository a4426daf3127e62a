"""The PyTorch twin of `estimators.learned.gains`, and how it learns from a list of examples."""

import numpy as np
import optimiser
import torch
from examples import draft_of
from optimiser import DEVICE
from torch import nn
from torch.nn import functional
from unet import weights_file

from clearbayes.estimators.learned import gains
from clearbayes.estimators.learned.gain_features import GainFeatures, features_of
from clearbayes.kernels.gains import CHANNELS, FEATURES, SHRINK_LIMIT

ATOMS = torch.tensor(gains.ATOMS, device=DEVICE).reshape(16, 1, 4, 4)
CROP, BATCH = 40, 6  # in cells
PER_PIXEL = "spread", "add"  # layers with one output for each pixel of a cell


class GainNetwork(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Conv2d(FEATURES, CHANNELS, 3, padding=1)
        self.body = nn.ModuleList(
            nn.Conv2d(CHANNELS, CHANNELS, 3, padding=step, dilation=step) for step in gains.EMISSION.dilations
        )
        self.tail = nn.Conv2d(CHANNELS, 32, 2, padding=1)
        self.lean = nn.Conv2d(CHANNELS, 16, 2, padding=1)
        self.spread = nn.Conv2d(CHANNELS, 4, 1)
        self.add = nn.Conv2d(CHANNELS, 4, 3, padding=1)
        closing = ((layer, 0) for layer in (self.lean, self.add, *self.body[1::2]))
        for layer, bias in ((self.tail, -2.5), (self.spread, -2), *closing):
            nn.init.zeros_(layer.weight)
            nn.init.constant_(layer.bias, bias)

    def forward(self, cells, planes):
        with optimiser.halved_precision():
            state = self.head(cells).relu_()
            for first, second in zip(self.body[::2], self.body[1::2], strict=True):
                state = (second(first(state).relu_()) + state).relu_()
            tail, lean, spread, add = (layer(state).float() for layer in (self.tail, self.lean, self.spread, self.add))
        gain, loss = tail.sigmoid().split(16, dim=1)
        removed, revised, detail = (
            functional.conv2d(functional.pad(plane, (2,) * 4, "replicate"), ATOMS, stride=2)
            for plane in planes.split(1, dim=1)
        )
        detail, revised = (part.clamp(-SHRINK_LIMIT, SHRINK_LIMIT) for part in (detail, revised))
        lowered = detail * loss - revised * (2 * lean.sigmoid() - 1)
        change = functional.conv_transpose2d((removed + lowered) * gain - lowered, ATOMS, stride=2)[..., 2:-2, 2:-2] / 4
        return change + functional.pixel_shuffle(add * gains.ADDED_SCALE, 2).tanh(), functional.pixel_shuffle(spread, 2)

    def save(self):
        arrays = {name: value.numpy() for name, value in self.state_dict().items()}
        for name in [name for name in arrays if name.startswith(PER_PIXEL)]:  # the kernels work on 16 outputs at a time
            arrays[name] = np.concatenate([arrays[name], np.zeros_like(arrays[name]).repeat(3, axis=0)])
        np.savez(weights_file(gains.EMISSION.name), **{name: value.astype("f2") for name, value in arrays.items()})


def examples(*shot, emission=0.0):
    """For each component: its (removed, revised, detail, guide, error) planes, its context and its weight."""
    if not (found := draft_of(*shot, effort=2, emission=emission)) or np.any(np.mod(found[2].shape[1:], 2)):
        return []
    _, draft, errors, importance = found
    # Each image counts by its gain in dB, and each colour by its part in that image's error.
    weights = len(errors) ** 0.5 * importance / np.sum(importance * (np.mean(errors**2, axis=(1, 2)) + 0.015))
    return [
        (
            np.clip([seen.removed, seen.revised, seen.detail, seen.guide, error], -1e3, 1e3).astype("f2"),
            seen.context,
            weight,
        )
        for seen, error, weight in zip(features_of(draft), errors, weights, strict=True)
    ]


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
        GainFeatures(*crops[slot, :4], context).fill(cells[slot])
    return (torch.from_numpy(array).to(DEVICE) for array in (cells.transpose(0, 3, 1, 2), crops, weights))


def train(net, data, minutes, rate, checkpoint, emphasis=lambda planes, change: 1):
    """``emphasis(planes, change)`` weighs each pixel's error."""

    def loss(step):
        cells, planes, weights = batch(data, np.random.default_rng(step))
        change, spread = net(cells, planes[:, :3])
        squares = (change - planes[:, 4:]) ** 2
        error = (weights * squares * emphasis(planes, change.detach())).mean()
        surprise = (squares.detach() * (-spread).exp() + spread).mean()
        return error + 0.03 * surprise, (weights * squares.detach()).mean(), (weights * planes[:, 4:] ** 2).mean()

    hidden = [net.head.weight, *(layer.weight for layer in net.body)]
    return optimiser.train(net, hidden, loss, minutes, rate, checkpoint)
