"""The panel that runs a task on a layer."""

import threading
from dataclasses import dataclass, field, replace
from typing import Any

import napari
import numpy as np
from magicgui import widgets
from napari.qt.threading import create_worker
from qtpy.QtCore import QTimer

import clearbayes as cb
from clearbayes.core.errors import cause_of
from clearbayes.viewer import layers

_DONE = {"denoise": "denoised", "deconvolve": "deconvolved", "stack": "stacked", "align": "aligned"}
_PREVIEW = "preview"
_IN_MEMORY = 100_000_000  # samples; the result for a larger lazy layer stays lazy, and is computed as it is shown


class _Cancelled(Exception):
    """Ends a task between two of its steps."""


@dataclass
class _Job:
    """One call of a task, which runs on another thread. `share` is how far it has come."""

    task: str
    image: cb.Image
    options: dict[str, Any]
    share: float = 0.0
    cancelled: threading.Event = field(default_factory=threading.Event)

    def _advance(self, share: float) -> None:
        if self.cancelled.is_set():
            raise _Cancelled
        self.share = share

    def __call__(self) -> cb.Estimate | str:
        try:
            image = self.image
            if np.prod(image.data.shape) <= _IN_MEMORY:
                image = replace(image, data=np.asanyarray(image.data))
            with cb.on_progress(self._advance):
                return getattr(cb, self.task)(image, **self.options)
        except Exception as error:  # napari's worker would swallow some kinds, and leave the panel waiting
            return f"{cause_of(error)}."


class Restore(widgets.Container):
    """Denoise, deconvolve, stack or align a layer."""

    def __init__(self, viewer: napari.Viewer) -> None:
        self._viewer: Any = viewer
        self._job: _Job | None = None
        image_layer: dict[str, Any] = {"annotation": napari.layers.Image}
        self.layer: Any = widgets.create_widget(name="layer", **image_layer)
        self.task = widgets.ComboBox(name="task", choices=list(_DONE))
        self.axes = widgets.LineEdit(name="axes", tooltip="One letter per axis: T time, Z depth, C channels, Y, X.")
        self.psf = widgets.LineEdit(
            name="psf", label="PSF", tooltip="A layer's name, stars, gaussian:SIGMA, or empty to have it found."
        )
        self.sigma = widgets.LineEdit(name="sigma", tooltip="Of Gaussian noise. Leave it empty to estimate the noise.")
        self.amount = widgets.FloatSlider(name="amount", value=1, min=0, max=1, step=0.05)
        self.preset = widgets.ComboBox(name="preset", choices=["fast", "balanced", "best"], value="balanced")
        self.uncertainty = widgets.CheckBox(name="uncertainty", text="error map", value=True)
        self.preview, self.run, self.cancel = (widgets.PushButton(text=text) for text in ("Preview", "Run", "Cancel"))
        self.progress = widgets.ProgressBar(name="progress", max=100)
        self.notes, self.call = widgets.TextEdit(name="notes"), widgets.TextEdit(name="call", label="Python")
        self.notes.read_only = self.call.read_only = True
        buttons = widgets.Container(widgets=[self.preview, self.run, self.cancel], layout="horizontal", labels=False)
        settings = self.layer, self.task, self.axes, self.psf, self.sigma, self.amount, self.preset, self.uncertainty
        super().__init__(widgets=[*settings, buttons, self.progress, self.notes, self.call])
        self._timer = QTimer(self.native, interval=100)
        self._timer.timeout.connect(self._show_progress)
        self.layer.changed.connect(self._take_axes)
        self.task.changed.connect(self._show_settings)
        self.preview.clicked.connect(lambda: self._start(is_preview=True))
        self.run.clicked.connect(lambda: self._start(is_preview=False))
        self.cancel.clicked.connect(self._cancel)
        self._take_axes()
        self._show_settings()
        self._set_job(None)

    def _take_axes(self) -> None:
        self.axes.value = "" if self.layer.value is None else layers.axes_of(self.layer.value)

    def _show_settings(self) -> None:
        task = self.task.value
        self.psf.visible, self.amount.visible = task == "deconvolve", task == "denoise"
        self.sigma.visible = self.preset.visible = self.uncertainty.visible = task != "align"

    def _set_job(self, job: _Job | None) -> None:
        self._job, self.progress.value = job, 0
        self.preview.enabled = self.run.enabled = job is None
        self.cancel.enabled = job is not None
        self._timer.stop() if job is None else self._timer.start()

    def _show_progress(self) -> None:
        self.progress.value = round(100 * self._job.share) if self._job else 0

    def _options(self) -> tuple[dict[str, Any], list[str]]:
        """The task's keywords, and the same as Python."""
        task, options = self.task.value, dict[str, Any]()
        if task != "align":
            options = {"preset": self.preset.value, "uncertainty": self.uncertainty.value}
        if task != "align" and (sigma := self.sigma.value.strip()):
            try:
                options["noise"] = float(sigma)
            except ValueError as error:
                raise cb.InputError(f"sigma is {sigma!r}; give a number, or leave it empty.") from error
        if task == "denoise" and self.amount.value < 1:
            options["amount"] = round(self.amount.value, 2)
        words = [f"{name}={value!r}" for name, value in options.items()]
        if task == "deconvolve" and (psf := self.psf.value.strip()):
            is_layer = psf in self._viewer.layers
            options["psf"] = (
                layers.image_of(found := self._viewer.layers[psf], layers.axes_of(found)) if is_layer else psf
            )
            words.insert(
                0, f"psf=image_of(viewer.layers[{psf!r}], {options['psf'].axes!r})" if is_layer else f"psf={psf!r}"
            )
        return options, words

    def _start(self, *, is_preview: bool) -> None:
        layer, task, axes = self.layer.value, self.task.value, self.axes.value.strip().upper()
        try:
            if layer is None:
                raise cb.InputError("there is no image layer; open an image first.")
            part = (
                layers.visible_part(layer, self._viewer, axes, all_frames=task in ("stack", "align"))
                if is_preview
                else None
            )
            image, (options, words) = layers.image_of(layer, axes, part), self._options()
        except cb.InputError as error:
            self.notes.value = str(error)
            return
        self.call.value = (
            "import clearbayes as cb\nfrom clearbayes.viewer.layers import image_of\n"
            f"image = image_of(viewer.layers[{layer.name!r}], {axes!r})\n"
            f"estimate = cb.{task}({', '.join(['image', *words])})"
        )
        self.notes.value = ""
        self._set_job(job := _Job(task, image, options))
        worker = create_worker(job.__call__)
        worker.returned.connect(lambda outcome: self._finish(job, outcome, layer, part))
        worker.start()

    def _cancel(self) -> None:
        if self._job:
            self._job.cancelled.set()
        self._set_job(None)
        self.notes.value = "Cancelled."

    def _finish(self, job: _Job, outcome: cb.Estimate | str, layer: Any, part: Any) -> None:
        if job is not self._job:
            return
        self._set_job(None)
        if isinstance(outcome, str):
            self.notes.value = outcome
            return
        self.notes.value = "\n".join(outcome.notes)
        for earlier in [each for each in self._viewer.layers if each.metadata.get(_PREVIEW) and each is not layer]:
            self._viewer.layers.remove(earlier)
        name = f"{layer.name} {_DONE[job.task]}{f' ({_PREVIEW})' * (part is not None)}"
        for data, options, _ in layers.results(outcome, job.image, layer, part, name):
            self._viewer.add_image(data, **options).metadata[_PREVIEW] = part is not None
