"""What the modules that we make are filled from."""

from __future__ import annotations

import importlib
from typing import Any

Members = dict[str, Any]


def members_of(module: object, names: str) -> Members:
    return {name: getattr(module, name) for name in names.split()}


def public_members(module_name: str) -> Members:
    found = vars(importlib.import_module(module_name))
    return {name: found[name] for name in found if not name.startswith("_")}


def submodules(package: str, names: str) -> Members:
    return {name: importlib.import_module(f"{package}.{name}") for name in names.split()}
