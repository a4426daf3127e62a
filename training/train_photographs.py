"""Train the U-Net that denoises photographs: python training/train_photographs.py FOLDER... (needs PyTorch).

It first learns to denoise alone, since what is left to correct in a good estimate is too faint to learn features from.
It uses CUDA where there is one. Run it again to go on from its checkpoints.
"""

import scenes
import torch
import unet
from examples import draft_of, exposure

from clearbayes.estimators.learned.photographs import CONTEXT_SIZE

ALONE, THOROUGH = 0.12, 0.45  # shares of the time, and of the examples


def main():
    options = unet.parse_options(__doc__, "photographs", minutes=79)
    pictures = scenes.photographs(options.folders)
    torch.manual_seed(0)

    def simulate(rng):
        if not (found := draft_of(*exposure(pictures, rng), effort=1 + (rng.random() < THOROUGH))):
            return []
        network, draft, error, importance = found
        evidence = network.evidence(draft, slice(None))
        return [unet.Example.of(evidence, error, importance)]

    first = options.checkpoint.with_suffix(".alone")
    net = unet.train(unet.UNet(CONTEXT_SIZE), simulate, options.minutes * ALONE, 0.6, first, alone=True)
    unet.train(net.forget_outputs(), simulate, options.minutes * (1 - ALONE), 0.3, options.checkpoint).save(
        "photographs"
    )


if __name__ == "__main__":
    main()
