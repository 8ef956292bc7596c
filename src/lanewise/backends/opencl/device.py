"""An OpenCL device and its memory."""

from __future__ import annotations

import threading
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pyopencl as cl

from lanewise import ir, limits
from lanewise.backends.c_family.executable import Variant
from lanewise.backends.c_family.source import whole_words
from lanewise.backends.device import DLPACK_OPENCL, Bytes, Device, Unavailable
from lanewise.backends.opencl.drivers import dialect_for
from lanewise.backends.opencl.executable import OpenClExecutable
from lanewise.backends.opencl.queues import OpenClQueue
from lanewise.backends.resource import MemoryResource, checked_size

if TYPE_CHECKING:
    from lanewise.passes.assumptions import Assumptions

_OUT_OF_MEMORY = (
    cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE,
    cl.status_code.OUT_OF_RESOURCES,
    cl.status_code.OUT_OF_HOST_MEMORY,
    cl.status_code.INVALID_BUFFER_SIZE,
)
_OWN_SHARED_BYTES = 64  # For the tallies of a kernel that runs in rounds, and their padding.


def find() -> list[Device]:
    """The devices of all platforms, in the order of the system's loader."""
    found = []
    try:
        platforms = cl.get_platforms()
    except cl.Error as error:
        raise Unavailable(
            f"no OpenCL driver is installed ({error}); on Debian, pocl-opencl-icd is one for CPUs"
        ) from None
    for platform in platforms:
        found += [d for d in platform.get_devices() if d.available and d.compiler_available]
    if not found:
        raise Unavailable(
            "no OpenCL driver has a device that can compile kernels (PoCL needs a cache folder "
            "that it can write, such as POCL_CACHE_DIR, and rusticl needs RUSTICL_ENABLE)"
        )
    return [OpenClDevice(index, device) for index, device in enumerate(found)]


class OpenClDevice(Device):
    _default_bounds = "unchecked"

    def __init__(self, index: int, hardware: cl.Device) -> None:
        self._index, self._hardware = index, hardware
        self._extensions = frozenset(hardware.extensions.split())
        self._dialect = dialect_for(hardware)
        self._opened: OpenClQueue | None = None
        self._opening = threading.Lock()

    def __str__(self) -> str:
        return f"opencl:{self._index}"

    @property
    def name(self) -> str:
        return f"{self._hardware.name.strip()}, {self._hardware.platform.name.strip()}"

    @property
    def _default_queue(self) -> OpenClQueue:
        """It and its context are made on first use."""
        if self._opened is None:
            with self._opening:
                self._opened = self._opened or OpenClQueue(cl.Context([self._hardware]))
        return self._opened

    def synchronize(self) -> None:
        self._default_queue.synchronize()

    def _compile(
        self, kernel: ir.Kernel, assumptions: Assumptions, cache: bool, aligned: bool = True
    ) -> OpenClExecutable:
        from lanewise.backends.c_family.translation import translate
        from lanewise.backends.opencl.features import Features

        prepare = partial(Features(self, self._hardware, self._extensions).fit, assumptions)
        source = translate(kernel, assumptions, self._dialect, prepare, aligned)
        twin = partial(self._compile, kernel, assumptions, cache, aligned=False)
        return OpenClExecutable(Variant(self, kernel, source, cache, twin), self._default_queue)

    def _queue(self, handle: int | None) -> OpenClQueue:
        default = self._default_queue
        if handle is None:
            return OpenClQueue(default.context, default)
        if handle not in (0, 1, 2):  # CUDA's names for a default stream.
            raise ValueError(f"{self} cannot use another library's stream")
        return default

    def _commands(self, stream: Any) -> cl.CommandQueue:
        is_ours = stream is not None and stream.device is self
        return (stream._queue if is_ours else self._default_queue).for_work()

    def _memory_info(self) -> tuple[int, int]:
        """OpenCL does not say how much is free."""
        return self._hardware.global_mem_size, self._hardware.global_mem_size

    @property
    def _max_block_threads(self) -> int:
        return self._attribute("MAX_BLOCK_DIM_X") or 1

    def _attribute(self, name: str) -> int | None:
        hardware = self._hardware
        threads = min(hardware.max_work_group_size, limits.MAX_THREADS_PER_BLOCK)
        shared = min(hardware.local_mem_size - _OWN_SHARED_BYTES, limits.MAX_SHARED_BYTES)
        extents = zip("XYZ", hardware.max_work_item_sizes, limits.MAX_BLOCK, strict=False)
        attributes: dict[str, int] = {
            "COOPERATIVE_LAUNCH": 0,
            "MULTIPROCESSOR_COUNT": hardware.max_compute_units,
            "MAX_THREADS_PER_BLOCK": threads,
            "MAX_SHARED_MEMORY_PER_BLOCK": shared,
            "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": shared,
            **{f"MAX_BLOCK_DIM_{axis}": min(threads, *ends) for axis, *ends in extents},
        }
        return attributes.get(name)

    @property
    def _dlpack_device(self) -> tuple[int, int]:
        return DLPACK_OPENCL, self._index

    def _new_resource(self) -> MemoryResource:
        return BufferResource(self)

    def _pointer(self, handle: int, offset: int) -> tuple[int, int]:
        return handle, offset

    def _write(self, handle: int, offset: int, source: Bytes, stream: Any) -> None:
        target = cl.Buffer.from_int_ptr(handle)
        cl.enqueue_copy(self._commands(stream), target, source, dst_offset=offset)

    def _read(self, target: Bytes, handle: int, offset: int, stream: Any) -> None:
        source = cl.Buffer.from_int_ptr(handle)
        cl.enqueue_copy(self._commands(stream), target, source, src_offset=offset)

    def _copy(
        self, handle: int, offset: int, source: int, source_offset: int, nbytes: int, stream: Any
    ) -> None:
        queue, buffers = self._commands(stream), map(cl.Buffer.from_int_ptr, (handle, source))
        offsets = {"dst_offset": offset, "src_offset": source_offset}
        cl.enqueue_copy(queue, *buffers, byte_count=nbytes, **offsets)

    def _fill(self, handle: int, offset: int, nbytes: int, pattern: bytes, stream: Any) -> None:
        target, item = cl.Buffer.from_int_ptr(handle), np.frombuffer(pattern, np.uint8)
        cl.enqueue_fill_buffer(self._commands(stream), target, item, offset, nbytes)


class BufferResource(MemoryResource):
    """Each allocation is a buffer, which the driver keeps until the work that uses it has ended."""

    def __init__(self, device: OpenClDevice) -> None:
        self.device = device
        self._context = device._default_queue.context
        self._largest = device._hardware.max_mem_alloc_size
        self._buffers: dict[int, cl.Buffer] = {}

    def allocate(self, nbytes: int, stream: Any = None) -> int:
        if checked_size(nbytes) > self._largest:
            raise MemoryError(f"a buffer on {self.device} holds at most {self._largest} bytes")
        try:
            buffer = cl.Buffer(self._context, cl.mem_flags.READ_WRITE, whole_words(int(nbytes)))
        except cl.Error as error:
            if error.code not in _OUT_OF_MEMORY:
                raise
            raise MemoryError(str(error)) from None
        self._buffers[buffer.int_ptr] = buffer
        return int(buffer.int_ptr)

    def deallocate(self, ptr: int, nbytes: int, stream: Any = None) -> None:
        self._buffers.pop(ptr, None)
