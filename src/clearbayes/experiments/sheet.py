"""Where an experiment puts its pictures, plots and numbers."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from clearbayes.core.writing import replacing
from clearbayes.estimators.risk import psnr


class Sheet:
    """Panels in rows, and tables of numbers."""

    def __init__(self) -> None:
        self.numbers: dict[str, dict[str, float]] = {}
        self._rows: list[list[tuple[str, Callable[[Any], Any]]]] = []
        self._heading = ""

    def row(self, heading: str) -> None:
        """Start a row of panels, and a table of this name."""
        self._rows.append([])
        self._heading = heading

    def note(self, name: str, value: Any) -> None:
        """Add a number to the row's table."""
        self.numbers.setdefault(self._heading, {})[name] = float(f"{float(value):.5g}")

    def show(self, title: str, image: Any, clean: Any = None, limits: tuple[Any, Any] = (0, 255)) -> None:
        """Add a picture; with `clean`, also its PSNR."""
        if clean is not None:
            self.note(f"{title}, dB", score := psnr(image, clean))
            title = f"{title}: {score:.2f} dB"

        def paint(axes: Any) -> None:
            axes.imshow(np.asarray(image), "gray", vmin=limits[0], vmax=limits[1])
            axes.set(xticks=[], yticks=[])

        self.draw(title, paint)

    def plot(self, title: str, x: Any, curves: dict[str, Any], **settings: Any) -> None:
        """Add named curves; `settings` are those of Matplotlib's ``Axes.set``."""

        def paint(axes: Any) -> None:
            for name, y in curves.items():
                axes.plot(x, y, label=name, linewidth=1)
            axes.set(**settings)
            if len(curves) > 1:
                axes.legend(fontsize=6)

        self.draw(title, paint)

    def draw(self, title: str, paint: Callable[[Any], Any]) -> None:
        """Add any panel, which ``paint(axes)`` draws."""
        self._rows[-1].append((title, paint))

    def lines(self) -> Iterator[str]:
        """The numbers, for people."""
        for heading, table in self.numbers.items():
            yield heading
            yield from (f"  {name:44}{value:.4g}" for name, value in table.items())

    def save(self, stem: Path) -> None:
        """Write the figure as PNG and the numbers as JSON."""
        rows = [row for row in self._rows if row]
        width = max(map(len, rows))
        figure = Figure((2.9 * width, 2.9 * len(rows)), dpi=100)
        margins = {
            "left": 0.17 / width,
            "right": 1 - 0.04 / width,
            "bottom": 0.16 / len(rows),
            "top": 1 - 0.1 / len(rows),
        }
        grid = figure.add_gridspec(len(rows), width, wspace=0.2, hspace=0.32, **margins)
        for down, row in enumerate(rows):
            for across, (title, paint) in enumerate(row):
                paint(axes := figure.add_subplot(grid[down, across]))
                axes.set_title(title, fontsize=9)
                axes.tick_params(labelsize=7)
        with replacing(stem.with_suffix(".png")) as temporary:
            figure.savefig(temporary)
        with replacing(stem.with_suffix(".json")) as temporary:
            temporary.write_text(json.dumps(self.numbers, indent=2) + "\n", "utf-8")
