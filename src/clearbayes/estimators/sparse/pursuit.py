"""The sparsest coefficients that explain an image."""

from typing import Any

import numpy as np

from clearbayes.core.errors import InputError, choose
from clearbayes.core.types import Floats
from clearbayes.estimators.solving import Solution, proximal_ascent
from clearbayes.estimators.sparse.planes import NoisyImage
from clearbayes.transforms import Transform

_USUAL_THRESHOLDS = {"l1": 2.0, "l0": 3.5}


def basis_pursuit(
    image: Any,
    sigma: float,
    transform: Transform,
    *,
    penalty: str = "l1",
    threshold: float | None = None,
    most: int = 100,
) -> Solution:
    """Minimise ``norm(y - Phi a)**2 / 2 + penalty(a)`` over the coefficients a of atoms of unit norm.

    In a basis this is thresholding. In a frame or a `Union`, each feature is given to the few atoms
    that suit it best. Coarse bands keep the values that analysis gives them.

    Parameters
    ----------
    sigma : float
        Of white Gaussian noise, in the image's units.
    penalty : {"l1", "l0"}
        ``t * sum(|a|)``, the MAP under a Laplace prior, by FISTA; or ``t**2 / 2`` for each atom used,
        by hard thresholding under a falling threshold, which finds a local minimum.
    threshold : float, optional
        t, in sigmas. By default 2 for l1 and 3.5 for l0.
    most : int
        The largest number of iterations.
    """
    usual = choose(_USUAL_THRESHOLDS, penalty, "penalty")
    if not 0 <= (threshold := usual if threshold is None else threshold) < np.inf:
        raise InputError(f"threshold is {threshold}; pass a finite number of sigmas, 0 or more.")
    noisy, level = NoisyImage.of(image, sigma)
    transform = transform.best_basis(noisy.image)
    y = transform.extended(noisy.image)
    bands = transform.forward(y)
    sizes, start = [band.size for band in bands], np.concatenate(bands, axis=None)
    norms = [
        np.trace(transform.noise_covariance(index, y.ndim)) ** 0.5 * (not band.coarse)
        for index, band in enumerate(transform.bands(y.ndim))
    ]
    thresholds, sparse = np.repeat(norms, sizes).astype(y.dtype) * threshold, np.repeat(norms, sizes) > 0

    def synthesised(a: Any) -> Floats:
        parts = zip(np.split(a, np.cumsum(sizes)[:-1]), bands, strict=True)
        return transform.backward(
            [(part if np.iscomplexobj(band) else part.real).reshape(band.shape) for part, band in parts], y.shape
        )

    def fit(a: Any) -> tuple[float, Any]:
        residual = y - synthesised(a)
        return -float(np.sum(residual**2)) / 2, np.concatenate(transform.forward(residual), axis=None) * sparse

    def soft_threshold(a: Any, step: float) -> Any:
        return a * (1 - step * thresholds / np.maximum(abs(a), step * thresholds + 1e-30))

    if penalty == "l1":  # a tight frame allows a step of 1
        found = proximal_ascent(fit, soft_threshold, soft_threshold(start, 1), most, step=1.0, tolerance=1e-4)
    else:
        a, top = start * ~sparse, float(np.max(abs(start) / np.where(thresholds > 0, thresholds, np.inf), initial=1))
        for factor in np.maximum(top ** np.linspace(1, -0.5, most), 1):
            before, a = a, a + fit(a)[1]
            a *= abs(a) > factor * thresholds
        found = Solution(a, bool(np.array_equal(a != 0, before != 0)), most)
    estimate = synthesised(found.image)[*map(slice, noisy.image.shape)]
    return Solution(estimate * float(sigma) + level, found.converged, found.iterations)
