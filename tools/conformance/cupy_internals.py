"""What CuPy's test files need in order to load, beyond what the stand-in has.

`cupy.testing` is CuPy's own, from the checkout. The private switches that tests turn, to pick among
CuPy's algorithms and caches, are here and do nothing. Any other name that a file imports and the
stand-in lacks becomes a placeholder, which fails only the tests that use it.
"""

from __future__ import annotations

import contextvars
import gc
import importlib
import math
import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

import numpy as np

from lanewise import compat
from lanewise.stand_ins import entry, importer
from lanewise.stand_ins.cupy.kernels.parameters import c_name
from lanewise.stand_ins.cupy.modules import MODULES


class Placeholder(ModuleType):
    def __getattr__(self, name: str) -> Placeholder:
        if name.startswith(("__", "_pytest", "pytest")):
            raise AttributeError(name)
        return Placeholder(f"{self.__name__}.{name}")

    def __call__(self, *args: object, **kwargs: object) -> NoReturn:
        raise Absent(importer.lacks(self.__name__))

    def __mro_entries__(self, bases: object) -> tuple[()]:
        return ()


class Absent(BaseException):
    """No test that expects an error may take this for it."""


class _Finder:
    def __init__(self, checkout: Path) -> None:
        self.checkout, self.is_loading = checkout, True

    def find_spec(self, name: str, path: Any = None, target: object = None) -> ModuleSpec | None:
        if name == "cupy.testing":
            return PathFinder.find_spec(name, [str(self.checkout / "cupy")])
        if name.startswith("cupy.testing."):
            return PathFinder.find_spec(name, path)
        is_cupys = name.partition(".")[0] in ("cupy", "cupyx", "cupy_backends")
        if self.is_loading and is_cupys and name not in MODULES:
            return ModuleSpec(name, self, is_package=True)
        return None

    def create_module(self, spec: ModuleSpec) -> Placeholder:
        return Placeholder(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        """It has no members."""


def end_of_loading() -> None:
    sys.meta_path[0].is_loading = False


def _add(module: str, **members: object) -> None:
    vars(importlib.import_module(module)).update(members)


def _ignore(*args: object) -> None:
    pass


class _Cache:
    def __init__(self, path: str) -> None:
        pass


class _RandomStates(Placeholder):
    """`cupy.testing.fix_random` saves and restores the states through a private name."""

    @property
    def _random_states(self) -> dict[int, object]:
        return dict(self._ours)

    @_random_states.setter
    def _random_states(self, states: dict[int, object]) -> None:
        self._ours.clear()
        self._ours.update(states)


def _add_switches() -> None:
    import cupy

    from lanewise.stand_ins.cupy.routines import random

    kinds = ("elementwise", "reduction", "routine")
    accelerators = {f"get_{kind}_accelerators": list for kind in kinds}
    accelerators |= {f"set_{kind}_accelerators": _ignore for kind in kinds}
    _add("cupy._core._accelerator", **accelerators, ACCELERATOR_CUB=1, ACCELERATOR_CUTENSOR=2)
    _add("cupy._core", **accelerators)
    _add("cupy._core", _get_warpsize=lambda: 32, _full_mask=lambda: 0xFFFFFFFF)
    _add("cupy._core.internal", prod=math.prod)
    _add("cupy._core", get_size=lambda size: () if size is None else np.broadcast_shapes(size))
    _add("cupy._creation.from_data", array=cupy.array)
    _add("cupy.linalg._util", stacked_identity=_identities)
    _add("cupy_backends.cuda.stream", get_default_stream_ptr=lambda: 1)
    _add("cupy.cuda.memory", _allocation_unit_size=512)
    _add("cupy.cuda.compiler", _compile_module_with_cache=cupy.cuda.compile_with_cache)
    _add("cupy.random._bit_generator", **_public(cupy.random))
    _add("cupy._util", PerformanceWarning=RuntimeWarning, ENABLE_SLICE_COPY=False)
    _add("cupy._util", CUDA_ARRAY_INTERFACE_EXPORT_VERSION=3)
    _add("cupyx.scipy", _scipy_available=True)
    _add("cupyx.scipy.sparse._construct", **_public(importlib.import_module("cupyx.scipy.sparse")))
    _add("cupy.fft._fft", _fftn=_ignore, _default_fft_func=_way_of_transform)
    kinds_of_rbf = "_AVAILABLE _SCALE_INVARIANT _NAME_TO_MIN_DEGREE".split()
    of_scipy = vars(importlib.import_module("scipy.interpolate._rbfinterp"))
    _add("cupyx.scipy.interpolate._rbfinterp", **{name: of_scipy[name] for name in kinds_of_rbf})
    _add(
        "cupy._core",
        create_reduction_func=lambda *args: Placeholder("cupy._core.create_reduction_func"),
    )
    _add("cupy._core._scalar", get_typename=lambda dtype: c_name(np.dtype(dtype)))
    _add("cupy.cuda.cusolver", _getVersion=lambda: (11, 7, 0))
    _add("cupy.cuda.cub", available=False)
    _add("cupy.cuda.cutensor", available=False)
    _add("cupy.cuda._compiler_cache", DiskKernelCacheBackend=_Cache)
    _add("cupy.cuda.compiler", _kernel_cache_backend=None, _empty_file_preprocess_cache=None)
    _add("cupy.cuda.compiler", _get_bool_env_variable=None, _run_cc=lambda *args: "release 12.1")
    _add("cupy.cuda", get_nvcc_path=lambda: "nvcc")
    _add("cupyx.cusparse", check_availability=lambda name: True, getVersion=lambda: 12500)
    _add("cupyx.cusolver", check_availability=lambda name: True)
    cupy.fft.config._use_multi_gpus = contextvars.ContextVar("", default=False)
    _add("cupy.random._generator", **_public(cupy.random))
    cupy.random._generator.__class__, _RandomStates._ours = _RandomStates, random._states
    _add("cupy.random._distributions", **_public(cupy.random))


def _public(module: ModuleType) -> dict[str, object]:
    return {name: member for name, member in vars(module).items() if not name.startswith("_")}


def _way_of_transform(a: object, s: object = None, axes: object = None, **how: str) -> object:
    """Tests ask whether one plan serves all the axes, and then make that plan."""
    from lanewise.stand_ins.cupy.routines import fft

    try:
        plan = fft.get_fft_plan(a, s, axes, how.get("value_type", "C2C"))
    except (ValueError, IndexError, fft.cufft.CuFFTError):
        return None
    return _ignore if isinstance(plan, fft.cufft.PlanNd) else None


def _identities(batch: tuple[int, ...], n: int, dtype: object) -> object:
    cupy = sys.modules["cupy"]
    return cupy.broadcast_to(cupy.eye(n, dtype=dtype), (*batch, n, n))


def prepare(checkout: Path) -> None:
    os.environ |= {"CUPY_TEST_GPU_LIMIT": "1", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    os.environ[importer.ANNOUNCED] = "1"
    if "cupy" not in entry.prepare(["torch", "dpnp"]):
        sys.exit("cupy suite: the stand-in is off, or there is a GPU")
    compat.install()
    importer.install()
    sys.meta_path.insert(0, _Finder(checkout))
    _add_switches()
    for name in ("cupy.testing", "cupyx.scipy.sparse", "cupyx.scipy.signal"):
        importlib.import_module(name)  # Once, for all the workers.
    gc.freeze()
