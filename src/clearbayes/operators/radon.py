"""Parallel-beam tomography."""

import math
from typing import Any

import numpy as np

from clearbayes.core.errors import InputError
from clearbayes.operators.base import Matrix, Shape


class Radon(Matrix):
    """Sums along parallel lines, in pixels of length: (rows, columns) becomes (angles, detectors).

    Parameters
    ----------
    angles : array_like
        In degrees; 0 sums down the columns.
    shape : tuple of int
        Of the image. A leading third axis holds slices, each projected by itself.
    """

    def __init__(self, angles: Any, shape: Shape) -> None:
        from scipy import sparse

        if len(shape) not in (2, 3):
            raise InputError(f"the shape is {shape}; the Radon transform takes images, or stacks of them.")
        angles, (height, width) = np.radians(np.ravel(angles))[:, None], shape[-2:]
        detectors = width + 2 * math.ceil((math.hypot(height, width) - width) / 2 + 1)
        down, across = np.indices((height, width)).reshape(2, -1) - np.array([[height - 1], [width - 1]]) / 2
        below, part = np.divmod(across * np.cos(angles) - down * np.sin(angles) + (detectors - 1) / 2, 1)
        rows = (below.astype(int) + detectors * np.arange(len(angles))[:, None]).ravel()
        entries = (
            np.append(1 - part, part),
            (np.append(rows, rows + 1), np.tile(np.arange(height * width), 2 * len(angles))),
        )
        matrix = sparse.csr_array(entries, (len(angles) * detectors, height * width))
        super().__init__(
            sparse.kron(sparse.eye_array(math.prod(shape[:-2])), matrix, "csr"),
            shape,
            (*shape[:-2], len(angles), detectors),
        )
