"""Imports point one way, in the order of the table in docs/architecture.md."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PACKAGE = ROOT / "src" / "lanewise"


def layers():
    rows = re.findall(r"^\| (`.*?) \|", (ROOT / "docs" / "architecture.md").read_text(), re.M)
    ranks = {
        name: n for n, row in enumerate(rows) for name in re.findall(r"`(\w+)(?:/|\.py)`", row)
    }
    return ranks | {"_native": ranks["native"]}


def imported_layers(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                package, *rest = (prefix + alias.name).split(".")
                if package == "lanewise":
                    yield rest[0] if rest else "the whole package"


def test_a_folder_imports_only_from_those_above_it():
    ranks, wrong = layers(), []
    for path in PACKAGE.rglob("*.py"):
        own = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        if own not in ("__init__", "__main__", "_moved"):
            # What is not a layer is a name of the top-level package, and reaches far down.
            used = {name: ranks.get(name, ranks["compat"]) for name in imported_layers(path)}
            wrong += [
                f"{path.relative_to(PACKAGE)}: {name}" for name in used if used[name] > ranks[own]
            ]
    assert not wrong, wrong
