"""Every example in the manual runs, its links lead somewhere, and the reference is current."""

import re
import runpy
import shlex
from pathlib import Path

import numpy as np
import pytest
from conftest import stars

import clearbayes as cb
from clearbayes.cli import main

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


@pytest.fixture
def desk(clean, rng, tmp_path, monkeypatch):
    """A folder with the files that the examples name."""
    monkeypatch.chdir(tmp_path)
    scene, sky = 255 * clean[::2, ::2], 100 + stars(96, [(20, 20), (25, 70), (48, 45), (72, 22), (70, 74)], 3, 2e4)
    files = {name: rng.normal(scene, 9).astype("u1") for name in ("photo.png", "scan.png", "small.png")}
    files |= {f"{folder}/{index}.tif": rng.normal(scene, 9) for folder in ("frames", "series") for index in range(3)}
    files |= {f"lights/{index}.fits": rng.normal(sky, 3) for index in range(3)}
    levels = {"bias": 5, "darks": 9, "flats": 900, "tiles": sky}
    files |= {f"{name}/{at}.fits": rng.normal(level, 1, sky.shape) for name, level in levels.items() for at in (0, 1)}
    files |= {"dark.fits": np.full_like(sky, 9), "flat.fits": np.ones_like(sky), "bead.tif": stars(7, [(3, 3)], 2, 1)}
    files |= {"cells.tif": rng.poisson([scene] * 2).astype("u2"), "video.tif": rng.normal([scene] * 4, 5)}
    files |= {"intensity.tif": rng.exponential(scene), "scratches.png": np.eye(32, dtype="u1")}
    files |= {f"dates/{index}.tif": rng.exponential(scene) for index in range(3)}
    for name, pixels in files.items():
        Path(name).parent.mkdir(exist_ok=True)
        cb.write(name, pixels)
    return {"cb": cb, "np": np, "clean": scene, "noisy": rng.normal(scene, 12), "frames": rng.normal([scene] * 5, 12)}


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "(?:python|sh)")], ids=lambda page: page.name)
def test_examples_run(page, desk):
    for example in blocks(page, "python"):
        exec(example, desk)
    assert all(np.isfinite(value.image).all() for value in desk.values() if isinstance(value, cb.Estimate))
    for line in "".join(blocks(page, "sh")).splitlines():
        program, *arguments = shlex.split(line, comments=True)
        assert program == "pip" or (program, main(arguments)) == ("clearbayes", 0), line


def test_links_lead_somewhere():
    links = [
        page.parent / link for page in PAGES for link in re.findall(r"\]\(([\w./-]+\.\w+)\)", page.read_text("utf-8"))
    ]
    assert set(PAGES[1:]) <= set(links)
    assert [link for link in links if not link.exists()] == []


def test_the_reference_is_current():
    built = runpy.run_path(ROOT / "docs" / "reference.py")["page"]()
    assert built == (ROOT / "docs" / "reference.md").read_text("utf-8"), "run python docs/reference.py"
