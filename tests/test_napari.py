"""The napari plug-in. Qt needs a screen and a process of its own, so its tests are in in_napari.py."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.skipif(not shutil.which("xvfb-run"), reason="there is no xvfb-run on PATH to give napari a screen")
def test_the_plug_in_in_a_real_window(tmp_path):
    tests = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", Path(__file__).with_name("in_napari.py")]
    settings = {"NAPARI_CONFIG": str(tmp_path / "settings.yaml"), "XDG_CACHE_HOME": str(tmp_path)}
    command = ["xvfb-run", "--auto-servernum", "--server-args=-screen 0 1400x900x24", *tests]
    run = subprocess.run(command, capture_output=True, text=True, env=os.environ | settings, timeout=600, check=False)
    assert run.returncode == 0 and " passed" in run.stdout, run.stdout + run.stderr
