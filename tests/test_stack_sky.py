"""Stacking a night: flux, errors, trails, hot pixels, coordinates and mosaics, against simulated truth."""

import numpy as np
import pytest
from astropy.io import fits
from astropy.wcs import WCS
from conftest import rms
from nights import aperture_sums, exposed, field, render, sky_header
from scipy import ndimage

import clearbayes as cb
from clearbayes.cli import main
from clearbayes.stacking import scene

SHAPE = 200, 200


def dithers(rng, count, reach=4):
    return np.append(0, rng.uniform(-reach, reach, (count - 1, 2)) @ [1, 1j])


@pytest.mark.parametrize(
    "widths", [np.linspace(2, 4, 6), np.linspace(4, 2, 6), np.linspace(1.3, 2.6, 6), [2, 4], [3, 2, 4]], ids=str
)
def test_seeing_is_not_taken_for_transparency(rng, widths):
    (places, fluxes), gains = field(rng, brightest=5e5, faintest=1e5), np.linspace(1, 0.6, len(widths))
    found = cb.stack(
        [
            exposed(rng, 300 + render(SHAPE, places + shift, gain * fluxes, width))
            for shift, gain, width in zip(dithers(rng, len(widths)), gains, widths, strict=True)
        ]
    )
    np.testing.assert_allclose(aperture_sums(found.image - 300, places, 8), fluxes, rtol=0.01)
    np.testing.assert_allclose([frame.gain for frame in found.details.frames], gains, rtol=0.005)
    assert np.argmin([frame.fwhm for frame in found.details.frames]) == np.argmin(widths)


def test_the_error_map_predicts_aperture_errors(rng):
    scores = []
    for _ in range(3):
        places, fluxes = field(rng, 300, 9, 3e5, 2e3)
        pairs = zip(dithers(rng, 6), np.linspace(2, 4, 6), strict=True)
        found = cb.stack([exposed(rng, 300 + render((300, 300), places + s, fluxes, w), 2) for s, w in pairs])
        scores += list(
            (aperture_sums(found.image - 300, places, 7) - fluxes) / aperture_sums(found.std**2, places, 7) ** 0.5
        )
    assert rms(scores) == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("scatter", [0.05, 0.3])
def test_the_colours_of_stars_are_not_taken_for_photon_noise(rng, scatter):
    places, fluxes = field(rng, brightest=2e5, faintest=5e3)
    filters = [fluxes, fluxes * rng.lognormal(0, scatter, fluxes.shape)] * 3
    pairs = zip(dithers(rng, 6), filters, strict=True)
    found = cb.stack([2.0 * rng.poisson((300 + render(SHAPE, places + shift, seen, 3)) / 2) for shift, seen in pairs])
    assert 1 < found.noise.gain < 4  # such stars say little of it, and the prior spans a factor of e


def test_denoising_a_union_leaves_its_edges_sound(rng):
    (places, fluxes), shifts = (
        field(rng, brightest=3e4, faintest=3e3),
        np.array([0, 5.3 + 2.2j, -3.4 + 6.1j, 2.5 - 4.6j]),
    )
    frames = [rng.normal(3000 + render(SHAPE, places + shift, fluxes, 3), 10) for shift in shifts]
    plain, denoised = (cb.stack(frames, grid="union", denoise=denoise) for denoise in (False, True))
    empty = np.isnan(plain.image)
    np.testing.assert_array_equal(np.isnan(denoised.image), empty)
    edges = ndimage.binary_dilation(empty, iterations=4) & ~empty
    assert rms(denoised.image[edges] - 3000) < 0.4 * rms(plain.image[edges] - 3000)


def test_spikes_are_not_smeared_by_resampling(rng):
    places, fluxes = field(rng, brightest=3e4, faintest=3e3)
    clean = [300 + render(SHAPE, places + shift, fluxes, 3) for shift in dithers(rng, 16)]
    found = cb.stack(rng.normal(clean, 10) + 3000 * (rng.random(np.shape(clean)) < 0.01))
    assert rms((found.image - clean[0])[8:-8, 8:-8]) < 1.1 * 10 / 4
    assert found.noise.deviation(np.array(300.0)) == pytest.approx(10, rel=0.05)


def test_a_sky_of_few_photons_is_not_clipped(rng):
    places, fluxes = field(rng, brightest=600, faintest=60)
    found = cb.stack([rng.poisson(0.2 + render(SHAPE, places + shift, fluxes, 3)) for shift in dithers(rng, 8)])
    assert found.image[render(SHAPE, places, fluxes, 3) < 1e-3].mean() == pytest.approx(0.2, rel=0.02)


def test_undersampled_stars_have_no_rings(rng):
    places, fluxes = field(rng)
    found = cb.stack([rng.normal(300 + render(SHAPE, places + shift, fluxes, 1.3), 10) for shift in dithers(rng, 8)])
    assert found.image[8:-8, 8:-8].min() > 300 - 5 * 10 / 8**0.5
    np.testing.assert_allclose(aperture_sums(found.image - 300, places, 6), fluxes, rtol=0.01)


@pytest.mark.parametrize(("slot", "height", "stars"), [(3, 33, 1), (0, 33, 1), (0, 500, 1), (0, 33, 0)])
def test_a_trail_goes_even_from_the_first_frame(rng, slot, height, stars):
    (places, fluxes), (y, x) = field(rng, brightest=3e4, faintest=3e3), np.indices(SHAPE)
    shifts = dithers(rng, 8) * (np.arange(8) != slot)
    frames = rng.normal([300 + stars * render(SHAPE, places + shift, fluxes, 3) for shift in shifts], 10)
    frames[slot] += height * (trail := np.exp(-((y - 40 - 0.6 * x) ** 2) / 2.7))
    found = cb.stack(frames)
    left = np.sum((found.image - 300 - stars * render(SHAPE, places, fluxes, 3)) * trail) / np.sum(trail**2)
    assert abs(left) < 0.6  # three sigmas; the mean would keep 4 or more
    assert [frame.trails for frame in found.details.frames] == list(np.arange(8) == slot)


def test_changing_gradients_leave_no_steps(rng):
    (places, fluxes), (y, x) = field(rng), np.indices(SHAPE) / 200
    skies = [300 + at * (20 * x - 10 * y * (-1) ** at + 9 * x * y) for at in range(6)]
    pairs = zip(skies, dithers(rng, 6, 12), strict=True)
    found = cb.stack([rng.normal(sky + render(SHAPE, places + shift, fluxes, 3), 10) for sky, shift in pairs])
    assert abs(ndimage.uniform_filter(found.image - 300 - render(SHAPE, places, fluxes, 3), 16)).max() < 2.5


def test_debayered_hot_pixels_do_not_pin_the_frames(rng):
    (places, fluxes), shifts = field(rng, count=4, brightest=6e3, faintest=1e3), np.arange(6) * (2.1 + 1.3j)
    hot = ndimage.convolve((rng.random(SHAPE) < 0.003) * rng.uniform(300, 3000, SHAPE), np.outer([1, 2, 1], [1, 2, 1]))
    found = cb.stack([rng.normal(300 + render(SHAPE, places + shift, fluxes, 3) + hot / 4, 5) for shift in shifts])
    assert abs(found.details.shifts @ [1j, 1] - shifts).max() < 0.1
    assert rms((found.image - 300 - render(SHAPE, places, fluxes, 3))[14:-14, 14:-14]) < 2.5


@pytest.mark.parametrize("side", [64, 256])
def test_unmoved_glows_and_flats_stay(rng, side):
    y, x = np.mgrid[:side, :side] / side
    for light in 100 + 300 * np.exp(-(x * x + y * y) / 0.1), 2e4 * (1 - 0.8 * ((x - 0.5) ** 2 + (y - 0.5) ** 2)):
        details = cb.stack([exposed(rng, light) for _ in range(6)]).details
        assert all(frame.used for frame in details.frames) and not details.shifts.any()


def test_the_error_map_follows_the_lattice_of_turned_frames(rng):
    (places, fluxes), turn, centre = field(rng), np.exp(1j * np.radians(1.5)), 99.5 + 99.5j
    clean = [100 + render(SHAPE, centre + (places - centre) * each, fluxes, 3) for each in (1, *[turn] * 4)]
    found = cb.stack(rng.normal(clean, 5))
    arms = np.add.outer(1j * np.arange(200), np.arange(200)) - centre
    phases = np.array([abs(part - part.round()) for part in ((arms * (turn - 1)).real, (arms * (turn - 1)).imag)])
    for chosen in (phases < 0.15).all(axis=0), (phases > 0.35).all(axis=0):
        assert rms(((found.image - clean[0]) / found.std)[chosen & (clean[0] < 101)]) == pytest.approx(1, abs=0.1)


def tile(rng, path, places, fluxes, corner, *, degrees=0.0, scale=1.0, mirrored=False, sky=300.0, off=0j, side=120):
    """Write a frame whose header is `off` by so many pixels."""
    seen = (places - corner) / (scale * np.exp(1j * np.radians(degrees)))
    light = sky + render((side, side), seen.conj() if mirrored else seen, fluxes, 3.2 / scale)
    header = sky_header(corner + off, degrees, scale, mirrored, EXPTIME=30.0)
    fits.writeto(path, rng.normal(light, 5).astype("f4"), header)
    return str(path)


def test_a_mosaic_is_placed_by_coordinates_and_refined_on_the_stars(tmp_path, rng):
    places, fluxes = field(rng, 320, 13)
    slope = np.arange(120) / 10
    names = [
        tile(rng, tmp_path / "0.fits", places, fluxes, 100 + 100j),
        tile(rng, tmp_path / "1.fits", places, fluxes, 6.3 + 12.2j * 8, sky=340 + slope[:, None], off=0.7 - 0.5j),
        tile(rng, tmp_path / "2.fits", places, 0.7 * fluxes, 193.6 + 101.4j, sky=280),
        tile(rng, tmp_path / "3.fits", places, fluxes, 220.2 + 126j, degrees=180, sky=500),
        tile(rng, tmp_path / "4.fits", places, fluxes, 100.5 + 313j, mirrored=True, sky=310 - slope),
        tile(rng, tmp_path / "5.fits", places, 1.2 * fluxes, 195 + 196j, degrees=2, off=-0.4j),
    ]
    assert main(["stack", *names, "--grid", "union", "--uncertainty", "-o", str(tmp_path / "all.fits")]) == 0
    with fits.open(tmp_path / "all.fits") as result:
        assert np.nanmedian(result["STD"].data[result["COUNT"].data == 1]) == pytest.approx(5, rel=0.15)
        image, header, counts = result[0].data, result[0].header, result["COUNT"].data
    assert (header["NCOMBINE"], header["TOTEXP"], header["EXPTIME"], header["IMCMB006"]) == (6, 180, 30, "5.fits")
    np.testing.assert_array_equal(np.isnan(image), counts == 0)
    x, y = WCS(header).world_to_pixel(WCS(sky_header()).pixel_to_world(places.real, places.imag))
    error = image - 300 - render(image.shape, x + 1j * y, fluxes, 3.2)
    sums = aperture_sums(error, x + 1j * y, 7) / fluxes
    assert np.isfinite(sums).sum() > 80 and np.nanmax(abs(sums)) < 0.02 and abs(np.nanmean(sums)) < 0.003
    assert np.nanmax(abs(error)) < 0.04 * np.nanmax(image)  # so no star is a tenth of a pixel out of place
    assert abs(ndimage.median_filter(np.nan_to_num(error)[::2, ::2], 11)).max() < 4


@pytest.mark.parametrize("scale", [0.5, 1.4])
def test_another_pixel_size_keeps_the_flux(tmp_path, rng, scale):
    places, fluxes = field(rng, 120, 3)
    first = tile(rng, tmp_path / "0.fits", places, fluxes, 0j)
    other = tile(
        rng, tmp_path / "1.fits", places, fluxes, -5 - 5j, scale=scale, sky=300 * scale**2, side=int(130 / scale)
    )
    for method in "auto", "mean":
        found = cb.stack([cb.read(first), cb.read(other)], method=method)
        np.testing.assert_allclose(aperture_sums(found.image - 300, places, 8), fluxes, rtol=0.01)
        assert found.details.count[10:-10, 10:-10].mean() > 1.99


def test_large_frames_are_searched_reduced_and_refined_on_patches(rng, monkeypatch):
    monkeypatch.setattr(scene, "_MOST_PIXELS", 200**2)
    (places, fluxes), centre = field(rng, 600, 14), 299.5 + 299.5j
    motions = (0, 1), (7.3 - 11.6j, 1), (-3.2 + 0.4j, np.exp(0.02j))
    found = cb.stack(
        [rng.normal(render((600, 600), centre + (places - centre) * t + s, fluxes, 3), 9) for s, t in motions]
    )
    np.testing.assert_allclose(found.details.shifts @ [1j, 1], [shift for shift, _ in motions], atol=0.03)
    assert rms(found, render((600, 600), places, fluxes, 3)) < 9


def dithered(rng, count=8):
    """Stars, their sky for a frame that moved by a shift, and the frames' shifts."""
    places, fluxes = field(rng)
    shifts = np.append(0, rng.uniform(-6, 6, (count - 1, 2)) @ [1, 1j])
    return places, lambda shift: render(SHAPE, places + shift, fluxes, 2.8), shifts


@pytest.mark.parametrize("repeats", [1, 2])
def test_a_clouded_frame_does_not_upset_the_others_weights(rng, repeats):
    _, light, shifts = dithered(rng, 7 * repeats)
    clear = np.tile([1, 0.9, 0.03, 0.5, 1, 0.1, 1], repeats)
    found = cb.stack([exposed(rng, 300 + share * light(shift)) for share, shift in zip(clear, shifts, strict=True)])
    least, sky = (325 / np.sum(clear**2)) ** 0.5, light(0) < 1
    assert rms(found.image[sky], 300) < 1.05 * least
    assert np.median(found.std[sky]) == pytest.approx(least, rel=0.12)


def test_a_frame_with_doubled_stars_costs_no_flux(rng):
    places, light, shifts = dithered(rng)
    frames = [exposed(rng, 300 + (light(shift) + light(shift + 9 * (at == 3))) / 2) for at, shift in enumerate(shifts)]
    sums = aperture_sums(cb.stack(frames).image - 300, places, 7)
    assert np.median(sums / aperture_sums(light(0), places, 7)) == pytest.approx(1, abs=0.007)


def test_borders_of_zeros_and_dark_edges_are_neither_sky_nor_trails(rng):
    _, light, shifts = dithered(rng)
    padded = [np.where(np.arange(200) < 4 * at, 0, exposed(rng, 300 + light(0))) for at in range(8)]
    assert abs(cb.stack(padded).image[:, :20].mean(axis=0) - 300 - light(0)[:, :20].mean(axis=0)).max() < 5
    edge = 1 - 0.2 * np.exp(-np.arange(200) / 1.5)[:, None]
    found = cb.stack([exposed(rng, (3e4 + light(1j * abs(shift))) * edge) for shift in shifts])
    assert not any(frame.trails for frame in found.details.frames)


def test_a_rich_field_is_a_star_field_in_any_format(rng):
    places, fluxes = field(rng, count=12)
    found = cb.stack([exposed(rng, 300 + render(SHAPE, places, fluxes, 2.8)) for _ in range(3)])
    assert found.details.frames[0].fwhm == pytest.approx(2.8, rel=0.1)


def test_a_colour_camera_across_a_meridian_flip(rng):
    places, fluxes = field(rng)
    filters = np.tile([[0.6, 1], [1, 0.4]], (100, 100))
    clean = [filters * (300 + render(SHAPE, at, fluxes, 4)) for at in (places, 201 + 197.4j - places)]
    found = cb.stack([cb.Image(exposed(rng, clean[at // 2]), "YX").described(pattern="RGGB") for at in range(4)])
    assert aperture_sums(found.image - clean[0], places, 8).sum() == pytest.approx(0, abs=0.005 * fluxes.sum())


def test_a_copy_of_a_frame_is_left_out(rng):
    _, light, shifts = dithered(rng, 4)
    frames = [exposed(rng, 300 + light(shift)) for shift in shifts]
    found, expected = cb.stack([*frames, frames[2].copy()]), cb.stack(frames)
    assert "left out frame 4 (counted from 0), which only repeated another" in found.notes
    assert rms(found, expected.image) < 1 and found.std.mean() == pytest.approx(expected.std.mean(), rel=0.03)


def test_undersampled_stars_get_no_dark_rings_on_a_finer_grid(rng):
    places, fluxes = field(rng, 96, 3)
    frames = [exposed(rng, 300 + render((96, 96), places + shift, fluxes, 1.3)) for shift in dithers(rng, 8)]
    light = cb.stack(frames, factor=2).image - 300
    assert light.min() > -40
    np.testing.assert_allclose(aperture_sums(light, 2 * places + 0.5 + 0.5j, 10) / 4, fluxes, rtol=0.02)


def test_saturated_stars_are_mentioned(rng):
    _, light, shifts = dithered(rng, 4)
    frames = np.array([exposed(rng, 300 + light(shift)) for shift in shifts])
    assert not any("saturated" in note for note in cb.stack(frames).notes)
    (note,) = [note for note in cb.stack(frames.clip(0, 4095).astype("u2")).notes if "saturated" in note]
    assert int(note.split()[0]) == pytest.approx(np.sum(300 + light(0) > 4095), rel=0.4)
