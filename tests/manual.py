"""Run the manual's examples. As a script, it writes their output and pictures into the manual."""

import re
import shlex
import shutil
import sys
from contextlib import chdir, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

import matplotlib

from nearfit.cli import run

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"(```(python|sh)\n(.*?)```\n)(?:\n```text\n(.*?)```\n)?", re.DOTALL)
PICTURE = re.compile(r"\]\((images/[^)]+)\)")
matplotlib.use("agg")


def rendered(page):
    """Run a page's examples in the current folder; return it with what each printed below it."""
    names = {}

    def with_output(example):
        block, language, code, shown = example.groups()
        with TemporaryFile("w+", encoding="utf-8") as printed, redirect_stdout(printed):
            if language == "python":
                exec(compile(code, page.name, "exec"), names)
            elif page.name != "README.md":  # Its commands name the reader's own files.
                for line in code.splitlines():
                    assert run(shlex.split(line)[1:]) == 0, line
            printed.seek(0)
            lines = [line.rstrip() + "\n" for line in printed]
        is_shown = lines and (language == "python" or shown is not None)
        return f"{block}\n```text\n{''.join(lines)}```\n" if is_shown else block

    return EXAMPLE.sub(with_output, page.read_text("utf-8"))


if __name__ == "__main__":
    for page in [Path(name).resolve() for name in sys.argv[1:]] or PAGES:
        with TemporaryDirectory() as folder, chdir(folder):
            page.write_text(text := rendered(page), "utf-8")
            for picture in map(Path, PICTURE.findall(text)):
                if Path(picture.name).exists():
                    shutil.copy(picture.name, page.parent / picture)
