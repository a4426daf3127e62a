"""What pixels mean crosses between formats and follows the grid. Other libraries read what is written."""

import json
import struct
from pathlib import Path
from xml.etree import ElementTree

import imagecodecs
import mrcfile
import numpy as np
import PIL.Image
import pytest
import rasterio
import rawpy
import tifffile
import xarray
import zarr
from astropy.io import fits
from astropy.wcs import WCS, DistortionLookupTable
from conftest import dng, rms, shapes
from ome_zarr_models import open_ome_zarr
from PIL import ImageOps
from rasterio.transform import Affine

import clearbayes as cb
from clearbayes.cli import main

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::astropy.utils.exceptions.AstropyWarning")
PLACE = {"crs": "EPSG:32613", "transform": Affine(30, 0, 500, 0, -30, 900)}
X_TRANS = "GGRGGBGGBGGRBRGRBGGGBGGRGGRGGBRBGBRG"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(words):
    assert main([*words.split(), "--preset", "fast", "--overwrite"]) == 0


def copy(source, target, options=""):
    run(f"denoise {source} -o {target} --sigma 0 {options}")


def enlarge(source, target, factor=3):
    run(f"super-resolve {source} -o {target} --factor {factor} --sigma 0")


def raster(name, data, driver="GTiff", **options):
    count, height, width = data.shape
    file = rasterio.open(name, "w", driver, width, height, count, dtype=data.dtype, **PLACE, **options)
    file.write(data)
    return file


def ngff(name):
    """The validated axes, scales and pixels."""
    image = open_ome_zarr(zarr.open_group(name, mode="r"))
    attributes = image.ome_attributes if hasattr(image, "ome_attributes") else image.attributes
    [multiscale] = attributes.multiscales
    scales = zip(multiscale.axes, multiscale.datasets[0].coordinateTransformations[0].scale, strict=True)
    return {axis.name: (size, axis.unit) for axis, size in scales}, zarr.open_array(f"{name}/0")[...]


def ome(name):
    with tifffile.TiffFile(name) as file:
        return ElementTree.fromstring(file.ome_metadata).find(".//{*}Pixels"), file.series[0].axes, file.asarray()


@pytest.fixture
def hyperstack(rng):
    metadata = {"axes": "ZCYX", "spacing": 0.3, "unit": "um", "Labels": ["DAPI", "<GFP> µ"] * 3}
    data = rng.integers(0, 4096, (3, 2, 20, 24), "u2")
    tifffile.imwrite("a.tif", data, imagej=True, resolution=(10, 8), metadata=metadata | {"Ranges": (5, 90, 7, 80)})
    return data


def test_imagej_to_ome_zarr_and_ome_tiff(hyperstack):
    copy("a.tif", "b.ome.zarr")
    axes, data = ngff("b.ome.zarr")
    assert axes == {"c": (1, None), "z": (0.3, "micrometer"), "y": (0.125, "micrometer"), "x": (0.1, "micrometer")}
    np.testing.assert_array_equal(data, hyperstack.swapaxes(0, 1))
    channels = zarr.open_group("b.ome.zarr").attrs["ome"]["omero"]["channels"]
    assert [(each["label"], each["window"]["end"]) for each in channels] == [("DAPI", 90), ("<GFP> µ", 80)]
    for source in ("a.tif", "b.ome.zarr"):
        copy(source, "c.ome.tif")
        pixels, letters, data = ome("c.ome.tif")
        assert [float(pixels.get(f"PhysicalSize{letter}")) for letter in "ZYX"] == [0.3, 0.125, 0.1]
        assert [channel.get("Name") for channel in pixels.iterfind("{*}Channel")] == ["DAPI", "<GFP> µ"]
        np.testing.assert_array_equal(data.transpose([letters.index(letter) for letter in "ZCYX"]), hyperstack)


@pytest.mark.parametrize("suffix", [".tif", ".ome.tif", ".ome.zarr", ".zarr", ".fits"])
@pytest.mark.parametrize("axes", ["TZCYX", "TCZYX", "CYX"])
def test_a_description_survives_and_follows_the_grid(rng, suffix, axes):
    spacing = {"T": cb.Spacing(40, "ms"), "Z": cb.Spacing(300, "nm"), "Y": cb.Spacing(0.2, "um")}
    image = cb.Image(rng.random((2, 2, 2, 8, 9)[-len(axes) :]).astype("f4"), axes).described(
        spacing=spacing | {"X": cb.Spacing(0.1, "micron")},
        channels=("a\tb", "c'd"),
        calibration=(cb.Calibration(unit="photons"),),
    )
    assert cb.write(f"a{suffix}", cb.super_resolve(image, 2, 0, preset="fast")) == ()
    found = cb.read(f"a{suffix}")
    steps = {letter: step.to("s" if letter == "T" else "µm") for letter, step in found.description.spacing.items()}
    expected = {"T": 0.04, "Z": 0.3, "Y": 0.1, "X": 0.05}
    assert steps == pytest.approx({letter: expected[letter] for letter in axes if letter != "C"})
    assert (found.description.channels[1], found.description.calibration[0].unit) == ("c'd", "photons")


def test_what_a_format_drops_is_noted(hyperstack):
    assert cb.write("a.npy", cb.read("a.tif")) == ("this format does not keep: pixel size, channel names",)


def test_the_keys_of_the_metadata_are_the_description(noisy):
    image = cb.Image(noisy, "YX", {"nodata": -1, "mosaic": [2, 2], "mine": 3})
    assert (image.description.nodata, image.description.mosaic) == (-1, (2, 2))
    assert image.described(nodata=None, exposure=2).metadata == {"mosaic": (2, 2), "mine": 3, "exposure": 2}
    with pytest.raises(cb.InputError, match="Spacing"):
        cb.denoise(cb.Image(noisy, metadata={"spacing": {"X": 0.1}}))


def test_a_photograph_in_ome_zarr(rng):
    tifffile.imwrite("a.tif", data := rng.integers(0, 256, (20, 24, 3), "u1"), resolution=(2e4, 2e4), resolutionunit=3)
    copy("a.tif", "b.ome.zarr")
    axes, found = ngff("b.ome.zarr")
    assert axes == {"c": (1, None), "y": (0.5, "micrometer"), "x": (0.5, "micrometer")}
    np.testing.assert_array_equal(found, data.transpose(2, 0, 1))


@pytest.mark.parametrize("inside", ["A/1/0", "A/1/0/0", ""])
def test_an_image_inside_a_plate(rng, inside):
    axes = [{"name": "ch", "type": "channel"}, *({"name": name, "type": "space", "unit": "nanometer"} for name in "yx")]
    level = {"path": "0", "coordinateTransformations": [{"type": "scale", "scale": [1, 60, 60]}]}
    attributes = {"multiscales": [{"version": "0.4", "axes": axes, "datasets": [level]}]}
    well = zarr.create_group("plate.zarr", zarr_format=2).create_group("A").create_group("1")
    well.create_group("0", attributes=attributes).create_array("0", data=rng.random((2, 10, 12)))
    assert cb.read(f"plate.zarr/{inside}").axes == "CYX"
    run(f"super-resolve plate.zarr/{inside} --sigma 0")
    name = "_".join(filter(None, ["plate", *inside.split("/"), "enlarged.zarr"]))
    assert ngff(name)[0] == {"ch": (1, None), "y": (30, "nanometer"), "x": (30, "nanometer")}
    [level] = zarr.open_group(name).attrs["multiscales"][0]["datasets"]
    assert level["coordinateTransformations"][1]["translation"] == [0, -15, -15]


@pytest.mark.parametrize("version", [2, 3])
def test_a_variable_of_a_dataset(rng, version):
    values = np.where(np.eye(10, 12), np.nan, rng.normal(290, 0.1, (10, 12)))
    coordinates = {"lat": np.arange(10) * -3.0, "lon": np.arange(12) * 3}
    dataset = xarray.Dataset(dict.fromkeys(("sst", "ice"), (("lat", "lon"), values, {"units": "K"})), coordinates)
    packing = {"dtype": "int16", "scale_factor": 0.01, "add_offset": 273.0, "_FillValue": -999}
    dataset.to_zarr("ds.zarr", zarr_format=version, encoding={"sst": packing})
    with pytest.raises(cb.InputError, match=r"name one of ds\.zarr/ice, ds\.zarr/sst"):
        cb.read("ds.zarr")
    for _ in range(2):
        run("denoise ds.zarr/sst --sigma 10 --uncertainty")
    found, std = (xarray.open_zarr(f"ds_sst_denoised{end}.zarr", consolidated=False).sst for end in ("", "_std"))
    xarray.testing.assert_allclose(found, dataset.sst, atol=0.5, rtol=0)
    assert 0 < float(std.mean()) < 0.1 and std.units == found.units == "K"
    enlarge("ds.zarr/sst", "b.zarr")
    np.testing.assert_allclose(xarray.open_zarr("b.zarr", consolidated=False).lon, np.arange(36) - 1, atol=1e-9)


@pytest.mark.parametrize("kind", ["inside", "beside", "alpha", "palette"])
@pytest.mark.parametrize("in_memory", [0, 10**6])
def test_a_geotiff_s_mask_is_missing(rng, kind, in_memory):
    valid = np.ones((40, 40), bool)
    valid[:9, :7] = False
    data = np.where(valid, rng.integers(195, 206, (3, 40, 40)), 0).astype("u1")
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=kind == "inside"):
        if kind == "palette":
            with raster("a.tif", data[:1], nodata=0, photometric="palette") as file:
                file.write_colormap(1, {index: (index, index, index) for index in range(256)})
        elif kind == "alpha":
            raster("a.tif", np.concatenate([data, 255 * valid[None].astype("u1")]), alpha="yes").close()
        else:
            with raster("a.tif", data, tiled=True, blockxsize=16, blockysize=16, compress="deflate") as file:
                file.write_mask(valid)
    image = cb.read("a.tif", in_memory=in_memory)
    results = [(cb.denoise(image, 50, preset="fast"), valid)]
    results.append((cb.super_resolve(image, 2, 3, preset="fast"), valid.repeat(2, 0).repeat(2, 1)))
    results.append((cb.inpaint(image, preset="fast"), valid | True))
    for estimate, expected in results:
        assert cb.write("b.tif", estimate) == ()
        with rasterio.open("b.tif") as file:
            np.testing.assert_array_equal(file.read_masks(1) > 0, expected)
            assert file.read(1)[expected].min() > 185 and file.crs == PLACE["crs"]
        np.testing.assert_array_equal(np.ma.getmaskarray(cb.read("b.tif").data)[..., 0], ~expected)


def physical(name):
    with rasterio.open(name) as file:
        assert not [key for key in file.tags(1) if key.startswith("STATISTICS")]
        assert (file.units, file.descriptions, file.tags()["SENSOR"]) == (("m",), ("R&D <1>",), "x")
        return file.read(1) * file.scales[0] + file.offsets[0]


def test_gdal_s_calibration_describes_what_is_written(rng):
    for index, frame in enumerate(frames := rng.normal(120, 8, (3, 1, 32, 32)).astype("u1")):
        with raster(f"{index}.tif", frame) as file:
            file.scales, file.offsets, file.units, file.descriptions = (0.006,), (-0.2,), ("m",), ("R&D <1>",)
            file.update_tags(1, STATISTICS_MAXIMUM=3)
            file.update_tags(SENSOR="x")
    run("denoise 0.tif --uncertainty --sigma 8")
    expected = cb.denoise(frames[0, 0], 8, uncertainty=True, preset="fast")
    np.testing.assert_allclose(physical("0_denoised.tif"), 0.006 * expected.image - 0.2, atol=1e-6)
    np.testing.assert_allclose(physical("0_denoised_std.tif"), 0.006 * expected.std, rtol=1e-5)
    run("stack 0.tif 1.tif 2.tif --method mean --uncertainty --sigma 8")
    np.testing.assert_allclose(physical("0_stacked.tif"), 0.006 * frames.mean(axis=0)[0] - 0.2, atol=2e-5)
    np.testing.assert_allclose(physical("0_stacked_std.tif").mean(), 0.006 * 8 / 3**0.5, rtol=0.15)
    copy("0.tif", "a.fits")
    np.testing.assert_allclose(fits.getdata("a.fits"), 0.006 * frames[0, 0] - 0.2, atol=1e-6)


def test_imagej_s_calibration_and_display_follow_the_values(rng):
    metadata = {"axes": "TYX", "cf": 0, "c0": -10.0, "c1": 0.5, "vunit": "HU", "min": 100, "max": 140, "finterval": 2}
    tifffile.imwrite("a.tif", frames := rng.normal(120, 8, (4, 32, 32)).astype("u1"), imagej=True, metadata=metadata)
    run("stack a.tif --method mean --uncertainty --sigma 8")
    with tifffile.TiffFile("a_stacked.tif") as file, tifffile.TiffFile("a_stacked_std.tif") as errors:
        found = file.imagej_metadata
        np.testing.assert_allclose(found["c0"] + found["c1"] * file.asarray(), frames.mean(axis=0) / 2 - 10, atol=2e-3)
        assert (found["min"], found["max"], "finterval" in found) == (25700, 35980, False)
        assert errors.asarray().mean() == pytest.approx(2, rel=0.15)  # ImageJ takes floats as they are
        assert errors.imagej_metadata["vunit"] == "HU" and not {"cf", "max"} & errors.imagej_metadata.keys()


def test_imagej_s_units_are_escaped_as_imagej_does_it(rng):
    description = "ImageJ=1.54\nunit=µm\nxorigin=2\n".encode()
    tifffile.imwrite("a.tif", rng.random((9, 9), "f4"), description=description, metadata=None, resolution=(4, 4))
    enlarge("a.tif", "b.tif")
    with tifffile.TiffFile("b.tif") as file:
        assert (file.imagej_metadata["unit"], file.imagej_metadata["xorigin"]) == ("\\u00B5m", 6)
    assert cb.read("b.tif").description.spacing["X"] == cb.Spacing(1 / 12, "um")


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("sidecar", ["world", "auxiliary"])
def test_sidecars_follow_the_grid(rng, suffix, sidecar):
    cb.write(source := f"a{suffix}", data := rng.integers(100, 200, (20, 24), "u1"))
    if sidecar == "world":
        Path(f"a.{suffix[1]}{suffix[-1]}w").write_text("30\n2\n1\n-30\n515.5\n886\n")
    else:
        Path(f"{source}.aux.xml").write_text(
            "<PAMDataset><GeoTransform>500, 30, 1, 900, 2, -30</GeoTransform><PAMRasterBand band='1'>"
            f"<NoDataValue>{data[3, 4]}</NoDataValue><Scale>0.5</Scale>"
            "<Metadata><MDI key='STATISTICS_MEAN'>1</MDI></Metadata></PAMRasterBand></PAMDataset>"
        )
    enlarge(source, f"b{suffix}")
    with rasterio.open(source) as before, rasterio.open(f"b{suffix}") as after:
        assert before.transform == Affine(30, 1, 500, 2, -30, 900)
        assert after.transform.almost_equals(before.transform @ Affine.scale(1 / 3))
        assert (after.scales, after.tags(1)) == (before.scales, {})
        np.testing.assert_array_equal(after.read_masks(1)[::3, ::3], before.read_masks(1))


@pytest.mark.parametrize("suffix", [".tif", ".png"])
def test_twelve_bits_look_as_they_did(rng, suffix):
    tifffile.imwrite("a.tif", data := rng.integers(0, 4096, (20, 24, 3), "u2"), bitspersample=12, photometric="rgb")
    Path("a.ppm").write_bytes(b"P6 24 20 4095\n" + data.astype(">u2").tobytes())
    for source in ("a.tif", "a.ppm"):
        copy(source, f"b{suffix}")
        np.testing.assert_allclose(imagecodecs.imread(f"b{suffix}") / 65535, data / 4095, atol=1e-5)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("kind", ["white is zero", "premultiplied"])
def test_tiffs_look_as_they_did(rng, kind, suffix):
    if kind == "premultiplied":
        alpha = rng.integers(128, 256, (20, 24, 1))
        data = np.dstack([rng.random((20, 24, 3)) * alpha, alpha]).astype("u1")
        tifffile.imwrite("a.tif", data, photometric="rgb", extrasamples=["assocalpha"])
    else:
        tifffile.imwrite("a.tif", rng.integers(0, 256, (20, 24), "u1"), photometric="miniswhite")
    copy("a.tif", f"b{suffix}")
    np.testing.assert_allclose(np.array(PIL.Image.open(f"b{suffix}"), int), PIL.Image.open("a.tif"), atol=1)


def test_what_a_picture_would_misstate_is_refused(rng):
    imagecodecs.imwrite("deep.png", rng.integers(0, 350, (20, 24), "u2"))
    raster("bands.tif", rng.integers(0, 256, (4, 20, 24), "u1"), photometric="minisblack").close()
    PIL.Image.new("CMYK", (9, 9)).save("ink.jpg")
    for source, target, cause in (
        ("deep.png", "a.jpg", "16 bits"),
        ("bands.tif", "a.png", "for alpha"),
        ("ink.jpg", "a.webp", "CMYK"),
    ):
        with pytest.raises(cb.InputError, match=cause):
            cb.write(target, cb.denoise(cb.read(source), 0))
    fits.writeto("counts.fits", data := rng.integers(0, 350, (20, 24), "i2"))
    copy("counts.fits", "a.png")
    np.testing.assert_array_equal(imagecodecs.imread("a.png"), data)


def test_a_page_of_half_the_size_is_an_image(rng):
    with tifffile.TiffWriter("a.tif") as file:
        for side in (40, 20):
            file.write(rng.random((side, side), "f4"), metadata=None)
    copy("a.tif", "b.tif")
    np.testing.assert_array_equal(tifffile.imread("b.tif", key=1), tifffile.imread("a.tif", key=1))


def micro_manager(name, data, planned):
    """Frames, slices and channels, stored slices first under an OME document of that order."""
    summary = {"MicroManagerVersion": "2.0", "Frames": planned, "Slices": 3, "Channels": 2, "SlicesFirst": True}
    document = tifffile.OmeXml()
    document.addimage("u2", (planned, 2, 3, 8, 8), (planned * 6, 1, 1, 8, 8, 1), axes="TCZYX", PhysicalSizeX=0.1)
    text, summary = document.tostring().encode() + b"\0", json.dumps(summary).encode().ljust(200)
    places = list(np.ndindex(len(data), 2, 3))
    first, step = 40 + len(summary) + 8 + 20 * len(places) + len(text) + len(text) % 2, 162 + 128 + 8
    content = struct.pack("<2sHI8I", b"II", 42, first, 54773648, 240, 483765892, 0, 99384722, 0, 2355492, 200)
    content += summary + struct.pack("<II", 3453623, len(places))
    content += b"".join(struct.pack("<5I", c, z, t, 0, first + at * step) for at, (t, c, z) in enumerate(places))
    text_at, content = len(content), (content + text).ljust(first, b"\0")
    for at, (t, c, z) in enumerate(places):
        pixels = first + at * step + 162
        tags = [(256, 4, 1, 8), (257, 4, 1, 8), (258, 3, 1, 16), (259, 3, 1, 1), (262, 3, 1, 1)]
        tags += [(270, 2, len(text), text_at), (273, 4, 1, pixels), (274, 3, 1, 1), (277, 3, 1, 1), (278, 4, 1, 8)]
        tags += [(279, 4, 1, 128), (296, 3, 1, 1), (51123, 2, 8, pixels + 128)]
        content += struct.pack("<H", 13) + b"".join(struct.pack("<HHII", *tag) for tag in tags)
        content += struct.pack("<I", (first + (at + 1) * step) * (at + 1 < len(places)))
        content += data[t, z, c].tobytes() + b'{"a":1}\0'
    Path(name).write_bytes(content + bytes(200))


@pytest.mark.parametrize("planned", [2, 3])
def test_micro_manager_s_planes_keep_their_places(rng, planned):
    micro_manager("a_MMStack.ome.tif", data := rng.integers(1, 4096, (2, 3, 2, 8, 8), "u2"), planned)
    with tifffile.TiffFile("a_MMStack.ome.tif") as file:
        assert (file.series[0].kind, file.series[0].axes) == ("mmstack", "TZCYX")
    copy("a_MMStack.ome.tif", "b.ome.tif")
    pixels, letters, found = ome("b.ome.tif")
    found = found.transpose([letters.index(letter) for letter in "TZCYX"])
    np.testing.assert_array_equal(found[:2], data)
    assert pixels.get("PhysicalSizeX") == "0.1" and np.isnan(found[2:]).all()


@pytest.mark.parametrize("options", ["--dark d.dng", "--flat f.dng", "--dark d.dng --flat f.dng", "--dark d.fits"])
def test_the_black_level_is_taken_off_once(options):
    shading = np.linspace(0.5, 1.5, 48) * np.ones((48, 1)) if "flat" in options else np.ones((48, 48))
    shading /= np.tile(np.median(shading.reshape(24, 2, 24, 2), axis=(0, 2)), (24, 24))
    for name, signal in {"1": 1500 * shading, "2": 1500 * shading, "d": 0, "f": 4000 * shading, "true": 1500}.items():
        dng(f"{name}.dng", 2048 + signal + 0 * shading)
    copy("d.dng", "d.fits")
    for target in ("a.tif", "a.fits"):
        run(f"stack 1.dng 2.dng -o {target} --no-align {options}")
    np.testing.assert_allclose(fits.getdata("a.fits"), 1500, rtol=2e-3)
    with rawpy.imread("true.dng") as raw:
        expected = raw.postprocess(output_bps=16, use_camera_wb=True, no_auto_bright=True, gamma=(2.4, 12.92))
    np.testing.assert_allclose(tifffile.imread("a.tif"), expected, rtol=2e-3)


@pytest.mark.parametrize("name", ["a.KDC", "a.tif", "a.raw", "a"])
def test_whatever_libraw_reads_is_raw(rng, name):
    dng(name, data := rng.integers(2048, 9000, (48, 48)))
    image = cb.read(name)
    np.testing.assert_array_equal(image.data, data)
    known = image.description
    assert ("raw" in image.metadata, known.pattern, known.black, known.exposure) == (True, "RGGB", (2048,) * 4, 0.25)


def test_x_trans_keeps_its_period(rng):
    gains = np.tile(np.reshape([{"R": 3000, "G": 2000, "B": 900}[letter] for letter in X_TRANS], (6, 6)), (40, 40))
    dng("a.dng", noisy := rng.normal(clean := 2048 + gains * shapes(240), 60), X_TRANS)
    copy("a.dng", "a.fits")
    assert (fits.getval("a.fits", "BAYERPAT"), fits.getval("a.fits", "EXPTIME")) == (X_TRANS, 0.25)
    fits.writeto("siril.fits", noisy, fits.Header({"BAYERPAT": X_TRANS}))
    run("denoise siril.fits --sigma 60")
    expected = cb.denoise(cb.Image(noisy, metadata={"mosaic": (6, 6)}), 60, preset="fast").image
    np.testing.assert_array_equal(fits.getdata("siril_denoised.fits"), expected)
    assert rms(expected, clean) < 40
    copy("siril.fits", "b.tif")
    assert cb.read("b.tif").description.pattern == X_TRANS


def test_flags_errors_and_models_are_left_alone(rng, noisy):
    science = (1000 * noisy).astype("f4")
    flags, y, x = rng.choice([0, 1, 4, 512], (64, 64)), *np.mgrid[:64, :64]
    named = [
        "PIXELDQ",
        "GROUPDQ",
        "SEGMAP",
        "APERTURE",
        "CCD1.FLG",
        "ERRS",
        "Chip 1 uncert",
        "PSFIMAGE",
        "VARMAP",
        "SKY",
    ]
    others = {name: rng.normal(50, 5, (64, 64)).astype("f4") for name in named}
    others |= {"A": flags.astype("i4"), "B": (y // 9 * x // 30).astype("f4"), "C": np.sqrt(science)}
    others |= {"D": np.exp(-((y - 30) ** 2 + (x - 30) ** 2) / 400), "E": science[:9, :9], "F": science.T}
    units = [fits.ImageHDU(data, name=name) for name, data in others.items()]
    units[-1].header["HDUCLAS2"] = "QUALITY"
    bands = [fits.ImageHDU(science, name="SCI"), fits.ImageHDU(science[::-1], name="COUNT_RATE")]
    fits.HDUList([fits.PrimaryHDU(), units[0], bands[0], *units[1:], bands[1]]).writeto("a.fits")
    run("denoise a.fits --sigma 50")
    with fits.open("a.fits") as before, fits.open("a_denoised.fits") as after:
        changed = [old.name for old, new in zip(before, after, strict=True) if not np.array_equal(old.data, new.data)]
        assert changed == ["SCI", "COUNT_RATE"] and "C_INPUT" in after and "SEGMAP" in after


def sky(header):
    header.update(CTYPE1="RA---TAN", CTYPE2="DEC--TAN", CRVAL1=10.0, CRVAL2=20.0, CRPIX1=7.0, CRPIX2=9.0)
    return header


def plate():
    header = fits.Header({"PLTRAH": 14, "PLTRAM": 37, "PLTRAS": 46.9, "PLTDECSN": "-", "PLTDECD": 60, "PLTDECM": 12})
    header.update(PLTDECS=59.3, CNPIX1=8860, CNPIX2=1708, XPIXELSZ=25.28, YPIXELSZ=25.28, PLATEID="0025")
    header.update({f"PPO{index}": {3: 176616.9, 6: 177193.5}.get(index, 0.0) for index in range(1, 7)})
    terms = {1: 67.2, 2: -0.23, 3: 1.09, 4: 1.2e-6, 6: -3.8e-5, 8: 2.3e-6}
    header.update({f"AMD{axis}{index}": terms.get(index, 0.0) for axis in "XY" for index in range(1, 21)})
    return header


def with_tables():
    wcs = WCS(sky(fits.Header({"CDELT1": -1e-3, "CDELT2": 1e-3})))
    tables = np.random.default_rng(0).normal(0, 0.5, (4, 9, 9)).astype("f4")
    wcs.cpdis1, wcs.cpdis2, wcs.det2im1, wcs.det2im2 = (
        DistortionLookupTable(table, (1, 1), (-3, -2), (4, 4)) for table in tables
    )
    return wcs.to_fits()


def polynomial():
    header = sky(fits.Header({"CDELT1": -1e-3, "CDELT2": 1e-3, "PC1_2": 0.1}))
    for axis in (1, 2):
        header[f"CQDIS{axis}"] = "TPD"
        for field, value in {"NAXES": 2, "AXIS.1": 1, "AXIS.2": 2, "TPD.FWD.4": 0.01 * axis}.items():
            header[f"DQ{axis}.{field}"] = value
    return header


@pytest.mark.parametrize(
    "make",
    [
        plate,
        lambda: WCS(plate()).to_header(relax=True),
        with_tables,
        polynomial,
        lambda: sky(fits.Header({"CDELT1": -1e-3, "CDELT2": 2e-3, "CROTA2": 30.0})),
        lambda: sky(fits.Header({"PC1_1": 1e-3, "PC1_2": 2e-4, "PC2_2": 1e-3})),
        lambda: sky(fits.Header({"CD1_1": 1e-3, "CD2_1": 2e-4, "CD2_2": 1e-3, "CDELT1": 1e-3})),
        lambda: sky(fits.Header({"CD001001": 1e-3, "CD001002": 2e-4, "CD002002": 1e-3})),
        lambda: sky(fits.Header({"CD1_1": 1e-3})),
        lambda: fits.Header({"CDELT1": 2.0, "CRVAL2": 5.0, "CTYPE1A": "U", "CDELT2A": 3.0}),
    ],
)
@pytest.mark.parametrize("factor", [2, 3])
def test_every_wcs_follows_the_grid(rng, make, factor):
    units = made if isinstance(made := make(), fits.HDUList) else fits.HDUList([fits.PrimaryHDU(header=made)])
    units[0].data = rng.random((20, 20), "f4")
    units.writeto("a.fits")
    enlarge("a.fits", "b.fits", factor)
    places = rng.uniform(0, 19, (9, 2))
    with fits.open("a.fits") as before, fits.open("b.fits") as after:
        for key in " A" if "CTYPE1A" in before[0].header else " ":
            np.testing.assert_allclose(
                WCS(after[0].header, after, key=key).all_pix2world((places + 0.5) * factor - 0.5, 0),
                WCS(before[0].header, before, key=key).all_pix2world(places, 0),
                atol=1e-8,
                rtol=0,
            )


@pytest.mark.parametrize("suffix", [".fits", ".fits.fz"])
@pytest.mark.parametrize("dtype", ["int16", "uint16", "float32"])
def test_missing_pixels_stay_missing_in_fits(rng, suffix, dtype):
    data = np.where(np.eye(20), -9999, rng.integers(1, 900, (20, 20))).astype("i2")
    fits.CompImageHDU(data, fits.Header({"BLANK": -9999})).writeto("a.fits")
    tifffile.imwrite("a.tif", data, extratags=[(42113, "s", 0, "-9999")])
    for image in (cb.denoise(cb.read("a.fits"), 0), cb.read("a.tif")):
        cb.write(f"b{suffix}", image, dtype=dtype)
        for found in (cb.read(f"b{suffix}").data, fits.getdata(f"b{suffix}", uint=False)):
            np.testing.assert_array_equal(found, np.where(np.eye(20), np.nan, data))


def test_rows_are_shown_the_same_way_up(rng):
    PIL.Image.fromarray(data := rng.integers(0, 256, (20, 24), "u1")).save("a.png")
    copy("a.png", "a.fits")
    assert fits.getval("a.fits", "ROWORDER") == "TOP-DOWN"
    fits.writeto("b.fits", data, fits.Header({"ROWORDER": "BOTTOM-UP", "EXPTIME": 0.5}))
    copy("b.fits", "b.png")
    np.testing.assert_array_equal(ImageOps.exif_transpose(PIL.Image.open("b.png")), data[::-1])
    assert (cb.read("b.png").description.row_order, cb.read("b.png").description.exposure) == ("bottom-up", 0.5)


def test_mrc_s_axis_order(rng):
    with mrcfile.new("a.mrc", rng.random((4, 10, 12), "f4")) as file:
        header = file.header
        header.mapc, header.mapr, header.maps, header.mx, header.my, header.mz = 3, 2, 1, 4, 10, 12
        header.cella, header.nxstart, header.origin = (4 * 5, 10 * 6, 12 * 3), -2, (1, 1, 1)
    enlarge("a.mrc", "b.mrc")
    assert mrcfile.validate("b.mrc")
    with mrcfile.open("b.mrc") as file:
        assert (file.voxel_size.item(), file.header.origin.item(), file.header.nxstart) == ((5, 2, 1), (1, -1, 0), -7)
    copy("b.mrc", "c.ome.zarr")
    assert ngff("c.ome.zarr")[0] == {"z": (5, "angstrom"), "y": (2, "angstrom"), "x": (1, "angstrom")}


# The default fits its prior, like the noise, to the whole file. Pooling six views would move pixels by 3 sigma.
@pytest.mark.parametrize(("method", "margin"), [("nlbayes", 1e-6), ("auto", 1e-4)])
def test_particles_do_not_help_each_other(rng, method, margin):
    mrcfile.write("a.mrcs", particles := rng.normal(shapes(32), 0.05, (6, 32, 32)).astype("f4"), voxel_size=1.5)
    run(f"denoise a.mrcs --sigma 0.05 --method {method}")
    assert mrcfile.validate("a_denoised.mrcs")
    with mrcfile.open("a_denoised.mrcs") as file:
        assert file.is_image_stack() and file.voxel_size.x == 1.5
        alone = cb.denoise(particles[2], 0.05, method=method, preset="fast").image
        np.testing.assert_allclose(file.data[2], alone, atol=margin)


@pytest.mark.parametrize(
    "packing", [{"dtype": "uint16", "_FillValue": 0}, {"dtype": "i1", "_Unsigned": "true", "_FillValue": -1}]
)
def test_a_swath_means_the_same_to_xarray(rng, packing):
    values, (y, x) = np.where(np.eye(10, 12), np.nan, rng.integers(150, 250, (10, 12))), np.mgrid[:10, :12]
    dataset = xarray.Dataset({"sst": (("y", "x"), values)}, {"lat": (("y", "x"), 3.0 * y + 0.3 * x)})
    dataset.to_zarr("ds.zarr", zarr_format=2, encoding={"sst": packing})
    copy("ds.zarr/sst", "a.zarr")
    xarray.testing.assert_allclose(xarray.open_zarr("a.zarr", consolidated=False), dataset)
    enlarge("ds.zarr/sst", "b.zarr")
    np.testing.assert_allclose(xarray.open_zarr("b.zarr", consolidated=False).lat[1::3, 1::3], dataset.lat, atol=1e-9)
