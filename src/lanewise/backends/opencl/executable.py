"""Builds OpenCL C, and launches it."""

from __future__ import annotations

import math
import struct
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import pyopencl as cl

from lanewise import ir
from lanewise.backends.c_family.executable import GpuExecutable, Variant, struct_code
from lanewise.backends.c_family.source import TALLY_BYTES, whole_words
from lanewise.backends.device import UnsupportedOnDevice
from lanewise.backends.opencl.drivers import divides_exactly, largest_block
from lanewise.backends.opencl.queues import OpenClQueue
from lanewise.errors import CompileError

if TYPE_CHECKING:
    from lanewise._native import Launcher

# Drivers for CPUs keep a whole block's local arrays on one thread's stack, and crash past its end.
_MAX_LOCAL_BYTES_ON_A_STACK = 2**20
_MAX_FRAME_BYTES_ON_A_STACK = 4 * 2**20


class OpenClExecutable(GpuExecutable):
    def __init__(self, variant: Variant, default_queue: OpenClQueue) -> None:
        super().__init__(variant)
        device, kernel, source = variant.device, variant.kernel, variant.source
        self._default_queue = default_queue
        (hardware,) = default_queue.context.devices
        # A pointer is passed as a buffer and an offset.
        sizes = (p.type.size * (2 if p.type is ir.GLOBAL else 1) for p in source.parameters)
        if (size := sum(sizes)) > hardware.max_parameter_size:
            raise UnsupportedOnDevice(
                f"the arguments of `{kernel.function.name}` take {size} bytes; the limit on "
                f"{device} ({device.name}) is {hardware.max_parameter_size}"
            )
        options = ["-w"]
        if divides_exactly(hardware) and not kernel.fastmath:
            options.append("-cl-fp32-correctly-rounded-divide-sqrt")
        try:
            program = cl.Program(default_queue.context, source.text)
            with warnings.catch_warnings():  # Intel's driver logs every success.
                warnings.simplefilter("ignore", cl.CompilerWarning)
                program.build(options, cache_dir=None if variant.may_cache else False)
        except cl.RuntimeError as error:
            raise CompileError(
                f"the driver of {device} ({device.name}) could not build "
                f"`{kernel.function.name}`; LANEWISE_DUMP=c prints the code\n{error}"
            ) from None
        self._entry = cl.Kernel(program, source.entry)
        self._max_threads = largest_block(hardware, self._entry)
        self._max_block = hardware.max_work_item_sizes
        self._max_shared = device._max_shared_bytes
        self._is_on_cpu = bool(hardware.type & cl.device_type.CPU)

    def _low_bits(self, pointer: Any) -> int:
        return int(pointer[1])

    def _enqueue(self, launcher: Launcher, words: Sequence[Any]) -> None:
        block, threads = launcher.blockdim, math.prod(launcher.blockdim)
        self._require(threads, self._max_threads, "threads a block")
        block = (threads, 1, 1) if self.source.in_rounds else block
        for axis, extent, limit in zip("xyz", block, self._max_block, strict=False):
            self._require(extent, limit, f"threads a block in {axis}")
        shared = max(self.static_shared, self.source.carved_shared) + launcher.sharedmem
        self._require(shared, self._max_shared, "bytes of shared memory")
        if self._is_on_cpu:
            local = threads * self.source.local_bytes
            self._require(local, _MAX_LOCAL_BYTES_ON_A_STACK, "bytes of local arrays a block")
            frames = threads * self.source.frame_bytes
            self._require(frames, _MAX_FRAME_BYTES_ON_A_STACK, "bytes of variables a block")
        stream = launcher.stream
        queue = (self._default_queue if stream is None else stream._queue).for_work()
        arguments = self._arguments(words, launcher)
        for position, argument in enumerate(arguments):
            self._entry.set_arg(position, argument)
        size = [blocks * each for blocks, each in zip(launcher.griddim, block, strict=True)]
        cl.enqueue_nd_range_kernel(queue, self._entry, size, block)
        queue.flush()

    def _arguments(self, words: Sequence[Any], launcher: Launcher) -> list[Any]:
        shared = launcher.sharedmem
        arguments: list[Any] = []
        for role, type, position in self.source.parameters:
            if role == "word" and type.is_pointer:
                handle, offset = words[position]
                arguments += [_buffer(handle), struct.pack("q", offset)]
            elif role in ("word", "shared size"):
                number = words[position] if role == "word" else shared
                arguments.append(struct.pack(struct_code(type), number))
            elif role == "block":
                arguments.append(struct.pack("I", launcher.blockdim[position]))
            elif role == "shared":
                arguments.append(cl.LocalMemory(whole_words(self.source.carved_shared + shared)))
            elif role == "tallies":
                arguments.append(cl.LocalMemory(TALLY_BYTES))
            else:
                arguments.append(_buffer(self._state if role == "state" else self._constants))
        return arguments


def _buffer(handle: int) -> Any:
    return cl.Buffer.from_int_ptr(handle) if handle else None
