"""Filling in the page."""

from importlib.resources import files
from os import PathLike
from pathlib import Path

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from clearbayes.core.description import TOP_DOWN
from clearbayes.core.errors import InputError
from clearbayes.core.writing import replacing
from clearbayes.report.pictures import Pictures, noise_chart
from clearbayes.report.residual import examine
from clearbayes.report.result import Result
from clearbayes.report.views import views_of

_MOST_FRAMES = 1000
_TEMPLATES = Environment(loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined)


def render(estimate: Result, *, title: str = "clearbayes report", command: str | None = None) -> str:
    """The page that `write_report` writes."""
    if getattr(estimate, "origin", None) is None:
        raise InputError("a report needs the Estimate that a task returned.")
    observed, sections = estimate.origin.observed, []
    for view in views_of(estimate):
        residual = None if view.thinned else examine(view)
        pictures = Pictures.of(view, observed.data.dtype == np.uint8, observed.description.orientation or TOP_DOWN)
        sections.append((view, pictures, residual, residual and noise_chart(residual)))
    frames = getattr(estimate.details, "frames", ())
    return _TEMPLATES.get_template("page.html").render(
        title=title,
        command=command or estimate.origin.call,
        estimate=estimate,
        observed=observed.data,
        notes=[note for note in estimate.notes if note != f"found {estimate.noise}"],
        sections=sections,
        frames=frames[:_MOST_FRAMES],
        unlisted=len(frames[_MOST_FRAMES:]),
        **{kind: files(__package__).joinpath(f"page.{kind}").read_text("utf-8") for kind in ("css", "js")},
    )


def write_report(
    path: str | PathLike[str], estimate: Result, *, title: str = "clearbayes report", command: str | None = None
) -> None:
    """Write one HTML page, under 10 MB, that works offline.

    It shows before and after, what was removed and whether that looks like the noise, the error map
    if the estimate has one, and for a stack what became of each frame.

    Parameters
    ----------
    path : path
        Replaced if it exists.
    estimate : Estimate
        From any task.
    title, command : str
        The heading, and what repeats the run; by default the Python call.
    """
    page = render(estimate, title=title, command=command)
    with replacing(Path(path)) as temporary:
        temporary.write_text(page, "utf-8", errors="backslashreplace")
