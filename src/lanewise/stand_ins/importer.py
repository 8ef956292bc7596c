"""Answers imports of the libraries that have a stand-in, and questions about their versions.

`startup/sitecustomize.py` runs this file before a program starts, so it imports nothing of ours
and nothing slow.

A stand-in lists its modules in `MODULES`, in the `modules.py` of its folder. Each name there gives
a module of ours, whose public members are copied, or `module:function`, where the function returns
the members. A member `__getattr__` is asked for other names first. PyTorch stays real: once it has
loaded, it is given a "cuda" device.
"""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Callable, Iterator
from importlib.machinery import ModuleSpec
from types import ModuleType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.metadata import Distribution, DistributionFinder
    from typing import Any

TITLES = {"cupy": "CuPy", "torch": 'PyTorch\'s "cuda"', "dpnp": "dpnp"}
# The releases that the stand-ins follow.
VERSIONS = {"cupy": "14.2.0", "dpnp": "0.15.0", "dpctl": "0.17.0"}
CHOSEN, ANNOUNCED = "LANEWISE_STAND_INS", "LANEWISE_STAND_INS_ANNOUNCED"
_STAND_IN_OF = {
    **dict.fromkeys(("cupy", "cupyx", "cupy_backends"), "cupy"),
    **dict.fromkeys(("dpnp", "dpctl"), "dpnp"),
}
_WHEELS = {"cupy_cuda12x": "cupy"}  # CuPy's wheels are named after a release of CUDA.


def lacks(name: str) -> str:
    """What to say of a full name, such as `cupy.cuda.nccl`, that a stand-in does not have."""
    package = name.partition(".")[0]
    title = TITLES[_STAND_IN_OF.get(package, package)]
    return f"lanewise stands in for {title} here, and lacks {name}"


def announcement(names: list[str]) -> str:
    *others, last = (TITLES[name] for name in names)
    listed = f"{', '.join(others)} and {last}" if others else last
    return f"lanewise stands in for {listed} on the CPU"


class _Importer:
    """A finder of modules and distributions, and a loader."""

    def __init__(self, names: list[str]) -> None:
        self.stand_ins = names

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name == "torch" and name in self.stand_ins:
            return self._find_torch()
        package = name.partition(".")[0]
        if _STAND_IN_OF.get(package) not in self.stand_ins:
            return None
        if name == package or name in _modules(name):
            return ModuleSpec(name, self, origin="lanewise.stand_ins", is_package=True)  # type: ignore[arg-type]
        if sys._getframe(2).f_globals.get("__name__") == "importlib.util":
            return None  # The program only asks whether there is such a module.
        # With the module's name in it, `from cupy import x` would replace this with its own words.
        raise ModuleNotFoundError(lacks(name))

    def create_module(self, spec: ModuleSpec) -> None:
        """Python's usual empty module will do."""

    def exec_module(self, module: ModuleType) -> None:
        self._announce()
        name = module.__name__
        source, _, maker = _modules(name)[name].partition(":")
        ours = importlib.import_module(source)
        members = getattr(ours, maker)() if maker else _public_members(ours)
        version = {"__version__": VERSIONS[name]} if name in VERSIONS else {}
        fallback = _fallback(name, members.get("__getattr__"))
        vars(module).update(version | members, __getattr__=fallback)

    def _find_torch(self) -> ModuleSpec | None:
        others = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (finder.find_spec("torch", None) for finder in others)), None)
        if spec and spec.origin and spec.loader:
            loader = spec.loader
            load = loader.exec_module

            def load_and_extend(module: ModuleType) -> None:
                del loader.exec_module
                load(module)
                self.extend_torch()

            loader.exec_module = load_and_extend  # type: ignore[method-assign]
        return spec

    def extend_torch(self) -> None:
        if hasattr(sys.modules["torch"], "_C"):  # Or else it is the program's own `torch.py`.
            self._announce()
            importlib.import_module("lanewise.stand_ins.pytorch.install").install()

    def _announce(self) -> None:
        """Once for a program, and for the processes that it starts from now on."""
        if not os.environ.get(ANNOUNCED):
            os.environ[ANNOUNCED] = "1"
            print(announcement(self.stand_ins), file=sys.stderr)

    def find_distributions(self, context: DistributionFinder.Context) -> Iterator[Distribution]:
        if context.path is not sys.path:
            return  # An installer is looking at what a folder really holds.
        wanted = (context.name or "").lower().replace("-", "_")
        for package, version in VERSIONS.items():
            if _STAND_IN_OF[package] in self.stand_ins and (
                _WHEELS.get(wanted, wanted) in ("", package)
            ):
                yield _distribution(package, version)


def _modules(name: str) -> dict[str, str]:
    folder = _STAND_IN_OF[name.partition(".")[0]]
    table: dict[str, str] = importlib.import_module(f"lanewise.stand_ins.{folder}.modules").MODULES
    return table


def _public_members(module: ModuleType) -> dict[str, Any]:
    """Those in `__all__`, or else all without an underscore."""
    found = vars(module)
    names = found.get("__all__") or [name for name in found if not name.startswith("_")]
    hooks = [name for name in ("__all__", "__getattr__", "__dir__") if name in found]
    return {name: found[name] for name in (*names, *hooks) if name in found}


def _fallback(module: str, own: Callable[[str], object] | None) -> Callable[[str], object]:
    """A module's `__getattr__`: the stand-in's own, then a submodule, then an error."""

    def member(name: str) -> object:
        full_name = f"{module}.{name}"
        if full_name in _modules(module):
            return importlib.import_module(full_name)
        if own and not name.startswith("__"):
            try:
                return own(name)
            except AttributeError:
                pass
        raise AttributeError(lacks(full_name))

    return member


def _distribution(package: str, version: str) -> Distribution:
    from importlib.metadata import Distribution
    from pathlib import Path

    files = {
        "METADATA": f"Metadata-Version: 2.1\nName: {package}\nVersion: {version}\n",
        "top_level.txt": package,
    }

    class StandIn(Distribution):
        def read_text(self, filename: str) -> str | None:
            return files.get(filename)

        def locate_file(self, path: str | os.PathLike[str]) -> Path:
            return Path(__file__).parent / path

    return StandIn()


def install() -> None:
    """From now on, the stand-ins that the entry point chose answer for their libraries."""
    names = [name for name in TITLES if name in os.environ.get(CHOSEN, "").split(",")]
    sys.meta_path[:] = [finder for finder in sys.meta_path if not hasattr(finder, "stand_ins")]
    if not names or os.environ.get("LANEWISE_DEVICE", "").strip().lower()[:3] not in ("", "cpu"):
        return
    for name in [name for name in sys.modules if _STAND_IN_OF.get(name.split(".")[0]) in names]:
        del sys.modules[name]  # A plugin of pytest may have imported the real library.
    importer = _Importer(names)
    sys.meta_path.insert(0, importer)
    if "torch" in names and "torch" in sys.modules:
        importer.extend_torch()
