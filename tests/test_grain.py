"""``amount`` leaves some of the noise in."""

import numpy as np
import pytest
from conftest import rms

import clearbayes as cb


def test_the_share_of_the_noise_that_stays(rng):
    noisy = rng.normal(100, 10, (128, 128))
    np.testing.assert_allclose(cb.denoise(noisy, 10, amount=0).image, noisy)
    estimate = cb.denoise(noisy, 10, amount=0.6, uncertainty=True)
    assert rms(estimate, 100) == pytest.approx(4, rel=0.05)
    assert rms(estimate.std) == pytest.approx(4, rel=0.1)


def test_colour_noise_still_goes(rng):
    noisy = rng.normal([90, 100, 110], 10, (128, 128, 3))
    result = cb.denoise(noisy, 10, amount=0.5).image
    assert result.mean(axis=2).std() == pytest.approx(noisy.mean(axis=2).std() / 2, rel=0.05)
    assert (result[..., 0] - result[..., 2]).std() < 1


@pytest.mark.parametrize("amount", [-0.1, 60, np.nan, "some"])
def test_an_amount_outside_0_to_1_is_refused(noisy, amount):
    with pytest.raises(cb.InputError, match="amount"):
        cb.denoise(noisy, amount=amount)


def test_a_hot_pixel_is_no_grain(rng):
    noisy = rng.normal(100, 5, (64, 64))
    noisy[20, 20] = 3000
    assert cb.denoise(noisy, 5, amount=0.7, hot_pixels=True, preset="fast").image[20, 20] < 115


def test_a_mosaic_keeps_the_grain_of_each_site(rng):
    mosaic = cb.Image(rng.normal(100, 10, (128, 128)), metadata={"mosaic": (2, 2)})
    grain = cb.denoise(mosaic, 10, amount=0.5).image - 100
    assert grain.std() == pytest.approx(5, rel=0.1) and abs(np.mean(grain[::2] * grain[1::2])) < 2
