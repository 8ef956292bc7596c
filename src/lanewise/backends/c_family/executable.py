"""The part of a launch that CUDA and OpenCL share: limits, captured arrays and errors."""

from __future__ import annotations

import struct
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from lanewise import ir
from lanewise.backends import faults
from lanewise.backends.c_family.source import Source, State
from lanewise.backends.device import Device
from lanewise.backends.resource import free_quietly
from lanewise.errors import LaunchError
from lanewise.ir.walk import all_operations

if TYPE_CHECKING:
    from lanewise._native import Launcher

_STATE_BYTES = 8 * State.SIZE
_CODES = dict(zip("i8 u8 i16 u16 i32 u32 i64 u64 f32 f64".split(), "bBhHiIqQfd", strict=True))


def struct_code(type: ir.Type) -> str:
    """For the native mode of `struct`, where a double too large for a float becomes infinite."""
    return "Q" if type.is_pointer else _CODES[type.name]


def require(device: Device, needed: int, limit: int, what: str) -> None:
    if needed > limit:
        raise LaunchError(
            f"the launch needs {needed} {what}; the limit on {device} ({device.name}) is {limit}"
        )


class Variant(NamedTuple):
    """A kernel in C, for a device's compiler."""

    device: Device
    kernel: ir.Kernel
    source: Source
    may_cache: bool
    for_misaligned: Callable[[], GpuExecutable]  # Compiles a twin for what `source` cannot read.


class GpuExecutable(ABC):
    def __init__(self, variant: Variant) -> None:
        device, self._kernel, source, _, self._for_misaligned = variant
        self.device, self.source, self.static_shared = device, source, source.static_shared
        self._lock = threading.RLock()  # For the arguments and the state, which launches share.
        has_state = any(parameter.role == "state" for parameter in source.parameters)
        self._state = self._allocate(_STATE_BYTES) if has_state else 0
        self._constants = self._allocate(len(source.constants)) if source.constants else 0
        if self._constants:
            device._write(self._constants, 0, np.frombuffer(source.constants, np.uint8), None)

    @abstractmethod
    def _enqueue(self, launcher: Launcher, words: Sequence[Any]) -> None: ...

    def _low_bits(self, pointer: Any) -> int:
        """A number that is as aligned as the pointer."""
        return int(pointer)

    def _allocate(self, nbytes: int) -> int:
        resource = self.device._new_resource()
        handle = resource.allocate(nbytes)
        weakref.finalize(self, free_quietly, resource, handle, nbytes, None).atexit = False
        return handle

    def _require(self, needed: int, limit: int, what: str) -> None:
        require(self.device, needed, limit, what)

    def launch(self, launcher: Launcher, words: Sequence[Any]) -> None:
        stream = launcher.stream
        self.device._check_launch_stream(stream)
        if 0 in launcher.griddim:
            return
        if self._is_misaligned(words):
            self._twin.launch(launcher, words)
            return
        with self._lock:
            if self._state:
                self.device._fill(self._state, 0, _STATE_BYTES, bytes(4), stream)
            self._enqueue(launcher, words)
            if self._state:
                self._raise_any_fault(launcher)
            elif self.source.prints:  # The text comes out only when the host waits.
                self.device.synchronize()

    def _is_misaligned(self, words: Sequence[Any]) -> bool:
        for position, ndim, size in self.source.alignments:
            bits = self._low_bits(words[position])
            for extent in range(position + 1, position + 1 + ndim):
                if words[extent] > 1:
                    bits |= words[extent + ndim]
            if bits % size:
                return True
        return False

    @cached_property
    def _twin(self) -> GpuExecutable:
        for op in all_operations(self._kernel.function):
            if op.name == "atomic" and op.args[0].type is not ir.SHARED:
                raise LaunchError(
                    f"on {self.device}, a kernel with atomics ({op.loc}) needs each array's "
                    "address and strides to be multiples of the size of its items; pass a copy"
                )
        return self._for_misaligned()

    def _raise_any_fault(self, launcher: Launcher) -> None:
        raw = np.empty(_STATE_BYTES, np.uint8)
        self.device._read(raw, self._state, 0, launcher.stream)
        state = raw.view(np.int64).tolist()
        if state[State.CUT_SHORT]:
            raise LaunchError(
                f"the results of `{self._kernel.function.name}` are wrong: {self.device} "
                f"({self.device.name}) ends a thread's loops after 65,535 turns in all. "
                "Give each thread less work, or use another device"
            )
        if not state[State.FAILED]:
            return
        fault = self._kernel.faults[state[State.FAULT]]
        words = [
            _widened(word) if type is ir.F32 else word
            for type, word in zip(fault.types, state[State.VALUES :], strict=False)
        ]
        raise faults.exception(fault, words, state[State.THREAD : State.VALUES], launcher.blockdim)


def _widened(bits: int) -> int:
    """The bits of the double that equals a float. The device may have no doubles."""
    (number,) = struct.unpack("f", struct.pack("I", bits))
    return int(struct.unpack("q", struct.pack("d", number))[0])
