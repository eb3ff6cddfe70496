"""Imports run one way, and the packages that own a job are the only ones that do it."""

import ast
from importlib.util import resolve_name

import pytest
from support.images import ROOT

PACKAGE = ROOT / "datasette_colorhist"
LAYERS = [
    "errors",
    "time_limit",
    "options",
    "color",
    "imaging",
    "descriptors",
    "store",
    "semantic",
    "indexes",
    "duplicates",
    "search",
    "aggregates",
    "explain",
    "ingest",
    "evaluate",
    "sql",
    "api",
    "compat",
    "cli",
    "web",
]
# These stand above every layer.
ENTRY_POINTS = {"__init__.py", "hooks.py", "sqlite_utils_plugin.py"}
MODULES = sorted({p.relative_to(PACKAGE).as_posix() for p in PACKAGE.rglob("*.py")} - ENTRY_POINTS)


def imports(module):
    package = ".".join([PACKAGE.name, *module.split("/")[:-1]])
    for node in ast.walk(ast.parse((PACKAGE / module).read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{base}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("module", MODULES)
def test_imports(module):
    layer = module.partition("/")[0].removesuffix(".py")
    for name in imports(module):
        top, _, rest = name.partition(".")
        if top == PACKAGE.name:
            assert LAYERS.index(rest.partition(".")[0]) <= LAYERS.index(layer), name
        # Other packages use only the entry point of `duplicates`, and none of its modules.
        assert (
            not rest.startswith("duplicates.") or rest.count(".") == 1 or layer == "duplicates"
        ), name
        assert top != "datasette" or layer in ("compat", "web"), name
        assert name != "PIL.Image" or layer == "imaging", name
