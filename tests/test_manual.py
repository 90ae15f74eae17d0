"""The manual's examples run, in order, each page in a folder of its own."""

import pydoc
import re
import shlex

import matplotlib
import pytest
from support import ROOT

import nearfit
from nearfit.cli import run

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
matplotlib.use("agg")


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text("utf-8")], ids=lambda p: p.name
)
def test_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for language, code in re.findall(r"```(\w+)\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
        elif (
            language == "sh" and page.name != "README.md"
        ):  # Its commands name the reader's own files.
            for line in code.splitlines():
                assert run(shlex.split(line)[1:]) == 0, line


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\(([^)#]+)", page.read_text("utf-8")):
        assert (page.parent / target).exists(), target


@pytest.mark.parametrize("name", nearfit.__all__)
def test_help_is_readable(name):
    text = pydoc.render_doc(getattr(nearfit, name), renderer=pydoc.plaintext)
    assert "numpy._typing" not in text
    assert "Parameters\n" in text or "Attributes\n" in text
