"""What entries may use and kernels may not: launches and temporaries.

Both become `extern` operations, whose functions are in `c/call.c`.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import partial, reduce
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

import lanewise
from lanewise import cuda, ir, limits
from lanewise.errors import CompileError, LaunchError
from lanewise.frontend.compiler import FunctionCompiler
from lanewise.language import types as t
from lanewise.language.arrays import View
from lanewise.language.context import Context, MethodType, is_static
from lanewise.language.registry import Rule, overload
from lanewise.language.signatures import passed_as
from lanewise.language.statics import STATIC, known_element_type
from lanewise.language.values import Value, integer, make_tuple, number, static
from lanewise.runtime.kernel import Kernel

IN_ENTRY = ContextVar("in_entry", default=False)  # The rules here hold only while it is set.
ALLOCATE = "lw_host_allocate"
_MAX_BYTES = 2**62
_ONE = ir.const(ir.I64, 1)


class Launch(NamedTuple):
    """The `attr` of an `extern` operation, until `host_code` gives the launch a number.

    Its operands are the three facts, the grid, the block and the bytes of dynamic shared memory.
    """

    kernel: Kernel
    types: tuple[t.Type, ...]
    words: int
    loc: ir.Location | None


def write_words(b: ir.Builder, words: Sequence[ir.Value]) -> None:
    """Leaves values for the runtime: integers extended to 64 bits, and floats as doubles."""
    (buffer,) = b.emit("extern", (), (ir.GLOBAL,), "lw_host_words")
    for position, word in enumerate(words):
        widened = b.cast(word, ir.F64 if word.type.is_float else ir.I64)
        b.emit("store", (buffer, ir.const(ir.I64, 8 * position), widened), (), "words")


def _size(ctx: Context, value: Value, what: str) -> ir.Value:
    value = ctx.present(value)
    if not isinstance(value.type, t.NumberType) or value.scalar.type.is_float:
        hint = "; use // or int()" if isinstance(value.type, t.NumberType) else ""
        raise CompileError(f"{what} must be an integer, not {value}{hint}")
    x = value.scalar
    return ctx.b.cast(ctx.b.op("min", x, ir.I64.max) if x.type is ir.U64 else x, ir.I64)


def _sizes(ctx: Context, shape: Value, what: str) -> list[ir.Value]:
    items = shape.items if isinstance(shape.type, t.TupleType) else [shape]
    return [_size(ctx, item, f"each size of {what}") for item in items]


def _between(b: ir.Builder, value: ir.Value, least: int, most: int) -> ir.Value:
    return b.op("and", b.op("le", least, value), b.op("le", value, most))


def _all(b: ir.Builder, conditions: Sequence[ir.Value]) -> ir.Value:
    return reduce(partial(b.op, "and"), [ir.TRUE, *conditions])


def _rough_product(b: ir.Builder, factors: Sequence[ir.Value]) -> ir.Value:
    """In floats, which cannot overflow."""
    return reduce(partial(b.op, "mul"), [b.cast(factor, ir.F64) for factor in factors])


# Launches


def _require_limit(ctx: Context, holds: ir.Value, message: str, *values: ir.Value) -> None:
    known = [value.value for value in values if isinstance(value, ir.Const)]
    if holds is ir.FALSE and len(known) == len(values):
        raise CompileError(message.format(*known))
    ctx.require(holds, LaunchError, message, *values)


def _shape(
    ctx: Context, name: str, given: Value, least: int, most: Sequence[int]
) -> list[ir.Value]:
    extents = _sizes(ctx, given, f"the {name}")
    if not 1 <= len(extents) <= 3:
        raise CompileError(f"a {name} has 1, 2 or 3 dimensions, not {len(extents)}")
    for axis, extent, limit in zip("xyz", extents, most, strict=False):
        message = f"the {name}'s size in {axis} must be from {least} to {limit}, not {{0}}"
        _require_limit(ctx, _between(ctx.b, extent, least, limit), message, extent)
    return [*extents, _ONE, _ONE][:3]


@overload(operator.getitem, on=STATIC)
def _configure(ctx: Context, kernel: Value, key: Value) -> Any:
    if not IN_ENTRY.get() or not is_static(kernel, Kernel):
        return NotImplemented
    if not isinstance(key.type, t.TupleType) or not 2 <= len(key.items) <= 4:
        raise CompileError(
            "a launch is written kernel[grid, block], or kernel[grid, block, 0, shared_bytes]"
        )
    b, (given_grid, given_block, *rest) = ctx.b, key.items
    if rest and rest[0].type != t.none and rest[0].parts != integer(0).parts:
        raise CompileError("an entry has no streams: the third item of a launch must be 0")
    grid = _shape(ctx, "grid", given_grid, 0, limits.MAX_GRID)
    block = _shape(ctx, "block", given_block, 1, limits.MAX_BLOCK)
    threads = reduce(partial(b.op, "mul"), block)
    message = f"a block has {{0}} threads; the limit is {limits.MAX_THREADS_PER_BLOCK}"
    _require_limit(ctx, b.op("le", threads, limits.MAX_THREADS_PER_BLOCK), message, threads)
    if grid[1] is not _ONE and grid[2] is not _ONE:  # Two axes cannot reach this limit.
        fits = b.op("le", _rough_product(b, [*grid, threads]), limits.MAX_THREADS)
        _require_limit(ctx, fits, f"the launch has over {limits.MAX_THREADS} threads")
    shared = _size(ctx, rest[1] if len(rest) > 1 else integer(0), "dynamic shared memory")
    message = f"dynamic shared memory must be from 0 to {limits.MAX_SHARED_BYTES} bytes, not {{0}}"
    _require_limit(ctx, _between(b, shared, 0, limits.MAX_SHARED_BYTES), message, shared)
    shape = make_tuple(map(number, [*grid, *block, shared]))
    return Value(MethodType(shape.type, "launch", _Launcher(kernel.known(""))), shape.parts)


@dataclass(frozen=True)
class _Launcher:
    kernel: Kernel

    def __call__(
        self, ctx: FunctionCompiler, shape: Value, /, *args: Value, **named: Value
    ) -> None:
        b, kernel = ctx.b, self.kernel
        values = list(ctx._bind(kernel, args, named).values())
        if kernel.py_func.__code__.co_argcount < len(values):  # The last holds the starred ones.
            values[-1:] = values[-1].items
        if kernel._declared:
            wanted = ctx._choose(kernel, values).args
            values = [_converted(ctx, *pair) for pair in zip(values, wanted, strict=True)]
        packed = _Packer(ctx, shape.parts[:3], shape.parts[3:6])
        types = tuple(map(packed.add, values))
        write_words(b, packed.words)
        facts = [_all(b, fact) for fact in (packed.contiguous, packed.small, packed.short)]
        launch = Launch(kernel, types, len(packed.words), ctx.user_location)
        (status,) = b.emit("extern", [*facts, *shape.parts], (ir.I64,), launch)
        # The runtime has set the error by then, and keeps it.
        ctx.check(b.op("eq", status, 0), ir.Fault(RuntimeError, "the launch failed", None))


def _converted(ctx: Context, value: Value, declared: t.Type) -> Value:
    """As at a launch from Python, a number must fit in the integer that the signature wants."""
    wanted = passed_as(value.type, declared)
    if isinstance(wanted, t.TupleType):
        pairs = zip(ctx.present(value).items, wanted.items, strict=True)
        return make_tuple([_converted(ctx, *pair) for pair in pairs], wanted.fields)
    if isinstance(wanted, t.NumberType) and wanted.scalar.is_integer and value.type != wanted:
        b, x, to = ctx.b, ctx.present(value).scalar, wanted.scalar
        if x.type.is_float:
            whole = b.op("trunc", b.cast(x, ir.F64))
            fits = b.op("and", b.op("le", to.min, whole), b.op("lt", whole, to.max + 1))
        else:
            fits = _between(b, x, max(to.min, x.type.min), min(to.max, x.type.max))
        ctx.require(fits, OverflowError, f"{{0}} does not fit in {wanted}", x)
    return ctx.convert(value, wanted)


class _Packer:
    """A launch's words, and the conditions under which a faster variant may run it.

    `small` and `short` are `small_sizes` and `small_integers` in `Assumptions`.
    """

    def __init__(self, ctx: Context, grid: Sequence[ir.Value], block: Sequence[ir.Value]) -> None:
        self.ctx, b = ctx, ctx.b
        self.words: list[ir.Value] = []
        self.contiguous: list[ir.Value] = []
        self.short: list[ir.Value] = []
        self.small = [
            b.op("le", b.op("mul", *pair), limits.SMALL) for pair in zip(grid, block, strict=True)
        ]

    def add(self, value: Value) -> t.Type:
        """Gives the type that the kernel receives."""
        value, b = self.ctx.present(value), self.ctx.b
        if isinstance(value.type, t.ArrayType):
            return self._add_array(View(value))
        if isinstance(value.type, t.TupleType):
            return t.TupleType(tuple(map(self.add, value.items)), value.type.fields)
        is_plain = not any(part.type.is_pointer for part in value.parts)
        if not is_plain or not isinstance(value.type, (t.ElementType, t.NoneType)):
            raise CompileError(f"an entry cannot pass {value} to a kernel")
        self.words += value.parts
        self.short += [
            _between(b, part, max(part.type.min, ir.I32.min), ir.I32.max)
            for part in value.parts
            if part.type.is_integer and part.type.max > ir.I32.max
        ]
        return value.type

    def _add_array(self, view: View) -> t.Type:
        b = self.ctx.b
        self.words += [
            b.op("add", b.cast(view.pointer, ir.I64), view.offset),
            *view.shape,
            *view.strides,
        ]
        span: ir.Value = ir.const(ir.F64, 0)
        step: ir.Value = ir.const(ir.I64, view.type.dtype.dtype.itemsize)
        for extent, stride in reversed(list(zip(view.shape, view.strides, strict=True))):
            factors = [b.op("max", factor, 1) for factor in (extent, b.op("abs", stride))]
            span = b.op("add", span, _rough_product(b, factors))
            if view.type.layout == "A":
                self.contiguous.append(b.op("or", b.op("eq", extent, 1), b.op("eq", stride, step)))
                step = b.op("mul", step, extent)
        self.small.append(b.op("le", span, limits.SMALL))
        return replace(view.type, space=ir.GLOBAL)


# Temporaries


def _temporary(
    ctx: Context, extents: Sequence[ir.Value], element: t.ElementType, order: Any, zeroed: bool
) -> Value:
    layout = str(order).strip().upper()
    if layout not in ("C", "F"):
        raise CompileError(f"an array's order must be 'C' or 'F', not {order!r}")
    b = ctx.b
    size: ir.Value = ir.const(ir.I64, element.dtype.itemsize)
    shown = f"({', '.join(f'{{{n}}}' for n in range(len(extents)))}{',' * (len(extents) == 1)})"
    is_valid = _all(b, [b.op("le", 0, extent) for extent in extents])
    ctx.require(is_valid, ValueError, f"an array cannot have the shape {shown}", *extents)
    no_room = f"there is not enough memory for an array of shape {shown}"
    rough_size = _rough_product(b, [size, *(b.op("max", extent, 1) for extent in extents)])
    ctx.require(b.op("lt", rough_size, _MAX_BYTES), MemoryError, no_room, *extents)
    strides = []
    for extent in extents if layout == "F" else reversed(extents):
        strides.append(size)
        size = b.op("mul", size, extent)
    (pointer,) = b.emit("extern", (size, ir.const(ir.I64, zeroed)), (ir.GLOBAL,), ALLOCATE)
    ctx.require(b.op("ne", b.cast(pointer, ir.I64), 0), MemoryError, no_room, *extents)
    is_fortran = layout == "F" and len(extents) > 1
    return Value(
        t.ArrayType(element, len(extents), "F" if is_fortran else "C"),
        (pointer, ir.const(ir.I64, 0), *extents, *(strides if layout == "F" else strides[::-1])),
    )


_FLOAT64, _C_ORDER = static(t.float64), static("C")


def _new(
    zeroed: bool, ctx: Context, shape: Value, dtype: Value = _FLOAT64, order: Value = _C_ORDER
) -> Value:
    extents = _sizes(ctx, shape, "an array")
    return _temporary(ctx, extents, known_element_type(dtype), order.known("the order"), zeroed)


def _device_array(
    ctx: Context, shape: Value, dtype: Value = _FLOAT64, *, order: Value = _C_ORDER
) -> Value:
    return _new(False, ctx, shape, dtype, order)


def _new_like(zeroed: bool, ctx: Context, model: Value, dtype: Value | None = None) -> Value:
    view = View(model)
    element = known_element_type(dtype) if dtype else view.type.dtype
    return _temporary(ctx, view.shape, element, view.type.layout.replace("A", "C"), zeroed)


_HOST_FUNCTIONS: dict[Callable[..., Any], Rule] = {
    lanewise.empty: partial(_new, False),
    lanewise.zeros: partial(_new, True),
    np.empty: partial(_new, False),
    np.zeros: partial(_new, True),
    np.empty_like: partial(_new_like, False),
    np.zeros_like: partial(_new_like, True),
    cuda.device_array: _device_array,
    cuda.device_array_like: lambda ctx, ary: _new_like(False, ctx, ary),
    cuda.synchronize: lambda ctx: None,  # A launch has ended by the time it returns.
}


@overload(operator.call, on=STATIC)
def _call_on_host(ctx: Context, callee: Value, /, *args: Value, **kwargs: Value) -> Any:
    if not IN_ENTRY.get():
        return NotImplemented
    target = callee.known("")
    for function, rule in _HOST_FUNCTIONS.items():
        if target is function:
            if result := ctx.run_rule(rule, *args, **kwargs):
                return result
            raise CompileError(
                f"in an entry, {callee} takes only a shape or a model, a dtype and an order"
            )
    is_users = isinstance(target, FunctionType) and not target.__module__.startswith("lanewise.")
    hint = "; if it is yours, decorate it with @cuda.jit(device=True) or @lw.entry"
    raise CompileError(f"{callee} cannot be called in an entry{hint * is_users}")
