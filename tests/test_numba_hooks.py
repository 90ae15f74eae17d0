"""Numba's internals and the compile cache only save time: neither may change an answer."""

import ast
import os
import re
import shutil
import subprocess
import sys
from importlib.util import resolve_name
from pathlib import Path

import pytest

import nearfit
from nearfit._runtime import sources
from nearfit.cli import precompile

PACKAGE = Path(nearfit.__file__).parent
posix = pytest.mark.skipif(os.name != "posix", reason="needs a limit on the size of files")

# A kernel that inlines a vector helper from one module, which takes a constant from another.
TINY = {
    "__init__.py": "",
    "constants.py": "FACTOR = 2.0\n",
    "helpers.py": """
from nearfit._runtime import simd
from nearfit._runtime.jit import helper, inline
from nearfit.tiny import constants

@inline
def scaled(x):
    return simd.sqrt(simd.load(x, 0)) * constants.FACTOR

@helper
def largest(x):
    return simd.largest(scaled(x[1:]))
""",
    "kernels.py": """
from nearfit._runtime.jit import kernel
from nearfit.tiny.helpers import largest

@kernel
def answer(x):
    return largest(x)
""",
}
RUN = """
import numpy as np
from nearfit.tiny.kernels import answer
print(answer(np.ones(20)), "cached" if answer.stats.cache_hits else "compiled")
"""


class Install:
    """A copy of `_runtime` and the tiny kernel, with an empty cache."""

    def __init__(self, root):
        self.root = root
        self.tiny = root / "nearfit" / "tiny"
        ignored = shutil.ignore_patterns("__pycache__")
        shutil.copytree(PACKAGE / "_runtime", root / "nearfit" / "_runtime", ignore=ignored)
        (root / "nearfit" / "__init__.py").touch()
        self.tiny.mkdir()
        for name, text in TINY.items():
            (self.tiny / name).write_text(text)

    def run(self, before="", **environment):
        places = {"PYTHONPATH": str(self.root), "NUMBA_CACHE_DIR": ""}
        result = subprocess.run(
            [sys.executable, "-B", "-c", before + RUN],
            env=os.environ | places | environment,
            capture_output=True,
            text=True,
        )
        assert result.returncode == 0, result.stderr
        self.stderr = result.stderr
        return result.stdout.strip()

    def upgrade(self):
        (self.tiny / "constants.py").write_text("FACTOR = 3.0\n")


@pytest.fixture
def install(tmp_path):
    return Install(tmp_path)


def test_one_module_holds_the_private_api_of_numba():
    documented = r"from numba import (njit|types)\n|from numba\.extending import [a-z]"
    private = re.compile(
        r"\b(from|import) numba\b|\bnumba\.\w|\._cache\b|\b(_nrt|no_cfunc_wrapper|"
        r"no_cpython_wrapper|forceinline|pipeline_class|cgutils|targetctx|targetoptions)\b"
    )
    users = [
        path.relative_to(PACKAGE).as_posix()
        for path in PACKAGE.rglob("*.py")
        if private.search(re.sub(documented, "", path.read_text("utf-8")))
    ]
    assert users == ["_runtime/numba_hooks.py"]


def test_every_hook_works_on_the_installed_numba(install):
    # The fallbacks are silent, so this test is what tells that a new Numba has cost speed.
    report = """
import atexit
from nearfit._runtime.numba_hooks import cpu_features, lean_options
from nearfit.tiny.helpers import largest

assert cpu_features() and len(lean_options()) == 5
atexit.register(lambda: print(*(type(c.library).__name__ for c in largest.overloads.values())))
"""
    assert install.run(report).split() == ["2.0", "compiled", "HelperLibrary"]
    assert install.stderr.count("nearfit: compiling") == 1


def test_the_cache_lasts_until_an_inlined_constant_changes(install):
    assert install.run() == "2.0 compiled"
    (install.tiny / "unrelated.py").write_text("import nearfit._runtime.jit\n")
    assert (install.run(), install.stderr) == ("2.0 cached", "")
    install.upgrade()
    assert install.run() == "3.0 compiled"


def test_a_damaged_cache_is_compiled_again(install):
    install.run()
    (file,) = install.root.rglob("*.nbc")
    whole = file.read_bytes()
    for damaged in whole[:100], whole[:2000] + bytes(500) + whole[2500:]:
        file.write_bytes(damaged)
        assert install.run() == "2.0 compiled"
    assert install.run() == "2.0 cached"


@posix
def test_a_disk_that_fills_during_an_upgrade_leaves_no_stale_code(install):
    # There is room for a small file, such as an index, and none for machine code.
    full = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))"
    install.run()
    (file,) = (install.tiny / "__pycache__").iterdir()
    old = file.read_bytes()
    install.upgrade()
    assert install.run(full) == "3.0 compiled"
    assert (list(file.parent.iterdir()), file.read_bytes()) == ([file], old)
    assert install.run() == "3.0 compiled"


@posix
def test_a_full_disk_under_the_log_too(install):
    full = f"""
import io, resource, sys
log = open({str(install.root / "log")!r}, "wb", buffering=0)
sys.stderr = io.TextIOWrapper(log, write_through=True)
resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
"""
    assert install.run(full) == "2.0 compiled"


@posix
def test_a_read_only_install_caches_in_the_users_folder_or_nowhere(install):
    # A file in place of a folder stops even root from writing there.
    blocked = install.tiny / "__pycache__"
    blocked.touch()
    for home, results in (blocked, ["compiled"]), (install.root / "home", ["compiled", "cached"]):
        for expected in results:
            assert install.run(HOME=str(home), XDG_CACHE_HOME=str(home)) == f"2.0 {expected}"


# Each stands in for a later Numba, which itself still works.
CHANGES = {
    "no internals at all": """
import builtins, numba

real_import, real_njit = builtins.__import__, numba.njit

def documented_import(name, scope=None, *rest, **options):
    if name.startswith("numba.core") and (scope or {}).get("__name__", "").startswith("nearfit"):
        raise ImportError(name)
    return real_import(name, scope, *rest, **options)

def documented_njit(*, nogil=False, fastmath=False, error_model="python"):
    return real_njit(nogil=nogil, fastmath=fastmath, error_model=error_model)

builtins.__import__, numba.njit = documented_import, documented_njit
import nearfit._runtime.jit
numba.njit = real_njit
""",
    "no option to drop the runtime": """
from numba.core.registry import cpu_target
delattr(next(base for base in cpu_target.options.__mro__ if "_nrt" in vars(base)), "_nrt")
""",
    "the dispatcher keeps its cache elsewhere": """
from numba.core import caching, dispatcher
dispatcher.Dispatcher._cache = property(lambda self: caching.NullCache(), lambda self, cache: None)
""",
    "results are stored in another form": """
from numba.core import caching
del caching.CompileResultCacheImpl.rebuild
""",
    "libraries take another argument": """
from numba.core import codegen

class Library(codegen.JITCodeLibrary):
    def __init__(self, codegen, name, more): ...

codegen.JITCodeLibrary = Library
""",
    "callers link another module": """
from numba.core import codegen

real = codegen.CPUCodeLibrary._get_module_for_linking

def for_linking(self):
    self._shared_module = None
    return real(self)

codegen.CPUCodeLibrary._get_module_for_linking = for_linking
""",
    "events hold other data": """
from numba.core import event
event.Event.data = None
""",
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_numba_gives_right_and_fresh_answers(install, change):
    assert install.run(CHANGES[change]) == "2.0 compiled"
    if change == "no option to drop the runtime":  # Such code needs the runtime loaded first.
        assert install.run(CHANGES[change]) == "2.0 cached"
    install.upgrade()
    assert install.run(CHANGES[change]) == "3.0 compiled"


@pytest.mark.parametrize(
    "statement",
    [
        "from nearfit.a.b import X",
        "from nearfit.a import b",
        "from nearfit.a import c, b as d",
        "from nearfit.a import (  # Both (b too).\n    c,\n    b,\n)",
        "from nearfit.a \\\n    import b",
        "from nearfit.a.b import *",
        "from nearfit.exports import X",
        "import nearfit.a.b",
        "import os, nearfit.a.b as b",
        "import os; from . import b",
        "from .b import X",
        "from ..a import b",
        "from .. import exports",
        "try:\n    from nearfit.a.b import X\nexcept ImportError:\n    X = 0",
        "def f():\n    from nearfit.a import b",
    ],
)
def test_the_digest_follows_every_form_of_import(tmp_path, monkeypatch, statement):
    def digest(version, inlined, unrelated):
        package = tmp_path / version / "nearfit"
        files = {
            "a/kernels.py": statement,
            "a/b.py": f"X = {inlined}",
            "a/unrelated.py": f"X = {unrelated}",
            "exports/__init__.py": "from nearfit.a.b import X",
        }
        for name, text in files.items():
            (package / name).parent.mkdir(parents=True, exist_ok=True)
            (package / name).write_text(text + "\n")
        monkeypatch.setattr(sources, "_PACKAGE", package)
        return sources.source_digest(package / "a" / "kernels.py")

    assert digest("first", 1, 1) == digest("same", 1, 2) != digest("changed", 2, 1)


def test_the_digest_sees_every_import_that_python_parses_in_the_package():
    modules = {
        ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts): path
        for path in PACKAGE.rglob("*.py")
    }
    files = {name.removesuffix(".__init__"): path for name, path in modules.items()}
    for module, path in modules.items():
        names = set()
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                names |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                relative = "." * node.level + (node.module or "")
                base = resolve_name(relative, module.rpartition(".")[0])
                names |= {base, *(f"{base}.{alias.name}" for alias in node.names)}
        assert {files[name] for name in names & set(files)} <= sources.imported_files(path), module


def test_a_cache_is_cold_until_it_holds_todays_code(install):
    ask = """
from nearfit._runtime.numba_hooks import is_cold
from nearfit.tiny.kernels import answer
print(is_cold(answer))
"""
    seen = [install.run(ask).split()[0] for _ in range(2)]
    install.upgrade()
    assert [*seen, install.run(ask).split()[0]] == ["True", "False", "True"]


@pytest.mark.parametrize(("is_cold", "cores"), [(True, 2), (False, 2), (True, 1)])
def test_a_second_process_compiles_only_for_a_cold_cache(is_cold, cores, monkeypatch):
    started = []
    monkeypatch.setattr("nearfit._runtime.numba_hooks.is_cold", lambda _: is_cold)
    monkeypatch.setattr("nearfit._runtime.threads.thread_count", lambda: cores)
    monkeypatch.setattr("atexit.register", started.append)
    precompile.compile_ahead()
    statuses = [call() for call in started if call.__name__ == "wait"]
    assert statuses == [0] * (is_cold and cores > 1)
