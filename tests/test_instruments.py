"""The files of microscopes, phones and cameras, and what their owners' programs need of our results."""

import struct
import sys
from pathlib import Path
from types import SimpleNamespace as Record

import numpy as np
import PIL.Image
import pillow_heif
import pytest
import rasterio
import rawpy
import tifffile
from conftest import dng, rms, shapes
from PIL import ImageOps
from PIL.ExifTags import IFD, Base
from PIL.TiffImagePlugin import IFDRational
from pylibCZIrw import czi

import clearbayes as cb
from clearbayes.cli import main


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def copied(name, *options):
    assert main(["denoise", name, "--sigma", "0", *options]) == 0


def ome_series(name):
    with tifffile.TiffFile(name) as file:
        images = tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]
        return [(series.axes, series.asarray()) for series in file.series], images


def test_czi_scenes_and_tiles(rng):
    data = rng.integers(0, 4096, (2, 3, 2, 20, 24), "u2")
    with czi.create_czi("a.czi") as file:
        for scene, z, c in np.ndindex(2, 3, 2):
            file.write(data[scene, z, c], (100 * scene - 7, 5), {"Z": z, "C": c}, scene=scene)
            if scene:
                file.write(data[scene, z, c], (117, 25), {"Z": z, "C": c}, scene=scene)
        file.write_metadata(channel_names={0: "DAPI", 1: "GFP"}, scale_x=1e-7, scale_y=1e-7, scale_z=3e-7)
    np.testing.assert_array_equal(cb.read("a.czi", in_memory=0).data[1:, 1, 3:9, 5:], data[0, 1:, 1, 3:9, 5:])
    copied("a.czi")
    (first, second), images = ome_series("a_denoised.ome.tif")
    assert (first[0], images[1]["Name"], images[1]["Pixels"]["PhysicalSizeZ"]) == (
        "ZCYX",
        "scene 1",
        pytest.approx(0.3),
    )
    assert [channel["Name"] for channel in images[0]["Pixels"]["Channel"]] == ["DAPI", "GFP"]
    np.testing.assert_array_equal(first[1], data[0])
    np.testing.assert_array_equal(second[1][..., 20:, 24:], data[1])
    assert np.isnan(second[1][..., :20, 24:]).all()  # no tile was acquired there


def test_czi_colours_are_stored_blue_first(rng):
    with czi.create_czi("a.czi") as file:
        file.write(data := rng.integers(1, 256, (20, 24, 3), "u1"))
    np.testing.assert_array_equal(cb.read("a.czi").data, data[..., ::-1])


def test_lif_series_with_their_optics(rng):
    series = [rng.integers(0, 4096, (3, 2, 20, 24), "u2"), rng.integers(0, 4096, (3, 2, 10, 12), "u2")]
    elements, blocks = "", b""
    for number, data in enumerate(series):
        steps = zip((1, 2, 3), (3, 2, 0), (1e-7, 1e-7, 5e-7), strict=True)
        dimensions = "".join(
            f'<DimensionDescription DimID="{name}" NumberOfElements="{data.shape[axis]}" Origin="0" Unit="m" '
            f'Length="{step * (data.shape[axis] - 1)}" BitInc="0" BytesInc="{data.strides[axis]}"/>'
            for name, axis, step in steps
        )
        channels = "".join(
            '<ChannelDescription DataType="0" ChannelTag="0" Resolution="12" NameOfMeasuredQuantity="" Min="0" '
            f'Max="4095" Unit="" LUTName="Green" IsLUTInverted="0" BytesInc="{at * data.strides[1]}" BitInc="0"/>'
            for at in range(2)
        )
        bands = "".join(
            f'<Detector Channel="{at}" IsActive="{at % 2}"/>'
            f'<MultiBand Channel="{at}" LeftWorld="{400 + 50 * at}" RightWorld="{440 + 50 * at}" '
            f'DyeName="Leica/D{at}"/>'
            for at in (1, 2, 3)
        )
        elements += (
            f'<Element Name="S{number}"><Data><Image><ImageDescription><Channels>{channels}</Channels>'
            f"<Dimensions>{dimensions}</Dimensions></ImageDescription>"
            '<Attachment Name="HardwareSetting" DataSourceTypeName="Confocal"><ATLConfocalSettingDefinition '
            f'NumericalAperture="1.3" RefractionIndex="1.46" PinholeAiry="0.9">{bands}</ATLConfocalSettingDefinition>'
            f'</Attachment></Image></Data><Memory Size="{data.nbytes}" MemoryBlockID="B{number}"/></Element>'
        )
        name = f"B{number}".encode("utf-16-le")
        blocks += struct.pack("<IIBQBI", 0x70, 14 + len(name), 0x2A, data.nbytes, 0x2A, 2) + name + data.tobytes()
    xml = f'<LMSDataContainerHeader Version="2"><Element Name="a"><Children>{elements}</Children></Element>'
    xml = f"{xml}</LMSDataContainerHeader>".encode("utf-16-le")
    Path("a.lif").write_bytes(struct.pack("<IIBI", 0x70, 5 + len(xml), 0x2A, len(xml) // 2) + xml + blocks)
    assert cb.read("a.lif").description.optics[1] == cb.Optics("confocal", 1.3, 1.46, 0.57, None, 0.9)
    copied("a.lif")
    found, images = ome_series("a_denoised.ome.tif")
    for (axes, values), data in zip(found, series, strict=True):
        assert axes == "ZCYX" and np.array_equal(values, data)
    assert [(each["Name"], each["EmissionWavelength"]) for each in images[1]["Pixels"]["Channel"]] == [
        ("D1", 470),
        ("D3", 570),
    ]
    known = cb.read("a_denoised.ome.tif").companions[0].description
    assert known.optics[1] == cb.Optics("confocal", 1.3, 1.46, pytest.approx(0.57))
    assert known.spacing["Z"].to("um") == pytest.approx(0.5)


def test_nd2_positions_become_series(rng, monkeypatch):
    """No free program writes ND2, so the library's view of a file is simulated."""
    data = rng.integers(0, 4096, (3, 2, 2, 20, 24), "u2")
    channel = Record(
        channel=Record(name="GFP", emissionLambdaNm=525, excitationLambdaNm=None),
        microscope=Record(modalityFlags=["camera"], objectiveNumericalAperture=0.95, immersionRefractiveIndex=1),
        volume=Record(axesCalibration=(0.2, 0.2, 1), axesCalibrated=(True, True, False)),
    )

    class File(Record):
        def __enter__(self):
            return self

        def __exit__(self, *_):
            pass

    file = File(
        sizes=dict(zip("TPCYX", data.shape, strict=True)),
        dtype=data.dtype,
        read_frame=data.reshape(6, 2, 20, 24).__getitem__,
        metadata=Record(channels=[channel] * 2),
        attributes=Record(bitsPerComponentSignificant=12),
        experiment=[Record(type="TimeLoop", parameters=Record(periodMs=250, periodDiff=Record(avg=0)))],
    )
    monkeypatch.setattr("nd2.ND2File", lambda path: file)
    Path("a.nd2").write_bytes(b"\xda\xce\xbe\x0a")
    assert cb.read("a.nd2").description.optics[0] == cb.Optics("widefield", 0.95, 1, 0.525)
    copied("a.nd2")
    found, images = ome_series("a_denoised.ome.tif")
    assert (found[1][0], images[1]["Pixels"]["TimeIncrement"]) == ("TCYX", 0.25)
    np.testing.assert_array_equal(found[1][1], data[:, 1])


def test_a_missing_extra_is_named(monkeypatch, capsys):
    monkeypatch.delitem(sys.modules, "clearbayes.files.microscopes.nd2", raising=False)
    monkeypatch.setitem(sys.modules, "nd2", None)
    Path("a.nd2").write_bytes(b"\xda\xce\xbe\x0a")
    assert main(["denoise", "a.nd2"]) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert "pip install 'clearbayes[microscopes]'" in line


def camera_exif(orientation=1):
    tags = PIL.Image.Exif()
    tags.update({Base.Make: "Maker", Base.Orientation: orientation})
    tags[IFD.Exif] = {Base.ExposureTime: IFDRational(1, 60), Base.ISOSpeedRatings: 3200, Base.LensModel: "Fifty"}
    tags[IFD.GPSInfo] = {1: "N"}
    return tags


def has_camera_exif(name):
    with tifffile.TiffFile(name) as file:
        tags = file.pages.first.tags
        details = tags["ExifTag"].value
        assert (tags["Make"].value, tags["GPSTag"].value["GPSLatitudeRef"]) == ("Maker", "N")
        return (details["ExposureTime"], details["ISOSpeedRatings"], details["LensModel"]) == ((1, 60), 3200, "Fifty")


@pytest.mark.parametrize("suffix", ["tif", "jpg"])
def test_a_heic_is_turned_once(colour_photo, suffix):
    stored = PIL.Image.fromarray(colour_photo[:64, :96].astype("u1"))
    stored.info["exif"] = camera_exif(6).tobytes()
    pillow_heif.from_bytes("RGB", stored.size, stored.tobytes()).save("a.HEIC", exif=stored.info["exif"], quality=95)
    copied("a.HEIC", "--format", suffix)
    upright = ImageOps.exif_transpose(PIL.Image.open(f"a_denoised.{suffix}"))
    assert rms(upright, np.array(ImageOps.exif_transpose(stored))) < 4
    assert suffix == "jpg" or has_camera_exif("a_denoised.tif")


def test_a_deep_heic_keeps_its_depth():
    ramp = np.dstack([np.linspace(0, 65535, 1024) * np.ones((16, 1))] * 3).astype("u2")
    pillow_heif.from_bytes("RGB;16", (1024, 16), ramp.tobytes()).save("a.heic", quality=-1)
    copied("a.heic")
    assert rms(found := tifffile.imread("a_denoised.tif"), ramp) < 100 and len(np.unique(found)) > 800


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
@pytest.mark.parametrize("is_huge", [False, True])
def test_a_tiff_keeps_its_exif_and_is_compressed_without_loss(colour_photo, monkeypatch, is_huge):
    if is_huge:
        monkeypatch.setattr("clearbayes.files.tiff.writing._MOST_COMPRESSED_BYTES", 0)
    PIL.Image.fromarray(data := colour_photo.astype("u1")).save("a.png", exif=camera_exif())
    copied("a.png", "--format", "tif")
    cb.write("b.tif", cb.denoise(cb.read("a_denoised.tif", in_memory=0), 0))
    with rasterio.open("b.tif") as file:
        np.testing.assert_array_equal(file.read().transpose(1, 2, 0), data)
    assert has_camera_exif("b.tif") and (Path("b.tif").stat().st_size > data.nbytes) == is_huge


def developed(name):
    with rawpy.imread(name) as raw:
        return raw.postprocess(output_bps=16, use_camera_wb=True, no_auto_bright=True, adjust_maximum_thr=0)


@pytest.mark.parametrize("is_dng", [True, False])
@pytest.mark.parametrize("pattern", ["GRBG", "GGRGGBGGBGGRBRGRBGGGBGGRGGRGGBRBGBRG"])
def test_a_dng_develops_like_its_original(rng, monkeypatch, pattern, is_dng):
    if not is_dng:  # as for a maker's own format, all must come from LibRaw
        monkeypatch.setattr("clearbayes.files.dng._from_dng", lambda content: [])
    side = int(len(pattern) ** 0.5)
    gains = np.reshape([{"R": 3000, "G": 5000, "B": 1500}[letter] for letter in pattern], (side, side))
    clean = 2048 + np.tile(gains, (516 // side, 528 // side)) * shapes(528)[:516]  # LibRaw's least for X-Trans
    matrix = [part for entry in (6461, -1164, -857, -3825, 11597, 2534, -416, 1540, 6039) for part in (entry, 10000)]
    tags = {50721: ("2i", 9, matrix), 50728: ("2I", 3, (4, 10, 1, 1, 7, 10)), 274: ("H", 1, 6), 271: ("s", 0, "Maker")}
    dng("clean.dng", clean, pattern, tags)
    dng("a.dng", rng.normal(clean, 100), pattern, tags)
    assert main(["denoise", "a.dng", "--format", "dng", "--sigma", "100", "--preset", "fast", "--uncertainty"]) == 0
    truth, noisy, result = map(developed, ("clean.dng", "a.dng", "a_denoised.dng"))
    np.testing.assert_allclose(result.mean(axis=(0, 1)), truth.mean(axis=(0, 1)), rtol=0.02)
    assert result.shape == (528, 516, 3) and rms(result, truth) < 0.7 * rms(noisy, truth)
    tags = PIL.Image.Exif()
    tags.load(Path("a_denoised.dng").read_bytes())
    assert (tags[Base.Make], tags.get_ifd(IFD.Exif)[Base.ExposureTime]) == ("Maker", 0.25)
    assert tifffile.imread("a_denoised_std.tif").shape == (516, 528)
    with pytest.raises(cb.InputError, match="only a raw file's result"):
        cb.write("b.dng", clean)
