"""Answers imports of `numba.cuda` and `numba_dpex` with lanewise's modules.

`stand_ins/startup/sitecustomize.py` runs this file before a program starts, so it imports nothing
of ours and nothing slow.
"""

from __future__ import annotations

import importlib
import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

_REPLACED = ("numba.cuda", "numba_dpex")

# Each name gives one of our modules, or a function of ours that gives the module's members.
_MODULES = {
    "numba.cuda": "lanewise.cuda",
    **{
        f"numba.cuda.{name}": f"lanewise.cuda.{name}"
        for name in "bf16 cg fp16 libdevice random".split()
    },
    **{
        f"numba.cuda.{name}": f"lanewise.compat.numba_cuda:{name.rpartition('.')[2]}"
        for name in (
            "args core dispatcher errors extending kernels kernels.transpose misc.special testing "
            "types vectorizers"
        ).split()
    },
    **{
        f"numba.cuda.{name}": "lanewise.compat.numba_cuda:api"
        for name in "api cache_hints compiler intrinsics kernels.reduction np.ufunc stubs".split()
    },
    **{f"numba.cuda.{name}": "lanewise.compat.numba_cuda:package" for name in ("misc", "np")},
    **{f"numba.cuda.core.{name}": f"numba.core.{name}" for name in ("config", "errors")},
    "numba.cuda.np.numpy_support": "numba.np.numpy_support",
    "numba.cuda.cudadrv": "lanewise.compat.cudadrv:top",
    **{
        f"numba.cuda.cudadrv.{name}": f"lanewise.compat.cudadrv:{name}"
        for name in "devicearray devices driver enums error nvvm runtime".split()
    },
    **dict.fromkeys(("numba_dpex", "numba_dpex.experimental"), "lanewise.compat.numba_dpex:top"),
    **dict.fromkeys(
        ("numba_dpex.config", "numba_dpex.core.config"), "lanewise.compat.numba_dpex:config"
    ),
    "numba_dpex.types": "lanewise.compat.numba_dpex:types",
    **dict.fromkeys(
        ("numba_dpex.core.kernel_interface", "numba_dpex.core.kernel_interface.indexers"),
        "lanewise.compat.numba_dpex:indexers",
    ),
    "numba_dpex.kernel_api": "lanewise.sycl",
    "numba_dpex.core.exceptions": "lanewise.compat.numba_dpex:exceptions",
    **{
        f"numba_dpex.core{name}": "lanewise.compat.numba_dpex:types"
        for name in ("", ".types", ".types.kernel_api", ".types.kernel_api.index_space_ids")
    },
}
_WITHOUT_NUMBA = {
    "numba": "lanewise.compat.without_numba:top",
    **{
        f"numba{package}.{name}": f"lanewise.compat.without_numba:{name}"
        for package in ("", ".core")
        for name in ("config", "errors", "extending", "types")
    },
    "numba.core": "lanewise.compat.without_numba:core",
}


def _is_within(name: str, packages: tuple[str, ...]) -> bool:
    return any(name == package or name.startswith(f"{package}.") for package in packages)


class _Importer:
    """A finder and a loader."""

    is_lanewise = True  # A process may hold two copies of this class.

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if not _is_within(name, ("numba", "numba_dpex")):
            return None
        if not _is_within(name, _REPLACED) and self._has_numba():
            return None
        if name in _MODULES or name in _WITHOUT_NUMBA:
            return ModuleSpec(name, self, origin="lanewise.compat", is_package=True)  # type: ignore[arg-type]
        # Returning None would let Python load a file of lanewise's a second time, under this name.
        remedy = "" if _is_within(name, _REPLACED) else "; install numba for it"
        raise ModuleNotFoundError(f"lanewise does not provide {name}{remedy}", name=name)

    def _has_numba(self) -> bool:
        if loaded := sys.modules.get("numba"):
            return getattr(loaded, "__loader__", None) is not self
        others = (finder for finder in sys.meta_path if finder is not self)
        specs = (finder.find_spec("numba", None) for finder in others)
        return any(spec and spec.origin for spec in specs)

    def create_module(self, spec: ModuleSpec) -> None:
        """Python's usual empty module will do."""

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        source, _, maker = (_MODULES | _WITHOUT_NUMBA)[name].partition(":")
        ours = importlib.import_module(source)
        if maker:
            vars(module).update(getattr(ours, maker)())
        else:
            sys.modules[name] = ours
        if name == "numba.cuda":
            vars(ours).update(importlib.import_module("lanewise.compat.numba_cuda").extras())


def install() -> None:
    """From now on, importing `numba.cuda` or `numba_dpex` gives lanewise.

    The rest of Numba stays real; if it is not installed, a small stand-in has its types and
    decorators. Call this first: a module that has imported Numba's own `cuda` keeps it.
    """
    if any(hasattr(finder, "is_lanewise") for finder in sys.meta_path):
        return
    for name in [name for name in sys.modules if _is_within(name, _REPLACED)]:
        del sys.modules[name]
    sys.meta_path.insert(0, _Importer())
    if sys.modules.get("numba"):
        importlib.import_module("numba.cuda")  # This rebinds the attribute of `numba`.
