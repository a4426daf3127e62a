"""What a large file costs beside its restoration: python benchmarks/files.py

The picture is the sweep's, at 24 megapixels. Times are wall-clock seconds on all cores.
"""

import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from sweep import Case, scene

import clearbayes as cb

FILES = {
    "grey": ("uint16", ".tif .png .fits .fits.gz .fits.fz .npy .mrc .zarr"),
    "colour": ("uint8", ".tif .png .jpg .webp"),
}


def timed(function, *arguments, **options):
    start = time.perf_counter()
    return function(*arguments, **options), time.perf_counter() - start


def main():
    for kind, (dtype, suffixes) in FILES.items():
        seen = (scene("fast", Case(4896, kind))[1].clip(0, 255) * (np.iinfo(dtype).max // 255)).astype(dtype)
        cb.denoise(seen[:200, :200])
        law, estimating = timed(cb.estimate_noise, seen)
        estimate, restoring = timed(cb.denoise, seen, law, preset="fast")
        print(f"{kind}, {dtype}: estimating the noise {estimating:.2f}, restoring with fast {restoring:.2f}")
        for suffix in suffixes.split():
            with tempfile.TemporaryDirectory() as folder:
                cb.write(source := Path(folder, f"in{suffix}"), seen)
                image, reading = timed(cb.read, source)
                _, writing = timed(cb.write, Path(folder, f"out{suffix}"), replace(image, data=estimate.image))
            print(f"  {suffix:9} reading {reading:.2f}, writing {writing:.2f}", flush=True)


if __name__ == "__main__":
    main()
