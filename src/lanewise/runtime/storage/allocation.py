"""The current memory resource of each device, and blocks of memory that free themselves."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, ClassVar, TypeVar

from lanewise.backends.device import Device
from lanewise.backends.resource import MemoryResource, free_quietly
from lanewise.runtime.devices import as_device

Resource = TypeVar("Resource", bound=MemoryResource)

# Both are keyed on a device's id.
_defaults: dict[str, MemoryResource] = {}
_chosen: ContextVar[Mapping[str, MemoryResource]] = ContextVar("lanewise_resources")


def current(device: Device | str | None = None) -> MemoryResource:
    """The resource that this thread or task allocates from, on a device or on the current one."""
    device = as_device(device)
    chosen = _chosen.get({}).get(str(device))
    return _default(device) if chosen is None else chosen


def set_default(resource: MemoryResource) -> MemoryResource:
    """Makes `resource` serve its device in the whole process. Returns the one that did."""
    device = device_of(resource)
    previous = _default(device)
    _defaults[str(device)] = resource
    return previous


@contextmanager
def using(resource: Resource) -> Iterator[Resource]:
    """Makes `resource` serve its device in this thread or task, for a `with` block."""
    token = _chosen.set({**_chosen.get({}), str(device_of(resource)): resource})
    try:
        yield resource
    finally:
        _chosen.reset(token)


def device_of(resource: MemoryResource) -> Device:
    if not isinstance(resource, MemoryResource):
        raise TypeError(f"expected an instance of lw.memory.MemoryResource, not {resource!r}")
    return as_device(resource.device)


def _default(device: Device) -> MemoryResource:
    if str(device) not in _defaults:
        _defaults.setdefault(str(device), device._new_resource())
    return _defaults[str(device)]


class Allocation:
    """A block from a resource. It keeps the resource alive, and frees the block when it dies."""

    __slots__ = ("_nbytes", "_resource", "_stream", "handle")
    # What `__del__` needs is reached through the class, which outlives the module's globals.
    _live: ClassVar[dict[Any, tuple[Device, int, int, Any]]] = {}
    _free = staticmethod(free_quietly)

    def __init__(
        self, nbytes: int, device: Device, stream: Any, resource: MemoryResource | None = None
    ) -> None:
        self.handle = 0
        self._resource = current(device) if resource is None else resource
        self._nbytes, self._stream = nbytes, stream
        try:
            handle = self._resource.allocate(nbytes, stream)
            if not hasattr(handle, "__index__") or handle < 0:
                name = type(self._resource).__name__
                raise TypeError(f"{name}.allocate must return an address, not {handle!r}")
            if not handle:
                raise MemoryError(f"{type(self._resource).__name__} returned a null pointer")
        except MemoryError as error:
            used = sum(n for on, _, n, _ in self._live.copy().values() if str(on) == str(device))
            raise MemoryError(
                f"cannot allocate {nbytes} bytes on {device}, where arrays have {used} bytes in use"
                + (f": {error}" if str(error) else "")
            ) from error
        self.handle = operator.index(handle)
        # Held from here, the stream outlives the block even when both are in a garbage cycle.
        self._live[id(self)] = device, self.handle, nbytes, stream

    def __del__(self) -> None:
        if self.handle:
            self._live.pop(id(self), None)
            self._free(self._resource, self.handle, self._nbytes, self._stream)


def is_allocated_on_host(start: int, end: int) -> bool:
    """Whether one live block in host memory holds this range of addresses."""
    return any(
        device._is_host and handle <= start and end <= handle + nbytes
        for device, handle, nbytes, _ in Allocation._live.copy().values()
    )
