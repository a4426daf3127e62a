import numpy as np
import pytest
import tifffile
from skimage import data


def rms(a, b=0):
    return float(np.sqrt(np.mean((np.asarray(a, float) - b) ** 2)))


def psnr(estimate, clean, peak=255):
    return 20 * np.log10(peak / rms(estimate, clean))


def shapes(side=64):
    """A ramp with a disc and a box, from 0.3 to 0.7."""
    y, x = np.mgrid[:side, :side] / side
    clean = 0.3 + 0.2 * x
    clean[np.hypot(y - 0.35, x - 0.35) < 0.2] = 0.7
    clean[(abs(y - 0.75) < 0.12) & (abs(x - 0.7) < 0.18)] = 0.6
    return clean


def stars(side, places, fwhm, flux):
    y, x = np.mgrid[:side, :side]
    variance = (fwhm / 2.3548) ** 2
    return sum(flux * np.exp(-((y - a) ** 2 + (x - b) ** 2) / (2 * variance)) for a, b in places) / (
        2 * np.pi * variance
    )


def dng(name, data, pattern="RGGB", changes=()):
    """A raw file with a black level of 2048. `changes` are further tags, as {code: (type, count, value)}."""
    side = int(len(pattern) ** 0.5)
    identity = [part for entry in np.eye(3, dtype=int).ravel() for part in (entry, 1)]
    tags = {33421: ("H", 2, (side, side)), 33422: ("B", len(pattern), tuple(map("RGB".index, pattern)))}
    tags |= {50706: ("B", 4, (1, 4, 0, 0)), 50708: ("s", 0, "Test"), 50714: ("H", 1, 2048), 50717: ("H", 1, 16383)}
    tags |= {50721: ("2i", 9, identity), 50728: ("2I", 3, (1, 1) * 3), 33434: ("2I", 1, (1, 4))}
    extras = [(code, *tag) for code, tag in (tags | dict(changes)).items()]
    tifffile.imwrite(name, np.round(data).astype("u2"), photometric="cfa", extratags=extras, metadata=None)


@pytest.fixture(autouse=True)
def threads_on_small_images(monkeypatch):
    monkeypatch.setattr("clearbayes.core.threads._FEW_SAMPLES", 0)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def clean():
    return shapes()


@pytest.fixture
def noisy(clean, rng):
    return clean + rng.normal(0, 0.05, clean.shape)


@pytest.fixture(scope="session")
def photo():
    return data.camera()[40:296, 120:376].astype(float)


@pytest.fixture(scope="session")
def colour_photo():
    return data.astronaut()[20:212, 120:312].astype(float)
