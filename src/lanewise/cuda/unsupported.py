"""Numba's names that lanewise has no counterpart for. They import, and say so when called."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

_LINKING = "Archive Cubin Fatbin LTOIR LinkableCode Object PTXSource compile_all"
REASONS = {
    **dict.fromkeys(_LINKING.split(), "lanewise links only CUDA C++, as a .cu file or a CUSource"),
    "open_ipc_array": "arrays cannot be shared by CUDA IPC; use multiprocessing.shared_memory",
    "set_memory_manager": "Numba's memory plugins do not apply; see `lanewise.memory`",
}


def refusal(name: str) -> Callable[..., NoReturn]:
    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(f"cuda.{name} is not supported: {REASONS[name]}")

    return refuse
