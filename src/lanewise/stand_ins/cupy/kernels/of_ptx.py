"""Programs that compile a Python kernel with Numba, and launch its PTX through CuPy.

No PTX is read. The text only names the kernel that it was made of, and that kernel is launched.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from lanewise.language import types as t
from lanewise.runtime.launch.overloads import ORIGINS_OF_PTX, KernelOverload
from lanewise.runtime.source_kernel import SourceKernel
from lanewise.runtime.storage import layout as layouts
from lanewise.stand_ins.cupy.arrays.array import ndarray
from lanewise.stand_ins.cupy.cuda.namespaces import CUDADriverError
from lanewise.stand_ins.importer import lacks


def origin_of(ptx: str) -> KernelOverload:
    if (origin := ORIGINS_OF_PTX.get(ptx.rstrip("\0"))) is None:
        missing = lacks("cupy.cuda.function.Module for a cubin, or for PTX that it did not make")
        raise CUDADriverError(f"CUDA_ERROR_INVALID_IMAGE: {missing}")
    return origin


def kernel_of(origin: KernelOverload) -> SourceKernel:
    assert origin._kernel_source
    return SourceKernel(origin._kernel_source)


def arguments(types: Sequence[t.Type], words: Sequence[Any]) -> list[Any]:
    """From Numba's calling convention."""
    wanted = sum(map(_count_of_words, types))
    if len(words) != wanted:
        raise TypeError(f"in Numba's convention the kernel takes {wanted} values, not {len(words)}")
    remaining = iter(words)
    return [_argument(type, remaining) for type in types]


def _count_of_words(type: t.Type) -> int:
    if isinstance(type, t.TupleType):
        return sum(map(_count_of_words, type.items))
    return 5 + 2 * type.ndim if isinstance(type, t.ArrayType) else 1


def _argument(type: t.Type, words: Iterator[Any]) -> Any:
    if isinstance(type, t.TupleType):
        return tuple(_argument(item, words) for item in type.items)
    if not isinstance(type, t.ArrayType):
        return next(words)
    _meminfo, _parent, _size, _itemsize, data = islice(words, 5)
    shape, strides = tuple(islice(words, type.ndim)), tuple(islice(words, type.ndim))
    if isinstance(data, ndarray):
        host = data._host
        if (host.shape, host.strides, host.dtype) == (shape, strides, type.dtype.dtype):
            return host
        data = data.data
    return layouts.at(int(data), shape, strides, type.dtype.dtype, data)
