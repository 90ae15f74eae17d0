"""The manual's examples run, each page in a folder of its own, and print what it shows."""

import pydoc
import re
from pathlib import Path

import pytest
from manual import EXAMPLE, PAGES, PICTURE, rendered

import nearfit

NUMBER = re.compile(r"-?[0-9]+(?:\.([0-9]*))?(?:e[-+][0-9]+)?")
DEMO = {"co2.png", "local-weights.png", "piecewise.png"}  # `nearfit demo` draws these.


def words(text):
    return NUMBER.sub(" # ", text).split()


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text("utf-8")], ids=lambda p: p.name
)
def test_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pages = page.read_text("utf-8"), rendered(page)
    for shown, printed in zip(*([e[3] for e in EXAMPLE.findall(p)] for p in pages), strict=True):
        assert words(printed) == words(shown), "Run tests/manual.py."
        for old, new in zip(NUMBER.finditer(shown), NUMBER.finditer(printed), strict=True):
            # Other machines round differently, which may tip a search.
            last_digit = 1.5 * 10.0 ** -len(old[1]) if old[1] else 0
            assert float(new[0]) == pytest.approx(float(old[0]), 0.05, last_digit), printed
    for name in {Path(picture).name for picture in PICTURE.findall(pages[0])} - DEMO:
        assert (tmp_path / name).exists()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\(([^)#]+)", page.read_text("utf-8")):
        assert (page.parent / target).exists(), target


@pytest.mark.parametrize("name", nearfit.__all__)
def test_help_is_readable(name):
    text = pydoc.render_doc(getattr(nearfit, name), renderer=pydoc.plaintext)
    assert "numpy._typing" not in text
    assert "Parameters\n" in text or "Attributes\n" in text
