from contextvars import ContextVar
from typing import Any

import numpy as np

PRINT_ADDRESS: int

class ArrayBase:
    _host: Any

class Launcher:
    @property
    def dispatcher(self) -> Any: ...
    @property
    def griddim(self) -> tuple[int, int, int]: ...
    @property
    def blockdim(self) -> tuple[int, int, int]: ...
    @property
    def stream(self) -> Any: ...
    @property
    def sharedmem(self) -> int: ...
    def __call__(self, *args: Any, **kwargs: Any) -> None: ...

class Executable:
    _is_serial: bool
    _busy_ns: int
    _trial_ns: int
    _word_count: int
    def __init__(self, address: int, /) -> None: ...
    def _run(self, launcher: Launcher, words: bytes, /) -> None: ...

class Dispatcher:
    def __getitem__(self, configuration: Any, /) -> Launcher: ...
    def _forget(self) -> None: ...
    def _watch(self, slots: tuple[tuple[object, str, object], ...], /) -> None: ...
    def _remember(
        self,
        launcher: Launcher,
        args: tuple[Any, ...],
        executable: Executable,
        small_sizes: bool,
        small_integers: bool,
        conversions: bytes,
        guarded: bytes,
        is_written: bytes,
        captured: bytes,
        separation: bytes = b"",
        /,
    ) -> None: ...

def address_of(array: np.ndarray[Any, Any], /) -> int: ...
def admit(kind: type, /, *torch_descriptors: Any) -> None: ...
def close_gate() -> None: ...
def make_capsule(
    layout: np.ndarray[Any, Any],
    place: tuple[int, int],
    device: tuple[int, int],
    dtype: tuple[int, int],
    flags: int,
    versioned: bool,
    /,
) -> Any: ...
def take_capsule(capsule: object, /) -> tuple[Any, ...]: ...
def take_exchanged(producer: object, /) -> tuple[Any, ...] | None: ...
def work_stream(producer: object, device: tuple[int, int], /) -> int | None: ...
def bytes_at(address: int, size: int, writable: bool, owner: object, /) -> np.ndarray[Any, Any]: ...
def configure(
    scope: ContextVar[Any],
    max_grid: tuple[int, ...],
    max_block: tuple[int, ...],
    max_threads: int,
    max_shared: int,
    small: int,
    /,
) -> None: ...
def watch_torch(
    tensor_owner: type,
    increment_version: Any,
    questions: tuple[Any, ...],
    flags: tuple[tuple[dict[str, Any], str, object], ...],
    /,
) -> None: ...
def start_pool(threads: int, main_thread: int, /) -> None: ...
