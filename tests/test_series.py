"""The prior across views, against simulations whose truth is known."""

import tracemalloc

import dask.array
import numpy as np
import pytest
from conftest import psnr, rms
from scipy import ndimage, signal

import clearbayes as cb
from clearbayes.core import tiling
from clearbayes.estimators.series import planning


def denoised(noisy, noise=None, axes="TYX", **options):
    return cb.denoise(noisy, noise, axes=axes, **options).image


def drifting(picture, frames, speed, side=64):
    moves = np.outer(np.arange(frames), (0.6, 0.8)) * speed
    return np.array([ndimage.shift(picture[:160, 40:200], move)[-side:, -side:] for move in moves])


def cells(frames):
    """A movie of eight cells of 45 pixels and 10 photons that rise by half, each one's mask, and the onsets."""
    rows, columns = np.mgrid[:48, :64]
    masks = np.array([np.hypot(rows - row, columns - column) < 3.7 for row in (13, 33) for column in (9, 25, 38, 54)])
    onsets = np.arange(frames) % 29 == 3 * np.arange(1, 9)[:, None]
    traces = 1 + signal.lfilter([0.5], [1, -np.exp(-0.5)], onsets)
    return 5 + np.tensordot(10 * traces.T - 5, masks, 1), masks, onsets


@pytest.mark.parametrize(("frames", "speed", "loss"), [(32, 0, 0.7), (200, 0, 0.7), (24, 0.3, 1.7), (16, 2, 1.7)])
def test_a_still_scene_is_as_good_as_its_aligned_mean(photo, rng, frames, speed, loss):
    clean = drifting(photo, frames, speed) if speed else np.broadcast_to(photo[96:160, 136:200], (frames, 64, 64))
    middle, sigma = clean[frames // 2], 30 / frames**0.5
    noisy, moves = rng.normal(clean, 30), np.outer(frames // 2 - np.arange(frames), (0.6, 0.8)) * speed
    mean = np.nanmean([ndimage.shift(*view, cval=np.nan) for view in zip(noisy, moves, strict=True)], axis=0)
    assert psnr(denoised(noisy, 30)[frames // 2], middle) > psnr(denoised(mean, sigma, "YX"), middle) - loss


@pytest.mark.parametrize(
    "law",
    [
        cb.noise.PoissonGaussian(40, 5),
        cb.noise.PoissonGaussian(300),
        cb.noise.Gamma(1),
        cb.noise.Laplace(20),
        cb.noise.Correlated.from_kernel(np.ones((2, 2)), 30, (16, 16)),
    ],
    ids=str,
)
def test_views_help_under_every_law(photo, rng, law):
    clean = np.broadcast_to(photo[96:144, 136:184], (16, 48, 48))
    noisy = law.sample(clean, rng=rng)
    found = denoised(noisy, law)
    assert rms(found, clean) < 0.62 * rms(denoised(noisy[:4], law, "NYX"), clean[:4])
    assert found.mean() == pytest.approx(noisy.mean(), rel=0.015)


def test_transients_keep_their_height_and_onset(rng):
    clean, masks, onsets = cells(120)
    found = cb.denoise(rng.poisson(clean), cb.noise.Poisson(), axes="TYX", uncertainty=True)
    errors = np.array([(found.image - clean)[:, mask].mean(axis=1) for mask in masks]) / 5
    assert abs(errors[onsets].mean()) < 0.08
    assert abs(errors[np.roll(onsets, -1, 1)].mean()) < 0.05
    assert rms(found, clean) < 0.11 * clean.mean() ** 0.5
    assert 0.82 < np.mean(abs(found.image - clean) < 1.645 * found.std) < 0.995
    assert "used the views along T together" in found.notes


def test_one_transient_in_a_short_movie(rng):
    masks, times = cells(1)[1], np.arange(16)
    active, trace = masks[::2].any(axis=0), np.where(times >= 8, np.exp((8 - times) / 2), 0)
    counts = rng.poisson(10 + 10 * masks.any(axis=0) + 10 * active * trace[:, None, None])
    found, raw = (movie[:, active].mean(axis=1) for movie in (denoised(counts, cb.noise.Poisson()), counts))
    assert found[8] - found[:5].mean() == pytest.approx(raw[8] - raw[:5].mean(), rel=0.08)
    assert abs(found[7] - found[:5].mean()) < 0.5


def test_a_flash_and_a_particle_leave_no_ghosts(photo, rng):
    ground, (rows, columns) = photo[96:160, 136:200], np.mgrid[:64, :64]
    added = np.array([120 * np.exp(-((rows - 20) ** 2 + (columns - 8 - 2 * at) ** 2) / 4.5) for at in range(24)])
    added[11, 42:50, 20:28] = 60
    change = denoised(rng.normal(ground + added, 20), 20) - ground
    for part in np.s_[:, :32], np.s_[:, 32:]:
        kept, ghost = (np.sum((np.roll(change, lag, 0) * added)[part]) / np.sum(added[part] ** 2) for lag in (0, 3))
        assert kept > 0.85
        assert abs(ghost) < 0.04


def test_a_cut_parts_two_shots(photo, rng):
    clean = np.repeat([photo[96:160, 136:200], photo[30:94, 70:134]], 8, axis=0)
    noisy = rng.normal(clean, 15)
    apart = np.concatenate([denoised(shot, 15) for shot in np.split(noisy, 2)])
    assert rms(denoised(noisy, 15), clean) < 1.02 * rms(apart, clean)


def test_dropped_and_missing_frames_are_left_out(photo, rng):
    noisy = rng.normal(photo[96:144, 136:184], 20, (8, 48, 48))
    differences = np.insert(noisy, [2, 5], [[[0]], [[np.nan]]], axis=0)
    found = denoised(differences, 20)
    np.testing.assert_allclose(found[[2, 6]], differences[[2, 6]], atol=1e-3)
    assert rms(np.delete(found, [2, 6], axis=0), denoised(noisy, 20)) < 0.2


def test_parts_that_move_differently_are_followed(photo, rng):
    places = np.mgrid[:64, :80] + np.reshape((60.0, 90.0), (2, 1, 1))
    swirl = np.array([np.sin(places[1] / 25), np.cos(places[0] / 20)]) * 0.8
    clean = np.array([ndimage.map_coordinates(photo, places + at * swirl) for at in range(12)])
    noisy = rng.normal(clean, 25)
    assert psnr(denoised(noisy, 25), clean) > psnr(denoised(noisy, 25, prior="auto"), clean) + 0.3


def test_bands_are_restored_together_each_under_its_own_noise(photo, rng):
    spectra = 0.5 + 0.3 * np.cos(np.outer(np.arange(40) / 14, (0, 1, 2)))
    clean = np.tensordot(spectra, [photo[at : at + 48, 100:148] for at in (20, 80, 140)], 1)
    sigmas = rng.uniform(5, 30, 40)
    noisy = rng.normal(clean, sigmas[:, None, None])
    found = cb.denoise(noisy, axes="CYX")
    np.testing.assert_allclose(found.noise.sigma, sigmas, rtol=0.08)
    assert rms(found, clean) < 0.45 * rms(denoised(noisy, sigmas, "CYX", preset="fast", prior="auto"), clean)


def test_stains_do_not_leak_and_separate_images_do_not_meet(photo, rng):
    noisy = rng.normal(photo[96:128, 136:168], 20, (6, 2, 32, 32))
    changed = noisy.copy()
    changed[:, 0, 10:16, 10:16] += 80
    for axes in "TCYX", "TNYX":
        np.testing.assert_array_equal(denoised(changed, 20, axes)[:, 1], denoised(noisy, 20, axes)[:, 1])


def test_polarisations_help_each_other_and_a_change_stays_on_its_date(photo, rng):
    clean = np.tile(np.exp(photo[96:160, 136:200] / 80) * [[[1]], [[0.2]]], (10, 1, 1, 1))
    clean[4, :, 20:32, 20:32] *= 4
    noisy, law = rng.gamma(4, clean / 4), cb.noise.Gamma(4)
    errors, apart = (np.log(denoised(noisy, law, axes) / clean) for axes in ("TCYX", "TNYX"))
    assert errors.std() < 0.95 * apart.std()
    assert np.all(abs(errors[..., 20:32, 20:32].mean(axis=(1, 2, 3))) < 0.12 * np.log(4))


@pytest.mark.parametrize("given", [True, False])
def test_a_point_target_keeps_its_history_and_an_honest_error(rng, given):
    clean = np.full((20, 48, 48), 0.1)
    clean[..., :12] *= 4
    clean[:10, 24, 24], clean[10:, 24, 24] = 10, 30
    noisy = rng.gamma(8, clean / 8)
    noisy[3, 5, 5] = np.nan
    found = cb.denoise(noisy, cb.noise.Gamma(8) if given else None, axes="TYX", uncertainty=True)
    np.testing.assert_allclose(found.image[:, 24, 24], noisy[:, 24, 24], rtol=1e-6)
    assert 0.5 < rms((found.image - clean)[:, 24, 24] / found.std[:, 24, 24], 0) < 1.3
    around = np.s_[:, 23:26:2, 23:26]
    np.testing.assert_allclose(found.image[around].mean(axis=(1, 2)), 0.1, rtol=0.15)
    assert found.std[around].max() < 0.1 / 8**0.5
    assert np.array_equal(np.isnan(found.image), np.isnan(noisy))


def test_speckle_is_measured_between_dates_and_each_keeps_its_mean(photo, rng):
    texture = np.exp(photo[96:176, 136:216] / 80) * rng.gamma(20, 1 / 20, (80, 80))
    clean = texture * rng.uniform(0.7, 1.4, (8, 1, 1))
    found = cb.denoise(noisy := rng.gamma(6, clean / 6), axes="TYX")
    assert found.noise.looks == pytest.approx(6, rel=0.05)
    np.testing.assert_allclose(found.image.mean(axis=(1, 2)), noisy.mean(axis=(1, 2)), rtol=0.01)


@pytest.mark.parametrize(("sigmas", "axes"), [((30, 30, 2), None), ((5, 10, 20, 40), "QYX")])
@pytest.mark.parametrize("related", [True, False])
def test_each_plane_is_restored_under_its_own_noise(photo, rng, sigmas, axes, related):
    clean = np.array([np.rot90(photo[40:136, 80:176], 0 if related else at) for at in range(len(sigmas))])
    noisy = rng.normal(clean, np.reshape(sigmas, (-1, 1, 1)))
    found = cb.denoise(noisy, axes=axes)
    np.testing.assert_allclose(found.noise.sigma.ravel(), sigmas, rtol=0.15, atol=0.7)
    for plane, *alone, truth in zip(found.image, noisy, sigmas, clean, strict=True):
        assert psnr(plane, truth) > psnr(denoised(*alone, "YX"), truth) - 0.5


def test_a_lasting_target_is_kept_on_its_dim_dates_too(rng):
    clean = np.ones((16, 32, 32))
    clean[:10, 16, 16], clean[10:, 16, 16] = 60, 4
    noisy = rng.gamma(8, clean / 8)
    np.testing.assert_allclose(denoised(noisy, cb.noise.Gamma(8))[:, 16, 16], noisy[:, 16, 16], rtol=1e-6)


@pytest.mark.parametrize("blank", [0, 500, np.nan])
def test_a_blank_frame_leaves_the_law_and_the_other_frames_alone(photo, rng, blank):
    noisy = 20.0 * rng.poisson(2 + photo[96:160, 136:200] / 10, (20, 64, 64))
    whole, others = denoised(noisy), np.arange(20) != 7
    noisy[7] = blank
    found, levels = cb.denoise(noisy, axes="TYX"), np.array([150.0, 400.0])
    np.testing.assert_allclose(found.noise.variance(levels), 20 * levels, rtol=0.1)
    assert rms(found.image[others], whole[others]) < 0.08 * rms(noisy[others], whole[others])


@pytest.mark.parametrize("blank", [0, np.nan])
def test_a_blank_frame_is_no_sign_of_unequal_noise(rng, blank):
    noisy = rng.normal(100, 10, (12, 64, 64))
    noisy[7] = blank
    sigma = cb.denoise(noisy, axes="TYX").noise.sigma
    assert np.size(sigma) == 1
    assert sigma == pytest.approx(10, rel=0.03)


def test_a_constant_date_leaves_the_speckle_alone(photo, rng):
    noisy = rng.gamma(6, np.exp(photo[96:176, 136:216] / 80) / 6, (8, 80, 80))
    noisy[3] = 1
    law = cb.denoise(noisy, axes="TYX").noise
    assert isinstance(law, cb.noise.Gamma)
    assert law.looks == pytest.approx(6, rel=0.05)


def test_unequal_planes_keep_their_sigmas_beside_a_blank_one(photo, rng):
    noisy = rng.normal(photo[40:136, 80:176], np.reshape([5, 1, 20, 40], (-1, 1, 1)))
    noisy[1] = 0
    np.testing.assert_allclose(cb.denoise(noisy, axes="QYX").noise.sigma.ravel(), [5, 0, 20, 40], rtol=0.15, atol=0.7)


@pytest.mark.parametrize("axes", ["TZCYX", "TYXS"])
def test_combined_axes(photo, rng, axes):
    volume = np.array([[photo[at : at + 32, 100:132], photo[100:132, at : at + 32]] for at in (60, 61, 62)])
    volume = ndimage.gaussian_filter(volume, (0, 0, 1, 1))
    frame = volume if "Z" in axes else np.moveaxis(volume[:, 0], 0, -1)
    noisy = rng.normal(frame, 25, (8, *frame.shape))
    assert rms(denoised(noisy, 25, axes), frame) < 0.65 * rms(denoised(noisy[0], 25, axes[1:]), frame)


def test_a_long_movie_streams_in_tiles_that_agree(tmp_path, rng, monkeypatch):
    clean = np.tile(cells(100)[0], (1, 2, 1))
    np.save(tmp_path / "in.npy", counts := rng.poisson(clean).astype("u2"))
    options = {"noise": cb.noise.Poisson(), "axes": "TYX", "preset": "fast"}
    whole = denoised(counts, **options)
    monkeypatch.setattr(tiling, "TILE_SAMPLES", 30_000)
    monkeypatch.setattr(planning, "STILL_VIEWS", 60)
    lazy = cb.denoise(cb.read(tmp_path / "in.npy", in_memory=0), workers=1, **options)
    assert len(lazy.image.tiles) >= 4
    cb.write(tmp_path / "out.npy", lazy)
    shared = denoised(dask.array.from_array(counts, 40), **options).compute()
    np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), shared)
    assert rms(shared, clean) < 1.35 * rms(whole, clean)  # each tile has half of the frames


def test_memory_follows_the_data_of_many_small_frames(rng):
    noisy = rng.normal(rng.normal(size=(8, 8)), 1, (10_000, 8, 8)).astype("f4")
    denoised(noisy[:50], 1)
    tracemalloc.start()
    denoised(noisy, 1, workers=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10 * noisy.nbytes
