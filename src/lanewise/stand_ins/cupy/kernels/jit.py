"""`cupyx.jit`: CuPy's words for Python kernels, as those of `lanewise.cuda`."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np

from lanewise import cuda, ir
from lanewise.cuda import cg
from lanewise.language.context import Context
from lanewise.language.registry import Intrinsic, as_constant
from lanewise.language.simt.allocation import declare
from lanewise.language.types import NoneType
from lanewise.language.values import Value, integer
from lanewise.stand_ins.cupy.arrays.array import ndarray
from lanewise.stand_ins.cupy.arrays.crossing import Function, refuse
from lanewise.stand_ins.cupy.kernels import raw

_NARROW = {int: np.int32, float: np.float32, complex: np.complex64}
_device = functools.partial(cuda.jit, device=True)
# What kernels call has no host form that types could describe.
simt: Any = cuda


class _Launchable(raw.Function):
    def __init__(self, function: Function, mode: str) -> None:
        super().__init__(cuda.jit(function))
        self._narrows = mode == "cuda"

    def _arguments(self, args: Any) -> list[Any]:
        return [arg._host if isinstance(arg, ndarray) else self._number(arg) for arg in args]

    def _number(self, value: Any) -> Any:
        if not np.isscalar(value):
            refuse(value)
        is_wide = type(value) is int and not -(2**31) <= value < 2**31
        kind = _NARROW.get(type(value))
        return kind(value) if kind and self._narrows and not is_wide else value


class JitRawKernel:
    def __init__(self, function: Function, mode: str, device: bool) -> None:
        functools.update_wrapper(self, function)
        self._callee = _device(function)
        self._launchable = None if device else _Launchable(function, mode)

    def __call__(
        self, grid: Any, block: Any, args: Any, shared_mem: int = 0, stream: object = None
    ) -> None:
        if self._launchable is None:
            raise TypeError(f"`{self._callee.__name__}` is a device function")
        self._launchable(grid, block, args, shared_mem)

    def __getitem__(self, shape: tuple[Any, Any]) -> Function:
        grid, block = (each if isinstance(each, tuple) else (each,) for each in shape)
        return lambda *args, **options: self(grid, block, args, **options)


@as_constant.register(JitRawKernel)
def _as_callee(kernel: JitRawKernel, ctx: object) -> Value:
    return as_constant(kernel._callee, ctx)


def rawkernel(*, mode: str = "cuda", device: bool = False) -> Function:
    return lambda function: JitRawKernel(function, mode, device)


@Intrinsic
def shared_memory(ctx: Context, dtype: Value, size: Value, alignment: Value | None = None) -> Value:
    """With None for the size, the launch's dynamic shared memory."""
    is_dynamic = isinstance(size.type, NoneType)
    return declare(ctx, ir.SHARED, integer(0) if is_dynamic else size, dtype, alignment)


@Intrinsic
def _range(ctx: Context, *bounds: Value, unroll: Value | None = None) -> Value:
    return ctx.apply(range, *bounds)


def _atomic(update: Any) -> Any:
    return _device(lambda array, index, value: update(array, index, value))


def _atomic_cas(array: Any, index: Any, value: Any, alt_value: Any) -> Any:
    return simt.atomic.cas(array, index, value, alt_value)


def _syncwarp(mask: int = 0xFFFFFFFF) -> None:
    simt.syncwarp(mask)


# A shuffle's `width` divides the warp into segments.


def _shfl_sync(mask: int, var: Any, val_id: int, width: int = 32) -> Any:
    return simt.shfl_sync(mask, var, (simt.laneid & -width) + (val_id & (width - 1)))


def _shfl_up_sync(mask: int, var: Any, val_id: int, width: int = 32) -> Any:
    is_inside = (simt.laneid & (width - 1)) >= val_id
    return simt.shfl_sync(mask, var, simt.laneid - val_id * is_inside)


def _shfl_down_sync(mask: int, var: Any, val_id: int, width: int = 32) -> Any:
    is_inside = (simt.laneid & (width - 1)) + val_id < width
    return simt.shfl_sync(mask, var, simt.laneid + val_id * is_inside)


def _shfl_xor_sync(mask: int, var: Any, val_id: int, width: int = 32) -> Any:
    source = simt.laneid ^ val_id
    is_reachable = source <= (simt.laneid | (width - 1))
    return simt.shfl_sync(mask, var, source if is_reachable else simt.laneid)


def members() -> dict[str, Any]:
    same = "threadIdx blockDim blockIdx gridDim warpsize grid gridsize syncthreads".split()
    updates = {name: name for name in "add sub exch min max inc dec xor".split()}
    updates |= {"and": "and_", "or": "or_"}
    ours = _atomic_cas, _syncwarp, _shfl_sync, _shfl_up_sync, _shfl_down_sync, _shfl_xor_sync
    return {
        **{name: getattr(cuda, name) for name in same},
        **{f"atomic_{name}": _atomic(getattr(cuda.atomic, kind)) for name, kind in updates.items()},
        **{function.__name__[1:]: _device(function) for function in ours},
        "rawkernel": rawkernel,
        "shared_memory": shared_memory,
        "range": _range,
        "laneid": _device(lambda: simt.laneid),
    }


# Cooperative groups


class Dim3(NamedTuple):
    x: int
    y: int
    z: int


@_device
def _dim3(value: Any) -> Dim3:
    return Dim3(value.x, value.y, value.z)


@_device
def _count(shape: Any) -> Any:
    return shape.x * shape.y * shape.z


@_device
def _rank(index: Any, shape: Any) -> Any:
    return index.x + shape.x * (index.y + shape.y * index.z)


class ThreadBlock(NamedTuple):
    @_device
    def sync(self) -> None:
        simt.syncthreads()

    @_device
    def thread_rank(self) -> Any:
        return _rank(simt.threadIdx, simt.blockDim)

    @_device
    def group_index(self) -> Any:
        return _dim3(simt.blockIdx)

    @_device
    def thread_index(self) -> Any:
        return _dim3(simt.threadIdx)

    @_device
    def dim_threads(self) -> Any:
        return _dim3(simt.blockDim)

    @_device
    def num_threads(self) -> Any:
        return _count(simt.blockDim)


class Grid(NamedTuple):
    @_device
    def is_valid(self) -> bool:
        return True

    @_device
    def sync(self) -> None:
        cg.this_grid().sync()

    @_device
    def block_rank(self) -> Any:
        return _rank(simt.blockIdx, simt.gridDim)

    @_device
    def thread_rank(self) -> Any:
        return self.block_rank() * _count(simt.blockDim) + _rank(simt.threadIdx, simt.blockDim)

    @_device
    def block_index(self) -> Any:
        return _dim3(simt.blockIdx)

    @_device
    def dim_blocks(self) -> Any:
        return _dim3(simt.gridDim)

    @_device
    def num_blocks(self) -> Any:
        return _count(simt.gridDim)

    @_device
    def num_threads(self) -> Any:
        return _count(simt.gridDim) * _count(simt.blockDim)


_GROUPS: dict[Any, Any] = {ThreadBlock: ThreadBlock.dim_threads, Grid: Grid.dim_blocks}
for _group, _shape in _GROUPS.items():
    _group.group_dim, _group.size = _shape, _group.num_threads  # The older names.
    _group.__module__ = "cupyx.jit.cg"  # Kernels do not see the methods of lanewise's own classes.


def _memcpy_async(
    group: Any, dst: Any, dst_idx: int, src: Any, src_idx: int, size: int, aligned_size: Any = None
) -> None:
    for n in range(group.thread_rank(), size // src.itemsize, group.size()):
        dst[dst_idx + n] = src[src_idx + n]


def group_members() -> dict[str, Any]:
    return {
        "this_grid": _device(lambda: Grid()),
        "this_thread_block": _device(lambda: ThreadBlock()),
        **dict.fromkeys(("sync", "wait"), _device(lambda group: group.sync())),
        "wait_prior": _device(lambda group, step: group.sync()),
        "memcpy_async": _device(_memcpy_async),
    }
