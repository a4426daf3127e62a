"""The plug-in, driven in a real window. test_napari.py runs this file on a virtual screen."""

import threading
import time

import napari
import npe2
import numpy as np
import pytest
from conftest import rms, shapes
from qtpy.QtWidgets import QApplication
from scipy import ndimage

import clearbayes as cb


@pytest.fixture(scope="module")
def window():
    viewer = napari.Viewer()
    yield viewer, viewer.window.add_plugin_dock_widget("clearbayes", "Restore")[1]
    viewer.close()


@pytest.fixture
def viewer(window):
    window[0].layers.clear()
    return window[0]


@pytest.fixture
def panel(window):
    window[1].preset.value, window[1].task.value, window[1].sigma.value = "fast", "denoise", ""
    return window[1]


def press(panel, button):
    button.native.click()
    while not panel.run.enabled:
        QApplication.processEvents()
        time.sleep(0.01)


def test_denoising_adds_three_layers_and_shows_the_call(viewer, panel, rng):
    noisy = rng.normal([shapes()] * 2, 0.05)
    viewer.add_image(
        noisy, name="cells", scale=(1, 0.2, 0.2), units=("pixel", "um", "um"), axis_labels=("channel", "y", "x")
    )
    assert panel.axes.value == "CYX"
    press(panel, panel.run)
    result, removed, error = (viewer.layers[f"cells denoised{ending}"] for ending in ("", ", removed", ", error"))
    assert rms(result.data, shapes()) < 0.02 and 0.002 < error.data.mean() < 0.02 and "noise" in panel.notes.value
    np.testing.assert_allclose(result.data + removed.data, noisy)
    assert (tuple(result.scale), result.units) == ((1, 0.2, 0.2), viewer.layers["cells"].units)
    exec(panel.call.value, names := {"viewer": viewer})
    np.testing.assert_array_equal(names["estimate"].image, result.data)
    assert names["estimate"].description.spacing["X"] == cb.Spacing(0.2, "um")


def test_a_preview_covers_what_is_visible(viewer, panel, rng):
    layer = viewer.add_image(rng.normal([shapes(400)] * 12, 0.05), name="a", scale=(1, 2, 2), translate=(0, 5, 7))
    viewer.dims.set_current_step(0, 1)
    viewer.camera.center, viewer.camera.zoom = (0, 405, 207), 10 * viewer.camera.zoom
    viewer.screenshot(flash=False)  # drawing is what tells a layer which part is visible
    for _ in range(2):
        press(panel, panel.preview)
    preview = viewer.layers["a denoised (preview)"]
    top, left = ((preview.translate - layer.translate) / layer.scale)[1:].astype(int)
    planes, rows, columns = preview.data.shape
    assert (
        len(viewer.layers) == 4 and planes == 6 and top < 200 < top + rows < 260 and left < 100 < left + columns < 160
    )
    assert rms(preview.data[1], shapes(400)[top : top + rows, left : left + columns]) < 0.02


def test_the_other_tasks(viewer, panel, rng, photo):
    scene = photo[:96, :96]
    viewer.add_image(
        rng.normal([np.roll(scene, shift, 1) for shift in range(4)], 3),
        name="burst",
        affine=np.eye(4) + np.outer([0, 100, 200, 0], [0, 0, 0, 1]),
    )
    viewer.add_image(np.ones((3, 3)), name="box")
    viewer.add_image(blurred := rng.normal(ndimage.uniform_filter(scene, 3), 0.5), name="soft")
    for layer, task in ("burst", "stack"), ("burst", "align"), ("soft", "deconvolve"):
        panel.layer.value, panel.task.value, panel.psf.value = viewer.layers[layer], task, "box"
        press(panel, panel.run)
    assert rms(viewer.layers["burst stacked"].data[:, :90], scene[:, :90]) < 2
    np.testing.assert_allclose(viewer.layers["burst stacked"].data_to_world((0, 0)), (100, 200))
    assert rms(viewer.layers["burst aligned"].data[3, :, :90], scene[:, :90]) < 3.5
    assert rms(viewer.layers["soft deconvolved"].data, scene) < 0.6 * rms(blurred, scene)


def test_the_window_lives_while_a_task_runs_and_cancel_stops_it(viewer, panel, monkeypatch):
    stopped = threading.Event()

    def endless(image, **options):
        advance = cb.core.progress.counter(20)
        try:
            while True:
                advance()
                time.sleep(0.05)
        finally:
            stopped.set()

    monkeypatch.setattr(cb, "denoise", endless)
    viewer.add_image(shapes())
    panel.run.native.click()
    while not panel.progress.value:
        QApplication.processEvents()
    press(panel, panel.cancel)
    assert stopped.wait(10) and len(viewer.layers) == 1


def test_bad_settings_are_explained(viewer, panel):
    viewer.add_image(shapes())
    for field, text, cause in (panel.sigma, "-1", "sigma"), (panel.axes, "ZYX", "one letter per axis"):
        field.value = text
        press(panel, panel.run)
        assert cause in panel.notes.value and len(viewer.layers) == 1


def test_a_file_opens_with_its_scale(viewer, tmp_path):
    npe2.PluginManager.instance().discover()
    cb.write(
        tmp_path / "a.mrc",
        cb.Image(np.ones((3, 9, 9), "f4")).described(spacing=dict.fromkeys("ZYX", cb.Spacing(2, "Å"))),
    )
    [layer] = viewer.open(tmp_path / "a.mrc", plugin="clearbayes")
    assert (tuple(layer.scale), str(layer.units[0]), layer.axis_labels) == ((2, 2, 2), "angstrom", ("Z", "Y", "X"))
