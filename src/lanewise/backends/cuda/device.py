"""An NVIDIA GPU."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any, Literal

from lanewise import ir
from lanewise.backends.c_family.executable import Variant
from lanewise.backends.cuda import nvrtc, resources, tensor_maps
from lanewise.backends.cuda.driver import Context, api, call
from lanewise.backends.cuda.executable import CudaExecutable
from lanewise.backends.cuda.queues import CudaQueue, stream_handle
from lanewise.backends.device import DLPACK_CUDA, Bytes, Device, Unavailable
from lanewise.backends.resource import MemoryResource

if TYPE_CHECKING:
    from lanewise.passes.assumptions import Assumptions

_LEGACY_STREAM = 1  # CU_STREAM_LEGACY, which the handle 0 also means.
_NAME_BYTES = 256


def find() -> list[Device | Unavailable]:
    """Each GPU in the driver's order, or why it cannot be used."""
    try:
        call("cuInit", 0)
    except RuntimeError as error:
        raise Unavailable(f"the NVIDIA driver found no GPU that it can use: {error}") from None
    driver, (compiler, _) = call("cuDriverGetVersion") // 1000, nvrtc.version()
    if driver < compiler:
        raise Unavailable(
            f"the NVIDIA driver is for CUDA {driver}, and cannot load what NVRTC {compiler} "
            "compiles; update the driver"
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


class CudaDevice(Device):
    _default_bounds = "unchecked"

    def __init__(self, index: int, gpus: list[CudaDevice]) -> None:
        self._index, self._gpus = index, gpus
        self._handle = call("cuDeviceGet", index)
        self._context = Context(self._handle)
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

    def _compile(
        self, kernel: ir.Kernel, assumptions: Assumptions, cache: bool, aligned: bool = True
    ) -> CudaExecutable:
        from lanewise.backends.c_family.dialects import CUDA
        from lanewise.backends.c_family.translation import translate

        source = translate(kernel, assumptions, CUDA, aligned=aligned)
        twin = partial(self._compile, kernel, assumptions, cache, aligned=False)
        variant = Variant(self, kernel, source, cache, twin)
        return CudaExecutable(variant, self._context, self._architecture)

    def _queue(self, handle: int | None) -> CudaQueue:
        return CudaQueue(self._context, handle)

    def _memory_info(self) -> tuple[int, int]:
        free, total = self._context.call("cuMemGetInfo")
        return free, total

    def _attribute(self, name: str) -> int | None:
        attribute = getattr(api.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}", None)
        if attribute is None:
            return None
        return int(call("cuDeviceGetAttribute", attribute, self._handle))

    def _cooperative_blocks(self, threads: int) -> int:
        """Kernels are compiled for their block's size, so a multiprocessor always holds one."""
        return self._attribute("MULTIPROCESSOR_COUNT") or 0

    @property
    def _dlpack_device(self) -> tuple[int, int]:
        return DLPACK_CUDA, self._index

    def _new_resource(self) -> MemoryResource:
        return resources.DeviceMemory(self)

    def _host_resource(self, kind: Literal["pinned", "managed"]) -> MemoryResource:
        return (resources.PinnedMemory if kind == "pinned" else resources.ManagedMemory)(self)

    def _transfer(self, function: str, target: int, source: int, nbytes: int, stream: Any) -> None:
        self._context.call(function, target, source, nbytes, stream_handle(stream))
        self._context.call("cuStreamSynchronize", stream_handle(stream))

    def _write(self, handle: int, offset: int, source: Bytes, stream: Any) -> None:
        start = handle + offset
        self._transfer("cuMemcpyHtoDAsync", start, source.ctypes.data, source.size, stream)

    def _read(self, target: Bytes, handle: int, offset: int, stream: Any) -> None:
        start = handle + offset
        self._transfer("cuMemcpyDtoHAsync", target.ctypes.data, start, target.size, stream)

    def _copy(
        self, handle: int, offset: int, source: int, source_offset: int, nbytes: int, stream: Any
    ) -> None:
        places = handle + offset, source + source_offset
        self._context.call("cuMemcpyDtoDAsync", *places, nbytes, stream_handle(stream))

    def _fill(self, handle: int, offset: int, nbytes: int, pattern: bytes, stream: Any) -> None:
        function, item = f"cuMemsetD{8 * len(pattern)}Async", int.from_bytes(pattern, "little")
        count = nbytes // len(pattern)
        self._context.call(function, handle + offset, item, count, stream_handle(stream))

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
        return stream_handle(stream) or _LEGACY_STREAM

    def _order_streams(self, first: int, then: int) -> None:
        if (first or _LEGACY_STREAM) != (then or _LEGACY_STREAM):
            self._queue(then).wait_for(self._queue(first).mark())
