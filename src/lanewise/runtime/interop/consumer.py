"""Other libraries' arrays as ours, by DLPack or `__cuda_array_interface__`, without a copy."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from lanewise import _native
from lanewise.backends.device import DLPACK_CUDA, Device
from lanewise.runtime.devices import CPU, as_device, current_device
from lanewise.runtime.interop import dlpack, stand_in
from lanewise.runtime.interop.dlpack import LEGACY_STREAM
from lanewise.runtime.interop.pytorch import untraced
from lanewise.runtime.storage import layout as layouts
from lanewise.runtime.storage.array import Array, storable
from lanewise.runtime.storage.creation import wrap

UNKNOWN_STREAM = -1


class Loan(NamedTuple):
    array: Array
    # The CUDA stream on which the lender will go on, or UNKNOWN_STREAM. None for host memory.
    stream: int | None


@untraced
def borrow(lender: Any, stream: Any = None) -> Loan:
    """A view of a foreign array, after whose pending work `stream` is ordered."""
    dlpack.refuse_proxy(lender)
    has_api = hasattr(type(lender), "__dlpack_c_exchange_api__")
    if not has_api and not hasattr(lender, "__dlpack__"):
        return from_interface(lender.__cuda_array_interface__, lender, stream)
    ours = None
    if not dlpack.is_torch(type(lender)) or lender.is_cuda:
        where = lender.__dlpack_device__() if hasattr(lender, "__dlpack_device__") else None
        ours = None if where is None else _device_at(where)._stream_handle(stream)
    tensor = dlpack.take(lender, ours)
    array = _from_tensor(tensor, stream)
    if array._host is not None:
        return Loan(array, None)
    theirs = _native.work_stream(lender, tensor.device)
    if theirs is None:
        interface = getattr(lender, "__cuda_array_interface__", {})
        return Loan(array, interface.get("stream") or UNKNOWN_STREAM)
    if not hasattr(lender, "__dlpack__"):
        _wait_for(theirs or LEGACY_STREAM, array.device, stream)
    return Loan(array, theirs or LEGACY_STREAM)


@untraced
def from_producer(producer: Any, device: Device | None, copy: bool | None) -> Array:
    """`lw.from_dlpack`."""
    dlpack.refuse_proxy(producer)
    if isinstance(producer, Array):
        array = producer._viewed(producer._layout)
    elif not hasattr(producer, "__dlpack_device__"):
        array = _from_tensor(dlpack.take(producer))
    elif device is None or _is_reachable(producer.__dlpack_device__()):
        array = borrow(producer).array
    else:  # Only its producer can fetch it.
        array = _from_tensor(dlpack.take(producer, dl_device=CPU._dlpack_device, copy=copy))
    if device is None or str(device) == str(array.device):
        return array.copy() if copy else array
    if not copy and copy is not None:
        raise BufferError(f"an array on {array.device} cannot reach {device} with copy=False")
    return array.to_device(device)


def _is_reachable(where: tuple[int, int]) -> bool:
    return where[0] in dlpack.HOST_TYPES + dlpack.CUDA_TYPES


def _device_at(where: tuple[int, int]) -> Device:
    if not _is_reachable(where):
        raise BufferError(
            f"the tensor is on DLPack device type {int(where[0])}, and only host and CUDA memory "
            'can be shared; `lw.from_dlpack(x, device="cpu")` asks for a copy'
        )
    return CPU if where[0] in dlpack.HOST_TYPES else as_device(f"cuda:{where[1]}")


def _from_tensor(tensor: dlpack.Tensor, stream: Any = None) -> Array:
    dtype = dlpack.numpy_dtype(*tensor.dtype)
    return wrap(
        tensor.data,
        tensor.byte_offset,
        tensor.shape,
        [stride * dtype.itemsize for stride in tensor.strides],
        dtype,
        _device_at(tensor.device),
        tensor.owner,
        not tensor.flags & dlpack.READ_ONLY,
        stream,
    )


def from_interface(
    interface: Mapping[str, Any], owner: object, stream: Any = None, sync: bool = True
) -> Loan:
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
    if stand_in.holds(address, *layouts.span(shape, strides, dtype.itemsize)):
        array = wrap(address, 0, shape, strides, storable(dtype), CPU, owner, not read_only)
        return Loan(array, None)
    device = current_device()
    if device._dlpack_device[0] != DLPACK_CUDA:
        device = as_device("cuda:0")
    if address:
        device = device._owner_of(address)
    if theirs is not None and sync:
        _wait_for(theirs, device, stream)
    array = wrap(address, 0, shape, strides, storable(dtype), device, owner, not read_only, stream)
    return Loan(array, theirs or UNKNOWN_STREAM)


def _wait_for(theirs: int, device: Device, stream: Any) -> None:
    ours = device._stream_handle(stream) or LEGACY_STREAM
    if theirs != ours:
        device._order_streams(theirs, ours)


@contextmanager
def in_turn(device: Device, stream: Any, lenders: set[int]) -> Iterator[None]:
    """Puts a launch on `stream` between the earlier and the later work of its arrays' lenders.

    The arrays were borrowed for the default stream.
    """
    _wait_for(LEGACY_STREAM, device, stream)
    yield
    ours = device._stream_handle(stream) or LEGACY_STREAM
    if UNKNOWN_STREAM in lenders:
        device.synchronize()
        return
    for theirs in lenders - {ours}:
        device._order_streams(ours, theirs)


def admit(kind: Any) -> None:
    """Opens the launch fast path to a type of host tensor, if it has the C exchange API."""
    if dlpack.may_exchange(kind):
        hidden = ("requires_grad", "is_neg", "is_conj") if dlpack.is_torch(kind) else ()
        _native.admit(kind, *(getattr(kind, name) for name in hidden))
