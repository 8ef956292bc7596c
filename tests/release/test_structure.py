"""The source stays easy to find one's way in. The layers are contracts in pyproject.toml."""

import ast
import graphlib
from collections import Counter
from functools import cache
from pathlib import Path

import grimp

SOURCE = Path(__file__).parents[2] / "src"
MOST_FILES, MOST_CLASS_LINES = 16, 400


@cache
def modules():
    paths = {path.relative_to(SOURCE).with_suffix(""): path for path in SOURCE.rglob("*.py")}
    return {
        ".".join(name.parts).removesuffix(".__init__"): ast.parse(path.read_text())
        for name, path in paths.items()
    }


def test_no_modules_import_each_other_in_a_circle():
    graph = grimp.build_graph("lanewise", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    for name in graph.find_modules_that_directly_import("lanewise"):
        # grimp does not see the extension, and counts it as the whole package.
        found = graph.get_import_details(importer=name, imported="lanewise")
        if all("_native" in each["line_contents"] for each in found):
            imports[name].remove("lanewise")
    assert set(graphlib.TopologicalSorter(imports).static_order()) == graph.modules


def test_no_folder_is_crowded():
    files = (path for path in SOURCE.rglob("*") if path.suffix in (".py", ".c", ".h"))
    counts = Counter(path.parent for path in files)
    assert not (crowded := {str(f): n for f, n in counts.items() if n > MOST_FILES}), crowded


def with_bases(module, name):
    """The definitions of the class that `module` knows by `name`, and of its bases of ours."""
    tree = modules().get(module)
    head, _, rest = name.partition(".")
    for node in tree.body if tree else ():
        if isinstance(node, ast.ClassDef) and node.name == name:
            bases = (ast.unparse(base).partition("[")[0] for base in node.bases)
            return {node}.union(*(with_bases(module, base) for base in bases if base != name))
        for alias in node.names if isinstance(node, ast.ImportFrom) else ():
            if (alias.asname or alias.name) == head:
                inner = (f"{node.module}.{alias.name}", rest) if rest else (node.module, alias.name)
                return with_bases(*inner)
    return set()


def test_no_class_is_too_long_with_its_bases():
    lines = {
        f"{module}.{node.name}": sum(
            each.end_lineno - each.lineno + 1 for each in with_bases(module, node.name)
        )
        for module, tree in modules().items()
        for node in tree.body
        if isinstance(node, ast.ClassDef)
    }
    assert not (long := {name: n for name, n in lines.items() if n > MOST_CLASS_LINES}), long
