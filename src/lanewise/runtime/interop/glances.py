"""Quick looks at other libraries' GPU arrays, for a launch that repeats an earlier one.

A glance makes no view and checks little. It gives None for whatever `consumer.py` must judge.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

from lanewise import _native
from lanewise.backends.device import DLPACK_CUDA, LEGACY_STREAM, UNKNOWN_STREAM, Device
from lanewise.runtime.interop import dlpack, pytorch
from lanewise.runtime.interop.consumer import interface_or_none

# All of an array but its address; that address; its producer's stream; what keeps it alive.
Glance = tuple[Hashable, int, int, object]


def glance_for(producer: Any, gpu: Device) -> Callable[[Any], Glance | None] | None:
    """How to look at the type of an array that was found on a GPU."""
    kind = type(producer)
    if dlpack.may_exchange(kind):
        return _at_torch if dlpack.is_torch(kind) else _by_exchange_api
    if dlpack.is_torch(kind):
        return None  # A subclass may keep its items elsewhere.
    if (interface_or_none(producer) or {}).get("version") == 3:
        return partial(_by_interface, gpu)
    return _by_dlpack if hasattr(producer, "__dlpack_device__") else None


def _by_interface(gpu: Device, producer: Any) -> Glance | None:
    interface = producer.__cuda_array_interface__
    get = interface.get
    address, read_only = interface["data"]
    stream = get("stream")
    if not address or stream == 0 or get("mask") is not None or get("version") != 3:
        return None
    layout = gpu._owner_of(address), get("typestr"), get("shape"), get("strides"), read_only
    return layout, address, stream or LEGACY_STREAM, producer


def _by_exchange_api(producer: Any) -> Glance | None:
    if not (fields := _native.take_exchanged(producer)):
        return None
    owner, _, data, byte_offset, device = fields[:5]
    if device[0] != DLPACK_CUDA or not data:
        return None
    stream = _native.work_stream(producer, device) or LEGACY_STREAM
    return fields[4:], data + byte_offset, stream, owner


def _at_torch(tensor: Any) -> Glance | None:
    return _by_exchange_api(tensor) if tensor.is_cuda and pytorch.is_ordinary(tensor) else None


def _by_dlpack(producer: Any) -> Glance | None:
    if producer.__dlpack_device__()[0] != DLPACK_CUDA:
        return None
    tensor = dlpack.take(producer, LEGACY_STREAM)
    if not tensor.data or tensor.flags & dlpack.COPIED:
        return None
    return tensor[4:], tensor.data + tensor.byte_offset, UNKNOWN_STREAM, tensor.owner
