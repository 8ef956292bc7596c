"""Numba's view of devices and contexts. Without a GPU, the CPU is GPU number 0."""

from __future__ import annotations

import contextlib
import functools
import operator
import platform
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

from lanewise import environment, limits
from lanewise.backends.device import DLPACK_CUDA, Device
from lanewise.cuda.device_arrays.pointers import MemoryPointer
from lanewise.cuda.streams import LEGACY_HANDLE, PER_THREAD_HANDLE
from lanewise.runtime.arrays.array import Array
from lanewise.runtime.devices import current_device, devices_of, use_device
from lanewise.runtime.interop.pytorch import untraced
from lanewise.runtime.storage.view import allocate
from lanewise.runtime.streams import Event, Stream

Function = TypeVar("Function", bound=Callable[..., Any])

# What a device reports unless its driver knows better. 7.5 is the oldest that CUDA 13 supports,
# and has every feature of the kernel language.
_ATTRIBUTES = {
    "COMPUTE_CAPABILITY_MAJOR": 7,
    "COMPUTE_CAPABILITY_MINOR": 5,
    "WARP_SIZE": limits.WARP_SIZE,
    "MAX_THREADS_PER_MULTIPROCESSOR": limits.MAX_THREADS_PER_BLOCK,
    "MAX_THREADS_PER_MULTI_PROCESSOR": limits.MAX_THREADS_PER_BLOCK,
    **{f"MAX_BLOCK_DIM_{axis}": n for axis, n in zip("XYZ", limits.MAX_BLOCK, strict=True)},
    **{f"MAX_GRID_DIM_{axis}": n for axis, n in zip("XYZ", limits.MAX_GRID, strict=True)},
    "MAX_SHARED_MEMORY_PER_MULTIPROCESSOR": limits.MAX_SHARED_BYTES,
    "MAX_BLOCKS_PER_MULTIPROCESSOR": 16,
    "MAX_REGISTERS_PER_BLOCK": 64 * 1024,
    "MAX_REGISTERS_PER_MULTIPROCESSOR": 64 * 1024,
    "TOTAL_CONSTANT_MEMORY": limits.MAX_CONSTANT_BYTES,
    **dict.fromkeys(
        "ASYNC_ENGINE_COUNT CAN_MAP_HOST_MEMORY CONCURRENT_KERNELS CONCURRENT_MANAGED_ACCESS "
        "COOPERATIVE_LAUNCH INTEGRATED MANAGED_MEMORY UNIFIED_ADDRESSING".split(),
        1,
    ),
    **dict.fromkeys(
        "COMPUTE_MODE ECC_ENABLED GPU_OVERLAP KERNEL_EXEC_TIMEOUT "
        "MULTI_GPU_BOARD PCI_BUS_ID PCI_DEVICE_ID PCI_DOMAIN_ID TCC_DRIVER".split(),
        0,
    ),
}
_STATIC_SHARED_BYTES = 48 * 1024
_closed = ContextVar("lanewise_closed", default=False)


class MemoryInfo(NamedTuple):
    """A device's `free` and `total` memory, in bytes."""

    free: int
    total: int


class Gpu:
    """A device as Numba shows it, with CUDA's attributes such as `WARP_SIZE`.

    In a `with` block it is the current device. `id` is its number in `cuda.gpus`.
    `supports_float16` and `supports_bfloat16` are always true.
    """

    supports_float16 = supports_bfloat16 = True

    def __init__(self, device: Device) -> None:
        self._target = device
        self._entered = threading.local()
        self._context = Context(self)
        self.id = int(str(device).partition(":")[2] or 0)

    @property
    def name(self) -> bytes:
        """The device's name, as bytes."""
        return self._target.name.encode()

    @property
    def uuid(self) -> str:
        """An NVIDIA GPU's own. That of another device is made from the host's name and its id."""
        import uuid

        target: Any = self._target
        if target._dlpack_device[0] != DLPACK_CUDA:
            return f"GPU-{uuid.uuid5(uuid.NAMESPACE_DNS, f'{target}.{platform.node()}')}"
        from lanewise.backends.cuda.driver import call

        return f"GPU-{uuid.UUID(bytes=call('cuDeviceGetUuid', target._handle).bytes)}"

    @property
    def compute_capability(self) -> tuple[int, int]:
        """The major and the minor version. Except on an NVIDIA GPU, it is (7, 5)."""
        return self.COMPUTE_CAPABILITY_MAJOR, self.COMPUTE_CAPABILITY_MINOR

    @property
    def _device(self) -> Gpu:
        """Programs reach through Numba's wrapper by this name."""
        return self

    def __getattr__(self, name: str) -> int:
        if name.isupper():
            threads, shared = self._target._max_block_threads, self._target._max_shared_bytes
            assumed = {
                **_ATTRIBUTES,
                "MULTIPROCESSOR_COUNT": environment.num_threads(),
                "MAX_THREADS_PER_BLOCK": threads,
                "MAX_SHARED_MEMORY_PER_BLOCK": min(shared, _STATIC_SHARED_BYTES),
                "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": shared,
            }
            for found in (self._target._attribute(name), assumed.get(name)):
                if found is not None:
                    return found
        raise AttributeError(f"this device has no attribute {name}")

    def get_primary_context(self) -> Context:
        """The device's one context."""
        return self._context

    def reset(self) -> None:
        """Waits for the device. Arrays and kernels stay valid."""
        self._target.synchronize()

    def __enter__(self) -> Gpu:
        undo = contextlib.ExitStack()
        undo.enter_context(use_device(self._target))
        undo.callback(_closed.reset, _closed.set(False))
        vars(self._entered).setdefault("undo", []).append(undo)
        return self

    def __exit__(self, *error: object) -> None:
        self._entered.undo.pop().close()

    def __repr__(self) -> str:
        return f"<GPU {self.id}: {self._target.name}>"


class Context:
    """A device's context, from `cuda.current_context()`. There is one for each device.

    `device` is its `Gpu`. `deallocations` is always empty, since freeing is never put off.
    """

    def __init__(self, device: Gpu) -> None:
        self.device = device
        self.deallocations: list[object] = []  # Always empty: freeing is never put off.

    @property
    def memory_manager(self) -> Context:
        """The context itself, which has the members that programs ask of a manager."""
        return self

    def memalloc(self, bytesize: int) -> MemoryPointer:
        """Allocates `bytesize` bytes on the device, and gives a pointer that owns them."""
        return MemoryPointer._to(allocate(Array, bytesize, "u1", self.device._target))

    def defer_cleanup(self) -> AbstractContextManager[None]:
        """A `with` block that has no effect, like `cuda.defer_cleanup`."""
        return defer_cleanup()

    def push(self) -> None:
        """Makes the context's device the current one, until `pop`."""
        self.device.__enter__()

    def pop(self) -> None:
        """Undoes this thread's last `push`."""
        if not getattr(self.device._entered, "undo", None):
            raise RuntimeError("this thread has not pushed the context")
        self.device.__exit__()

    def get_memory_info(self) -> MemoryInfo:
        """The device's free and total memory."""
        return MemoryInfo(*self.device._target._memory_info())

    def synchronize(self) -> None:
        """Waits for all work on the device. Arrays and kernels stay valid."""
        self.device._target.synchronize()

    reset = synchronize

    def create_stream(self) -> Stream:
        """A new stream on the device."""
        return Stream(self.device._target)

    def create_external_stream(self, ptr: int) -> Stream:
        """The stream that another library made, given its handle."""
        return Stream(self.device._target, operator.index(ptr))

    def get_default_stream(self) -> Stream:
        """The stream of launches and copies that name none."""
        return self.create_external_stream(0)

    def get_legacy_default_stream(self) -> Stream:
        """CUDA's default stream that waits for all other streams."""
        return self.create_external_stream(LEGACY_HANDLE)

    def get_per_thread_default_stream(self) -> Stream:
        """CUDA's default stream for this thread."""
        return self.create_external_stream(PER_THREAD_HANDLE)

    def create_event(self, timing: bool = True) -> Event:
        """A new event. Only one with `timing` can be timed."""
        return Event(timing)


_as_gpu = functools.cache(Gpu)


class _Gpus(Sequence[Gpu]):
    """The devices of the current device's kind, as a sequence. Without a GPU it has the CPU."""

    @property
    def lst(self) -> list[Gpu]:
        """The devices as a list."""
        current = current_device()
        kind, numbered, _ = str(current).partition(":")
        found = devices_of(kind) if numbered else [current]
        return [_as_gpu(device) for device in found]

    @property
    def current(self) -> Gpu | None:
        """The current device. After `cuda.close()` it is None, until one is asked for."""
        return None if _closed.get() else _as_gpu(current_device())

    def __len__(self) -> int:
        return len(self.lst)

    def __getitem__(self, index: Any) -> Any:
        if index is None:
            return get_current_device()
        found = self.lst
        if not isinstance(index, slice) and not -len(found) <= operator.index(index) < len(found):
            raise IndexError(f"there is no GPU {index}; there is {', '.join(map(repr, found))}")
        return found[index]

    def __repr__(self) -> str:
        return repr(self.lst)


gpus = _Gpus()


def list_devices() -> Sequence[Gpu]:
    """The same as `cuda.gpus`."""
    return gpus


def get_current_device() -> Gpu:
    """The device on which new arrays go and launches run."""
    _closed.set(False)
    return _as_gpu(current_device())


def select_device(device_id: int | None) -> Gpu:
    """Makes one of `cuda.gpus` current for this thread. None keeps the current one."""
    if device_id is not None:
        use_device(gpus[device_id]._target)
    return get_current_device()


def current_context(devnum: int | None = None) -> Context:
    """The context of the current device, or of the one with this number."""
    return select_device(devnum)._context


def require_context(fn: Function) -> Function:
    """Returns `fn`: a context is made whenever one is needed."""
    return fn


@untraced
def synchronize() -> None:
    """Waits for all work on the current device."""
    current_device().synchronize()


def close() -> None:
    """Waits for the current device. Unlike in Numba, arrays and kernels stay valid."""
    synchronize()
    _closed.set(True)


def detect() -> bool:
    """Prints the devices in `cuda.gpus`."""
    print(f"Found {len(gpus)} devices")
    for gpu in gpus:
        major, minor = gpu.compute_capability
        print(f"id {gpu.id}  {gpu.name.decode()}, compute capability {major}.{minor}  [SUPPORTED]")
    return True


def is_available() -> bool:
    """Always true: without a GPU, kernels run on the CPU, which also has float16."""
    return True


is_float16_supported = is_supported_version = is_available


def cuda_error() -> None:
    """Always None: there is always a device to run on."""


def defer_cleanup() -> AbstractContextManager[None]:
    """Has no effect: freeing an array does not wait for the device."""
    return contextlib.nullcontext()


def profile_start() -> None:
    """Has no effect: a profiler records the whole run."""


def profile_stop() -> None:
    """Waits for the device, so that a profiler has seen all its work."""
    synchronize()


@contextlib.contextmanager
def profiling() -> Iterator[None]:
    """`profile_start` and `profile_stop` around a `with` block."""
    profile_start()
    yield
    profile_stop()
