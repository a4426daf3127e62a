"""Arrays and curves as pictures inside a page."""

import base64
import io
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from PIL import Image, ImageOps

from clearbayes.core.exif import with_orientation
from clearbayes.core.thinning import thinned
from clearbayes.core.types import Floats
from clearbayes.report.residual import Residual
from clearbayes.report.views import View

_MISSING = 255, 0, 200


def _address(save: Callable[..., Any], **options: Any) -> str:
    save(file := io.BytesIO(), format="png", **options)
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"


def _known(values: Floats) -> Floats:
    known = values[np.isfinite(values)]
    return thinned(known, 200_000) if known.size else np.zeros(1)


def _stretch(view: View, as_stored: bool) -> tuple[Callable[[Floats], Floats], str]:
    """One map to 0..1 for before and after, and its description."""
    low, dim, usual, high, top = np.quantile(_known(view.after), [0.001, 0.1, 0.5, 0.999, 0.9999]).tolist()
    if as_stored and high > 100 and usual > 25:
        return lambda x: x / 255, "from 0 to 255"
    noise = float(np.std(np.clip(removed := _known(view.before - view.expected), *np.quantile(removed, [0.01, 0.99]))))
    if top - usual > 12 * (knee := max(2 * (usual - dim), 3 * noise)) > 0:  # a few bright sources on a dark ground
        floor = usual - knee
        reach = np.arcsinh((top - floor) / (2 * knee))
        return lambda x: np.arcsinh((x - floor) / (2 * knee)) / reach, f"from {floor:.4g} to {top:.4g}, by asinh"
    low, high = low - noise, high + noise
    return lambda x: (x - low) / (high - low or 1), f"from {low:.4g} to {high:.4g}"


def _picture(shades: Floats, orientation: int, colours: str = "gray") -> str:
    """From 0..1, as (colours, rows, columns). Missing pixels are magenta."""
    missing = np.isnan(shades.sum(axis=0))
    if len(shades) == 3:
        pixels = (np.nan_to_num(shades).clip(0, 1) * 255 + 0.5).astype(np.uint8).transpose(1, 2, 0)
        picture = Image.fromarray(np.where(missing[..., None], np.array(_MISSING, np.uint8), pixels))
    else:
        picture = Image.fromarray(np.where(missing, 255, shades.mean(axis=0).clip(0, 1) * 254 + 0.5).astype(np.uint8))
        picture.putpalette([*colormaps[colours](np.linspace(0, 1, 255), bytes=True)[:, :3].ravel(), *_MISSING])
    picture.info["exif"] = with_orientation(orientation)
    return _address(ImageOps.exif_transpose(picture).save, compress_level=1)


def _trace(values: Floats, limits: tuple[float, float]) -> str:
    figure = Figure((12, 4), dpi=100)
    axes = figure.add_axes((0.06, 0.08, 0.93, 0.9))
    axes.plot(np.linspace(0, 1, values[0].size), values.reshape(len(values), -1).T, linewidth=0.7)
    axes.set(xlim=(0, 1), ylim=limits if limits[0] < limits[1] else None, xticks=[])
    return _address(figure.savefig)


@dataclass(frozen=True)
class Pictures:
    """A view's four pictures as data addresses, their ranges in words, and their width over their height."""

    before: str
    after: str
    removed: str
    std: str | None
    stretch: str
    removed_reach: float
    std_reach: float
    aspect: float

    @classmethod
    def of(cls, view: View, as_stored: bool, orientation: int) -> "Pictures":
        """8-bit pictures are shown `as_stored` unless they are dark; the EXIF `orientation` turns them upright."""
        removed, std = view.before - view.expected, view.std
        reach = float(np.quantile(abs(_known(removed)), 0.995))
        top = 0.0 if std is None else float(np.quantile(_known(std), 0.995))
        if min(view.after.shape[1:]) == 1:
            limits = tuple(np.quantile(np.append(_known(view.before), _known(view.after)), [0, 1]))
            traces = _trace(view.before, limits), _trace(view.after, limits), _trace(removed, (-2 * reach, 2 * reach))
            return cls(
                *traces, None if std is None else _trace(std, (0, 1.5 * top)), "on one scale", 2 * reach, 1.5 * top, 3
            )
        stretch, words = _stretch(view, as_stored)
        grey = removed.mean(axis=0, keepdims=True)
        reach = float(np.quantile(abs(_known(grey)), 0.995))
        rows, columns = view.after.shape[1:][:: -1 if orientation in (5, 6, 7, 8) else 1]
        return cls(
            _picture(stretch(view.before), orientation),
            _picture(stretch(view.after), orientation),
            _picture(grey / (2 * reach or 1) + 0.5, orientation),
            None if std is None else _picture(std.mean(axis=0, keepdims=True) / (top or 1), orientation, "viridis"),
            words,
            reach,
            top,
            columns / rows,
        )


def noise_chart(residual: Residual) -> str:
    """The noise's level against intensity, and its spectrum, for the law and for what was removed."""
    figure = Figure((10, 2.8), dpi=110)
    curve, spectrum = figure.subplots(1, 2, gridspec_kw={"left": 0.08, "right": 0.99, "bottom": 0.18, "top": 0.96})
    for axes, x, rows in ((curve, residual.levels, residual.sigmas), (spectrum, residual.frequencies, residual.powers)):
        axes.plot(x, rows[0], "o-", markersize=3, label="the noise law")
        axes.plot(x, rows[1], "s--", markersize=3, label="what was removed")
        axes.set_ylim(0, 1.25 * rows.max())
    curve.set(xlabel="Intensity", ylabel="Sigma")
    spectrum.set(xlabel="Cycles per pixel", ylabel="Relative power")
    curve.legend(frameon=False)
    return _address(figure.savefig)
