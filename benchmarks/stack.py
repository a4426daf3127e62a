"""Combining 25 frames of 4 megapixels on one thread, beside NumPy and Astropy: python benchmarks/stack.py"""

import time

import numpy as np
from astropy.stats import sigma_clip

import clearbayes as cb

RUNS = {
    "np.median": lambda frames: np.median(frames, axis=0),
    "stack, median": lambda frames: cb.stack(frames, method="median", align=False, workers=1),
    "sigma_clip and mean": lambda frames: sigma_clip(frames, axis=0).mean(axis=0),
    "stack, auto": lambda frames: cb.stack(frames, align=False, workers=1),
    "stack, auto, registered": lambda frames: cb.stack(frames, workers=1),
}

if __name__ == "__main__":
    frames = np.random.default_rng(0).standard_normal((25, 2000, 2000), np.float32) * 10 + 100
    for name, run in RUNS.items():
        run(frames[:, :64, :64].copy())
        start = time.process_time()
        run(frames)
        print(f"{name:24} {time.process_time() - start:6.2f} s", flush=True)
