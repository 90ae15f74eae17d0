"""Imports point one way, as docs/architecture.md draws them."""

import ast
from graphlib import TopologicalSorter

from support import ROOT

LAYERS = [
    {"__main__"},
    {"cli"},
    {"cluster", "report"},
    {"storage", "io"},
    {"workbench"},
    {"monitor"},
    {"timeseries"},
    {"seasonal"},
    {"validation"},
    {"models"},
    {"piecewise"},
    {"svr", "local"},
    {"calibration"},
    {"table"},
    {"_stats"},
    {"_runtime"},
]
LAZY = {"plot", "report"}  # The methods that may reach up, to draw.
SOURCE = ROOT / "src"
MODULES = {
    ".".join(path.relative_to(SOURCE).with_suffix("").parts).removesuffix(".__init__"): path
    for path in SOURCE.rglob("*.py")
}


def imported(node):
    if isinstance(node, ast.ImportFrom):
        for alias in node.names:
            name = f"{node.module}.{alias.name}"
            yield name if name in MODULES else node.module
    elif isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif not (isinstance(node, ast.FunctionDef) and node.name in LAZY):
        for child in ast.iter_child_nodes(node):
            yield from imported(child)


# The package's own __init__ only lists the public names, and loads each on first use.
GRAPH = {
    name: set(imported(ast.parse(path.read_text("utf-8")))) & set(MODULES) - {"nearfit"}
    for name, path in MODULES.items()
    if name != "nearfit"
}


def depth(module):
    part = module.split(".")[1]
    return next(i for i, layer in enumerate(LAYERS) if part in layer)


def test_no_module_imports_from_a_layer_above_it():
    assert [(a, b) for a, targets in GRAPH.items() for b in targets if depth(b) < depth(a)] == []


def test_there_is_no_import_circle():
    assert len(list(TopologicalSorter(GRAPH).static_order())) == len(GRAPH)


def test_one_module_holds_the_private_api_of_scikit_learn():
    users = [name for name, path in MODULES.items() if "sklearn.utils._" in path.read_text("utf-8")]
    assert users == ["nearfit.models.parameters"]
