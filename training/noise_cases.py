"""Noisy pictures with their truths, on which the noise estimator is calibrated."""

from string import ascii_lowercase

import numpy as np
import scenes
import simulation
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

FAINT_GRAIN = 1.5
"""A picture's own grain counts as signal up to this sigma. Stronger grain is what people want removed from a scan."""
ROUNDING = 0.7
"""A picture without noise may be changed by this much unnoticed."""


def log_uniform(rng, low, high):
    return np.exp(rng.uniform(np.log(low), np.log(high)))


def scene(pictures, rng, side, colour, grain):
    """A clean picture: a photograph, perhaps reduced or with a `grain` up to this sigma, or a synthetic scene."""
    if not colour and rng.random() < 0.12:
        return scenes.synthetic(rng, side)
    usable = [picture for picture in pictures if picture.ndim == 3 or not colour]
    picture = Image.fromarray(usable[rng.integers(len(usable))])
    if rng.random() < 0.3:
        picture = picture.resize((np.array(picture.size) * rng.uniform(0.6, 1.6)).astype(int).tolist())
    clean = scenes.crop(np.asarray(picture), rng, side)
    if picture.mode == "RGB" and rng.random() < 0.1:  # as soft as a camera leaves it, and with its smooth colours
        shown = scenes.printed(rng, side) if rng.random() < 0.2 else np.asarray(picture)
        clean = simulation.camera(shown, rng, side)[1]
    clean = clean if colour or clean.ndim == 2 else clean @ simulation.LUMA
    if rng.random() < 0.25:
        fine = ndimage.gaussian_filter(rng.normal(size=clean.shape[:2]), rng.uniform(0.3, 0.7))
        clean = (clean.T + (fine / fine.std() * rng.uniform(0.5, grain)).T).T
    return clean


def exposure(pictures, rng, kind, side, colour, grain=FAINT_GRAIN):
    """A noisy picture and its truth."""
    if kind == "stains":
        expose, truth = simulation.stains([pictures[at] for at in rng.integers(len(pictures), size=3)], rng, side)
        return expose(), truth
    if kind in ("camera", "microscope", "film", "telescope"):
        coloured = [picture for picture in pictures if picture.ndim == 3]
        printed = kind == "camera" and rng.random() < 0.2
        picture = scenes.printed(rng, side) if printed else coloured[rng.integers(len(coloured))]
        expose, truth = getattr(simulation, kind)(picture, rng, side)
        return [image if colour or image.ndim == 2 else image @ simulation.LUMA for image in (expose(), truth)]
    # Harm is done to rough pictures, so they are drawn more often than they occur.
    drawn = [scene(pictures, rng, side, colour, grain) for _ in range(rng.integers(1, 4) if kind == "white" else 1)]
    clean = max(drawn, key=lambda crop: np.median(abs(np.diff(crop, axis=1))))
    if kind == "speckle":
        clean = np.maximum(clean, 1)
        return clean * simulation.speckle(rng, clean.shape, rng.choice([1, 1, 2, 5, 10]), rng.uniform(0.55, 0.9)), clean
    if kind == "white":
        noisy = rng.normal(clean, log_uniform(rng, 1, rng.choice([4, 8, 50])))
        return noisy.round() if rng.random() < 0.3 else noisy, clean
    if kind == "clean":
        return clean.round(), rng.normal(clean, ROUNDING)
    law = simulation.random_spectrum(rng, log_uniform(rng, 6, 40), len(clean))
    return np.dstack([law.sample(plane, rng=rng) for plane in np.atleast_3d(clean).T]).swapaxes(0, 1).squeeze(), clean


def noisy_pattern(rng):
    """Stripes or cells under strong white noise, which hides their edges and leaves them as even as noise is."""
    side = rng.choice([64, 128, 192])
    widths = [rng.integers(1, 6) + rng.integers(rng.integers(1, 5), size=side) for _ in range(2)]
    rows, columns = (np.repeat(np.arange(side), width)[:side] for width in widths)
    cells = rng.integers(2, size=(side, side)) if rng.random() < 0.5 else np.indices((side, side)).sum(axis=0) % 2
    clean = cells[np.ix_(rows * (rng.random() < 0.6), columns)] * rng.uniform(60, 255)
    clean = np.rot90(ndimage.gaussian_filter(clean, rng.uniform(0, 0.9)), rng.integers(2))
    return rng.normal(clean, log_uniform(rng, 10, 60)), clean


def noisy_print(rng):
    """Lines of small print under strong white noise."""
    side, size = int(rng.choice([64, 128, 256])), int(rng.integers(7, 16))
    page, font = Image.new("L", (side, side)), ImageFont.load_default(size)
    for top in range(0, side, size + rng.integers(3)):
        ImageDraw.Draw(page).text((0, top), "".join(rng.choice(list(ascii_lowercase + " " * 5), 60)), 255, font)
    clean = ndimage.grey_dilation(np.asarray(page, float), rng.integers(1, 3, 2)) * rng.uniform(0.4, 1)
    clean = clean if rng.random() < 0.4 else 255 - clean
    return rng.normal(clean, log_uniform(rng, 20, 70)), clean


def noisy_drawing(rng):
    """Print, a code, a lattice or a pattern, under strong white noise."""
    if rng.random() < 0.5:
        return (noisy_pattern if rng.random() < 0.4 else noisy_print)(rng)
    clean = scenes.drawing(rng, int(rng.choice([64, 128, 256])))
    return rng.normal(clean, np.ptp(clean) * log_uniform(rng, 0.08, 0.35) + 1), clean


def rough_field(rng, side, *, starry):
    """Terrain under white noise, or crowded stars under photon noise. Both are as even as correlated noise."""
    if starry:
        fluxes = (rng.random((side, side)) < log_uniform(rng, 0.01, 0.3)) * (
            1 + rng.pareto(1, (side, side)).clip(0, 500)
        )
        clean = ndimage.gaussian_filter(fluxes * log_uniform(rng, 50, 2000), rng.uniform(0.6, 1.8)) + log_uniform(
            rng, 10, 500
        )
        return rng.poisson(clean) * 1.0, clean
    frequencies = np.hypot(*np.meshgrid(*[np.fft.fftfreq(2 * side)] * 2)) + 0.25 / side
    waves = np.fft.fft2(rng.normal(size=frequencies.shape)) / frequencies ** rng.uniform(1.4, 2.3)
    clean = np.fft.ifft2(waves).real[:side, :side]
    clean *= log_uniform(rng, 0.5, 30) / np.diff(clean).std()
    return rng.normal(clean, 1), clean


def tinted_texture(pictures, rng):
    """A grey picture under an even mottle of colour, which is as stationary as a camera's colour noise."""
    clean = scene(pictures, rng, rng.choice([128, 192]), False, FAINT_GRAIN)[..., None] * rng.uniform(0.4, 1)
    mottle = ndimage.gaussian_filter(rng.normal(size=(*clean.shape[:2], 3)), rng.uniform(1.5, 4), axes=(0, 1))
    clean = clean + mottle / mottle.std() * rng.uniform(2, 8)
    return rng.normal(clean, log_uniform(rng, 1.5, 6)), clean
