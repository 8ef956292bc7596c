"""The CPU as a stand-in for a GPU, while `numba.cuda` is replaced.

`__cuda_array_interface__` cannot say where its pointer leads. So host memory is offered that way
only where no library could reach a GPU, and never to a library that would try. A pointer is taken
for the host's only if it is one.
"""

from __future__ import annotations

import ctypes
import os
import sys
from functools import cache, singledispatch
from types import FrameType
from typing import Any

from lanewise import _native, system
from lanewise.runtime.devices import current_device
from lanewise.runtime.storage.allocation import is_allocated_on_host

INTERFACE = "__cuda_array_interface__"
# On seeing the interface these start CUDA, where they would otherwise use DLPack or NumPy.
_CUDA_LIBRARIES = frozenset(
    "cuda cudf cuml cupy cupyx jax jaxlib nvmath pycuda rmm torch triton warp xgboost".split()
)


def is_replacing() -> bool:
    """Whether `numba.cuda` is lanewise. The importer may be installed before lanewise loads."""
    return any(hasattr(finder, "is_lanewise") for finder in sys.meta_path)


def may_reach_a_gpu() -> bool:
    """Whether a library in this process could. It does not start the driver, which spoils forks."""
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return not is_hidden and _has_gpu_driver()


@cache
def _has_gpu_driver() -> bool:
    try:
        ctypes.CDLL(system.NVIDIA_DRIVER)
    except OSError:
        return os.path.exists("/dev/kfd")  # CuPy and PyTorch for AMD's GPUs use the interface too.
    return True


def check_reader(name: str, reader: FrameType) -> None:
    """Raises AttributeError unless `reader`, which asks by `name`, may see the interface."""
    if may_reach_a_gpu():
        raise AttributeError(
            f"an array on the CPU has no {INTERFACE} on a machine with a GPU, where a library "
            "would take it for the GPU's memory; hide the GPU with CUDA_VISIBLE_DEVICES=-1"
        )
    package = str(reader.f_globals.get("__name__")).partition(".")[0]
    # PyTorch asks from C++, which has no frame. It makes its string anew; Python's is interned.
    if package in _CUDA_LIBRARIES or ("torch" in sys.modules and name is not INTERFACE):
        raise AttributeError(f"an array on the CPU has no {INTERFACE} for a CUDA library")


@singledispatch
def memory_of(array: object) -> Any:
    """A NumPy view of an array that a stand-in for CuPy or PyTorch has on its device, or None.

    It is a short cut past the interface, whose every pointer must be checked.
    """
    return array._host if isinstance(array, _native.ArrayBase) else None


def holds(address: int, low: int, high: int) -> bool:
    """Whether the stand-in has the bytes from `address + low` up to `address + high`.

    If not, they are a GPU's. Raises BufferError if they can be nobody's.
    """
    if not is_replacing() or not current_device()._is_host:
        return False
    if high == low:
        return True
    start, end = address + low, address + high
    if may_reach_a_gpu():
        return is_allocated_on_host(start, end)
    if not (0 < start < end < 2**63 and _is_readable(start) and _is_readable(end - 1)):
        raise BufferError(
            f"the __cuda_array_interface__ describes {end - start} bytes at {start:#x}, which are "
            "not in this process's memory, and there is no GPU"
        )
    return True


def _is_readable(address: int) -> bool:
    """The system refuses to copy from a bad address, where reading it would end the process."""
    source, sink = os.pipe()
    try:
        os.write(sink, _native.bytes_at(address, 1, False, None).data)
    except OSError:
        return False
    finally:
        os.close(source)
        os.close(sink)
    return True
