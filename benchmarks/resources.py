"""Threads, memory and start-up: python benchmarks/resources.py PICTURE [--gigapixel FOLDER]

PICTURE is a small grey image; larger inputs are tiled from it. Times are wall-clock.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import clearbayes as cb


def run(*arguments, **environment):
    """The seconds and peak resident megabytes of a Python process."""
    start = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL, env=os.environ | environment
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{arguments} failed")
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def noisy_tiles(picture, rows, columns, seed=0):
    clean = np.tile(picture, (rows // len(picture) + 1, columns // picture.shape[1] + 1))[:rows, :columns]
    return clean + 25 * np.random.default_rng(seed).standard_normal(clean.shape, np.float32)


def threads(picture):
    for side in (512, 2048):
        noisy, seconds = noisy_tiles(picture, side, side), {1: [], 2: []}
        for workers in [1, 2] * (4 if side == 512 else 1):
            start = time.perf_counter()
            cb.denoise(noisy, 25, workers=workers)
            seconds[workers].append(time.perf_counter() - start)
        print(f"{side} x {side}: two threads are {min(seconds[1]) / min(seconds[2]):.2f} times one", flush=True)


def start_up(path, folder):
    command = "-m", "clearbayes", "denoise", path, "-o", folder / "out.png", "--overwrite"
    first, *later = (run(*command, NUMBA_CACHE_DIR=str(folder))[0] for _ in range(4))
    bare = min(run("-c", "import numpy, numba")[0] for _ in range(3))
    print(f"first command {first:.1f} s; later {min(later):.2f} s; importing NumPy and Numba {bare:.2f} s", flush=True)


def memory():
    code = "import numpy as np, clearbayes as cb; rng = np.random.default_rng(0); cb.denoise(rng.random((99, 99)));"
    code += "cb.denoise(rng.standard_normal(({0}, {0}), np.float32), workers=2)"
    small, large = (run("-c", code.format(side))[1] for side in (100, 10_000))
    print(f"100 megapixels: {large - small - 2 * 4e8 / 2**20:.0f} MB beyond input and output", flush=True)


def gigapixel(picture, folder):
    band = noisy_tiles(picture, 1000, 8000).clip(0).astype("u2")  # small, as the child inherits this process's peak
    with tempfile.TemporaryDirectory(dir=folder) as place:
        with Path(place, "in.npy").open("wb") as file:
            np.lib.format.write_array_header_1_0(
                file, {"descr": "<u2", "fortran_order": False, "shape": (32_000, 32_000)}
            )
            for row in range(32_000):
                file.write(np.tile(band[row % 1000], 4).data)
        seconds, peak = run(
            "-m", "clearbayes", "denoise", Path(place, "in.npy"), "-o", Path(place, "out.tif"), "--preset", "fast"
        )
    part, start = np.tile(band, (4, 1)), time.perf_counter()
    cb.denoise(part, preset="fast")
    share = 32_000**2 / seconds / (part.size / (time.perf_counter() - start))
    print(f"1.02 gigapixels: {seconds:.0f} s, {share:.0%} of the speed in memory, peak {peak:.0f} MB")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", type=Path)
    parser.add_argument("--gigapixel", type=Path, help="stream a gigapixel through this folder instead; needs 7 GB")
    options = parser.parse_args()
    picture = cb.read(options.picture).data.astype(np.float32)
    if options.gigapixel:
        gigapixel(picture, options.gigapixel)
        return
    with tempfile.TemporaryDirectory() as folder:  # first, while this process is small: children inherit its peak
        memory()
        start_up(options.picture, Path(folder))
    threads(picture)


if __name__ == "__main__":
    main()
