"""Files written by other libraries go through `clearbayes denoise` and are read back by them."""

import gzip
import struct
import zlib
from xml.etree import ElementTree

import imagecodecs
import mrcfile
import numpy as np
import PIL.Image
import pytest
import rawpy
import tifffile
import zarr
from astropy.io import fits
from astropy.wcs import WCS
from conftest import rms, shapes
from PIL import ExifTags, ImageCms, ImageOps

import clearbayes as cb
from clearbayes.cli import main

PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def through(source, *options, suffix=None):
    target = source.with_name(f"out{suffix or ''.join(source.suffixes)}")
    assert main(["denoise", str(source), "-o", str(target), "--overwrite", *(options or ("--sigma", "0"))]) == 0
    return target


@pytest.fixture
def counts(rng):
    return lambda *shape, dtype="u2": rng.integers(1, min(np.iinfo(dtype).max, 60000), shape).astype(dtype)


@pytest.mark.parametrize("dtype", ["u1", "u2"])
@pytest.mark.parametrize("samples", [(), (2,), (3,), (4,)])
def test_png_keeps_depth_and_alpha(tmp_path, counts, dtype, samples):
    data, source = counts(20, 30, *samples, dtype=dtype), tmp_path / "é a.PNG"
    imagecodecs.imwrite(source, data, codec="png")
    np.testing.assert_array_equal(imagecodecs.imread(through(source)), data, strict=True)
    if samples in ((2,), (4,)):
        denoised = imagecodecs.imread(through(source, "--sigma", "5000"))
        np.testing.assert_array_equal(denoised[..., -1], data[..., -1])
        assert denoised[..., 0].std() < data[..., 0].std()


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_palettes_become_colours(tmp_path, colour_photo, suffix):
    picture = PIL.Image.fromarray(colour_photo.astype("u1")).quantize(16)
    picture.save(source := tmp_path / f"in{suffix}")
    np.testing.assert_array_equal(PIL.Image.open(through(source)), picture.convert("RGB"))


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(("before", "after"), [(".jpg", ".jpg"), (".png", ".png"), (".jpg", ".tif"), (".jpg", ".png")])
def test_photographs_keep_profile_exif_and_way_up(tmp_path, colour_photo, orientation, before, after):
    exif = PIL.Image.Exif()
    exif.update({274: orientation, 271: "Maker"})
    PIL.Image.fromarray(colour_photo[:40, :64].astype("u1")).save(
        source := tmp_path / f"in{before}", exif=exif, icc_profile=PROFILE, progressive=True
    )
    result = PIL.Image.open(through(source, suffix=after))
    assert (result.info["icc_profile"], result.getexif()[271]) == (PROFILE, "Maker")
    assert rms(ImageOps.exif_transpose(result), np.array(ImageOps.exif_transpose(PIL.Image.open(source)))) < 2


def test_cmyk_stays_cmyk(tmp_path, colour_photo):
    PIL.Image.fromarray(colour_photo.astype("u1")).convert("CMYK").save(source := tmp_path / "in.jpg")
    result = PIL.Image.open(through(source))
    assert result.mode == "CMYK"
    assert rms(result, np.array(PIL.Image.open(source))) < 2


def test_the_content_decides_the_format(tmp_path, counts):
    imagecodecs.imwrite(tmp_path / "in.jpg", data := counts(9, 9), codec="png")
    np.testing.assert_array_equal(cb.read(tmp_path / "in.jpg").data, data)


@pytest.mark.parametrize(
    "options",
    [
        {"compression": "lzw"},
        {"compression": "zstd", "tile": (16, 32)},
        {"bigtiff": True, "byteorder": ">"},
        {"compression": "zlib", "predictor": True},
    ],
)
@pytest.mark.parametrize(
    ("shape", "photometric", "dtype"),
    [
        ((40, 50), "minisblack", "f4"),
        ((40, 50, 3), "rgb", "u2"),
        ((3, 40, 50), "rgb", "u2"),
        ((5, 40, 50), "minisblack", "f4"),
    ],
)
def test_tiff_encodings(tmp_path, counts, options, shape, photometric, dtype):
    tifffile.imwrite(source := tmp_path / "in.tif", data := counts(*shape), photometric=photometric, **options)
    np.testing.assert_array_equal(tifffile.imread(through(source)), data.astype(dtype), strict=True)
    np.testing.assert_array_equal(cb.read(source, in_memory=0).data[2:, ..., 1:][..., 1:], data[2:, ..., 1:][..., 1:])


def test_imagej_hyperstack(tmp_path, counts):
    metadata = {"axes": "TZCYX", "spacing": 0.3, "unit": "um", "finterval": 2.5, "Labels": ["a"] * 12}
    tifffile.imwrite(
        source := tmp_path / "in.tif",
        data := counts(2, 3, 2, 20, 24),
        imagej=True,
        resolution=(1 / 0.11, 1 / 0.11),
        metadata=metadata,
    )
    with tifffile.TiffFile(through(source)) as file:
        assert (file.series[0].axes, file.pages[0].resolution) == ("TZCYX", pytest.approx((1 / 0.11,) * 2))
        assert all(file.imagej_metadata[key] == metadata[key] for key in metadata.keys() - {"axes"})
        np.testing.assert_array_equal(file.asarray(), data.astype("f4"), strict=True)


def test_ome_series_names_and_sizes(tmp_path, counts):
    names, series = ['<b>&"µ', "GFP"], [counts(3, 2, 20, 24), counts(4, 2, 10, 12)]
    with tifffile.TiffWriter(source := tmp_path / "in.ome.tif", ome=True) as file:
        for data in series:
            file.write(
                data,
                photometric="minisblack",
                metadata={"axes": "ZCYX", "PhysicalSizeX": 0.11, "Channel": {"Name": names}},
            )
    with tifffile.TiffFile(through(source)) as file:
        root = ElementTree.fromstring(file.ome_metadata)
        assert [channel.get("Name") for channel in root.iterfind(".//{*}Channel")] == names * 2
        assert {(pixels.get("Type"), pixels.get("PhysicalSizeX")) for pixels in root.iterfind(".//{*}Pixels")} == {
            ("float", "0.11")
        }
        for found, data in zip(file.series, series, strict=True):
            assert (found.kind, found.axes) == ("ome", "ZCYX")
            np.testing.assert_array_equal(found.asarray(), data)


def test_damaged_ome_xml_is_named(tmp_path, counts):
    tifffile.imwrite(tmp_path / "in.tif", counts(9, 9), description="<OME><Image Name='a&b'/></OME>", metadata=None)
    with pytest.raises(cb.InputError, match="OME-XML is damaged"):
        cb.write(tmp_path / "out.tif", cb.read(tmp_path / "in.tif"))


@pytest.mark.parametrize("dtype", ["float32", "int16"])
def test_geotiff_keeps_tags_nodata_and_real_zeros(tmp_path, rng, dtype):
    data = rng.normal(0, 5, (40, 40)).round().astype("i2")
    data[:9, :7] = -9999
    tags = [(33550, "d", 3, (30, 30, 0)), (34735, "H", 8, (1, 1, 0, 1, 3072, 0, 1, 32613)), (42113, "s", 0, "-9999")]
    tifffile.imwrite(source := tmp_path / "in.tif", data, extratags=tags, byteorder=">")
    with tifffile.TiffFile(through(source, "--dtype", dtype)) as file, tifffile.TiffFile(source) as before:
        assert (file.geotiff_metadata, file.pages[0].nodata) == (before.geotiff_metadata, -9999)
        np.testing.assert_array_equal(file.asarray() == -9999, data == -9999)
        assert abs(file.asarray()[data != -9999]).max() < 5


@pytest.mark.parametrize("suffix", [".fits", ".fits.gz"])
def test_fits_extensions(tmp_path, counts, suffix):
    wcs = WCS(naxis=2)
    wcs.wcs.ctype, wcs.wcs.crval = ["RA---TAN", "DEC--TAN"], [10, 20]
    first, second, flags = counts(20, 30), counts(20, 30, dtype="i2"), counts(20, 30, dtype="u1")
    units = [fits.PrimaryHDU(header=fits.Header({"OBJECT": "M 13"})), fits.ImageHDU(first, wcs.to_header(), "SCI")]
    units += [
        fits.ImageHDU(first / 9, name="ERR"),
        fits.ImageHDU(flags, name="DQ"),
        fits.CompImageHDU(second, name="CHIP2"),
    ]
    units.append(fits.BinTableHDU.from_columns([fits.Column("flux", "E", array=[1.5, 2])]))
    units[1].header["BLANK"] = int(first[3, 4]) - 32768
    fits.HDUList(units).writeto(source := tmp_path / f"in{suffix}", checksum=True)
    with fits.open(through(source), checksum=True) as result:
        result.verify("exception")
        assert [unit.name for unit in result] == ["PRIMARY", "SCI", "ERR_INPUT", "DQ", "CHIP2", ""]
        assert isinstance(result[4], fits.CompImageHDU)
        assert (result[0].header["OBJECT"], *WCS(result[1].header).wcs.crval, *result[5].data["flux"]) == (
            "M 13",
            10,
            20,
            1.5,
            2,
        )
        assert "clearbayes" in str(result[1].header["HISTORY"]) and "BLANK" not in result[1].header
        for unit, data in zip(
            result[1:5], [np.where(first == first[3, 4], np.nan, first), first / 9, flags, second], strict=True
        ):
            np.testing.assert_array_equal(unit.data, data)
    with fits.open(through(source, "--sigma", "1e5")) as result:
        assert result[4].data.std() < second.std() / 2
        np.testing.assert_array_equal(result[3].data, flags)


def test_text_in_a_fits_history_stays_text(tmp_path):
    cb.write(
        tmp_path / "a.fits", cb.Image(np.ones((2, 2), "u2"), metadata={"history": "é\nEND" + " " * 90 + "BZERO = 5"})
    )
    np.testing.assert_array_equal(fits.getdata(tmp_path / "a.fits"), 1)


def bayer(rng, side):
    clean = (shapes(side) * np.tile([[3000, 2000], [2000, 900]], (side, side))[:side, :side]) + 200
    return clean, rng.normal(clean, 60).round().astype("u2")


def test_a_fits_mosaic_is_not_filtered_as_grey(tmp_path, rng):
    clean, noisy = bayer(rng, 95)
    fits.writeto(source := tmp_path / "in.fits", noisy, fits.Header({"BAYERPAT": "RGGB"}))
    result, header = fits.getdata(through(source, "--preset", "balanced"), header=True)
    assert header["BAYERPAT"] == "RGGB"
    assert rms(result, clean) < min(30, rms(cb.denoise(noisy), clean))


def test_raw_is_denoised_on_the_sensor_and_developed(tmp_path, rng):
    identity = [part for entry in np.eye(3, dtype=int).ravel() for part in (entry, 1)]
    tags = [
        (33421, "H", 2, (2, 2)),
        (33422, "B", 4, (0, 1, 1, 2)),
        (50706, "B", 4, (1, 4, 0, 0)),
        (50708, "s", 0, "Test"),
    ]
    tags += [(50714, "H", 1, 200), (50717, "H", 1, 4095), (50721, "2i", 9, identity), (50728, "2I", 3, (1, 1) * 3)]
    developed = []
    for name, data in zip(("clean", "noisy"), bayer(rng, 96), strict=True):
        tifffile.imwrite(
            path := tmp_path / f"{name}.DNG",
            data.round().astype("u2"),
            photometric="cfa",
            extratags=tags,
            metadata=None,
        )
        with rawpy.imread(str(path)) as raw:
            developed.append(
                raw.postprocess(output_bps=16, use_camera_wb=True, no_auto_bright=True, gamma=(2.4, 12.92))
            )
    assert main(["denoise", str(path), "--uncertainty"]) == 0
    assert 5 < tifffile.imread(tmp_path / "noisy_denoised_std.tif").mean() < 60
    result = tifffile.imread(tmp_path / "noisy_denoised.tif")
    assert result.dtype == "u2"
    assert fits.getheader(through(path, suffix=".fits"))["BAYERPAT"] == "RGGB"
    assert rms(result, developed[0]) < rms(developed[1], developed[0]) / 2


@pytest.mark.parametrize("order", "CF")
def test_npy(tmp_path, counts, order):
    np.save(source := tmp_path / "in.npy", data := np.asarray(counts(5, 20, 70, dtype=">i4"), order=order))
    np.testing.assert_array_equal(np.load(through(source)), data.astype("f8"), strict=True)
    np.testing.assert_array_equal(cb.read(source, in_memory=0).data[1, ::-3, 5:60:2], data[1, ::-3, 5:60:2])


def test_mrc(tmp_path, counts):
    with mrcfile.new(source := tmp_path / "in.mrc", data := counts(5, 20, 24, dtype="i2")) as file:
        file.voxel_size, file.header.origin.x, file.header.exttyp = (1.5, 1.5, 3), 7, b"SERI"
        file.set_extended_header(np.arange(8, dtype="u1"))
    target = through(source)
    assert mrcfile.validate(target)
    with mrcfile.open(target) as file:
        assert (file.voxel_size.item(), file.header.origin.x, file.extended_header.tobytes()) == (
            (1.5, 1.5, 3),
            7,
            bytes(range(8)),
        )
        np.testing.assert_array_equal(file.data, data.astype("f4"), strict=True)


@pytest.mark.parametrize("version", [2, 3])
def test_ome_zarr(tmp_path, counts, version):
    levels = [
        {"path": f"s{level}", "coordinateTransformations": [{"type": "scale", "scale": [1, 0.1 * 2**level, 0.1]}]}
        for level in (0, 1)
    ]
    attributes = {
        "multiscales": [{"axes": [{"name": name} for name in "cyx"], "datasets": levels}],
        "omero": {"name": "cells"},
    }
    group = zarr.create_group(
        source := tmp_path / "in.ome.zarr",
        zarr_format=version,
        attributes={"ome": attributes} if version == 3 else attributes,
    )
    group.create_array("s0", data=(data := counts(2, 20, 24)))
    assert cb.read(source).axes == "CYX"
    through(source)
    result = zarr.open_group(through(source))
    found = result.attrs.get("ome", result.attrs)
    [level] = found["multiscales"][0]["datasets"]
    assert (level["coordinateTransformations"], found["omero"]) == (
        levels[0]["coordinateTransformations"],
        {"name": "cells"},
    )
    np.testing.assert_array_equal(result[level["path"]][...], data)


def test_a_stack_s_ome_zarr_describes_the_axes_that_are_left(tmp_path, rng):
    level = {"path": "0", "coordinateTransformations": [{"type": "scale", "scale": [5, 0.2, 0.1]}]}
    attributes = {"ome": {"multiscales": [{"axes": [{"name": name} for name in "tyx"], "datasets": [level]}]}}
    zarr.create_group(tmp_path / "a.zarr", attributes=attributes).create_array("0", data=rng.random((3, 20, 24)))
    cb.write(tmp_path / "b.zarr", cb.stack(cb.read(tmp_path / "a.zarr")))
    [found] = (result := zarr.open_group(tmp_path / "b.zarr")).attrs["ome"]["multiscales"]
    assert ([axis["name"] for axis in found["axes"]], result["0"].metadata.dimension_names) == (["y", "x"], ("y", "x"))
    assert found["datasets"][0]["coordinateTransformations"] == [{"type": "scale", "scale": [0.2, 0.1]}]


@pytest.mark.parametrize(
    "options",
    [
        {"zarr_format": 2, "fill_value": -9999, "attributes": {"_ARRAY_DIMENSIONS": ["band", "lat", "lon"]}},
        {"dimension_names": ["band", "lat", "lon"], "attributes": {"_FillValue": "AAAAAICHw8A="}},
    ],
)
def test_xarray_s_names_and_fill_value(tmp_path, rng, options):
    data = rng.normal(0, 5, (2, 30, 30)).astype("f4")
    data[:, :9, :7] = -9999
    before = zarr.create_array(source := tmp_path / "in.zarr", data=data, **options)
    assert cb.read(source).axes == "CYX"
    after = zarr.open_array(through(source, "--sigma", "5"))
    assert (after.attrs.asdict(), after.fill_value) == (before.attrs.asdict(), before.fill_value)
    assert getattr(after.metadata, "dimension_names", None) == getattr(before.metadata, "dimension_names", None)
    np.testing.assert_array_equal(after[...] == -9999, data == -9999)
    assert abs(after[...][data != -9999]).max() < 5


@pytest.mark.parametrize(("flags", "dtype"), [(0, "u1"), (1, "i1")])
def test_imod_says_whether_bytes_are_signed(tmp_path, flags, dtype):
    data = np.arange(256, dtype="u1").reshape(16, 16)
    mrcfile.write(source := tmp_path / "in.mrc", data.view("i1"))
    content = source.read_bytes()
    source.write_bytes(content[:152] + struct.pack("<ii", 1146047817, flags) + content[160:])
    np.testing.assert_array_equal(mrcfile.read(through(source)).squeeze(), data.view(dtype))
    assert through(source, "--sigma", "0", "--dtype", "int8").read_bytes()[156] == 1


@pytest.mark.parametrize("white", [100, 255, 4095, 65535])
@pytest.mark.parametrize(("magic", "shape"), [("P5", (8, 9)), ("P6", (8, 9, 3))])
def test_netpbm_values_are_not_stretched(tmp_path, rng, white, magic, shape):
    data = rng.integers(white + 1, size=shape).astype(">u2" if white > 255 else "u1")
    (source := tmp_path / "in.ppm").write_bytes(f"{magic}\n# camera\n9 8\n{white}\n".encode() + data.tobytes())
    np.testing.assert_array_equal(cb.read(source).data, data)
    content = through(source).read_bytes()
    assert content.endswith(data.tobytes())
    assert content[: -data.nbytes].decode().split() == [magic, "9", "8", str(white)]


@pytest.mark.parametrize("suffix", [".png", ".webp"])
def test_animations_are_refused(tmp_path, counts, suffix):
    first, *others = (PIL.Image.fromarray(frame) for frame in counts(3, 20, 20, dtype="u1"))
    first.save(path := tmp_path / f"a{suffix}", save_all=True, append_images=others)
    with pytest.raises(cb.InputError, match="animation"):
        cb.read(path)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp"])
def test_no_thumbnail_shows_the_input(tmp_path, colour_photo, suffix):
    thumbnail = b"\xff\xd8 what was painted out \xff\xd9"
    entries = struct.pack("<H" + "HHII" + "I", 1, 274, 3, 1, 6, 26)
    entries += struct.pack("<H" + 2 * "HHII" + "I", 2, 513, 4, 1, 56, 514, 4, 1, len(thumbnail), 0)
    exif = b"Exif\0\0II*\0\x08\0\0\0" + entries + thumbnail
    PIL.Image.fromarray(colour_photo[:40, :40].astype("u1")).save(source := tmp_path / "in.jpg", exif=exif)
    assert PIL.Image.open(source).getexif().get_ifd(ExifTags.IFD.IFD1)[513] == 56
    tags = PIL.Image.open(target := through(source, suffix=suffix)).getexif()
    assert (tags[274], tags.get_ifd(ExifTags.IFD.IFD1)) == (6, {})
    assert b"painted" not in target.read_bytes()


@pytest.mark.parametrize("suffix", [".jpg", ".tif"])
@pytest.mark.parametrize("exif", [b"not a TIFF header", b"II*\0" + struct.pack("<IHHHI4sI", 8, 1, 274, 2, 3, b"up", 0)])
def test_damaged_exif_does_not_stop_the_pixels(tmp_path, suffix, exif):
    cb.write(tmp_path / f"a{suffix}", cb.Image(np.full((8, 8), 9, "u1"), "YX", {"exif": exif}))
    np.testing.assert_array_equal(cb.read(tmp_path / f"a{suffix}").data, 9)


@pytest.mark.parametrize("suffix", [".fits", ".fits.fz"])
def test_a_photograph_goes_into_fits_as_planes(tmp_path, counts, suffix):
    imagecodecs.imwrite(source := tmp_path / "in.png", data := counts(20, 30, 3))
    target = through(source, "--sigma", "0", "--uncertainty", suffix=suffix)
    np.testing.assert_array_equal(fits.getdata(target), np.moveaxis(data, 2, 0))
    assert fits.getdata(target, "STD").shape == (3, 20, 30)


def test_imagej_s_calibration_still_applies(tmp_path, counts):
    signed = {"cf": 0, "c0": -32768, "c1": 1, "vunit": "HU"}
    tifffile.imwrite(source := tmp_path / "in.tif", data := counts(20, 24), imagej=True, metadata=signed)
    with tifffile.TiffFile(through(source)) as file:
        assert signed.items() <= file.imagej_metadata.items()
        np.testing.assert_array_equal(file.asarray(), data, strict=True)


def test_ycbcr_is_not_taken_for_rgb(tmp_path):
    red = np.full((32, 32, 3), (200, 30, 30), "u1")
    tifffile.imwrite(tmp_path / "jpeg.tif", red, compression="jpeg")
    np.testing.assert_array_equal(cb.read(tmp_path / "jpeg.tif").data, red)
    tifffile.imwrite(tmp_path / "plain.tif", red, photometric="ycbcr", subsampling=(1, 1))
    with pytest.raises(cb.InputError, match="YCBCR"):
        cb.read(tmp_path / "plain.tif")


def test_rounding_and_clipping_are_reported(tmp_path):
    values = np.array([[-3, 0.4, 1.6], [254.6, 300, np.nan]])
    notes = cb.write(tmp_path / "a.tif", values, dtype="uint8")
    assert notes == ("2 values clipped to the file's range", "1 missing values written as 0")
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "a.tif"), [[0, 0, 2], [255, 255, 0]])


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("a.png", np.full((4, 4), 0.5), "whole numbers"),
        ("a.png", np.ones((5, 20, 20)), "one picture"),
        ("a.jpg", np.full((4, 4), 5000, "u2"), "only uint8"),
        ("a.webp", np.ones((1, 16384, 3), "u1"), "16,383"),
        ("a.jpg", np.ones((1, 65501), "u1"), "65,500"),
        ("a.png", np.ones((1, 1_000_001), "u1"), "1,000,000"),
        ("a.xyz", np.ones((4, 4)), ".tif"),
        ("no/a.tif", np.ones((4, 4)), "cannot write"),
    ],
)
def test_what_a_format_cannot_hold_is_refused(tmp_path, name, data, cause):
    with pytest.raises(cb.InputError, match=cause):
        cb.write(tmp_path / name, data)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".tif", ".fits", ".fits.gz", ".npy", ".mrc", ".bmp", ".pgm"])
@pytest.mark.parametrize("share", [0, 0.01, 0.6])
def test_truncated_files_are_refused(tmp_path, counts, suffix, share):
    cb.write(path := tmp_path / f"a{suffix}", counts(120, 120, dtype="u1"))
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(cb.InputError, match=r"cannot read .*(empty|truncated|header)"):
        cb.read(path)


def test_a_stack_that_lost_its_last_pages_is_refused(tmp_path, counts):
    tifffile.imwrite(path := tmp_path / "a.tif", counts(10, 30, 30), compression="zlib", metadata=None)
    with tifffile.TiffFile(path) as file:
        end = file.pages[6].offset
    path.write_bytes(path.read_bytes()[:end])
    with pytest.raises(cb.InputError, match="truncated"):
        cb.read(path)


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".tif", ".fits", ".fits.gz", ".npy", ".mrc"])
def test_a_header_that_claims_too_much_is_refused(tmp_path, suffix):
    cb.write(path := tmp_path / f"a{suffix}", np.ones((123, 123), "u1"))
    content = bytearray(gzip.decompress(path.read_bytes()) if suffix.endswith("gz") else path.read_bytes())
    if suffix == ".png":
        content[16:24] = struct.pack(">II", 30000, 30000)
        content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    else:
        old, new = {
            ".jpg": (b"\0{\0{", b"u0u0"),
            ".tif": (b"{\0\0\0", b"0u\0\0"),
            ".mrc": (b"{\0\0\0", b"0u\0\0"),
            ".npy": (b"(123, 123), }    ", b"(30000, 30000), }"),
        }.get(suffix, (b"  123", b"30000"))
        content = content.replace(old, new)
    path.write_bytes(gzip.compress(content) if suffix.endswith("gz") else content)
    with pytest.raises(cb.InputError, match="header"):
        cb.read(path)


def test_an_image_past_the_limit_is_refused(tmp_path, monkeypatch):
    cb.write(tmp_path / "a.png", np.ones((2000, 2000), "u1"))
    monkeypatch.setattr("clearbayes.files.limits.MAX_PIXELS", 3_000_000)
    with pytest.raises(cb.InputError, match=r"4 megapixels.*streamed"):
        cb.read(tmp_path / "a.png")


@pytest.mark.parametrize("dtype", ["uint8", "int16", "uint16", "int32", "uint32", "int64", "float32", "float64"])
@pytest.mark.parametrize("shape", [(70,), (150, 700), (2, 5, 9)])
def test_astropy_reads_our_tile_compression_exactly(tmp_path, rng, dtype, shape):
    limits = np.iinfo(dtype) if "int" in dtype else None
    data = rng.integers(limits.min, limits.max, shape, dtype) if limits else rng.normal(size=shape).astype(dtype)
    data.flat[3] = 0 if limits else np.nan
    cb.write(tmp_path / "plain.npy", data)
    cb.write(tmp_path / "a.fits.fz", cb.read(tmp_path / "plain.npy", in_memory=0))
    with fits.open(tmp_path / "a.fits.fz") as units:
        units.verify("exception")
        assert isinstance(units[1], fits.CompImageHDU)
        np.testing.assert_array_equal(units[1].data, data)
