"""Answers imports of `numba.cuda` and `numba_dpex` with lanewise's modules."""

from __future__ import annotations

import importlib
import importlib.util
import sys
from collections.abc import Callable
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_REPLACED = ("numba.cuda", "numba_dpex")
# Modules that lanewise has under another name.
_ALIASES = {
    "numba.cuda": "lanewise.cuda",
    **{f"numba.cuda.{name}": f"lanewise.cuda.{name}" for name in ("cg", "libdevice", "random")},
}


def _is_within(name: str, packages: tuple[str, ...]) -> bool:
    return any(name == package or name.startswith(f"{package}.") for package in packages)


class _Importer(MetaPathFinder, Loader):
    def __init__(self, has_numba: bool) -> None:
        self._has_numba = has_numba
        self._packages = _REPLACED if has_numba else ("numba", *_REPLACED)

    def _maker(self, name: str) -> Callable[[], dict[str, Any]] | None:
        from lanewise.compat.modules import MODULES

        return MODULES.get(name)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if not _is_within(name, self._packages):
            return None
        if name in _ALIASES or self._maker(name):
            return ModuleSpec(name, self, origin="lanewise.compat", is_package=True)
        # Returning None would let Python load a file of lanewise's a second time, under this name.
        remedy = "" if _is_within(name, _REPLACED) else "; install numba for it"
        raise ModuleNotFoundError(f"lanewise does not provide {name}{remedy}", name=name)

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        if name in _ALIASES:
            sys.modules[name] = importlib.import_module(_ALIASES[name])
        elif maker := self._maker(name):
            vars(module).update(maker())


def install() -> None:
    """From now on, importing `numba.cuda` or `numba_dpex` gives lanewise.

    The rest of Numba stays real; if it is not installed, a small stand-in has its types and
    decorators. Call this first: a module that has imported Numba's own `cuda` keeps it.
    """
    if is_installed():
        return
    has_numba = importlib.util.find_spec("numba") is not None
    for name in [name for name in sys.modules if _is_within(name, _REPLACED)]:
        del sys.modules[name]
    sys.meta_path.insert(0, _Importer(has_numba))
    if sys.modules.get("numba"):
        importlib.import_module("numba.cuda")  # This rebinds the attribute of `numba`.


def is_installed() -> bool:
    return any(isinstance(finder, _Importer) for finder in sys.meta_path)
