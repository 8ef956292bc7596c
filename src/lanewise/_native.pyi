from contextvars import ContextVar
from typing import Any

import numpy as np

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
    def __init__(self, address: int, /) -> None: ...
    def _run(self, launcher: Launcher, words: bytes, /) -> None: ...

class Dispatcher:
    def __getitem__(self, configuration: Any, /) -> Launcher: ...
    def _forget(self) -> None: ...
    def _remember(
        self,
        launcher: Launcher,
        args: tuple[Any, ...],
        executable: Executable,
        small_sizes: bool,
        small_integers: bool,
        conversions: bytes,
        /,
    ) -> None: ...

def address_of(array: np.ndarray[Any, Any], /) -> int: ...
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
def start_pool(threads: int, /) -> None: ...
