"""Stacking and aligning in memory on one thread, beside NumPy, Astropy and scikit-image: python benchmarks/stack.py

Times are processor seconds, the least of a few runs.
"""

import time

import numpy as np
import peers
from astropy.stats import sigma_clip
from scipy import ndimage
from skimage import data

import clearbayes as cb

RUNS = {
    "np.median": lambda frames: np.median(frames, axis=0),
    "stack, median": lambda frames: cb.stack(frames, method="median", align=False, workers=1),
    "sigma_clip and mean": lambda frames: sigma_clip(frames, axis=0).mean(axis=0),
    "stack, auto": lambda frames: cb.stack(frames, align=False, workers=1),
    "stack, auto, registered": lambda frames: cb.stack(frames, workers=1),
}
MOVING = {
    "shifts and sigma_clip": lambda frames: peers.registered_clipping(frames, None),
    "stack": lambda frames: cb.stack(frames, workers=1),
    "shifts alone": peers.registered,
    "align": lambda frames: cb.align(frames, workers=1),
}


def seconds(run, frames, repeats):
    run(frames[:, :64, :64].copy())
    times = []
    for _ in range(repeats):
        start = time.process_time()
        run(frames)
        times.append(time.process_time() - start)
    return min(times)


def burst(side, rng):
    """Eight noisy frames of a photograph, moved by up to 3 pixels."""
    scene = np.tile(data.camera(), (5, 5))[60:, 150:][: side + 20, : side + 20].astype(np.float32)
    shifts = [(0, 0), *rng.uniform(-3, 3, (7, 2))]
    return rng.normal([ndimage.shift(scene, shift)[10:-10, 10:-10] for shift in shifts], 20).astype(np.float32)


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    for side in 128, 400, 1000, 2000:
        frames = burst(side, rng)
        found = (f"{name} {seconds(run, frames, max(2000 // side, 1)):.3f}" for name, run in MOVING.items())
        print(f"8 moving frames of {side}x{side}: {', '.join(found)}", flush=True)
    frames = rng.standard_normal((25, 2000, 2000), np.float32) * 10 + 100
    for name, run in RUNS.items():
        print(f"25 still frames of 2000x2000: {name} {seconds(run, frames, 1):.2f}", flush=True)
