"""Bursts of photographs: moving subjects, brackets and changing sharpness."""

import numpy as np
import pytest
import tifffile
from conftest import rms
from nights import exposed
from scipy import ndimage
from skimage import data

import clearbayes as cb

SUBJECT, PATH = np.s_[100:140, 20:60], np.s_[100:140, 66:200]


def burst(rng, background, step, count=6):
    """The clean frames of a hand-held burst, in which a subject moves by `step` pixels a frame."""
    frames, subject = [], data.coffee()[100:140, 250:290].astype(float)
    for at in range(count):
        frame = ndimage.gaussian_filter(background, 0.7, axes=(0, 1))
        frame[SUBJECT[0], 20 + step * at :][:, :40] = subject if frame.ndim == 3 else subject.mean(axis=2)
        shift = [*rng.uniform(-3, 3, 2) * (at > 0), 0][: frame.ndim]
        frames.append(ndimage.shift(frame, shift, mode="nearest"))
    return np.array(frames)


@pytest.mark.parametrize(("step", "colour"), [(25, True), (25, False), (4, False)])
def test_the_first_frame_s_subject_stays_and_nothing_ghosts(rng, photo, colour_photo, step, colour):
    clean = burst(rng, colour_photo if colour else photo, step)
    found = cb.stack(frames := rng.normal(clean, 8))
    assert rms(found.image[SUBJECT], clean[0][SUBJECT]) <= 1.01 * rms(frames[0][SUBJECT], clean[0][SUBJECT])
    assert rms(found.image[PATH], clean[0][PATH]) < 0.7 * 8
    assert rms(found.image[8:80, 8:-8], clean[0][8:80, 8:-8]) < 1.05 * 8 / 6**0.5


def test_what_moved_can_be_removed(rng, photo):
    found = cb.stack(rng.normal(burst(rng, photo, 40, 5), 4), moving="remove")
    assert rms(found.image[SUBJECT], ndimage.gaussian_filter(photo, 0.7)[SUBJECT]) < 4


def test_a_finer_grid_has_no_stripes_behind_a_subject(rng, photo):
    clean = burst(rng, photo, 24)
    found = cb.stack(rng.normal(clean.reshape(6, 128, 2, 128, 2).mean(axis=(2, 4)), 3), factor=2, preset="fast")
    alone = cb.super_resolve(rng.normal(clean[0].reshape(128, 2, 128, 2).mean(axis=(1, 3)), 3), 2, 3, preset="fast")
    assert rms(found.image[PATH], clean[0][PATH]) < rms(alone.image[PATH], clean[0][PATH])
    assert rms(found.image[SUBJECT], clean[0][SUBJECT]) < 1.15 * rms(alone.image[SUBJECT], clean[0][SUBJECT])


@pytest.mark.parametrize("times", [(1, 4, 16), (16, 4, 1)])
def test_a_bracket_merges_to_its_full_range(rng, photo, times):
    y, x = np.indices(photo.shape)
    light = 4 + 0.8 * photo + 3000 * np.exp(-((y - 60) ** 2 + (x - 140) ** 2) / 200)
    found = cb.stack([np.minimum(exposed(rng, time * light, read=3), 4095) for time in times])
    np.testing.assert_allclose([frame.gain for frame in found.details.frames], np.divide(times, times[0]), rtol=0.01)
    assert rms(found.image[light > 1500] / (times[0] * light[light > 1500]), 1) < 0.03
    assert rms((found.image - times[0] * light) / found.std) == pytest.approx(1, abs=0.1)


def test_an_8_bit_bracket_is_not_clipped_when_it_is_written(tmp_path, rng, photo):
    frames = [rng.normal(time * photo, 1).round().clip(0, 255).astype("u1") for time in (2, 0.9)]
    cb.write(tmp_path / "a.tif", found := cb.stack(frames))
    assert found.image.max() > 480
    np.testing.assert_allclose(tifffile.imread(tmp_path / "a.tif"), found.image)


def test_errors_hold_at_every_level_under_unequal_gains(rng, photo):
    light = photo + 5
    found = cb.stack([exposed(rng, gain * light, read=6) for gain in (1, 2, 0.5, 4, 0.25)])
    for part in light < 50, light > 170:
        assert rms(((found.image - light) / found.std)[part]) == pytest.approx(1, abs=0.06)


def test_sharper_frames_count_for_more_only_where_that_helps(rng, photo):
    clean = np.array([ndimage.gaussian_filter(photo, blur) for blur in (1, 1, 2, 2.5, 1, 2, 1.1, 2.5)])
    frames = rng.normal(clean, 2)
    assert rms(cb.stack(frames), clean[0]) < 0.5 * rms(frames.mean(axis=0), clean[0])
    frames = rng.normal(clean, 60)
    assert rms(cb.stack(frames), clean[0]) < 1.03 * rms(frames.mean(axis=0), clean[0])
