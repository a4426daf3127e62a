"""Transforms against dense linear algebra, PyWavelets and SciPy."""

from dataclasses import replace

import numpy as np
import pytest
import pywt
from scipy import fft, ndimage

import clearbayes as cb
from clearbayes.transforms import (
    Coefficients,
    CosinePackets,
    Curvelets,
    Fourier,
    LocalCosines,
    Neighbourhood,
    Pyramid,
    UndecimatedWavelets,
    Union,
    WaveletPackets,
    Wavelets,
)
from clearbayes.transforms.neighbourhood import real_parts

BASES = [Fourier(), Wavelets("db2", 2), WaveletPackets(levels=2), LocalCosines(4, 4), CosinePackets(4, 4, 2)]
SEPARABLE = [
    *BASES,
    UndecimatedWavelets(levels=2),
    LocalCosines(6, 3),
    Union([Wavelets(levels=2), CosinePackets(4, 4, 1)]),
]
ORIENTED = [Curvelets(), Curvelets(3, 3), Curvelets(5, 16), Pyramid(), Pyramid(2, 3), Pyramid(3, 2)]


def name(transform):
    return type(transform).__name__


def flat(values):
    return np.concatenate([np.ravel(real_parts(band)) for band in values])


@pytest.mark.parametrize("transform", SEPARABLE + ORIENTED, ids=name)
@pytest.mark.parametrize("shape", [(1,), (3,), (1001,), (1, 1), (2, 37), (121, 81), (3, 5, 4)])
def test_any_size_is_rebuilt_from_a_tight_frame(transform, shape, rng):
    x = rng.normal(size=shape) * np.linspace(1, 30, shape[-1])
    if len(shape) == 3 and transform in ORIENTED:
        with pytest.raises(cb.InputError, match="signals and images"):
            transform.analyse(x)
        return
    transform = transform.best_basis(x)
    found = transform.analyse(x)
    np.testing.assert_allclose(transform.synthesise(found), x, atol=1e-9)
    extended = transform.extended(x)
    assert flat(found.values).size == extended.size or transform not in BASES
    other = [
        rng.normal(size=band.shape) * (np.exp(1j * rng.normal(size=band.shape)) if np.iscomplexobj(band) else 1)
        for band in found.values
    ]
    assert flat(found.values) @ flat(other) == pytest.approx(
        np.sum(extended * transform.backward(other, extended.shape))
    )
    single = transform.synthesise(transform.analyse(x.astype("f4")))
    assert single.dtype == "f4"
    np.testing.assert_allclose(single, x, atol=1e-3)


def test_wavelets_match_pywavelets(rng):
    x = rng.normal(size=(64, 96))
    coarse, *levels = pywt.wavedecn(x, "sym4", "periodization", 3)
    known = [coarse, *(level[key] for level in levels for key in ("ad", "da", "dd"))]
    np.testing.assert_allclose(flat(Wavelets("sym4", 3, margin=0).analyse(x).values), flat(known), atol=1e-10)


def test_block_cosines_match_scipy(rng):
    x = rng.normal(size=(16, 24))
    found = np.array(LocalCosines(8, 8, margin=0).analyse(x).values)[:, 1, 2]
    np.testing.assert_allclose(found.reshape(8, 8), fft.dctn(x[4:12, 12:20], norm="ortho"), atol=1e-12)


@pytest.mark.parametrize(
    "transform",
    [Wavelets("db2", 2), UndecimatedWavelets("db2", 2), LocalCosines(4, 2), Curvelets(2, 4), Pyramid(3, 4)],
    ids=name,
)
@pytest.mark.parametrize("coloured", [False, True])
def test_noise_covariances_match_simulation(transform, coloured, rng):
    transform = replace(transform, margin=0)
    kernel = np.array([[0.2, 1, 0], [0, 0.6, 0.5]]) if coloured else np.ones((1, 1))
    found = transform.analyse(ndimage.convolve(rng.normal(size=(768, 768)), kernel, mode="wrap"))
    for index in range(0, len(found.values), 3):
        vectors = Neighbourhood().vectors(transform, found, index)
        members = Neighbourhood().members(transform, index, 2)
        known = transform.noise_covariance(index, 2, abs(fft.fft2(kernel, (9, 12))) ** 2 if coloured else None, members)
        np.testing.assert_allclose(known, vectors.T @ vectors / len(vectors), atol=0.04 * known.max())


@pytest.mark.parametrize("transform", SEPARABLE + ORIENTED, ids=name)
def test_squared_atoms_add_up_to_one(transform):
    np.testing.assert_allclose(transform.spread([1.0] * len(transform.bands(2)), (30, 41)), np.ones((8, 11)), rtol=1e-3)


@pytest.mark.parametrize(
    "transform", [Wavelets(), UndecimatedWavelets(), LocalCosines(), Curvelets(), Pyramid()], ids=name
)
def test_no_border_meets_the_opposite_one(transform):
    ramp = np.tile(np.linspace(0, 1, 200), (40, 1))
    found = transform.analyse(ramp)
    coarse = [
        values * (band.level > 2 or band.coarse) for values, band in zip(found.values, transform.bands(2), strict=True)
    ]
    np.testing.assert_allclose(transform.synthesise(Coefficients(coarse, ramp.shape)), ramp, atol=0.006)


def test_best_bases_follow_the_signal():
    t = np.arange(1024)
    tone = 10 * np.sin(2.1 * t)
    assert (1,) in WaveletPackets(margin=0).best_basis(tone).splits
    assert (1,) not in WaveletPackets(margin=0).best_basis(50.0 * (t == 500)).splits
    sizes = CosinePackets(depth=4, margin=0).best_basis(tone * (t < 512) + 200 * (t == 804)).sizes
    assert (sizes[200], sizes[804]) == (128, 8)


def test_bad_settings_are_named():
    for build in (
        lambda: Wavelets("bior2.2"),
        lambda: Wavelets(levels=0),
        lambda: LocalCosines(8, 3),
        lambda: Union([]),
    ):
        with pytest.raises(cb.InputError, match=r"pass|name"):
            build()
