"""What the runtime asks of a back end."""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, Literal, Protocol

import numpy as np

from lanewise import _native, environment, ir, limits, system
from lanewise.backends.queues import Queue
from lanewise.errors import CompileError, LaunchError

if TYPE_CHECKING:
    from lanewise._native import Launcher
    from lanewise.backends.resource import MemoryResource
    from lanewise.language.functions import Bounds
    from lanewise.passes.assumptions import Assumptions

Bytes = np.ndarray[Any, np.dtype[np.uint8]]  # Contiguous, with one axis.
DLPACK_CPU, DLPACK_CUDA, DLPACK_OPENCL = 1, 2, 4
LEGACY_STREAM = 1  # CUDA's default stream, which the handle 0 also means.
UNKNOWN_STREAM = -1  # In place of that of a library which does not tell it.

# Kernels share callees, so one thread compiles at a time.
COMPILING = system.lock_that_survives_fork()


class Unavailable(ValueError, RuntimeError):
    """Says why a device, or a whole kind of them, cannot be used here."""


class Absent(Unavailable):
    """There is no such hardware, which is nothing to warn of."""


class UnsupportedOnDevice(CompileError):
    """A kernel is valid, but needs a feature that the device lacks."""


class TensorMaps(int):
    """The word for a TMA descriptor: 1 if it holds encoded maps, and else 0."""

    plain = swizzled = bytes(128)


class Executable(Protocol):
    """One variant of a kernel, compiled for one device."""

    @property
    def static_shared(self) -> int:
        """Bytes of shared memory that the kernel declares."""

    def launch(self, launcher: Launcher, words: Sequence[Any]) -> None:
        """`words` has a Python number for each of the IR kernel's parameters."""


class Device(ABC):
    """Somewhere that kernels run and arrays live. `str` gives its id: `cpu`, `cuda:0`."""

    _default_bounds: Bounds

    @property
    @abstractmethod
    def name(self) -> str:
        """The hardware, for people."""

    @abstractmethod
    def synchronize(self) -> None:
        """Waits for all work on the device."""

    @abstractmethod
    def _compile(self, kernel: ir.Kernel, assumptions: Assumptions, cache: bool) -> Executable: ...

    @property
    @abstractmethod
    def _dlpack_device(self) -> tuple[int, int]:
        """DLPack's device type and index."""

    @abstractmethod
    def _new_resource(self) -> MemoryResource:
        """What serves allocations until the user chooses. Its `device` is this one."""

    # Memory that NumPy cannot reach needs the four copies below. A place in it is a `handle`,
    # which is what a MemoryResource returned (an address, or a `cl_mem` as an integer), and an
    # `offset` in bytes. Only the device does arithmetic on a handle. A `stream` is the user's
    # object, or None for the default one. No size is ever 0.

    def _pointer(self, handle: int, offset: int) -> Any:
        """The word that `Executable.launch` gets for an array. An empty array's handle is 0."""
        return handle + offset

    def _write(self, handle: int, offset: int, source: Bytes, stream: Any) -> None:
        """Copies from the host, in stream order.

        `source` may change once this returns, unless it is page-locked and there is a `stream`.
        """
        raise NotImplementedError

    def _read(self, target: Bytes, handle: int, offset: int, stream: Any) -> None:
        """Copies to the host, in stream order, and waits for that."""
        raise NotImplementedError

    def _start_read(self, target: Bytes, handle: int, offset: int, stream: Any) -> None:
        """As `_read`, but it need not wait if `target` is page-locked and there is a `stream`."""
        self._read(target, handle, offset, stream)

    def _copy(
        self, handle: int, offset: int, source: int, source_offset: int, nbytes: int, stream: Any
    ) -> None:
        """Copies between two ranges on this device that do not overlap. It need not wait."""
        raise NotImplementedError

    def _fill(self, handle: int, offset: int, nbytes: int, pattern: bytes, stream: Any) -> None:
        """Repeats 1, 2 or 4 bytes over a range that is aligned to as many. It need not wait."""
        raise NotImplementedError

    # The rest is optional. As it stands, it suits a device that runs its work before it returns.

    def _host_resource(self, kind: Literal["pinned", "managed"]) -> MemoryResource | None:
        """Serves host memory of this kind. None if ordinary host memory is to stand in."""
        return None

    def _queue(self, handle: int | None) -> Queue:
        """A new queue, or the one with this handle: 0 is the default, which launches use.

        A launch on another queue finds it in `launcher.stream._queue`.
        """
        return Queue()

    def _memory_info(self) -> tuple[int, int]:
        """Free and total bytes."""
        return _native.memory_info()

    def _cooperative_blocks(self, threads_per_block: int) -> int:
        """How many blocks can be alive at once, as `grid.sync()` needs."""
        return 2**20 // threads_per_block

    @property
    def _max_block_threads(self) -> int:
        """The most threads of a block that has one axis."""
        return limits.MAX_THREADS_PER_BLOCK

    @property
    def _max_shared_bytes(self) -> int:
        """The most shared memory that a block may have, static and dynamic together."""
        return self._attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN") or limits.MAX_SHARED_BYTES

    def _attribute(self, name: str) -> int | None:
        """A CU_DEVICE_ATTRIBUTE_ by the rest of its name; None for what `cuda.gpus` assumes."""
        return None

    def _check_launch_stream(self, stream: Any) -> None:
        if stream is not None and stream.device is not self:
            raise LaunchError(f"the launch is on {self}, but its stream is on {stream.device}")

    def _stream_handle(self, stream: Any) -> int | None:
        """A stream as DLPack numbers it (CUDA's legacy default is 1). None if it has no number."""
        return None

    def _on_stream(self, handle: int) -> AbstractContextManager[None]:
        """Meanwhile, another library's stream stands for the default one in this thread."""
        return nullcontext()

    @property
    def _is_on_stream(self) -> bool:
        return False

    def _order_streams(self, first: int, then: int) -> None:
        """Holds later work on `then` back until the work now on `first` is done."""
        self.synchronize()

    def _note_export(self, handle: int) -> None:  # noqa: B027
        """Another library is about to get this memory, and may use it on streams of its own."""

    def _keep_until_done(self, thing: object, stream: Any) -> None:
        """Keeps `thing` alive until the stream's work so far has ended."""
        self.synchronize()

    def _launch_for_producers(
        self,
        executable: Executable,
        launcher: Launcher,
        words: Sequence[Any],
        producers: Collection[int],
        has_own_arrays: bool,
    ) -> None:
        """Launches between the earlier and the later work on the streams of foreign arrays."""
        raise NotImplementedError

    def _is_current_for_others(self) -> bool:
        """Whether another library has made this the thread's device."""
        return False

    def _owner_of(self, address: int) -> Device:
        """The device of this kind that holds an address which another library gave us."""
        return self

    def _encode_tensor_map(self, arguments: tuple[Any, ...], capability: tuple[int, int]) -> bytes:
        """The 128 bytes that `cuTensorMapEncodeTiled` makes of its other arguments, as integers.

        Raises RuntimeError if the device's compute capability is below `capability`.
        """
        raise RuntimeError(f"{self} has no Tensor Memory Accelerator")

    @property
    def _is_host(self) -> bool:
        return self._dlpack_device[0] == DLPACK_CPU

    def __repr__(self) -> str:
        return f"<Device {self}: {self.name}>"


def dump(stage: str, name: str, text: Callable[[], str]) -> None:
    """Prints `text()` if LANEWISE_DUMP asks for this stage."""
    if stage in environment.dump_stages():
        print(f"---- {name}: {stage} ----\n{text()}", file=sys.stderr)
