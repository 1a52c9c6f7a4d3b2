"""The source stays easy to find one's way in."""

import ast
import re
from collections import Counter
from graphlib import TopologicalSorter

from tests.support.shared import ROOT

FILES = {
    ".".join(path.relative_to(ROOT / top).with_suffix("").parts).removesuffix(".__init__"): path
    for top, package in (("", "pplm"), ("api", "pplm_api"), ("workers", "pplm_workers"))
    for path in (ROOT / top / package).rglob("*.py")
}


def named_by(module):
    """What it imports anywhere, or names in a string such as "pplm.cli.serve:api", or "serve:api" in its package."""
    for node in ast.walk(ast.parse(FILES[module].read_text())):
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            for each in node.names:
                yield inner if (inner := f"{node.module}.{each.name}") in FILES else node.module
        elif isinstance(node, ast.Constant) and re.fullmatch(r"\w+[.:][\w.:]+", str(node.value)):
            name = str(node.value).partition(":")[0]
            yield from (name, f"{module}.{name}")


def test_no_import_runs_in_a_circle():
    graph = {module: set(named_by(module)) & FILES.keys() - {module} for module in FILES}
    assert "pplm.library.generation" in graph["pplm"] and "pplm.cli.serve" in graph["pplm.cli"]
    TopologicalSorter(graph).prepare()


def test_no_folder_is_a_heap():
    sizes = Counter(path.parent for path in FILES.values() if path.name != "__init__.py")
    assert not {folder for folder, size in sizes.items() if size > 15}
