"""A channel as the page's script gets it: its values in the data's units, and how to show them at first."""

import base64
import zlib
from dataclasses import asdict, dataclass
from itertools import pairwise, product
from typing import Any

import numpy as np
from scipy import ndimage

from clearbayes.core.description import Calibration, Description
from clearbayes.core.thinning import thinned
from clearbayes.core.types import Floats
from clearbayes.report.reading import Pair, Window
from clearbayes.report.views import Place, View, block_means

_MISSING = -(2**31)
_STEPS = 16  # to the noise's sigma; finer ones could not be seen, and would fill the page
_BACKGROUND_CELLS = 12


def _known(values: Floats) -> Floats:
    sample = thinned(values, 200_000)
    return known if (known := sample[np.isfinite(sample)]).size else np.zeros(1)


def _packed(values: Floats, step: float, line: Calibration) -> dict[str, Any]:
    """Whole multiples of a step, as differences, in planes of bytes, deflated. The script undoes this."""
    finite = np.isfinite(values)
    low, high = (
        float(extreme(values, where=finite, initial=start)) for extreme, start in ((np.min, np.inf), (np.max, -np.inf))
    )
    low, high = (low, high) if finite.any() else (0.0, 0.0)
    step = 2.0 ** np.floor(np.log2(max(step, (high - low) / 2**29, abs(high) / 2**50) or 1))
    zero = np.floor(low / step) * step
    counts = np.where(finite, np.round((values.astype(np.float64) - zero) / step), _MISSING).astype(np.int32).ravel()
    changes = np.diff(counts, prepend=np.int32(0))
    folded = ((changes << 1) ^ (changes >> 31)).astype("<i4")  # so that small negative ones have high bytes of 0 too
    deflater = zlib.compressobj(1, strategy=zlib.Z_RLE)
    content = deflater.compress(folded.view(np.uint8).reshape(-1, 4).T.tobytes()) + deflater.flush()
    scaling = {"step": step * line.scale, "zero": zero * line.scale + line.offset}
    return {"shape": values.shape, **scaling, "data": base64.b64encode(content).decode()}


def _in_colours(values: Floats, known: Description) -> Floats:
    """As grey or RGB. Each cell of a mosaic becomes one pixel."""
    if known.pattern and set(known.pattern) == set("RGB") and len(known.pattern) == values.shape[1]:
        letters = np.array(list(known.pattern))
        return np.stack([values[:, letters == colour].mean(axis=1) for colour in "RGB"], axis=1)
    return values if values.shape[1] == 3 else values.mean(axis=1, keepdims=True)


@dataclass(frozen=True)
class _Contrast:
    """The values that are black and white, and the curve between them."""

    low: float
    high: float
    curve: str

    @classmethod
    def of(cls, after: Floats, noise: float) -> "_Contrast":
        low, dim, usual, bright, high, top = np.quantile(_known(after), [0.001, 0.1, 0.5, 0.99, 0.999, 0.9999]).tolist()
        if top - usual > 12 * (knee := max(2 * (usual - dim), 3 * noise)) > 0:  # a few bright sources on a dark ground
            return cls(usual - knee, min(top, max(usual + 100 * knee, bright)), "asinh")
        return cls(low - noise, max(high + noise, np.nextafter(low - noise, np.inf)), "linear")

    def entry(self, line: Calibration, offset: float) -> dict[str, Any]:
        return {"low": self.low * line.scale + offset, "high": self.high * line.scale + offset, "curve": self.curve}


def _background(plane: Floats) -> tuple[Floats, Floats]:
    """A coarse grid of medians, and the plane less its interpolation."""
    rows, columns = (pairwise(np.linspace(0, side, _BACKGROUND_CELLS + 1).round().astype(int)) for side in plane.shape)
    cells = [np.median(_known(plane[slice(*down), slice(*across)])) for down, across in product(rows, columns)]
    grid = np.reshape(cells, (_BACKGROUND_CELLS, -1))
    # A star may fill a cell. Beyond the outer cells the slope goes on, or the borders would glow.
    grid = ndimage.median_filter(np.pad(grid, 1, "reflect", reflect_type="odd"), 3)[1:-1, 1:-1]
    wider = np.pad(grid, 1, "reflect", reflect_type="odd")
    places = np.meshgrid(
        *((np.arange(side) + 0.5) * count / side + 0.5 for side, count in zip(plane.shape, grid.shape, strict=True)),
        indexing="ij",
    )
    return wider, plane - ndimage.map_coordinates(wider, places, order=1)


def _contrasts(pair: Pair, view: View, after: Floats, noise: float, line: Calibration) -> dict[str, Any]:
    """How the channel is shown, with and without its background. Bright 8-bit pictures are shown as stored."""
    look, known = _Contrast.of(after, noise), _known(after)
    if pair.before.layout.dtype == np.uint8 and np.quantile(known, 0.999) > 100 and np.median(known) > 25:
        look = _Contrast(0, 255, "linear")
    if black := pair.before.image.description.black:  # a raw file's values are linear in the light
        look = _Contrast(min(black), max(float(np.quantile(known, 0.999)), min(black) + 1), "sqrt")
    if pair.before.image.description.inverted:
        look = _Contrast(look.high, look.low, "linear")
    entries = {"look": look.entry(line, line.offset), "background": None}
    if view.label.startswith("Whole") and min(after.shape[1:]) > _BACKGROUND_CELLS:
        grid, rest = _background(block_means(after.mean(axis=0), max(max(after.shape) // 512, 1)))
        # A gradient hides faint sources where it is far larger than all but the sources themselves.
        hides = (
            np.ptp(grid[1:-1, 1:-1]) > 30 * max(float(np.quantile(abs(_known(rest)), 0.9)), noise / 3)
            and look.high != 255
        )
        flat = _Contrast.of(rest, noise).entry(line, 0)
        entries["background"] = {
            "grid": (grid * line.scale + line.offset).tolist(),
            "look": flat,
            "subtracted": bool(hides),
        }
    return entries


def _middle(window: Window, values: Floats) -> Floats:
    return values[len(window.before) // 2]


def channel_entry(pair: Pair, channel: int, views: list[View], places: list[Place], noise: float) -> dict[str, Any]:
    """All that the script needs of a channel. `noise` is the typical sigma of what was removed."""
    known, first = pair.before.image.description, views[0].window
    line = known.calibration[channel % len(known.calibration)] if known.calibration else Calibration()
    errors, differences = Calibration(abs(line.scale)), Calibration(line.scale)
    after = _middle(first, _in_colours(first.after, known))
    step = noise / _STEPS or float(np.ptp(_known(after))) / 4096
    is_whole = pair.before.layout.dtype.kind != "f"
    stds = [view.window.std for view in views if view.window.std is not None]
    usual_std = float(np.median(_known(stds[0]))) if stds else 0.0

    def entry(view: View) -> dict[str, Any]:
        window, layers = view.window, {}
        layers["before"] = _packed(
            _in_colours(window.before, known), 1 if is_whole and view.stride == 1 else step, line
        )
        after_step = (
            float(np.ptp(_known(after))) / 4096
            if pair.has_own_grid
            else min(step, 1)
            if is_whole and noise < 64
            else step
        )
        layers["after"] = _packed(_in_colours(window.after, known), after_step, line)
        if window.expected is not None:
            layers["removed"] = _packed(_in_colours(window.removed, known), step, differences)
        if window.std is not None:
            layers["std"] = _packed(window.std.mean(axis=1, keepdims=True), usual_std / 32 or step / 32, errors)
        box = [edge * zoom for part, zoom in zip(view.box, pair.zoom, strict=True) for edge in (part.start, part.stop)]
        indices = [list(ats) for ats in view.indices.values()]
        return {"label": view.label, "box": box, "stride": view.stride, "indices": indices, "layers": layers}

    balance = np.array([np.mean(_known(colour)) for colour in after]) - np.mean(known.black or 0)
    is_raw = bool(known.pattern) and len(after) == 3 and balance.min() > 0
    return {
        "name": known.channels[channel]
        if len(known.channels) == pair.before.layout.size("C")
        else f"Channel {channel + 1}",
        "unit": line.unit,
        **_contrasts(pair, views[0], after, noise, line),
        "gains": (balance.mean() / balance).tolist() if is_raw else [1, 1, 1],
        "removedReach": 3 * noise * abs(line.scale),
        "stdReach": max((float(np.quantile(_known(std), 0.995)) for std in stds), default=0) * errors.scale,
        "stdMost": max((float(np.nanmax(std, initial=0)) for std in stds), default=0) * errors.scale,
        "views": list(map(entry, views)),
        "places": [
            asdict(place) | {"row": place.row * pair.zoom[0], "column": place.column * pair.zoom[1]} for place in places
        ],
    }
