"""DLPack's types and rules. `native/exchange.c` owns the capsules and runs the deleters."""

from __future__ import annotations

import math
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np

from lanewise import _native
from lanewise.backends.device import DLPACK_CPU, DLPACK_CUDA
from lanewise.runtime.interop import pytorch
from lanewise.runtime.storage import layout as layouts

VERSION = (1, 2)  # DL_MAJOR and DL_MINOR in native/exchange.h.
READ_ONLY, COPIED = 1, 2
CUDA_PINNED, CUDA_MANAGED = 3, 13
HOST_TYPES = (DLPACK_CPU, CUDA_PINNED)
CUDA_TYPES = (DLPACK_CUDA, CUDA_MANAGED)

_FLOAT8 = "e3m4 e4m3 e4m3b11fnuz e4m3fn e4m3fnuz e5m2 e5m2fnuz e8m0fnu".split()
# By code and bits. Those that NumPy lacks have the names that ml_dtypes gives them.
DTYPE_NAMES = {
    **{(0, bits): f"int{bits}" for bits in (8, 16, 32, 64)},
    **{(1, bits): f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{(2, bits): f"float{bits}" for bits in (16, 32, 64)},
    (4, 16): "bfloat16",
    **{(5, bits): f"complex{bits}" for bits in (64, 128)},
    (6, 8): "bool",
    **{(code, 8): f"float8_{name}" for code, name in enumerate(_FLOAT8, 7)},
}


class Tensor(NamedTuple):
    """A tensor that we have consumed. Its deleter runs when `owner` dies."""

    owner: object
    version: tuple[int, int]  # (0, 0) for a legacy capsule.
    data: int
    byte_offset: int
    device: tuple[int, int]
    dtype: tuple[int, int, int]  # Code, bits and lanes.
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # In items.
    flags: int


def take(producer: Any, stream: int | None = None, **options: Any) -> Tensor:
    """Consumes a capsule, or asks a producer for a tensor that is ready for use on `stream`."""
    if type(producer).__name__ == "PyCapsule":
        return _checked(_native.take_capsule(producer))
    refuse_hidden_state(producer)
    tensor = _ask(producer, stream, options)
    return tensor._replace(owner=owner_of(producer, tensor.owner))


def _ask(producer: Any, stream: int | None, options: dict[str, Any]) -> Tensor:
    has_method = hasattr(producer, "__dlpack__")
    if may_exchange(type(producer)) and not options:
        fields = _native.take_exchanged(producer)
        # The C API orders nothing, so a GPU's tensor goes through the method if there is one.
        if fields and ((tensor := _checked(fields)).device[0] in HOST_TYPES or not has_method):
            return tensor
    if not has_method:
        raise TypeError(f"a {type(producer).__name__} has no `__dlpack__` method")
    given = {} if stream is None else {"stream": stream}
    try:
        capsule = producer.__dlpack__(max_version=VERSION, **given, **options)
    except TypeError:  # A producer from before version 1.0.
        capsule = producer.__dlpack__(**given)
    tensor = _checked(_native.take_capsule(capsule))
    return tensor._replace(flags=tensor.flags | READ_ONLY) if _is_jax(type(producer)) else tensor


def _checked(fields: tuple[Any, ...]) -> Tensor:
    tensor = Tensor(*fields)
    shape, (_, bits, lanes) = tensor.shape, tensor.dtype
    if min(shape, default=0) < 0:
        raise BufferError(f"a DLPack tensor has a negative extent in its shape, {shape}")
    if tensor.strides is None:
        if tensor.version >= (1, 2):
            raise BufferError(
                f"a DLPack tensor of version {tensor.version[0]}.{tensor.version[1]} and rank "
                f"{len(shape)} has NULL strides, which are forbidden from version 1.2"
            )
        tensor = tensor._replace(strides=layouts.compact_strides(shape, 1))
    itemsize = -(-bits * lanes // 8)
    low, high = layouts.span(shape, tensor.strides, 1)
    items = max(math.prod(filter(None, shape)), high - low, *map(abs, tensor.strides))
    if items * itemsize + tensor.byte_offset >= layouts.SHADOW_ORIGIN:
        raise BufferError(
            f"a DLPack tensor's size overflows: its shape is {shape}, its strides are "
            f"{tensor.strides} and its byte offset is {tensor.byte_offset}"
        )
    if not tensor.data and high > low:
        raise BufferError(f"a DLPack tensor of shape {shape} has NULL data")
    return tensor


@cache
def numpy_dtype(code: int, bits: int, lanes: int) -> np.dtype[Any]:
    name = DTYPE_NAMES.get((code, bits)) if lanes == 1 else None
    if name is None:
        raise BufferError(f"unknown DLPack dtype: code {code}, {bits} bits, {lanes} lanes")
    if not hasattr(np, name):
        try:
            import ml_dtypes  # noqa: F401  (It teaches NumPy the name.)
        except ImportError:
            raise BufferError(f"{name} needs ml_dtypes: pip install ml_dtypes") from None
    return np.dtype(name)


@cache
def dtype_code(dtype: np.dtype[Any]) -> tuple[int, int]:
    for code, name in DTYPE_NAMES.items():
        if name == dtype.name and dtype.isnative:
            return code
    raise BufferError(f"DLPack has no dtype for {dtype}")


# What particular producers leave out of their tensors.


@lru_cache
def _comes_from(kind: type, *packages: str) -> bool:
    return any(base.__module__.partition(".")[0] in packages for base in kind.__mro__)


def _is_jax(kind: type) -> bool:
    """JAX's arrays are immutable, but its capsules do not say so."""
    return _comes_from(kind, "jax", "jaxlib")


def is_torch(kind: type) -> bool:
    return _comes_from(kind, "torch") and hasattr(kind, "requires_grad")


def refuse_hidden_state(producer: Any) -> None:
    if is_torch(type(producer)):
        pytorch.refuse_unusable(producer)


def refuse_proxy(producer: Any) -> None:
    """A proxy of `torch.fx` claims to have every attribute."""
    kind: type = type(producer)
    if _comes_from(kind, "torch") and hasattr(producer, "tracer"):
        pytorch.refuse_tracing("torch.fx.symbolic_trace")


def owner_of(producer: Any, memory: object) -> object:
    """What is to keep a producer's memory alive. PyTorch must also hear of writes to it."""
    return pytorch.TensorOwner(producer, memory) if is_torch(type(producer)) else memory


def may_exchange(kind: type) -> bool:
    """Whether a type has a C exchange API that tells the truth.

    Subclasses of a PyTorch tensor inherit the API, but may keep their items elsewhere.
    """
    if not hasattr(kind, "__dlpack_c_exchange_api__") or _is_jax(kind):
        return False
    return not is_torch(kind) or kind.__module__ in ("torch", "torch.nn.parameter")
