"""Filling in the page."""

import base64
import io
import math
from collections.abc import Mapping, Sequence
from importlib.resources import files
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image
from jinja2 import Environment, PackageLoader, StrictUndefined

from clearbayes.core.description import TOP_DOWN, description_in
from clearbayes.core.errors import InputError
from clearbayes.core.writing import replacing
from clearbayes.report.display import channel_entry
from clearbayes.report.reading import Box, Pair
from clearbayes.report.residual import Residual, examine, robust_sigma
from clearbayes.report.result import Result
from clearbayes.report.views import MOST_CHANNELS, evenly_spaced, samples_of, views_of

_MOST_FRAMES = 1000
_BYTES = 9_500_000  # of the pixels as text, which leaves the page under 10 MB
_EXAMINED = 12  # windows, of all channels together
_AXIS_NAMES = {"T": "Time point", "Z": "Plane"}
_TEMPLATES = Environment(loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined)


def _source(name: str) -> str:
    return files(__package__).joinpath(name).read_text("utf-8")


def _box(region: Sequence[int] | None, extent: Sequence[int]) -> Box | None:
    """The part of the region that lies in the image; None if there is none."""
    if region is not None and len(region) != 4:
        raise InputError(f"region is {tuple(region)}; give the top row, left column, height and width.")
    parts = [
        slice(max(at, 0), min(at + size, side))
        for at, size, side in zip(region or (), (region or ())[2:], extent, strict=False)
    ]
    return (parts[0], parts[1]) if parts and all(part.start < part.stop for part in parts) else None


def _examined(pair: Pair, channel: int, count: int) -> tuple[float, Residual | None]:
    """The sigma of what was removed from a channel, and the worst verdict on it in about `count` windows."""
    noises, residuals = [], []
    for place, box in samples_of(pair, count):
        window = pair.window(channel, {letter: [at] for letter, at in place.items()}, box)
        before, removed = window.before[0], window.removed[0]
        noises.append(robust_sigma(removed))
        if getattr(pair.result.details, "amount", 1) == 1:  # grain that was left on purpose is no evidence
            residuals.append(examine(before, before - removed, *pair.noise(channel, place, box), max(pair.margins[1:])))
    worst = max(filter(None, residuals), key=lambda residual: residual.lost_detail, default=None)
    return float(np.median(noises)), worst


def _channels(pair: Pair, noises: Mapping[int, float], region: Box | None) -> list[dict[str, Any]]:
    """As much of each channel as the page has room for. How well values pack is known only afterwards."""
    layout, finer = pair.before.layout, math.prod(pair.zoom)
    colours = 3 if layout.colours == 3 or layout.mosaic != (1, 1) else 1
    usual_cost = (colours * (1 + 0.7 * finer) + 0.6 * finer) / math.prod(layout.mosaic)  # bytes of text for each pixel
    pixels = _BYTES / usual_cost / len(noises)
    while True:
        entries = [
            channel_entry(pair, channel, *views_of(pair, channel, pixels, region), noise)
            for channel, noise in noises.items()
        ]
        layers = [layer for entry in entries for view in entry["views"] for layer in view["layers"].values()]
        if (size := sum(len(layer["data"]) for layer in layers)) <= _BYTES:
            return entries
        pixels = 0.9 * min(pixels, math.prod(layout.extent[1:]) * math.prod(pair.series.values())) * _BYTES / size


def _psf_picture(psf: Any) -> dict[str, Any] | None:
    """Its projection along the planes, by the square root so that the wings show."""
    if psf is None:
        return None
    flat = np.sqrt(np.maximum(psf.reshape(-1, *psf.shape[-2:]).sum(axis=0), 0))
    PIL.Image.fromarray((255 * flat / flat.max()).astype(np.uint8)).save(file := io.BytesIO(), "png")
    return {
        "address": f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}",
        "shape": psf.squeeze().shape,
    }


def render(
    estimate: Result,
    *,
    title: str = "clearbayes report",
    command: str | None = None,
    region: Sequence[int] | None = None,
    notes: Sequence[str] = (),
) -> str:
    """The page that `write_report` writes."""
    if getattr(estimate, "origin", None) is None:
        raise InputError("a report needs the Estimate that a task returned, and that of real values, not complex ones.")
    pair, known = Pair(estimate), description_in(estimate.metadata)
    layout, count = pair.before.layout, pair.before.layout.size("C")
    examined = {
        channel: _examined(pair, channel, max(_EXAMINED // count, 1)) for channel in evenly_spaced(count, MOST_CHANNELS)
    }
    box = _box(region, layout.extent[1:])
    channels = _channels(pair, {channel: noise for channel, (noise, _) in examined.items()}, box)
    residuals = [residual for _, residual in examined.values()]
    axes = [
        {"name": _AXIS_NAMES.get(letter, "Image"), "length": length}
        | (vars(known.spacing[letter]) if letter in known.spacing else {})
        for letter, length in pair.series.items()
    ]
    data: dict[str, Any] = {"channels": channels, "axes": axes, "extent": pair.after.layout.extent[1:]}
    data |= {
        "orientation": known.orientation or TOP_DOWN,
        "curves": [residual and residual.curves() for residual in residuals],
    }
    frames, others = getattr(estimate.details, "frames", ()), len(pair.before.image.companions)
    remarks = [note for note in estimate.notes if note != f"found {estimate.noise}"] + list(notes)
    omissions = {
        f"This page shows only the first of the file's {others + 1} images; --scene chooses another.": others > 0,
        f"This page shows {len(channels)} of the {count} channels.": count > len(channels),
        "The region that you named lies outside the image.": region is not None and box is None,
    }
    remarks += ["each cell of the colour mosaic is shown as one pixel"] * (layout.mosaic != (1, 1))
    return _TEMPLATES.get_template("page.html").render(
        title=title,
        command=command or estimate.origin.call,
        estimate=estimate,
        layout=layout,
        notes=remarks,
        omissions=[sentence for sentence, applies in omissions.items() if applies],
        data=data,
        verdicts=list(zip((entry["name"] for entry in channels), residuals, strict=True)),
        psf=_psf_picture(estimate.origin.psf),
        frames=frames[:_MOST_FRAMES],
        unlisted=len(frames[_MOST_FRAMES:]),
        css=_source("page.css"),
        js="\n".join(map(_source, ("values.js", "plots.js", "viewer.js"))),
    )


def _write(path: str | PathLike[str], page: str) -> None:
    with replacing(Path(path)) as temporary:
        temporary.write_text(page, "utf-8", errors="backslashreplace")


def write_report(
    path: str | PathLike[str],
    estimate: Result,
    *,
    title: str = "clearbayes report",
    command: str | None = None,
    region: Sequence[int] | None = None,
    notes: Sequence[str] = (),
) -> None:
    """Write one HTML page, under 10 MB, that works offline.

    It shows before and after, what was removed and whether that looks like the noise, the error map
    if the estimate has one, the PSF, and for a stack what became of each frame.

    Parameters
    ----------
    path : path
        Replaced if it exists.
    estimate : Estimate
        From any task.
    title, command : str
        The heading, and what repeats the run; by default the Python call.
    region : (int, int, int, int), optional
        The top row, left column, height and width of a part of the input to show in full detail.
    notes : sequence of str
        Further notes, such as those that `write` returned.
    """
    _write(path, render(estimate, title=title, command=command, region=region, notes=notes))


def write_index(path: Path, entries: Sequence[tuple[str, str | None, Sequence[str]]]) -> None:
    """Write a page that lists a batch: each input's name, the file name of its page if it has one, and its summary."""
    _write(path, _TEMPLATES.get_template("index.html").render(entries=entries, css=_source("page.css")))
