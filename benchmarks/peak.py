"""How near the kernels come to the core's peak rate of multiply-adds: python benchmarks/peak.py PICTURE

Only useful arithmetic counts: a subtraction and a multiply-add per pixel and shift in matching (both run on the
multipliers of most cores), the three matrix products in filtering, and the products that are left after
Winograd's transform in the convolutions. Flat groups, which skip the products, are turned off.
"""

import argparse
import time
from collections import Counter
from unittest.mock import patch

import numba
import numpy as np

import clearbayes as cb
from clearbayes.estimators.learned import unet
from clearbayes.estimators.nonlocal_bayes import passes, search
from clearbayes.kernels.convolution import TILE
from clearbayes.kernels.group_filter import ACROSS_PATCHES
from clearbayes.kernels.lanes import LANES, address, filler, loader, store

load_block, fill_block = loader(12, LANES), filler(1, LANES)


@numba.njit
def spin(values, factor, count):
    block, other = load_block(address(values), LANES), fill_block(factor)
    for _ in range(count):
        block = block * other + other
    store(address(values), LANES, block)


def peak():
    values, times = np.ones(12 * LANES, np.float32), []
    for _ in range(4):
        start = time.process_time()
        spin(values, np.float32(0.5), 10**7)
        times.append(time.process_time() - start)
    return 10**7 * values.size / min(times)


def matching(guide, origin, chosen, shifts, *_):
    return (chosen.shape[0] + 1) * (chosen.shape[1] + 1) * len(shifts) * 16 * 2


def filtering(noisy, pilot, guided, variances, groups, recipe, *_):
    order, count = (recipe.size, recipe.pixels)[:: 1 if recipe.form == ACROSS_PATCHES else -1]
    upper = order * (order + 16) // 2  # of a symmetric matrix, in blocks of 16
    return len(groups) * (upper * (count + order) + order * order * count)


def convolving(source, origin, rows, columns, dilation, weights, *_):
    return rows * columns * weights.size / TILE**2


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", help="grey, 8-bit")
    noisy = np.random.default_rng(0).normal(cb.read(parser.parse_args().picture).data, 25)
    best, seconds, operations = peak(), Counter(), Counter()
    print(f"peak: {best / 1e9:.1f} billion multiply-adds a second")

    def counted(module, name, count):
        kernel = getattr(module, name)

        def call(*arguments):
            arguments = [
                part._replace(flat=np.float32(0)) if hasattr(part, "pilot_mean") else part for part in arguments
            ]
            start = time.process_time()
            kernel(*arguments)
            seconds[count.__name__] += time.process_time() - start
            operations[count.__name__] += count(*arguments)

        return patch.object(module, name, call)

    with (
        counted(search, "match_strip", matching),
        counted(passes, "filter_strip", filtering),
        counted(unet, "convolve", convolving),
    ):
        for preset in ("fast", "balanced", "best"):
            for _ in range(2):
                seconds.clear(), operations.clear()
                start = time.process_time()
                cb.denoise(noisy, 25, preset=preset, workers=1)
            whole = time.process_time() - start
            shares = (
                f"{name} {part / whole:.0%} of the time at {operations[name] / part / best:.0%} of peak"
                for name, part in seconds.items()
            )
            print(f"{preset}: {whole / noisy.size * 1e6:.2f} s/Mpx; {'; '.join(shares)}")


if __name__ == "__main__":
    main()
