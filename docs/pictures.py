"""The recipes' pictures: python docs/pictures.py FIELD INPUT

Each shows a part of a real file, and beside it the same part of the result with no settings, in the same greys.
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image

import clearbayes as cb


def stacked(folder):
    frames = [cb.read(file) for file in sorted(folder.iterdir())]
    return np.array([frames[0].data, cb.stack(frames, denoise=True).image], float)


def denoised(file):
    """The middle plane."""
    image = cb.read(file)
    planes = np.reshape([image.data, cb.denoise(image).image], (2, -1, *image.data.shape[-2:]))
    return planes[:, planes.shape[1] // 2]


def stretched(pair, low, high, power=1.0):
    black, white = np.nanquantile(pair[1], [low, high])
    return np.nan_to_num((pair - black) / (white - black)).clip(0, 1) ** power


def photographs(path):
    """A folder with a hand-held burst."""
    return stretched(stacked(path)[:, 250:450, 440:680], 0, 0.999, 0.8)


def microscopy(path):
    """A z-stack."""
    return stretched(denoised(path), 0, 0.999)


def astronomy(path):
    """A folder of exposures."""
    return stretched(stacked(path)[:, 8:-8, 8:-8], 0.001, 0.985)


def radar(path):
    """A series of dates, shown in decibels."""
    return stretched(np.log10(denoised(path)), 0.005, 0.998)


def main():
    fields = {field.__name__: field for field in (photographs, microscopy, astronomy, radar)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("field", choices=fields)
    parser.add_argument("input", type=Path)
    options = parser.parse_args()
    before, after = fields[options.field](options.input)
    zoom = round(440 / before.shape[1])
    pair = np.hstack([before, np.ones_like(before[:, :2]), after]).repeat(zoom, 0).repeat(zoom, 1)
    Image.fromarray(np.uint8(255 * pair + 0.5)).save(Path(__file__).with_name(f"{options.field}.jpg"), quality=85)


if __name__ == "__main__":
    main()
