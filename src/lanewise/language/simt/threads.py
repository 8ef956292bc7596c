"""A thread's place in the launch, barriers and fences."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import cast

from lanewise import ir
from lanewise.errors import CompileError
from lanewise.language.context import Context
from lanewise.language.registry import Intrinsic, Variable
from lanewise.language.types import uint32
from lanewise.language.values import Value, make_tuple, number


class Dim3:
    """Three int32 coordinates: `x`, `y` and `z`."""

    x: int  # That is what a type checker should see in a kernel.
    y: int
    z: int

    def __init__(self, coordinate: str, meaning: str) -> None:
        self.__doc__ = f"{meaning} Its `x`, `y` and `z` are int32, and exist only in a kernel."

        def read(axis: int, ctx: Context) -> Value:
            return number(ctx.b.cast(ctx.b.coordinate(coordinate, axis), ir.I32))

        self.x, self.y, self.z = (cast(int, Variable(partial(read, axis))) for axis in range(3))


thread_idx = Dim3("thread_idx", "The thread's position in its block.")
block_idx = Dim3("block_idx", "The position of the thread's block in the grid.")
block_dim = Dim3("block_dim", "The shape of a block, in threads.")
grid_dim = Dim3("grid_dim", "The shape of the grid, in blocks.")


def _per_axis(ndim: Value, read: Callable[[int], ir.Value]) -> Value:
    count = ndim.known("the number of dimensions")
    if type(count) is not int or not 1 <= count <= 3:
        raise CompileError(f"the number of dimensions must be 1, 2 or 3, not {count!r}")
    values = [number(read(axis)) for axis in range(count)]
    return values[0] if count == 1 else make_tuple(values)


@Intrinsic
def grid(ctx: Context, ndim: Value) -> Value:
    """The thread's position in the whole grid, along the first `ndim` axes.

    `grid(1)` is the int64 `blockIdx.x * blockDim.x + threadIdx.x`. `grid(2)` and `grid(3)` give the
    tuples `(x, y)` and `(x, y, z)`. A grid is made of whole blocks, so it may be larger than your
    data: test the position before you index with it.
    """
    return _per_axis(ndim, partial(ctx.b.coordinate, "global_idx"))


@Intrinsic
def gridsize(ctx: Context, ndim: Value) -> Value:
    """The grid's size in threads, along the first `ndim` axes.

    `gridsize(1)` is the int64 `gridDim.x * blockDim.x`, which is the step of a grid-stride loop.
    `gridsize(2)` and `gridsize(3)` give tuples.
    """
    b = ctx.b
    return _per_axis(
        ndim,
        lambda axis: b.op("mul", b.coordinate("grid_dim", axis), b.coordinate("block_dim", axis)),
    )


@Intrinsic
def syncthreads(ctx: Context) -> None:
    """A barrier: waits until every thread of the block has come here or has returned.

    After it, each thread sees what the block's other threads wrote before it.
    """
    ctx.b.emit("barrier")


def _count(ctx: Context, predicate: ir.Value) -> ir.Value:
    return ctx.b.emit("barrier_count", (predicate,), (ir.I32,))[0]


@Intrinsic
def syncthreads_count(ctx: Context, predicate: Value) -> Value:
    """A barrier that gives the number of threads whose predicate is true."""
    return number(_count(ctx, ctx.truth(predicate)))


@Intrinsic
def syncthreads_and(ctx: Context, predicate: Value) -> Value:
    """A barrier that gives 1 if every thread's predicate is true, else 0."""
    against = _count(ctx, ctx.b.op("not", ctx.truth(predicate)))
    return number(ctx.b.cast(ctx.b.op("eq", against, 0), ir.I32))


@Intrinsic
def syncthreads_or(ctx: Context, predicate: Value) -> Value:
    """A barrier that gives 1 if any thread's predicate is true, else 0."""
    return number(ctx.b.op("min", _count(ctx, ctx.truth(predicate)), 1))


def _fence(scope: ir.Scope, name: str) -> Intrinsic:
    def rule(ctx: Context) -> None:
        ctx.b.emit("fence", attr=scope)

    others = scope.name.lower()
    rule.__doc__ = f"Orders the thread's memory accesses, as the rest of the {others} sees them."
    return Intrinsic(rule, name)


threadfence = _fence(ir.Scope.DEVICE, "threadfence")
threadfence_block = _fence(ir.Scope.BLOCK, "threadfence_block")
threadfence_system = _fence(ir.Scope.SYSTEM, "threadfence_system")


@Intrinsic
def nanosleep(ctx: Context, ns: Value) -> None:
    """Returns at once. CUDA promises only a sleep of between 0 and twice `ns` nanoseconds."""
    ctx.convert(ns, uint32)
