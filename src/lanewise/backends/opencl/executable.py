"""Builds OpenCL C, and launches it."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import pyopencl as cl

from lanewise import ir
from lanewise.backends.c_family.executable import GpuExecutable, struct_code
from lanewise.backends.c_family.source import Source
from lanewise.backends.device import UnsupportedOnDevice
from lanewise.errors import CompileError

if TYPE_CHECKING:
    from lanewise._native import Launcher
    from lanewise.backends.opencl.device import OpenClDevice

# Drivers for CPUs keep a whole block's local arrays on one thread's stack, and crash past its end.
_MAX_LOCAL_BYTES_ON_A_STACK = 2**20


class OpenClExecutable(GpuExecutable):
    device: OpenClDevice

    def __init__(
        self,
        device: OpenClDevice,
        kernel: ir.Kernel,
        source: Source,
        for_misaligned: Callable[[], GpuExecutable],
        cache: bool,
    ) -> None:
        super().__init__(device, kernel, source, for_misaligned)
        hardware = device._hardware
        # A pointer is passed as a buffer and an offset.
        sizes = (p.type.size * (2 if p.type is ir.GLOBAL else 1) for p in source.parameters)
        if (size := sum(sizes)) > hardware.max_parameter_size:
            raise UnsupportedOnDevice(
                f"the arguments of `{kernel.function.name}` take {size} bytes; the limit on "
                f"{device} ({device.name}) is {hardware.max_parameter_size}"
            )
        options = ["-w"]
        exact = hardware.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
        if exact and not kernel.fastmath:
            options.append("-cl-fp32-correctly-rounded-divide-sqrt")
        try:
            program = cl.Program(device._context, source.text)
            program.build(options, cache_dir=None if cache else False)
        except cl.RuntimeError as error:
            raise CompileError(
                f"the driver of {device} ({device.name}) could not build "
                f"`{kernel.function.name}`; LANEWISE_DUMP=c prints the code\n{error}"
            ) from None
        self._entry = cl.Kernel(program, source.entry)
        self._max_threads = self._entry.get_work_group_info(
            cl.kernel_work_group_info.WORK_GROUP_SIZE, hardware
        )
        self._max_block = hardware.max_work_item_sizes
        self._max_shared = hardware.local_mem_size
        self._is_on_cpu = bool(hardware.type & cl.device_type.CPU)

    def _low_bits(self, pointer: Any) -> int:
        return int(pointer[1])

    def _enqueue(self, launcher: Launcher, words: Sequence[Any]) -> None:
        block, threads = launcher.blockdim, math.prod(launcher.blockdim)
        self._require(threads, self._max_threads, "threads a block")
        for axis, extent, limit in zip("xyz", block, self._max_block, strict=False):
            self._require(extent, limit, f"threads a block in {axis}")
        shared = self.static_shared + launcher.sharedmem
        self._require(shared, self._max_shared, "bytes of shared memory")
        if self._is_on_cpu:
            local = threads * self.source.local_bytes
            self._require(local, _MAX_LOCAL_BYTES_ON_A_STACK, "bytes of local arrays a block")
        queue = self.device._commands(launcher.stream)
        arguments = self._arguments(words, launcher.sharedmem)
        for position, argument in enumerate(arguments):
            self._entry.set_arg(position, argument)
        size = [blocks * each for blocks, each in zip(launcher.griddim, block, strict=True)]
        cl.enqueue_nd_range_kernel(queue, self._entry, size, block)
        queue.flush()

    def _arguments(self, words: Sequence[Any], shared: int) -> list[Any]:
        arguments: list[Any] = []
        for role, type, position in self.source.parameters:
            if role == "word" and type.is_pointer:
                handle, offset = words[position]
                arguments += [_buffer(handle), struct.pack("q", offset)]
            elif role in ("word", "shared size"):
                number = words[position] if role == "word" else shared
                arguments.append(struct.pack(struct_code(type), number))
            elif role == "shared":
                arguments.append(cl.LocalMemory(max(shared, 1)))
            else:
                arguments.append(_buffer(self._state if role == "state" else self._constants))
        return arguments


def _buffer(handle: int) -> Any:
    return cl.Buffer.from_int_ptr(handle) if handle else None
