"""The modules that exist only under Numba's names. Each is made on its first import."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any

from lanewise import cuda
from lanewise.cuda import contexts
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
