"""The PyTorch twin of `estimators.learned.unet`, and how it learns from a stream of examples."""

import argparse
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import optimiser
import torch
from optimiser import DEVICE
from torch import nn
from torch.nn import functional

from clearbayes.estimators.learned import weights as stored_weights
from clearbayes.estimators.learned.evidence import Evidence, in_whole_blocks
from clearbayes.kernels.cells import COLOURS, FEATURES, MOST_NOISE, OUTPUT_SCALE, OUTPUTS, write_cells

WIDTHS = 32, 64, 96
CROP, BATCH = 40, 10  # in cells
POOL, REUSE = 4000, 64  # examples that are kept, and crops that are taken from each
VALUES = 4 * COLOURS
BY_VALUE = torch.eye(COLOURS, device=DEVICE).repeat_interleave(4, dim=1)


def parse_options(description, name, minutes):
    """The command line of a script that trains the network of this `name`."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("folders", nargs="+", help="clean photographs of at least 180x180; some must be in colour")
    parser.add_argument("--minutes", type=float, default=minutes, help="of processor time")
    parser.add_argument("--checkpoint", type=Path, default=Path(f"{name}.checkpoint"))
    return parser.parse_args()


def weights_file(name):
    return Path(stored_weights.__file__).with_name(f"{name}.npz")


@dataclass(frozen=True)
class Example:
    """`planes` are removed, detail and error for each component, then the hint, then each pixel's weight.

    `weights` are the components'. A `signed` hint changes its sign with the first component.
    """

    planes: np.ndarray
    context: np.ndarray
    weights: np.ndarray
    signed: bool

    @classmethod
    def of(cls, evidence, error, importance=1.0, emphasis=1.0, *, signed=True, least=0.015):
        """An image counts by its gain in dB. Its error weighs components by `importance` and pixels by `emphasis`."""
        emphasis = in_whole_blocks(np.broadcast_to(emphasis / np.mean(emphasis), (1, *error.shape[1:])))
        error = in_whole_blocks(error)
        planes = np.concatenate([evidence.removed, evidence.detail, error, evidence.hint, emphasis]).clip(-1e3, 1e3)
        errors = np.mean(emphasis * np.square(error, dtype=float), axis=(1, 2)) + least
        weights = len(errors) ** 0.25 * importance / np.sum(importance * errors) * np.ones(len(errors))
        return cls(planes.astype(np.float16), evidence.context, weights, signed)


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.first, self.second = (nn.Conv2d(width, width, 3, padding=1) for _ in range(2))
        nn.init.zeros_(self.second.weight)

    def forward(self, state):
        return self.second(self.first(state).relu_()).add_(state)


class UNet(nn.Module):
    def __init__(self, context_size):
        super().__init__()
        fine, middle, coarse = WIDTHS
        self.head = nn.Conv2d(FEATURES, fine, 3, padding=1)
        self.context = nn.ModuleList(nn.Linear(context_size, width, bias=False) for width in WIDTHS)
        self.down = nn.ModuleList([nn.Conv2d(fine, middle, 2, 2), nn.Conv2d(middle, coarse, 2, 2)])
        self.up = nn.ModuleList(
            nn.ConvTranspose2d(*pair, 2, 2, bias=False) for pair in ((middle, fine), (coarse, middle))
        )
        self.before, self.after = (nn.ModuleList(map(Block, WIDTHS)) for _ in range(2))
        self.tail, self.spread = nn.Conv2d(fine, OUTPUTS, 3, padding=1), nn.Conv2d(fine, OUTPUTS, 1)
        for layer in (self.spread, *self.context):
            nn.init.zeros_(layer.weight)
        nn.init.constant_(self.spread.bias, -2)
        self.forget_outputs()

    def forward(self, cells, context):
        """For each of a cell's 12 values: what is added, the gain, and the logarithm of the error's variance."""
        with optimiser.halved_precision():
            state, skipped = cells.permute(0, 3, 1, 2), []
            for entry, bias, block in zip((self.head, *self.down), self.context, self.before, strict=True):
                skipped.append(state := block(entry(state).add_(bias(context)[..., None, None])))
            state = self.after[2](state)
            for scale in (1, 0):
                state = self.after[scale](self.up[scale](state).add_(skipped[scale]))
            # A linear function of the state would give a pattern and its negative opposite variances.
            outputs, spread = (part.permute(0, 2, 3, 1) for part in (self.tail(state), self.spread(state.abs())))
        outputs = (outputs.float() * OUTPUT_SCALE).clamp(-MOST_NOISE, MOST_NOISE)
        return outputs[..., :VALUES], outputs[..., VALUES:-1].clamp(-1, 1) @ BY_VALUE, spread[..., :VALUES].float()

    def forget_outputs(self):
        """Keep the features, and start again from no change at all."""
        nn.init.zeros_(self.tail.weight)
        nn.init.zeros_(self.tail.bias)
        return self

    def hidden(self):
        layers = (layer for layer in self.modules() if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d))
        return [layer.weight for layer in layers if layer not in (self.tail, self.spread)]

    def start_from(self, name):
        """Take over a stored network's convolutions."""
        arrays = np.load(weights_file(name)).items()
        self.load_state_dict({key: torch.tensor(value) for key, value in arrays if "context" not in key}, strict=False)
        return self.forget_outputs()

    def save(self, name):
        """Write the weights into the package."""
        np.savez(weights_file(name), **{key: value.cpu().half().numpy() for key, value in self.state_dict().items()})


def batch(pool, rng):
    """Cells, contexts, errors and weights of random crops, turned and negated at random."""
    cells, contexts = np.empty((BATCH, CROP, CROP, FEATURES), np.float32), []
    targets = np.zeros((2, BATCH, COLOURS, 2 * CROP, 2 * CROP), np.float32)
    for slot, index in enumerate(rng.integers(len(pool), size=BATCH)):
        example, count = pool[index], len(pool[index].weights)
        top, left = rng.integers(np.array(example.planes.shape[1:]) - 2 * CROP + 1)
        crop = torch.from_numpy(example.planes[:, top : top + 2 * CROP, left : left + 2 * CROP]).float().numpy()
        signs = np.resize(rng.choice(np.float32([-1, 1]), count), len(crop))  # a colour axis has no direction
        signs[-2:] = signs[0] if example.signed else 1, 1
        crop = np.rot90(crop, rng.integers(4), axes=(1, 2))[:, :: rng.choice([-1, 1])]
        crop = np.multiply(crop, signs[:, None, None], order="C")
        kept = min(count, COLOURS - (rng.random() < 0.12))  # some images have two colours
        removed, detail, targets[0, slot, :kept] = crop[:-2].reshape(3, count, *crop.shape[1:])[:, :kept]
        targets[1, slot, :kept] = example.weights[:kept, None, None] * crop[-1]
        write_cells(*Evidence(removed, crop[-2:-1], detail, example.context).planes(), 0, CROP, 0, cells[slot])
        contexts.append(example.context)
    errors, weights = functional.pixel_unshuffle(torch.from_numpy(targets), 2).permute(0, 1, 3, 4, 2).contiguous()
    return (torch.as_tensor(array).to(DEVICE) for array in (cells, np.array(contexts), errors, weights))


def train(net, simulate, minutes, rate, checkpoint, *, alone=False):
    """``simulate(rng)`` gives a list of new examples. They keep coming, and push the oldest out of a pool.

    A network that is `alone` is not shown the estimate, and must find all of the noise.
    """
    pool = []

    def loss(step):
        rng = np.random.default_rng(step)
        while len(pool) < POOL // 5:
            pool.extend(simulate(rng))
        if rng.random() < BATCH / REUSE:
            pool[:] = [*pool, *simulate(rng)][-POOL:]
        cells, contexts, errors, weights = batch(pool, rng)
        removed = cells[..., :VALUES].clone()
        cells[..., : FEATURES // 2 * alone] = 0
        added, gains, spread = net(cells, contexts)
        change = removed + added / 2 / OUTPUT_SCALE if alone else added + gains * removed
        squares, spread = (change - errors) ** 2, spread.clamp(min=-8)
        after, before = ((part * weights).mean(dim=(1, 2, 3)) * COLOURS for part in (squares, errors**2))
        surprise = (squares.detach() * (-spread).exp() + spread).mean(dim=(1, 2))[weights.amax(dim=(1, 2)) > 0].mean()
        # The logarithm keeps one very hard crop from deciding a step.
        return 4 * (after / 4).log1p().mean() + 0.03 * surprise, after.detach().sum(), before.sum()

    return optimiser.train(net, net.hidden(), loss, minutes, rate, checkpoint)
