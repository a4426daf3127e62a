"""A simulated night from its folders to a stack, beside ccdproc and reproject: python benchmarks/night.py FOLDER

The frames are written to FOLDER once. Each program runs in a process of its own, start-up and files included.
The peers, ccdproc and reproject, are not dependencies; install them first, or pass --no-peer.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from astropy.io import fits
from astropy.wcs import WCS
from scipy.special import erf

SKY, RADIUS = 400.0, 8


def catalogue(shape):
    """Places (column + 1j * row) on a jittered lattice, and fluxes."""
    rng = np.random.default_rng(0)
    rows, columns = (np.arange(60, side - 60, 70) for side in shape)
    places = np.add.outer(1j * rows, columns).ravel()
    return places + rng.uniform(-15, 15, (len(places), 2)) @ [1, 1j], 10 ** rng.uniform(3.5, 5.3, len(places))


def stars(shape, places, fluxes, fwhm):
    image, steps = np.zeros(shape, np.float32), np.arange(-10, 12) - 0.5
    for place, flux in zip(places, fluxes, strict=True):
        row, column = round(place.imag), round(place.real)
        if 10 <= row < shape[0] - 10 and 10 <= column < shape[1] - 10:
            down, across = (
                np.diff(erf((steps - at) * 1.6651 / fwhm)) / 2 for at in (place.imag - row, place.real - column)
            )
            image[row - 10 : row + 11, column - 10 : column + 11] += flux * np.outer(down, across)
    return image


def simulate(folder, shape, count):
    """Dithered and slightly turned frames with cosmic rays, in seeing from 2 to 4 pixels; five of each calibration."""
    rng, (places, fluxes), centre = np.random.default_rng(1), catalogue(shape), complex(*shape[::-1]) / 2
    y, x = np.ogrid[-1 : 1 : shape[0] * 1j, -1 : 1 : shape[1] * 1j]
    response = ((1 - 0.15 * (x * x + y * y)) * (1 + 0.01 * rng.standard_normal(shape, np.float32))).astype(np.float32)
    response /= np.median(response[::8, ::8])
    rate = 0.05 + 20 * (rng.random(shape, np.float32) < 2e-4).astype(np.float32)

    def write(name, light, seconds, **cards):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        light = light + seconds * rate
        counts = 1000 + light + np.sqrt(light + 25) * rng.standard_normal(shape, np.float32)
        counts.flat[rng.integers(counts.size, size=int(counts.size * seconds / 6e5))] += 3000
        fits.writeto(
            folder / name, counts.round().clip(0, 65535).astype("u2"), fits.Header({"EXPTIME": seconds, **cards})
        )

    for at in range(5):
        write(f"bias/{at}.fits", 0, 0)
        write(f"darks/{at}.fits", 0, 60)
        write(f"flats/{at}.fits", 30000 * response, 1)
    for at, fwhm in enumerate(rng.permutation(np.linspace(2, 4, count))):
        shift, turn = (rng.uniform(-12, 12, 2) @ [1, 1j], np.exp(1j * rng.normal(0, 0.002))) if at else (0j, 1 + 0j)
        cards = {"CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN", "CRVAL1": 150.0, "CRVAL2": 20.0}
        cards |= {"CRPIX1": (centre + shift).real + 1, "CRPIX2": (centre + shift).imag + 1}
        cards |= {
            "CD1_1": -turn.real / 3600,
            "CD1_2": -turn.imag / 3600,
            "CD2_1": -turn.imag / 3600,
            "CD2_2": turn.real / 3600,
        }
        light = SKY + stars(shape, centre + shift + (places - centre) * turn, fluxes, fwhm)
        write(f"lights/{at:03}.fits", light * response, 60, **cards)


def peer(folder):
    """As in the guides of both packages: clipped masters, calibration, reprojection, and a clipped mean."""
    import ccdproc
    from astropy import units
    from astropy.nddata import CCDData
    from astropy.stats import mad_std
    from reproject import reproject_interp

    def frames(name):
        return [CCDData.read(path, unit="adu") for path in sorted((folder / name).glob("*.fits"))]

    def clipped(images, **options):
        clip = {"sigma_clip_low_thresh": 5, "sigma_clip_high_thresh": 5, "sigma_clip_func": np.ma.median}
        return ccdproc.combine(images, sigma_clip=True, sigma_clip_dev_func=mad_std, **clip, **options)

    bias = clipped(frames("bias"))
    dark = clipped([ccdproc.subtract_bias(frame, bias) for frame in frames("darks")])
    flat = clipped([ccdproc.subtract_bias(frame, bias) for frame in frames("flats")], scale=lambda a: 1 / np.median(a))
    lights, seconds, placed = frames("lights"), 60 * units.s, []
    for light in lights:
        done = ccdproc.subtract_dark(
            ccdproc.subtract_bias(light, bias), dark, dark_exposure=seconds, data_exposure=seconds
        )
        data = reproject_interp((done.data / flat.data, WCS(light.wcs.to_header())), lights[0].wcs, light.shape)[0]
        placed.append(CCDData(np.nan_to_num(data), unit="adu", mask=np.isnan(data)))
    fits.writeto(folder / "peer.fits", clipped(placed).data.astype("f4"), overwrite=True)


def sums(image, places):
    steps = np.arange(-RADIUS, RADIUS + 1)
    rows, columns = (line.round().astype(int)[:, None, None] for line in (places.imag, places.real))
    return np.sum(
        image[rows + steps[:, None], columns + steps] * (np.hypot(steps[:, None], steps) <= RADIUS), axis=(1, 2)
    )


def measure(name, command, result, shape):
    start, process = time.perf_counter(), subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    seconds, (places, fluxes) = time.perf_counter() - start, catalogue(shape)
    if status:
        raise SystemExit(f"{name} failed")
    with fits.open(result) as units:
        errors, bright = sums(units[0].data - np.nanmedian(units[0].data[::4, ::4]), places) - fluxes, fluxes > 5e4
        scores = f"{np.std(errors / sums(units['STD'].data ** 2, places) ** 0.5):.2f}" if "STD" in units else "-"
    shares = 100 * errors[bright] / fluxes[bright]
    print(
        f"{name:11} {seconds:6.1f} s, {usage.ru_utime + usage.ru_stime:6.1f} s of CPU, "
        f"{usage.ru_maxrss / 1024:5.0f} MB; "
        f"bright stars {shares.mean():+.2f}% +- {shares.std():.2f}%; "
        f"rms of all {np.sqrt(np.mean(errors**2)):.0f}; error/std {scores}",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--shape", type=int, nargs=2, default=(2000, 2000))
    parser.add_argument("--frames", type=int, default=12)
    parser.add_argument("--no-peer", action="store_true")
    parser.add_argument("--role", choices=["peer", "simulate"], help=argparse.SUPPRESS)
    given = parser.parse_args()
    folder, shape, again = given.folder, tuple(given.shape), [sys.executable, *sys.argv, "--role"]
    if given.role:
        sys.exit(peer(folder) if given.role == "peer" else simulate(folder, shape, given.frames))
    if not (folder / "lights").exists():
        subprocess.run([*again, "simulate"], check=True)  # a child would inherit this process's peak of memory
    masters = [f"--{kind}={folder / name}" for kind, name in (("bias", "bias"), ("dark", "darks"), ("flat", "flats"))]
    command = [Path(sys.executable).with_name("clearbayes"), "stack", folder / "lights", *masters, "--uncertainty"]
    measure("clearbayes", [*command, "--overwrite", "-o", folder / "ours.fits"], folder / "ours.fits", shape)
    if not given.no_peer:
        measure("ccdproc", [*again, "peer"], folder / "peer.fits", shape)
