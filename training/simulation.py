"""Noise as cameras and microscopes make it, over clean pictures in 0..255.

Each device returns ``(expose, truth)``: ``expose()`` takes one noisy picture, and the truth went
through the same device without noise.
"""

import io

import numpy as np
from PIL import Image
from scipy import ndimage

import clearbayes.noise as laws

LUMA = np.array([0.299, 0.587, 0.114])
COLOUR_MATRIX = np.array([[1.7, -0.55, -0.15], [-0.2, 1.5, -0.3], [0.0, -0.5, 1.5]])


def random_spectrum(rng, sigma, side):
    """Blurred, smeared, sharpened, 1/f or banded noise, often over a white floor."""
    kind, point = rng.choice(4, p=[0.45, 0.15, 0.28, 0.12]), np.pad([[1.0]], 12)
    if kind == 2:
        psd = laws.Correlated.power_law(1, (side, side), rng.choice([1, 1, 2, rng.uniform(0.5, 2)])).psd
    elif kind == 3:
        psd = np.ones((side, side))
        psd[(slice(None), 0)[:: rng.choice([1, -1])]] += side * 10 ** rng.uniform(-1.3, 0)
    else:
        widths = np.exp(rng.uniform(np.log(0.4), np.log(1.8))) * (np.ones(2) if kind == 0 else rng.uniform(0, 1.2, 2))
        kernel = ndimage.gaussian_filter(point, widths)
        kernel -= (rng.random() < 0.15) * rng.uniform(0, 0.6) * ndimage.gaussian_filter(kernel, 1.5)
        psd = laws.Correlated.from_kernel(kernel, 1, (side, side)).psd
    psd = psd / psd.mean() + (rng.random() < 0.35) * 10 ** rng.uniform(-2, 0.3)
    return laws.Correlated(psd * sigma**2 / psd.mean())


def enlarged(picture, rng, side, zoom):
    """A random crop, enlarged: at pixel scale, optics give softer pictures than reduced photographs."""
    span = min(int(side / zoom), *picture.shape[:2])
    top, left = (rng.integers(length - span + 1) for length in picture.shape[:2])
    crop = Image.fromarray(picture[top : top + span, left : left + span].clip(0, 255).astype(np.uint8))
    return np.asarray(crop.resize((side, side), Image.Resampling.LANCZOS), float)


def demosaic(mosaic, sites):
    """Bilinear green; red and blue from their differences to it."""
    green = ndimage.convolve(mosaic * sites[..., 1], np.array([[0, 1, 0], [1, 4, 1], [0, 1, 0]]) / 4, mode="mirror")
    taps = np.array([-1, 0, 2, 0, -1]) / 8
    green += sum(ndimage.convolve1d(mosaic, taps, axis, mode="mirror") for axis in (0, 1)) * (1 - sites[..., 1])
    tent = np.outer([1, 2, 1], [1, 2, 1]) / 4
    red, blue = (green + ndimage.convolve((mosaic - green) * sites[..., c], tent, mode="mirror") for c in (0, 2))
    return np.stack([red, green, blue], -1)


def cored(image, width, threshold):
    """A camera's own noise reduction: weak detail goes, so flat regions keep less noise than busy ones."""
    detail = image - ndimage.gaussian_filter(image, width, axes=(0, 1))
    energy = ndimage.gaussian_filter(detail**2, width, axes=(0, 1))
    return image - 0.8 * detail * threshold**2 / (threshold**2 + energy + 1e-9)


def camera(picture, rng, side=384):
    """Photon noise on a Bayer sensor, then demosaicing, tone curve, smoothing, sharpening and JPEG."""
    zoom, blur = np.exp(rng.uniform(np.log(0.8), np.log(3.5))), rng.uniform(0.2, 1)
    scene = ndimage.gaussian_filter(enlarged(picture, rng, side, zoom), blur, axes=(0, 1))
    linear = (scene / 255 * rng.uniform(0.6, 1)) ** 2.2 @ np.linalg.inv(COLOUR_MATRIX).T
    sites = np.eye(3)[np.add.outer(np.arange(side) % 2, np.arange(side) % 2)]
    step = sites @ [rng.uniform(1.5, 2.4), 1, rng.uniform(1.3, 2.2)] / np.exp(rng.uniform(np.log(100), np.log(4000)))
    clean = np.sum(linear * sites, -1)
    read_noise, quality, subsampling = rng.uniform(0.7, 2.5), int(rng.integers(80, 101)), int(rng.integers(3))
    chroma_blur, luma_blur, sharpening = rng.uniform(0, 2), rng.uniform(0, 0.7), rng.uniform(0, 1.2)
    contrast, saturation = rng.uniform(0, 0.9), rng.uniform(0.9, 1.5)
    coring = 100 * step.min() ** 0.5 * rng.uniform(0.3, 1.5) * (rng.random() < 0.75)
    # Some cameras leave their luminance grainy, but wipe nearly all noise from the colour of even regions.
    wiping = rng.uniform(1, 6) * step.min() ** 0.5 * 100 * (rng.random() < 0.3)

    def develop(mosaic):
        tone = np.clip(demosaic(mosaic, sites) @ COLOUR_MATRIX.T + 0.01, 0, 1) ** (1 / 2.2)
        luma = tone @ LUMA * 255
        chroma = cored(ndimage.gaussian_filter(tone * 255 - luma[..., None], chroma_blur, axes=(0, 1)), 3, coring)
        for width in (1, 2, 5) if wiping else ():
            chroma = cored(chroma, width, wiping / width)
        luma = ndimage.gaussian_filter(cored(luma, 1.5, coring), luma_blur)
        luma += sharpening * (luma - ndimage.gaussian_filter(luma, 1.2))
        tone = np.clip((luma[..., None] + saturation * chroma) / 255, 0, 1)
        return np.clip(275 * (tone + contrast * tone * (1 - tone) * (2 * tone - 1)) - 20, 0, 255)

    def expose():
        mosaic, file = (rng.poisson(clean / step) + rng.normal(0, read_noise, clean.shape)) * step, io.BytesIO()
        Image.fromarray(develop(mosaic).round().astype(np.uint8)).save(
            file, "JPEG", quality=quality, subsampling=subsampling
        )
        return np.asarray(Image.open(file))

    return expose, develop(clean)


def microscope(picture, rng, side=384, instrument=None):
    """Bright structures on a dark ground, through a photomultiplier that smears along rows, or a camera.

    The generator `instrument` chooses the detector, so that several channels can share one.
    """
    instrument = instrument or rng
    grey = enlarged(picture, rng, side, rng.uniform(1, 2.5))
    grey = ndimage.gaussian_filter(grey @ LUMA if grey.ndim == 3 else grey, rng.uniform(0.5, 1.5))
    grey = abs(grey - np.quantile(grey, rng.uniform(0, 0.5))) ** rng.uniform(1, 2)
    clean = grey * rng.uniform(80, 220) / max(np.quantile(grey, 0.995), 1) + rng.uniform(0.5, 12)
    gain, offset, read_noise = np.exp(rng.uniform(np.log(0.7), np.log(20))), rng.uniform(2, 15), rng.uniform(0.3, 2)
    scanning = instrument.random() < 0.6
    shape = instrument.uniform(2, 8)
    lag = max(instrument.uniform(-0.1, 0.3), 0)
    blur = instrument.uniform(0, 0.9)

    def expose():
        photons = rng.poisson(clean / gain)
        if scanning:
            noise = ndimage.convolve1d(gain * rng.gamma(photons * shape, 1 / shape) - clean, [0, 1 - lag, lag], axis=1)
        else:
            noise = ndimage.gaussian_filter(gain * photons - clean, blur)
        return np.clip(np.round(clean + noise + rng.normal(offset, read_noise, clean.shape)), 0, 255).astype(np.uint8)

    return expose, np.clip(clean + offset, 0, 255)


def stains(pictures, rng, side=384):
    """Three dyes as red, green and blue. They mark different structures, and each channel has noise of its own."""
    seed = rng.integers(2**32)
    devices = [microscope(picture, rng, side, np.random.default_rng(seed)) for picture in pictures]
    return lambda: np.dstack([expose() for expose, _ in devices]), np.dstack([truth for _, truth in devices])


def film(picture, rng, side=384):
    """A grey scan. Its grain is strongest in the middle tones and a little uneven, perhaps sharpened or compressed."""
    grey = enlarged(picture, rng, side, rng.uniform(1, 2))
    clean = ndimage.gaussian_filter(grey @ LUMA if grey.ndim == 3 else grey, rng.uniform(0, 0.8))
    middle = np.clip(clean / 255, 0.02, 0.98) ** rng.uniform(0.5, 1.5)
    uneven = ndimage.zoom(rng.normal(0, rng.uniform(0, 0.25), (6, 6)), side / 6, order=1)
    sigmas = np.exp(rng.uniform(np.log(2), np.log(16)) + uneven) * (4 * middle * (1 - middle)) ** rng.uniform(0, 0.7)
    widths = rng.uniform(0.35, 1) * rng.uniform(0.85, 1.15, 2)
    clumps, sharpening, quality = rng.uniform(0, 1), max(rng.uniform(-1, 1), 0), int(rng.integers(75, 125))

    def expose():
        fine, coarse = (ndimage.gaussian_filter(rng.normal(size=clean.shape), widths * zoom) for zoom in (1, 2.5))
        grain = fine + clumps * coarse + sharpening * (fine - ndimage.gaussian_filter(fine, 1.2))
        scan, file = np.clip(clean + sigmas * grain / grain.std(), 0, 255).round().astype(np.uint8), io.BytesIO()
        Image.fromarray(scan).save(file, "JPEG" if quality < 100 else "BMP", quality=quality)
        return np.asarray(Image.open(file))

    return expose, clean


def telescope(picture, rng, side=384):
    """A nebula and stars over a sky, with photon noise, resampled to another grid."""
    grey = enlarged(picture, rng, side, rng.uniform(1, 2))
    nebula = ((grey @ LUMA if grey.ndim == 3 else grey) / 255) ** rng.uniform(1, 4) * 10 ** rng.uniform(1, 3)
    stars = (rng.random(nebula.shape) < 10 ** rng.uniform(-3.5, -2)) * 100 / rng.uniform(0.003, 1, nebula.shape)
    clean = ndimage.gaussian_filter(nebula + stars, rng.uniform(0.9, 2)) + 10 ** rng.uniform(1, 2.5)
    taps, blur = rng.uniform(0.05, 0.5, 2), max(rng.uniform(-0.7, 0.8), 0)

    def resampled(image):
        for axis, tap in enumerate(taps):
            image = ndimage.convolve1d(image, [1 - tap, tap], axis)
        return ndimage.gaussian_filter(image, blur)

    return lambda: resampled(rng.poisson(clean) * 1.0), resampled(clean)


def speckle(rng, shape, looks, bandwidth):
    """Speckle of mean 1 from a radar that fills this share of the band along each axis, under a Hamming window."""
    down, across = (np.fft.fftfreq(side) / bandwidth for side in shape)
    window = np.outer(*((abs(axis) < 0.5) * (0.75 + 0.25 * np.cos(2 * np.pi * axis)) for axis in (down, across)))
    fields = np.fft.ifft2(np.fft.fft2(rng.normal(size=(looks, *shape, 2)).view(complex)[..., 0]) * window)
    return np.mean(abs(fields) ** 2, axis=0) / (2 * np.mean(window**2))
