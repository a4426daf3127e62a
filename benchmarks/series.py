"""Series of views: python benchmarks/series.py PART [PATH]

    still FOLDER     grey photographs, at rest and drifting, against denoising their aligned mean
    calcium          simulated movies, against a plain local low rank; events that do not repeat
    video FOLDER     colour clips as TIFF stacks, made grey; sigma 25; frames 6 to 9 of the first 16
    bands FOLDER     cubes (band, row, column), scaled to 255, against their denoised principal components
    radar FOLDER     intensities (date, polarisation, row, column), against Quegan's filter
    volumes FOLDER   stacks (slice, row, column), scaled to 255, and the leak between two stains
    lapses FOLDER    time-lapses (frame, row, column), scaled to 255, against the prior for volumes
    spots            faint spots in simulated volumes and movies, on a flat ground and in a cell
    scarce           a simulated volume and movie of under one photon a voxel, against the best Gaussian blur
    speed FOLDER     the clips of `video`: processor time per sample on one thread
    stream FOLDER    writes movies of 1,000 and 10,000 frames of 128 x 128 there, and denoises them from disk to disk

The i-th file in sorted order gets noise from ``default_rng(i)``. PSNR is that of the result clipped to 0..255.
"""

import argparse
import os
import tempfile
import time
from contextlib import suppress
from itertools import product
from pathlib import Path

import numpy as np
import peers
import series_scenes as scenes
from resources import run
from scipy import ndimage

import clearbayes as cb


def ours(noisy, noise=None, axes="TYX", **options):
    return cb.denoise(noisy, noise, axes=axes, workers=1, **options)


def psnr(found, clean):
    return 10 * np.log10(255**2 / np.mean((np.clip(found, 0, 255) - clean) ** 2))


def coverage(estimate, clean, where=...):
    return np.mean((abs(estimate.image - clean) < 1.645 * estimate.std)[where])


def files(folder):
    for index, path in enumerate(sorted(Path(folder).iterdir())):
        yield path.stem, np.asarray(cb.read(path).data, float), np.random.default_rng(index)


def table(names, rows):
    for name, column in zip(names, np.transpose(rows), strict=True):
        print(f"{name}: mean {column.mean():.2f}, from {column.min():.2f} to {column.max():.2f}", flush=True)


def still(folder):
    rows = []
    for (_, picture, rng), _ in zip(files(folder), range(4), strict=False):
        row = []
        for frames, speed in (32, 0), (200, 0), (32, 0.3), (32, 2):
            clean, shifts = scenes.drifting(picture[:256, :256], frames, speed)
            noisy, middle = rng.normal(clean, 30), clean[frames // 2]
            views = zip(noisy, shifts[frames // 2] - shifts, strict=True)
            mean = np.nanmean([ndimage.shift(*view, cval=np.nan) for view in views] if speed else noisy, axis=0)
            found, ideal = psnr(ours(noisy, 30).image[frames // 2], middle), ours(mean, 30 / frames**0.5, "YX").image
            row += [found, psnr(ideal, clean[frames // 2]) - found]
        clean = np.broadcast_to(picture[:128, :128] * 3 / picture[:128, :128].mean(), (200, 128, 128))
        counts, scale = rng.poisson(clean), picture[:128, :128].mean() / 3
        for frames in 30, 200:
            summed = ours(counts[:frames].sum(0), cb.noise.Poisson(), "YX").image / frames
            found = psnr(ours(counts[:frames]).image * scale, clean[0] * scale)
            row += [found, psnr(summed * scale, clean[0] * scale) - found]
        rows.append([*row, coverage(ours(rng.normal(clean[:32] * scale, 30), 30, uncertainty=True), clean[0] * scale)])
    cases = "32 still", "200 still", "drifting 0.3", "drifting 2", "30 of 3 photons, blind", "200 of 3 photons, blind"
    table(
        [*(f"{case}, {what}" for case in cases for what in ("dB", "dB under the mean's")), "90% intervals cover"], rows
    )


def calcium(_):
    for photons in 2, 6, 10, 50:
        rows = []
        for seed, options in enumerate([{}, {"rate": 0.01}, {"decay": 8, "rise": 1}, {"cells": 40, "decay": 5}], 100):
            clean, masks, spikes = scenes.calcium(photons, seed=seed, **options)
            counts = np.random.default_rng(seed).poisson(clean).astype("u2")
            found = ours(counts, uncertainty=True)
            gains = [psnr(movie, clean) - psnr(counts, clean) for movie in (found.image, scenes.block_low_rank(counts))]
            peaks = np.tensordot(spikes.T * 1.0, masks, 1) > 0
            shares = scenes.transient_shares(found.image, clean, masks, spikes)
            rows.append([*gains, gains[0] - gains[1], *shares, coverage(found, clean), coverage(found, clean, peaks)])
        names = (
            "gain, dB",
            "local low rank",
            "lead",
            "height kept",
            "leak before",
            "90% intervals cover",
            "at the peaks",
        )
        table([f"{photons} photons, {name}" for name in names], rows)
    rng, (down, across) = np.random.default_rng(0), np.mgrid[:64, :64]
    ground = scenes.calcium(10, frames=64, rate=0)[0]
    track = np.array([np.exp(-((down - 20 - at / 3) ** 2 + (across - 4 - at * 0.9) ** 2) / 4.5) for at in range(64)])
    for name, added in (
        ("a moving particle", 15 * track),
        ("a flash", 15 * track * (np.arange(64) % 16 == 8)[:, None, None]),
    ):
        change, lit = ours(rng.poisson(ground + added)).image - ground, added.any(axis=(1, 2))
        kept, ghost = (np.sum(np.roll(change, lag, 0)[lit] * added[lit]) / np.sum(added**2) for lag in (0, 7))
        print(f"{name} of 15 photons: {kept:.0%} kept, {ghost:.0%} at its place 7 frames before")


def clips(folder):
    for name, clip, rng in files(folder):
        clean = clip[:16] @ [0.299, 0.587, 0.114]
        yield name, clean, rng.normal(clean, 25)


def video(folder):
    methods = {
        preset: lambda y, preset=preset: ours(y, 25, preset=preset).image for preset in ("fast", "balanced", "best")
    }
    methods |= {"balanced, blind": lambda y: ours(y).image, "frame by frame": lambda y: ours(y, 25, "NYX").image}
    methods |= {"bm3dcpu, temporal": lambda y: peers.bm3dcpu_temporal(y, 25)}
    for name, method in methods.items():
        with suppress(ImportError):
            scores = [psnr(method(noisy)[6:10], clean[6:10]) for _, clean, noisy in clips(folder)]
            print(f"{name}: {np.mean(scores):.2f} dB", np.round(scores, 2), flush=True)
    print(
        f"90% intervals cover {np.mean([coverage(ours(y, 25, uncertainty=True), x) for _, x, y in clips(folder)]):.2f}"
    )


def bands(folder):
    for name, cube, rng in files(folder):
        clean = cube * 255 / cube.max()
        for kind, sigmas in ("sigma 25", np.full(len(cube), 25.0)), ("sigmas 10 to 40", rng.uniform(10, 40, len(cube))):
            noisy = rng.normal(clean, sigmas[:, None, None])
            given = ours(noisy, cb.noise.Gaussian(sigmas), "CYX", uncertainty=True)
            results = given.image, ours(noisy, None, "CYX").image, scenes.principal_bands(noisy, sigmas[:, None, None])
            scores = "{:.2f} dB, blind {:.2f}, principal components {:.2f}".format(*(psnr(x, clean) for x in results))
            print(f"{name}, {kind}: {scores}; 90% intervals cover {coverage(given, clean):.2f}", flush=True)


def radar(folder):
    for name, series, rng in files(folder):
        used, held_out = series[::2], series[1::2].mean(axis=0)

        def scatter(dates, held_out=held_out):
            return np.mean(np.std(10 * np.log10(dates / held_out), axis=(-2, -1)))

        found = ours(used, None, "TCYX").image
        apart = np.stack([ours(used[:, at]).image for at in range(2)], axis=1)
        drift = abs(found.mean(axis=(-2, -1)) / used.mean(axis=(-2, -1)) - 1).max()
        print(
            f"{name}: dB of scatter against the other dates {scatter(found):.3f}, polarisations apart "
            f"{scatter(apart):.3f}, Quegan {scatter(scenes.quegan(used)):.3f}, raw {scatter(used):.3f}; "
            f"a date's mean moves by up to {drift:.1%}"
        )
        changed, top, left = used.copy(), *rng.integers(20, 70, 2)
        changed[5, :, top : top + 10, left : left + 10] *= 4
        effect = np.log(ours(changed, None, "TCYX").image / found)[..., top : top + 10, left : left + 10] / np.log(4)
        effect = effect.mean(axis=(1, 2, 3))
        print(f"  6 dB on one date: {effect[5]:.0%} kept, up to {abs(np.delete(effect, 5)).max():.0%} on another")
        changed, dates, places = used.copy(), rng.integers(len(used), size=10), np.arange(5, 95, 9)
        for gain in 6, 8:
            changed[dates, :, places, places] = found[dates, :, places, places] * 10 ** (gain / 10)
            effect = 10 * np.log10(ours(changed, None, "TCYX").image / found)[dates, :, places, places]
            print(f"  {gain} dB in one pixel of one date: {effect.mean():.1f} dB kept")
        clean = np.broadcast_to(series.mean(axis=0), used.shape)
        noisy, law = rng.gamma(4, clean / 4), cb.noise.Gamma(4)
        results = ours(noisy, law, "TCYX").image, ours(noisy, law, "TNYX").image, scenes.quegan(noisy)
        errors = (np.std(10 * np.log10(result / clean)) for result in results)
        print(
            "  simulated 4 looks: error {:.3f} dB, polarisations apart {:.3f}, Quegan {:.3f}".format(*errors),
            flush=True,
        )


def volumes(folder):
    for name, volume, rng in files(folder):
        clean = (volume[:, :128, :128] - volume.min()) * 255 / np.ptp(volume)
        noisy = rng.normal(clean, 25)
        scores = psnr(ours(noisy, 25, "ZYX").image, clean), psnr(ours(noisy, 25, "ZYX", prior="auto").image, clean)
        stains, marks = np.array([clean, clean * 0.7 + 10]), ndimage.maximum_filter(rng.random(clean.shape) < 2e-4, 5)
        noise = rng.normal(0, 25, stains.shape)
        with_spots, without = (
            ours(stains + noise + [[[[60]]], [[[0]]]] * marks * on, 25, "CZYX").image for on in (1, 0)
        )
        leak = (with_spots - without)[1][marks].mean() / 60
        print(
            "{}: {:.2f} dB, with the prior for volumes alone {:.2f}; leak {:.1%}".format(name, *scores, leak),
            flush=True,
        )


def lapses(folder):
    for name, movie, rng in files(folder):
        clean = (movie[:, :256, :256] - movie.min()) * 255 / np.ptp(movie)
        for sigma in 10, 40:
            noisy = rng.normal(clean, sigma)
            found, before = (psnr(ours(noisy, sigma, prior=prior).image, clean) for prior in (None, "auto"))
            print(f"{name}, sigma {sigma}: {found:.2f} dB, with the prior for volumes alone {before:.2f}", flush=True)


def spots(_):
    """S/N is that of the matched filter against the ground's noise. Flux is summed over a tenth of the peak."""
    kinds = {"volume": ("ZYX", 1.5), "flashes in a movie": ("TYX", 0.4)}
    for (name, (axes, depth)), textured in product(kinds.items(), (False, True)):
        rows = []
        for snr in 5, 7, 10, 20:
            rng = np.random.default_rng(snr)
            shapes, ground = scenes.spots(rng, depth), scenes.cell(rng) if textured else 15
            light = shapes * snr * np.sqrt(ground * scenes.SPOTS / np.sum(shapes**2))
            found = ours(rng.poisson(ground + light), cb.noise.Poisson(), axes, uncertainty=True)
            kept = (found.image - ground)[shapes > 0.1].sum() / light[shapes > 0.1].sum()
            rows.append(f"{kept:.0%} ({coverage(found, ground + light, shapes > 0.5):.0%})")
        print(f"{name}{' in a cell' * textured}: flux (and coverage) at S/N 5, 7, 10, 20:", *rows, flush=True)


def scarce(_):
    rng = np.random.default_rng(0)
    bodies = ndimage.gaussian_filter(1.0 * (ndimage.gaussian_filter(rng.normal(size=(24, 96, 96)), 5) > 0), 1) + 0.1
    for axes, scene in ("ZYX", bodies), ("TYX", scenes.calcium(1, rise=2, decay=6, frames=128)[0]):
        for photons in 0.03, 0.1, 0.3, 1:
            counts = rng.poisson(clean := scene * photons / scene.mean())
            blurred = max(psnr(ndimage.gaussian_filter(counts * 1.0, sigma), clean) for sigma in (1, 1.5, 2.2, 3.3, 5))
            lead = psnr(ours(counts, cb.noise.Poisson(), axes).image, clean) - blurred
            print(f"{axes}, {photons} photons: {lead:+.1f} dB over the best blur", flush=True)


def speed(folder):
    def nanoseconds(method, inputs):
        method(inputs[0])
        start = time.process_time()
        for noisy in inputs:
            method(noisy)
        return 1e9 * (time.process_time() - start) / sum(noisy.size for noisy in inputs)

    rng, videos = np.random.default_rng(0), [noisy for *_, noisy in clips(folder)]
    movie = np.tile(scenes.calcium(10, frames=256, side=128, cells=56)[0], (1, 2, 2))
    cube = np.tensordot(
        np.cos(np.outer(np.arange(200) / 60, np.arange(6))), [clip[0, :144, :176] for clip in videos[:6]], 1
    )
    cases = {
        "balanced on one picture": (lambda y: ours(y, 25, "YX"), [clip[at] for clip in videos for at in (0, 5, 10)]),
        "video": (lambda y: ours(y, 25), videos),
        "video, fast": (lambda y: ours(y, 25, preset="fast"), videos),
        "still scene": (
            lambda y: ours(y, 25),
            [rng.normal(ndimage.gaussian_filter(videos[0][0], 1), 25, (32, *videos[0].shape[1:]))],
        ),
        "calcium movie": (lambda y: ours(y, cb.noise.Poisson()), [rng.poisson(movie).astype("u2")]),
        "bands": (lambda y: ours(y, 25, "CYX"), [rng.normal(cube, 25)]),
        "bm3dcpu, temporal": (lambda y: peers.bm3dcpu_temporal(y, 25), videos),
    }
    for name, case in cases.items():
        with suppress(ImportError):
            print(f"{name}: {nanoseconds(*case):.0f} ns a sample", flush=True)


def stream(folder):
    rng, clean = np.random.default_rng(0), scenes.calcium(10, frames=250, side=128, cells=56)[0]
    for frames in 1000, 10_000:
        with tempfile.TemporaryDirectory(dir=folder) as place:
            with Path(place, "in.npy").open("wb") as file:
                header = {"descr": "<u2", "fortran_order": False, "shape": (frames, *clean.shape[1:])}
                np.lib.format.write_array_header_1_0(file, header)
                for frame in range(frames):
                    file.write(rng.poisson(clean[frame % 250]).astype("u2").data)
            arguments = Path(place, "in.npy"), "--axes", "TYX", "--workers", "1", "-o", Path(place, "out.tif")
            before = os.times().children_user + os.times().children_system
            peak = run("-m", "clearbayes", "denoise", *arguments)[1]
            seconds = os.times().children_user + os.times().children_system - before
        print(f"{frames} frames: {seconds:.0f} processor seconds, peak {peak:.0f} MB", flush=True)


def main():
    functions = still, calcium, video, bands, radar, volumes, lapses, spots, scarce, speed, stream
    parts = {part.__name__: part for part in functions}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("path", type=Path, nargs="?")
    options = parser.parse_args()
    parts[options.part](options.path)


if __name__ == "__main__":
    main()
