"""The source files that a kernel may inline helpers and constants from."""

import hashlib
import re
from functools import cache
from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
# Parsing each file would slow every start. A false match, in a string, costs only a recompile.
_COMMENT_OR_CONTINUATION = re.compile(r"#.*|\\\r?\n")
_IMPORT = re.compile(r"(?:from\s+(\.*)\s*([\w.]*)\s+)?import\b\s*(\([^)]*\)|[^;\n]*)")


@cache
def _read(path: Path) -> bytes:
    # Once a process: after an upgrade, the old code still runs, and must keep its old digest.
    return path.read_bytes()


@cache
def imported_files(path: Path) -> frozenset[Path]:
    """Return the files of this package that a file imports, anywhere and in any form."""
    text = _COMMENT_OR_CONTINUATION.sub(" ", _read(path).decode(errors="replace"))
    files: set[Path] = set()
    for dots, module, names in _IMPORT.findall(text):
        root = path.parents[len(dots) - 1] if dots else _PACKAGE.parent
        for name in "", *re.findall(r"[\w.]+", names):  # Each name may be a module itself.
            parts = f"{module}.{name}".replace(".", " ").split()
            if dots or parts[:1] == [_PACKAGE.name]:
                stem = root.joinpath(*parts)
                files |= {stem.with_suffix(".py"), stem / "__init__.py"}
    return frozenset(file for file in files if file.is_file())


@cache
def source_digest(path: Path) -> bytes:
    """Return a hash of a file and of all that it imports from this package, at any remove."""
    files = {path}
    unread = [path]
    while unread:
        new = imported_files(unread.pop()) - files
        files |= new
        unread += new
    return hashlib.sha256(b"\0".join(map(_read, sorted(files)))).digest()
