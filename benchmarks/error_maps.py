"""How well the denoiser's error map is calibrated: python benchmarks/error_maps.py FOLDER

Prints the coverage of 90% intervals in each fifth of the pixels, ranked by predicted error, and
the map's gain in Gaussian log-likelihood over the best constant one for each image.
"""

import argparse
import time

import numpy as np
from denoise import load

import clearbayes as cb

CASES = {f"sigma {sigma}": (cb.noise.Gaussian(sigma), 255) for sigma in (10, 25, 50)}
CASES |= {f"Poisson, peak {peak}": (cb.noise.Poisson(), peak) for peak in (4, 30)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--images", type=int, help="use only the first so many")
    options = parser.parse_args()
    images = load(options.folder, options.images)
    for name, (law, peak) in CASES.items():
        errors, stds, gains, seconds = [], [], [], np.zeros(2)
        for index, image in enumerate(images):
            noisy = law.sample(clean := image * peak / 255, rng=index)
            for wanted in (False, True):
                start = time.process_time()
                found = cb.denoise(noisy, law, uncertainty=wanted, workers=1)
                seconds[int(wanted)] += (time.process_time() - start) * bool(index)
            errors.append((found.image - clean).ravel())
            stds.append(found.std.ravel())
            gains.append(np.log(errors[-1].std()) + 0.5 - np.mean(np.log(stds[-1]) + (errors[-1] / stds[-1]) ** 2 / 2))
        error, std = np.concatenate(errors), np.concatenate(stds)
        fifths = " ".join(
            f"{part.mean():.1%}" for part in np.array_split((abs(error) < 1.645 * std)[np.argsort(std)], 5)
        )
        print(f"{name:17} {fifths}; {np.mean(gains):.2f} nat; {seconds[1] / seconds[0] - 1:+.0%} time", flush=True)


if __name__ == "__main__":
    main()
