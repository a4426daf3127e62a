"""Leica LIF."""

from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

import liffile
from numpy.typing import NDArray

from clearbayes.core.description import Description, Optics, spacings
from clearbayes.core.errors import InputError
from clearbayes.core.image import Image
from clearbayes.files.microscopes.series import Place, Series, all_of

_WAVELENGTHS = "λ", "Λ"  # of emission and of excitation


def _planes(number: int, path: Path, places: Iterable[Place], rows: slice, columns: slice) -> Iterator[NDArray[Any]]:
    with liffile.LifFile(path) as file:
        image: Any = file.images[number]
        for place in places:
            yield image.frame(**place)[rows, columns]


def _letters(sizes: dict[str, int]) -> dict[str, str]:
    """The last two axes are a plane, also in a scan along Z or time. A sweep of wavelengths gives channels."""
    *outer, rows, columns = (name for name in sizes if name != "S")
    letters = {name: name for name in outer if name in "TZC"} | {rows: "Y", columns: "X", "S": "S"}
    sweep = next((name for name in outer if name in _WAVELENGTHS), None)
    return letters | ({sweep: "E" if "C" in letters else "C"} if sweep else {})


def _bands(element: Element) -> list[Element]:
    """The detection band of each channel: those of the active detectors, scan by scan."""
    settings = element.findall(".//LDM_Block_Sequential_List/ATLConfocalSettingDefinition")
    return [
        band
        for setting in settings or element.findall(".//Attachment/ATLConfocalSettingDefinition")[:1]
        for detector in setting.iterfind(".//Detector[@IsActive='1']")
        for band in setting.findall(f".//MultiBand[@Channel='{detector.get('Channel')}']")[:1]
    ]


def _description(image: Any, letters: dict[str, str]) -> Description:
    element, steps = image.xml_element, {}
    for name, places in image.coords.items():
        if letters.get(name, "C") in "TZYX" and len(places) > 1:
            step = (places[-1] - places[0]) / (len(places) - 1)
            steps[letters[name]] = (step, "s") if name == "T" else (1e6 * step, "µm")
    sweep = next((name for name in _WAVELENGTHS if letters.get(name) == "C"), None)
    if sweep:
        names = [f"{1e9 * wavelength:.4g} nm" for wavelength in image.coords[sweep]]
        emissions = 1e6 * image.coords[sweep] * (sweep == "λ")
    else:
        bands = bands if len(bands := _bands(element)) == image.sizes.get("C", 1) else []
        names = [band.get("DyeName", "").removeprefix("Leica/") for band in bands]
        emissions = [(float(band.attrib["LeftWorld"]) + float(band.attrib["RightWorld"])) / 2000 for band in bands]
    setting: Any = next((child.attrib for child in element.iterfind(".//*[@NumericalAperture]")), {})
    source: Any = next((child.attrib for child in element.iterfind(".//*[@DataSourceTypeName]")), {})
    return Description(
        spacing=spacings(steps),
        channels=tuple(names) if any(names) else (),
        bits=max((int(child.get("Resolution", 0)) for child in element.iter("ChannelDescription")), default=0) or None,
        optics=tuple(
            Optics.stated(
                mode=source.get("DataSourceTypeName", ""),
                na=setting.get("NumericalAperture"),
                immersion=setting.get("RefractionIndex"),
                emission=emission,
                pinhole=setting.get("PinholeAiry"),
            )
            for emission in (emissions if len(emissions) else [None])
        ),
    )


def read(path: Path, in_memory: int) -> Image:
    """Read every series. Histograms of lifetimes and other records that are no images are left out."""
    with liffile.LifFile(path) as file:
        if file.images and all(image.is_flim for image in file.images):
            raise InputError("it holds only raw lifetime data; export images from LAS X.")
        series = [
            Series(
                image.name, image.sizes, letters, image.dtype, _description(image, letters), partial(_planes, number)
            )
            for number, image in enumerate(file.images)
            if not image.is_flim and len(set(image.sizes) - {"S"}) > 1 and (letters := _letters(image.sizes))
        ]
    return all_of(series, path, in_memory)
