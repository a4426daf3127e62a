"""Every Python example in the manual runs."""

import re
from pathlib import Path

import numpy as np
import pytest

import clearbayes as cb

ROOT = Path(__file__).parent.parent
PAGES = [
    page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if "```python" in page.read_text("utf-8")
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, clean, rng, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    clean = 255 * clean[::2, ::2]
    names = {
        "cb": cb,
        "np": np,
        "clean": clean,
        "noisy": rng.normal(clean, 12),
        "frames": rng.normal(clean, 12, (5, 32, 32)),
    }
    for example in re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
        exec(example, names)
    assert all(np.isfinite(value.image).all() for value in names.values() if isinstance(value, cb.Estimate))
