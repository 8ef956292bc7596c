"""Calls into NVIDIA's driver, with its errors as exceptions."""

from __future__ import annotations

import threading
import weakref
from typing import Any

from cuda.bindings import driver as api

from lanewise.errors import LaunchError

__all__ = ["Context", "api", "call"]

_EXCEPTIONS: dict[str, type[Exception]] = {
    "CUDA_ERROR_OUT_OF_MEMORY": MemoryError,
    "CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES": LaunchError,
    "CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE": LaunchError,
}
_HINTS = {
    "CUDA_ERROR_ILLEGAL_ADDRESS": "; a kernel used memory that is not its own, and this process "
    "can no longer use the GPU. LANEWISE_BOUNDS=raise finds the line",
    "CUDA_ERROR_NOT_INITIALIZED": "; CUDA is unusable after fork; start processes with `spawn`",
}


def _unwrap(name: str, status: Any, *results: Any) -> Any:
    if status:
        error = _EXCEPTIONS.get(status.name, RuntimeError)
        raise error(f"{name} failed with {status.name}{_HINTS.get(status.name, '')}")
    return results[0] if len(results) == 1 else results


def call(name: str, *args: Any) -> Any:
    """The function's results, for those that need no current context."""
    return _unwrap(name, *getattr(api, name)(*args))


def _call_both(name: str, args: Any, next_name: str, next_args: Any) -> None:
    _unwrap(name, *getattr(api, name)(*args))
    _unwrap(next_name, *getattr(api, next_name)(*next_args))


class Context:
    """A device's primary context, which CuPy, PyTorch and JAX use too. It is made on first use.

    It is current only during each call, so another library's current device stays as it was.
    """

    def __init__(self, device: Any) -> None:
        self._device = device
        self._api = api  # Finalisers may run after this module's globals are gone.
        self._handle = None
        self._opening = threading.Lock()

    @property
    def handle(self) -> Any:
        if self._handle is None:
            with self._opening:
                if self._handle is None:
                    self._handle = call("cuDevicePrimaryCtxRetain", self._device)
        return self._handle

    def _while_current(self, function: Any, *args: Any) -> Any:
        _unwrap("cuCtxPushCurrent", *api.cuCtxPushCurrent(self._handle or self.handle))
        try:
            return function(*args)
        finally:
            api.cuCtxPopCurrent()

    def call(self, name: str, *args: Any) -> Any:
        return _unwrap(name, *self._while_current(getattr(api, name), *args))

    def call_both(self, name: str, args: Any, next_name: str, next_args: Any) -> None:
        """Two calls, for the price of making the context current once."""
        self._while_current(_call_both, name, args, next_name, next_args)

    def call_by_address(self, name: str, version: int, prototype: Any, *args: Any) -> None:
        """Goes round the bindings. `prototype` is the ctypes type of that CUDA version's ABI."""
        address, found = self.call("cuGetProcAddress", name.encode(), version, 0)
        if not address:
            raise RuntimeError(f"the NVIDIA driver has no {name} ({found.name})")
        _unwrap(name, api.CUresult(self._while_current(prototype(int(address)), *args)))

    def is_done(self, query: str, handle: Any) -> bool:
        (status,) = self._while_current(getattr(api, query), handle)
        if status.name == "CUDA_ERROR_NOT_READY":
            return False
        _unwrap(query, status)
        return True

    def release(self, name: str, *args: Any) -> None:
        """Frees something and discards the status, for the driver may have shut down.

        Unlike the runtime API, the driver API keeps no last error that would have to be cleared.
        """
        if not self._api.cuCtxPushCurrent(self._handle)[0]:
            try:
                getattr(self._api, name)(*args)
            finally:
                self._api.cuCtxPopCurrent()

    def release_with(self, owner: object, name: str, handle: Any) -> None:
        """Frees `handle` when `owner` dies, unless the process is ending anyway."""
        weakref.finalize(owner, self.release, name, handle).atexit = False
