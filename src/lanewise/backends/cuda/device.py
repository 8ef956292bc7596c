"""An NVIDIA GPU."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, cast

from lanewise import ir
from lanewise.backends.c_family.executable import Variant
from lanewise.backends.cuda import nvrtc, resources, tensor_maps
from lanewise.backends.cuda.copies import Copies
from lanewise.backends.cuda.driver import Context, api, call
from lanewise.backends.cuda.executable import CudaExecutable
from lanewise.backends.cuda.ordering import PER_THREAD_STREAM, Borrowed, StreamOrder
from lanewise.backends.cuda.queues import CudaQueue
from lanewise.backends.device import (
    DLPACK_CUDA,
    LEGACY_STREAM,
    UNKNOWN_STREAM,
    Absent,
    Bytes,
    Device,
    Executable,
    Unavailable,
)
from lanewise.backends.resource import MemoryResource

if TYPE_CHECKING:
    from lanewise._native import Launcher
    from lanewise.passes.assumptions import Assumptions

_NAME_BYTES = 256


def find() -> list[Device | Unavailable]:
    """Each GPU in the driver's order, or why it cannot be used."""
    try:
        call("cuInit", 0)
    except RuntimeError as error:
        has_none = any(name in str(error) for name in ("NO_DEVICE", "STUB_LIBRARY"))
        reason = Absent if has_none else Unavailable
        raise reason(f"the NVIDIA driver found no GPU that it can use: {error}") from None
    driver = call("cuDriverGetVersion") // 1000
    if driver == 12:
        nvrtc.prefer_cuda_12()
    compiler, _ = nvrtc.version()
    if driver < compiler:
        raise Unavailable(
            f"the NVIDIA driver is for CUDA {driver}, and cannot load what NVRTC {compiler} "
            f"compiles; run `pip install 'lanewise[cuda12]'`, or update the driver"
        )
    gpus: list[CudaDevice] = []  # Each of them holds this list.
    gpus += [CudaDevice(index, gpus) for index in range(call("cuDeviceGetCount"))]
    return [_usable(gpu) for gpu in gpus]


def _usable(device: CudaDevice) -> Device | Unavailable:
    known = nvrtc.architectures()
    if device._architecture in known:
        return device
    return Unavailable(
        f"{device.name} is sm_{device._architecture}, which this NVRTC cannot compile for; "
        f"it knows sm_{known[0]} to sm_{known[-1]}"
    )


class _LauncherOn(NamedTuple):
    """A launcher's configuration, with another stream."""

    griddim: tuple[int, ...]
    blockdim: tuple[int, ...]
    sharedmem: int
    stream: Borrowed


class CudaDevice(Device):
    _default_bounds = "unchecked"

    def __init__(self, index: int, gpus: list[CudaDevice]) -> None:
        self._index, self._gpus = index, gpus
        self._handle = call("cuDeviceGet", index)
        self._context = Context(self._handle)
        self._order, self._exports = StreamOrder(self._context), resources.Exports()
        self._copies = Copies(self._context, self._order)
        major, minor = (self._attribute(f"COMPUTE_CAPABILITY_{n}") or 0 for n in ("MAJOR", "MINOR"))
        self._architecture = 10 * major + minor

    def __str__(self) -> str:
        return f"cuda:{self._index}"

    @property
    def name(self) -> str:
        padded: bytes = call("cuDeviceGetName", _NAME_BYTES, self._handle)
        return padded.partition(b"\0")[0].decode(errors="replace")

    def synchronize(self) -> None:
        self._context.call("cuCtxSynchronize")
        self._order.tidy()

    def _compile(
        self, kernel: ir.Kernel, assumptions: Assumptions, cache: bool, aligned: bool = True
    ) -> CudaExecutable:
        from lanewise.backends.c_family.dialects import cuda_for
        from lanewise.backends.c_family.translation import translate

        source = translate(kernel, assumptions, cuda_for(kernel), aligned=aligned)
        twin = partial(self._compile, kernel, assumptions, cache, aligned=False)
        variant = Variant(self, kernel, source, cache, twin)
        return CudaExecutable(variant, self._context, self._architecture)

    def _queue(self, handle: int | None) -> CudaQueue:
        return CudaQueue(self._context, self._order, handle)

    def _memory_info(self) -> tuple[int, int]:
        free, total = self._context.call("cuMemGetInfo")
        return free, total

    def _attribute(self, name: str) -> int | None:
        attribute = getattr(api.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}", None)
        if attribute is None:
            return None
        return int(call("cuDeviceGetAttribute", attribute, self._handle))

    def _cooperative_blocks(self, threads: int) -> int:
        """Of any kernel: each is compiled for its block's size, so a multiprocessor holds one."""
        return self._attribute("MULTIPROCESSOR_COUNT") or 0

    def _is_current_for_others(self) -> bool:
        current = call("cuCtxGetCurrent")
        if not int(current) or int(call("cuCtxGetDevice")) != int(self._handle):
            return False
        if int(current) != int(self._context.handle):
            warnings.warn(
                f"the current CUDA context is not the primary one of {self}, which lanewise uses; "
                "its memory and streams cannot be passed to kernels",
                RuntimeWarning,
                stacklevel=1,  # So it is shown once.
            )
        return True

    @property
    def _dlpack_device(self) -> tuple[int, int]:
        return DLPACK_CUDA, self._index

    def _new_resource(self) -> MemoryResource:
        has_pools = self._attribute("MEMORY_POOLS_SUPPORTED")
        return (resources.DefaultMemory if has_pools else resources.DeviceMemory)(self)

    def _host_resource(self, kind: Literal["pinned", "managed"]) -> MemoryResource:
        return (resources.PinnedMemory if kind == "pinned" else resources.ManagedMemory)(self)

    def _write(self, handle: int, offset: int, source: Bytes, stream: Any) -> None:
        self._copies.write(handle + offset, source, stream)

    def _read(self, target: Bytes, handle: int, offset: int, stream: Any) -> None:
        self._copies.read(target, handle + offset, stream, may_overlap=False)

    def _start_read(self, target: Bytes, handle: int, offset: int, stream: Any) -> None:
        self._copies.read(target, handle + offset, stream, may_overlap=True)

    def _copy(
        self, handle: int, offset: int, source: int, source_offset: int, nbytes: int, stream: Any
    ) -> None:
        places = handle + offset, source + source_offset
        self._order.submit("cuMemcpyDtoDAsync", (*places, nbytes), stream)

    def _fill(self, handle: int, offset: int, nbytes: int, pattern: bytes, stream: Any) -> None:
        function, item = f"cuMemsetD{8 * len(pattern)}Async", int.from_bytes(pattern, "little")
        count = nbytes // len(pattern)
        self._order.submit(function, (handle + offset, item, count), stream)

    def _encode_tensor_map(self, arguments: tuple[Any, ...], capability: tuple[int, int]) -> bytes:
        if divmod(self._architecture, 10) < capability:
            raise RuntimeError(
                f"this tensor map needs compute capability {capability}, and {self} "
                f"({self.name}) has {divmod(self._architecture, 10)}"
            )
        return tensor_maps.encode(self._context, arguments)

    def _owner_of(self, address: int) -> Device:
        if len(self._gpus) == 1:
            return self
        ordinal = api.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        return self._gpus[int(self._context.call("cuPointerGetAttribute", ordinal, address))]

    def _stream_handle(self, stream: Any) -> int:
        return self._order.handle_for(stream) or LEGACY_STREAM

    def _on_stream(self, handle: int) -> AbstractContextManager[None]:
        return self._order.standing_in(Borrowed(handle, self, has_own_arrays=True))

    @property
    def _is_on_stream(self) -> bool:
        return self._order.stand_in is not None

    def _order_streams(self, first: int, then: int) -> None:
        self._order.settle()
        self._order.order(first, then)

    def _note_export(self, handle: int) -> None:
        self._exports.add(handle)
        self._order.settle()

    def _keep_until_done(self, thing: object, stream: Any) -> None:
        self._order.settle()
        self._order.keep_until_done(thing, stream)

    def _launch_for_producers(
        self,
        executable: Executable,
        launcher: Launcher,
        words: Sequence[Any],
        producers: Collection[int],
        has_own_arrays: bool,
    ) -> None:
        ours = self._stream_handle(launcher.stream)
        if ours == LEGACY_STREAM and len(producers) == 1:
            (theirs,) = producers
            if theirs > PER_THREAD_STREAM:
                self._check_launch_stream(launcher.stream)
                stream = Borrowed(theirs, self, has_own_arrays)
                moved = _LauncherOn(launcher.griddim, launcher.blockdim, launcher.sharedmem, stream)
                launcher = cast("Launcher", moved)
            if theirs != UNKNOWN_STREAM:  # The default streams are in order by themselves.
                executable.launch(launcher, words)
                return
        self._check_launch_stream(launcher.stream)
        for theirs in producers:
            self._order.order(LEGACY_STREAM if theirs == UNKNOWN_STREAM else theirs, ours)
        executable.launch(launcher, words)
        for theirs in producers:
            if theirs == UNKNOWN_STREAM:
                self._context.call("cuStreamSynchronize", ours)
            else:
                self._order.order(ours, theirs)
