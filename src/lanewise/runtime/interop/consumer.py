"""Other libraries' arrays as ours, by DLPack or `__cuda_array_interface__`, without a copy."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from lanewise import _native
from lanewise.backends.device import DLPACK_CUDA, LEGACY_STREAM, UNKNOWN_STREAM, Device
from lanewise.runtime.devices import CPU, as_device, current_device
from lanewise.runtime.interop import dlpack, stand_in
from lanewise.runtime.interop.pytorch import untraced
from lanewise.runtime.storage import layout as layouts
from lanewise.runtime.storage.view import DeviceView, storable, wrap


class Consumed(NamedTuple):
    view: DeviceView
    # The CUDA stream on which the producer will go on, or UNKNOWN_STREAM. None for host memory.
    stream: int | None


@untraced
def consume(producer: Any, stream: Any = None) -> Consumed:
    """A view of a foreign array, after whose pending work `stream` is ordered."""
    dlpack.refuse_proxy(producer)
    has_api = hasattr(type(producer), "__dlpack_c_exchange_api__")
    if not has_api and not hasattr(producer, "__dlpack__"):
        return from_interface(producer.__cuda_array_interface__, producer, stream)
    try:
        return _by_dlpack(producer, stream)
    except (BufferError, NotImplementedError, RuntimeError, TypeError):
        # DLPack has no records, for one. What PyTorch hides, `from_interface` refuses again.
        if (interface := interface_or_none(producer)) is None:
            raise
    return from_interface(interface, producer, stream)


def interface_or_none(producer: Any) -> Any:
    try:
        return producer.__cuda_array_interface__
    except (AttributeError, BufferError, RuntimeError, TypeError, KeyError):
        return None


def _by_dlpack(producer: Any, stream: Any) -> Consumed:
    ours = None
    if not dlpack.is_torch(type(producer)) or producer.is_cuda:
        where = producer.__dlpack_device__() if hasattr(producer, "__dlpack_device__") else None
        ours = None if where is None else _device_at(where)._stream_handle(stream)
    tensor = dlpack.take(producer, ours)
    array = from_tensor(tensor, stream)
    if array._host is not None:
        return Consumed(array, None)
    theirs = _native.work_stream(producer, tensor.device)
    if theirs is None:
        interface = interface_or_none(producer)
        return Consumed(array, stream_of(interface) if interface else UNKNOWN_STREAM)
    if not hasattr(producer, "__dlpack__"):
        _wait_for(theirs or LEGACY_STREAM, array.device, stream)
    return Consumed(array, theirs or LEGACY_STREAM)


def from_producer(producer: Any, device: Device | None, copy: bool | None) -> DeviceView:
    """A producer's or a capsule's items, on their way to `device` if there is one."""
    dlpack.refuse_proxy(producer)
    if not hasattr(producer, "__dlpack_device__"):
        return from_tensor(dlpack.take(producer))
    if device is None or _is_reachable(producer.__dlpack_device__()):
        return consume(producer).view
    # Only its producer can fetch it.
    return from_tensor(dlpack.take(producer, dl_device=CPU._dlpack_device, copy=copy))


def _is_reachable(where: tuple[int, int]) -> bool:
    return where[0] in dlpack.HOST_TYPES + dlpack.CUDA_TYPES


def _device_at(where: tuple[int, int]) -> Device:
    if not _is_reachable(where):
        raise BufferError(
            f"the tensor is on DLPack device type {int(where[0])}, and only host and CUDA memory "
            'can be shared; `lw.from_dlpack(x, device="cpu")` asks for a copy'
        )
    return CPU if where[0] in dlpack.HOST_TYPES else as_device(f"cuda:{where[1]}")


def from_tensor(tensor: dlpack.Tensor, stream: Any = None) -> DeviceView:
    dtype = dlpack.numpy_dtype(*tensor.dtype)
    items = tensor.shape, [stride * dtype.itemsize for stride in tensor.strides], dtype
    device, writable = _device_at(tensor.device), not tensor.flags & dlpack.READ_ONLY
    data, offset = tensor.data, tensor.byte_offset
    return wrap(DeviceView, data, offset, *items, device, tensor.owner, writable, stream)


def from_interface(
    interface: Mapping[str, Any], owner: object, stream: Any = None, sync: bool = True
) -> Consumed:
    """From a `__cuda_array_interface__` of version 0 to 3. The array keeps `owner` alive."""
    dlpack.refuse_hidden_state(owner)
    owner = dlpack.owner_of(owner, owner)
    if missing := sorted({"shape", "typestr", "data", "version"} - interface.keys()):
        raise BufferError(f"the __cuda_array_interface__ has no {' and no '.join(missing)}")
    if interface["version"] > 3:
        raise BufferError(f"__cuda_array_interface__ version {interface['version']} is unknown")
    if interface.get("mask") is not None:
        raise BufferError("a kernel would ignore the mask of this __cuda_array_interface__")
    if (theirs := interface.get("stream")) == 0:
        raise BufferError("stream 0 is forbidden in a __cuda_array_interface__; 1 is the default")
    dtype = np.dtype(interface["typestr"])
    if dtype.kind == "V" and interface.get("descr", [("",)])[0][0]:
        dtype = np.lib.format.descr_to_dtype(interface["descr"])
    shape = tuple(map(operator.index, interface["shape"]))
    strides = interface.get("strides") or layouts.compact_strides(shape, dtype.itemsize)
    if len(strides) != len(shape) or min(shape, default=0) < 0:
        raise BufferError(f"the __cuda_array_interface__ has shape {shape} and strides {strides}")
    address, read_only = interface["data"]
    address = operator.index(address or 0)
    if not address and 0 not in shape:
        raise BufferError(f"the __cuda_array_interface__ has shape {shape} but no data")

    def view_on(device: Device, stream: Any) -> DeviceView:
        items = shape, strides, storable(dtype)
        return wrap(DeviceView, address, 0, *items, device, owner, not read_only, stream)

    if stand_in.holds(address, *layouts.span(shape, strides, dtype.itemsize)):
        return Consumed(view_on(CPU, None), None)
    device = current_device()
    if device._dlpack_device[0] != DLPACK_CUDA:
        device = as_device("cuda:0")
    if address:
        device = device._owner_of(address)
    if theirs is not None and sync:
        _wait_for(theirs, device, stream)
    return Consumed(view_on(device, stream), stream_of(interface))


def stream_of(interface: Mapping[str, Any]) -> int:
    """From version 3, a producer that names no stream has nothing to be ordered with."""
    return interface.get("stream") or (
        LEGACY_STREAM if interface["version"] >= 3 else UNKNOWN_STREAM
    )


def _wait_for(theirs: int, device: Device, stream: Any) -> None:
    ours = device._stream_handle(stream) or LEGACY_STREAM
    if theirs != ours:
        device._order_streams(theirs, ours)


def admit(kind: Any) -> None:
    """Opens the launch fast path to a type of host tensor, if it has the C exchange API."""
    if dlpack.may_exchange(kind):
        hidden = ("requires_grad", "is_neg", "is_conj") if dlpack.is_torch(kind) else ()
        _native.admit(kind, *(getattr(kind, name) for name in hidden))
