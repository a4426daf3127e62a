"""Fit the constants of the solver and of the default denoiser: python training/tune_constants.py TARGET FOLDER...

The search starts from the shipped values, and maximises the mean PSNR on simulated problems. Its result is then
scored on as many other problems. It is printed, to be copied into the source, only if it gains 0.05 dB there, and
twice the standard error of that.
"""

import argparse
from contextlib import ExitStack
from dataclasses import make_dataclass
from unittest.mock import patch

import numpy as np
import problems
import scenes
from descent import constants, maximise
from tune_presets import source, white

from clearbayes.core.threads import using_workers
from clearbayes.estimators import image_prior, under_law
from clearbayes.estimators.inverse import data_terms, light, roughness, schedules, stretch
from clearbayes.estimators.nonlocal_bayes import presets
from clearbayes.estimators.risk import psnr

LEAST_GAIN = 0.05
TARGETS = {  # the problems, and the module of each constant
    "deblurring": (problems.deblurring, {"DEBLURRING": schedules, "DAMPING": data_terms}),
    "projections": (problems.projections, {"PROJECTIONS": schedules}),
    "light": (problems.light, {"SMOOTHNESS": roughness, "ASCENT": light}),
    "inpainting": (problems.inpainting, {"INPAINTING": schedules}),
    "filling": (problems.filling, {"FILLING": schedules}),
    "enlarging": (problems.enlarging, {"ENLARGING": schedules, "RULE": stretch}),
    "frames": (problems.frames, {"FRAMES": schedules}),
    "other-laws": (problems.other_laws, {"TUNING": under_law}),
    "white-denoiser": (problems.white_denoiser, {"PRIOR_WEIGHT": image_prior}),
    "balanced": (problems.denoising([white], "balanced"), {"QUICK_DRAFT": presets}),
    "best": (problems.denoising([white], "best"), {"THOROUGH_DRAFT": presets}),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("folders", nargs="+")
    parser.add_argument("--images", type=int, default=24)
    parser.add_argument("--sweeps", type=int, default=2)
    options, rng = parser.parse_args(), np.random.default_rng(0)
    (simulate, modules), pictures = TARGETS[options.target], scenes.photographs(options.folders)
    cases = [simulate(pictures[index], rng) for index in rng.choice(len(pictures), 2 * options.images, replace=False)]
    shipped = make_dataclass("Constants", modules)(*(getattr(module, name) for name, module in modules.items()))

    def scores(values, cases):
        with ExitStack() as patches, using_workers(1):
            for name, module in modules.items():
                patches.enter_context(patch.object(module, name, getattr(values, name)))
            return np.array([psnr(solve(), truth) for solve, truth in cases])

    tuned, _ = maximise(
        lambda values: scores(values, cases[::2]).mean(), shipped, list(constants(shipped)), options.sweeps
    )
    gains = scores(tuned, cases[1::2]) - scores(shipped, cases[1::2])
    gain, error = gains.mean(), gains.std(ddof=1) / len(gains) ** 0.5
    print(f"{options.target}: {gain:+.3f} dB on the other problems, with a standard error of {error:.3f}")
    print(source(tuned) if gain > max(LEAST_GAIN, 2 * error) else "The shipped values stand.")


if __name__ == "__main__":
    main()
