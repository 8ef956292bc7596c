"""Our arrays for other libraries: `__dlpack__` and `__cuda_array_interface__`."""

from __future__ import annotations

import atexit
import operator
from collections.abc import Callable
from types import FrameType
from typing import Any

from lanewise import _native
from lanewise.backends.device import DLPACK_CUDA, LEGACY_STREAM, Device
from lanewise.runtime.devices import CPU
from lanewise.runtime.interop import dlpack, stand_in
from lanewise.runtime.storage import layout as layouts
from lanewise.runtime.storage.view import DeviceView, View

atexit.register(_native.close_gate)


def to_capsule(
    array: View,
    stream: int | None,
    max_version: tuple[int, int] | None,
    dl_device: tuple[int, int] | None,
    copy: bool | None,
    copy_to: Callable[[View, Device], View],
) -> Any:
    """`copy_to` makes a compact copy on a device, if the consumer asks for one or needs one."""
    here = array.device._dlpack_device
    there = here if dl_device is None else (int(dl_device[0]), int(dl_device[1]))
    if there not in (here, CPU._dlpack_device):
        raise BufferError(f"an array on {array.device} cannot be exported to DLPack device {there}")
    consumer = _consumer_stream(stream, there[0])
    versioned = max_version is not None and max_version[0] >= 1
    code = dlpack.dtype_code(array.dtype)
    flags = 0
    if copy or there != here or not _has_whole_strides(array):
        if not copy and copy is not None:
            uneven = f"its strides {array.strides} are not multiples of its item size"
            reason = f"it is on {array.device}" if there != here else uneven
            raise BufferError(f"the array cannot be exported with copy=False: {reason}")
        array, flags = copy_to(array, array.device if there == here else CPU), dlpack.COPIED
    layout = array._layout
    if not layout.flags.writeable:
        if not versioned:
            raise BufferError(
                "a read-only array cannot be exported in a legacy DLPack capsule, which has no "
                "such flag; pass max_version=(1, 0), or export `array.copy()`"
            )
        flags |= dlpack.READ_ONLY
    handle, offset = array._place if layout.size else (0, 0)
    if there[0] == DLPACK_CUDA:
        array.device._note_export(handle)
        handle, offset = handle + offset, 0  # Many consumers mishandle a byte offset.
        if consumer is not None:
            _order_before(array, consumer)
    elif array._host is None:
        array.device.synchronize()
    return _native.make_capsule(layout, (handle, offset), there, code, flags, versioned)


def _consumer_stream(stream: int | None, device_type: int) -> int | None:
    """The stream that must wait for our work, if there is one."""
    number = None if stream is None else operator.index(stream)
    if number == -1:
        return None
    if device_type != DLPACK_CUDA:
        if number is not None:
            raise ValueError(f"only CUDA arrays take a DLPack stream; pass None, not {number}")
        return None
    if number is not None and number <= 0:
        raise ValueError(
            f"{number} is no DLPack stream: 1 is CUDA's legacy default, 2 the per-thread default"
        )
    return number or LEGACY_STREAM


def _order_before(array: DeviceView, consumer: int) -> None:
    device = array.device
    for ours in {device._stream_handle(array._stream), device._stream_handle(None)} - {consumer}:
        device._order_streams(ours or LEGACY_STREAM, consumer)


def _has_whole_strides(array: DeviceView) -> bool:
    layout = array._layout
    return layouts.is_compact(layout) or not any(
        extent > 1 and stride % layout.itemsize
        for extent, stride in zip(layout.shape, layout.strides, strict=True)
    )


def cuda_array_interface(array: DeviceView) -> dict[str, Any]:
    if array.device._dlpack_device[0] != DLPACK_CUDA:
        raise AttributeError(
            f"an array on {array.device} has no __cuda_array_interface__, which is for CUDA memory"
        )
    array.device._note_export(array._handle)
    stream = array.device._stream_handle(array._stream) or LEGACY_STREAM
    _order_before(array, stream)  # Waiting on that one stream must be enough.
    return _interface(array, stream)


def stand_in_interface(array: DeviceView, name: str, reader: FrameType) -> dict[str, Any]:
    """That of an array on the CPU, whose work has ended, so there is no stream to wait for."""
    if not (array.device._is_host and stand_in.is_replacing()):
        return cuda_array_interface(array)
    stand_in.check_reader(name, reader)
    return _interface(array, None)


def _interface(array: DeviceView, stream: int | None) -> dict[str, Any]:
    return {
        "version": 3,
        "shape": array.shape,
        "strides": None if array.is_c_contiguous() else array.strides,
        "typestr": array.dtype.str,
        "descr": array.dtype.descr,
        "data": (sum(array._place) if array.size else 0, not array._layout.flags.writeable),
        "stream": stream,
    }
