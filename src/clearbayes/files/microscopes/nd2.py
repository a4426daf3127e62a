"""Nikon ND2."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import nd2
import numpy as np
from numpy.typing import NDArray

from clearbayes.core.description import Description, Optics, spacings
from clearbayes.core.image import Image
from clearbayes.files.microscopes.series import Place, Series, all_of

_LETTERS = {letter: letter for letter in "TZCYXS"}


def _planes(path: Path, places: Iterable[Place], rows: slice, columns: slice) -> Iterator[NDArray[Any]]:
    with nd2.ND2File(path) as file:
        loops = {name: size for name, size in file.sizes.items() if name not in "CYXS"}
        shape = [file.sizes.get(name, 1) for name in "CYXS"]
        for place in places:
            number = np.ravel_multi_index([place.get(name, 0) for name in loops], tuple(loops.values())) if loops else 0
            plane = file.read_frame(number).reshape(shape)[place.get("C", 0), rows, columns]
            yield np.array(plane if shape[3] > 1 else plane[..., 0])  # a copy, since the frame is mapped from the file


def _period(file: nd2.ND2File) -> float:
    """The milliseconds between time points that were taken as fast as possible."""
    firsts = [
        number
        for number, place in enumerate(file.loop_indices)
        if not any(at for name, at in place.items() if name != "T")
    ]
    start, end = (file.frame_metadata(number).channels[0].time.relativeTimeMs for number in (firsts[0], firsts[-1]))
    return (end - start) / max(len(firsts) - 1, 1)


def _description(file: nd2.ND2File) -> Description:
    channels, steps = file.metadata.channels or [], {}
    if channels:
        volume = channels[0].volume
        sizes = zip("XYZ", volume.axesCalibration, volume.axesCalibrated, strict=True)
        steps = {letter: (size, "µm") for letter, size, is_calibrated in sizes if is_calibrated}
    for loop in file.experiment:
        if loop.type == "TimeLoop":
            steps["T"] = (loop.parameters.periodDiff.avg or loop.parameters.periodMs or _period(file)) / 1000, "s"
    return Description(
        spacing=spacings(steps),
        channels=tuple(channel.channel.name for channel in channels),
        bits=file.attributes.bitsPerComponentSignificant,
        optics=tuple(
            Optics.stated(
                mode=" ".join(channel.microscope.modalityFlags),
                na=channel.microscope.objectiveNumericalAperture,
                immersion=channel.microscope.immersionRefractiveIndex,
                emission=(channel.channel.emissionLambdaNm or 0) / 1000,
                excitation=(channel.channel.excitationLambdaNm or 0) / 1000,
            )
            for channel in channels
        ),
    )


def read(path: Path, in_memory: int) -> Image:
    """Read every stage position."""
    with nd2.ND2File(path) as file:
        series = Series("", {"Y": 1, "X": 1, **file.sizes}, _LETTERS, file.dtype, _description(file), _planes)
    return all_of([series], path, in_memory)
