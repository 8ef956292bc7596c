"""The modules that exist only under Numba's names. Each is made on its first import."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from functools import partial
from typing import Any

from lanewise import cuda
from lanewise.cuda import contexts, transfers
from lanewise.language.signatures import as_signature
from lanewise.runtime import streams
from lanewise.runtime.array import Array

Members = dict[str, Any]
MODULES: dict[str, Callable[[], Members]] = {}


def _module(*names: str) -> Callable[[Callable[[], Members]], Callable[[], Members]]:
    def register(maker: Callable[[], Members]) -> Callable[[], Members]:
        MODULES.update(dict.fromkeys(names, maker))
        return maker

    return register


def _children(package: str, names: str) -> Members:
    return {name: importlib.import_module(f"{package}.{name}") for name in names.split()}


@_module("numba.cuda.cudadrv")
def _cudadrv() -> Members:
    return _children("numba.cuda.cudadrv", "devicearray devices driver")


@_module("numba.cuda.cudadrv.devicearray")
def _devicearray() -> Members:
    return {"DeviceNDArray": Array, "DeviceNDArrayBase": Array, "DeviceRecord": Array}


@_module("numba.cuda.cudadrv.devices")
def _devices() -> Members:
    return {"gpus": cuda.gpus, "get_context": cuda.current_context}


@_module("numba.cuda.cudadrv.driver")
def _driver() -> Members:
    return {"Stream": streams.Stream, "Event": streams.Event, "Device": contexts.Gpu}


@_module("numba.cuda.args")
def _args() -> Members:
    return {name: getattr(transfers, name) for name in "ArgHint In InOut Out wrap_arg".split()}


@_module("numba.cuda.vectorizers")
def _vectorizers() -> Members:
    """Numba's own `vectorize` and `guvectorize` import these for `target="cuda"`."""
    return {
        "CUDAVectorize": partial(_UfuncBuilder, cuda.vectorize),
        "CUDAGUFuncVectorize": partial(_UfuncBuilder, cuda.guvectorize),
    }


class _UfuncBuilder:
    def __init__(
        self, decorator: Any, function: Any, *layout: str, targetoptions: Members, **unused: Any
    ) -> None:
        self._signatures: list[Any] = []
        self._decorate = lambda: decorator(self._signatures, *layout, **targetoptions)(function)

    def add(self, signature: Any) -> None:
        self._signatures.append(as_signature(signature))

    def disable_compile(self) -> None:
        """Having signatures does that."""

    def build_ufunc(self) -> Any:
        return self._decorate()
