"""`kernel[grid, block](...)` in an entry."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

from lanewise import ir, limits
from lanewise.errors import CompileError, LaunchError
from lanewise.export.rules.sizes import as_size, as_sizes, between, ceiling_ratio, rough_product
from lanewise.frontend.python import calls
from lanewise.frontend.source import KernelSource
from lanewise.language import literals
from lanewise.language import types as t
from lanewise.language.context import Context, MethodType, is_static
from lanewise.language.declared import DataclassType
from lanewise.language.functions import JitFunction
from lanewise.language.ndarray.arrays import View
from lanewise.language.signatures import passed_as
from lanewise.language.values import Value, integer, make_tuple, number, split
from lanewise.runtime.launch.configuration import DEFAULT_BLOCK
from lanewise.runtime.source_kernel import SourceKernel

_ZERO, _ONE = integer(0), ir.const(ir.I64, 1)
_MAX_SEPARATE_ARRAYS = 24  # Each pair of them is compared.


@dataclass(frozen=True, eq=False)
class Launch(ir.Mark):
    """The `attr` of an `extern` operation, until `host_code` gives the launch a number.

    Its operands are the four facts, the grid, the block and the bytes of dynamic shared memory.
    """

    kernel: SourceKernel
    types: tuple[t.Type, ...]
    words: int
    loc: ir.Location | None


def write_words(b: ir.Builder, words: Sequence[ir.Value]) -> None:
    """Leaves values for the runtime: integers extended to 64 bits, and floats as doubles."""
    (buffer,) = b.emit("extern", (), (ir.GLOBAL,), ir.Symbol("lw_host_words"))
    for position, word in enumerate(words):
        widened = b.cast(word, ir.F64 if word.type.is_float else ir.I64)
        b.emit("store", (buffer, ir.const(ir.I64, 8 * position), widened), (), ir.Element())


def require_limit(ctx: Context, holds: ir.Value, message: str, *values: ir.Value) -> None:
    known = [value.value for value in values if isinstance(value, ir.Const)]
    if holds is ir.FALSE and len(known) == len(values):
        raise CompileError(message.format(*known))
    ctx.require(holds, LaunchError, message, *values)


def _shape(
    ctx: Context, name: str, given: Value, least: int, most: Sequence[int]
) -> list[ir.Value]:
    extents = as_sizes(ctx, given, f"the {name}")
    if not 1 <= len(extents) <= 3:
        raise CompileError(f"a {name} has 1, 2 or 3 dimensions, not {len(extents)}")
    for axis, extent, limit in zip("xyz", extents, most, strict=False):
        message = f"the {name}'s size in {axis} must be from {least} to {limit}, not {{0}}"
        require_limit(ctx, between(ctx.b, extent, least, limit), message, extent)
    return [*extents, _ONE, _ONE][:3]


def configure(ctx: Context, kernel: SourceKernel, key: Value) -> Value:
    """`kernel[key]`."""
    if kernel._extensions:
        raise CompileError(f"`{kernel.__name__}` has argument extensions, which need Python")
    if not isinstance(key.type, t.TupleType) or not 2 <= len(key.items) <= 4:
        raise CompileError(
            "a launch is written kernel[grid, block], or kernel[grid, block, 0, shared_bytes]"
        )
    b, (given_grid, given_block, *rest) = ctx.b, key.items
    if rest and rest[0].type != t.none and rest[0].parts != _ZERO.parts:
        raise CompileError("an entry has no streams: the third item of a launch must be 0")
    grid = _shape(ctx, "grid", given_grid, 0, limits.MAX_GRID)
    block = _shape(ctx, "block", given_block, 1, limits.MAX_BLOCK)
    threads = b.product(block)
    message = f"a block has {{0}} threads; the limit is {limits.MAX_THREADS_PER_BLOCK}"
    require_limit(ctx, b.op("le", threads, limits.MAX_THREADS_PER_BLOCK), message, threads)
    if grid[1] is not _ONE and grid[2] is not _ONE:  # Two axes cannot reach this limit.
        fits = b.op("le", rough_product(b, [*grid, threads]), limits.MAX_THREADS)
        require_limit(ctx, fits, f"the launch has over {limits.MAX_THREADS} threads")
    shared = as_size(ctx, rest[1] if len(rest) > 1 else _ZERO, "dynamic shared memory")
    message = f"dynamic shared memory must be from 0 to {limits.MAX_SHARED_BYTES} bytes, not {{0}}"
    require_limit(ctx, between(b, shared, 0, limits.MAX_SHARED_BYTES), message, shared)
    shape = make_tuple(map(number, [*grid, *block, shared]))
    return Value(MethodType(shape.type, "launch", _Launcher(kernel)), shape.parts)


def forall(
    kernel: SourceKernel,
    ctx: Context,
    ntasks: Value,
    tpb: Value = _ZERO,
    stream: Value = _ZERO,
    sharedmem: Value = _ZERO,
) -> Value:
    b = ctx.b
    count, given = as_size(ctx, ntasks, "the number of tasks"), as_size(ctx, tpb, "a block's size")
    message = "the number of tasks must not be negative, but it is {0}"
    require_limit(ctx, b.op("le", 0, count), message, count)
    threads = b.op("select", b.op("eq", given, 0), DEFAULT_BLOCK, given)
    blocks = ceiling_ratio(b, count, b.op("max", threads, 1))
    return configure(ctx, kernel, make_tuple([number(blocks), number(threads), stream, sharedmem]))


@dataclass(frozen=True)
class _Launcher:
    kernel: SourceKernel

    def __call__(self, ctx: Context, shape: Value, /, *args: Value, **named: Value) -> None:
        b, kernel = ctx.b, self.kernel
        values = _bound(ctx, kernel._source, args, named)
        if kernel._source.options.get("literals") == "float32":
            values = [_with_literals(value) for value in values]
        try:
            signatures = kernel._source.signatures_for([value.type for value in values])
        except TypeError as error:
            raise CompileError(str(error)) from None
        if signatures:
            wanted = calls.choose(ctx, kernel.__name__, signatures, values).args
            values = [as_declared(ctx, *pair) for pair in zip(values, wanted, strict=True)]
        packed = _Packer(ctx, shape.parts[:3], shape.parts[3:6])
        types = tuple(map(packed.add, values))
        write_words(b, packed.words)
        conditions = packed.contiguous, packed.small_sizes, packed.small_integers
        facts = [*map(b.all, conditions), are_separate(b, packed.spans)]
        launch = Launch(kernel, types, len(packed.words), ctx.user_location)
        (status,) = b.emit("extern", [*facts, *shape.parts], (ir.I64,), launch)
        # The runtime has set the error by then, and keeps it.
        ctx.check(b.op("eq", status, 0), ir.Fault(RuntimeError, "the launch failed", None))


def are_separate(b: ir.Builder, spans: Sequence[tuple[ir.Value, ir.Value]]) -> ir.Value:
    """Unlike a launch from Python, it does not know which of the arrays are only read."""
    if len(spans) > _MAX_SEPARATE_ARRAYS:
        return ir.FALSE
    return b.all(
        b.op("or", b.op("le", stop, other_start), b.op("le", other_stop, start))
        for (start, stop), (other_start, other_stop) in combinations(spans, 2)
    )


def _bound(
    ctx: Context, source: KernelSource, args: Sequence[Value], named: dict[str, Value]
) -> list[Value]:
    try:
        bound = source.parameters.bind(*args, **named)
    except TypeError as error:
        raise CompileError(f"cannot call `{source.name}`: {error}") from None
    bound.apply_defaults()
    if not bound.kwargs.keys().isdisjoint(named):
        raise CompileError(f"cannot launch `{source.name}` with keyword-only arguments")
    return [each if isinstance(each, Value) else ctx.constant(each) for each in bound.args]


def _with_literals(value: Value) -> Value:
    """An entry's floats of 64 bits are Python's, when it runs there."""
    if isinstance(value.type, t.TupleType):
        types = tuple(_with_literals(item).type for item in value.items)
        return Value(replace(value.type, items=types), value.parts)
    if isinstance(value.type, DataclassType):
        data = _with_literals(Value(value.type.data, value.parts))
        return Value(with_members(value.type, [data.type]), value.parts)
    return value if value.type == t.int64 else literals.as_literal(value)


def as_declared(ctx: Context, value: Value, declared: t.Type) -> Value:
    """As at a launch from Python, a number must fit in the integer that the signature wants."""
    wanted = passed_as(value.type, declared)
    if isinstance(wanted, t.TupleType):
        pairs = zip(ctx.present(value).items, wanted.items, strict=True)
        return Value(wanted, make_tuple([as_declared(ctx, *pair) for pair in pairs]).parts)
    if isinstance(wanted, t.NumberType) and wanted.scalar.is_integer and value.type != wanted:
        b, x, to = ctx.b, ctx.present(value).scalar, wanted.scalar
        if x.type.is_float:
            whole = b.op("trunc", b.cast(x, ir.F64))
            fits = b.op("and", b.op("le", to.min, whole), b.op("lt", whole, to.max + 1))
        else:
            fits = between(b, x, max(to.min, x.type.min), min(to.max, x.type.max))
        ctx.require(fits, OverflowError, f"{{0}} does not fit in {wanted}", x)
    return ctx.convert(value, wanted)


def span_of(b: ir.Builder, view: View) -> tuple[ir.Value, ir.Value]:
    """The addresses where an array starts and stops."""
    start = b.op("add", b.cast(view.pointer, ir.I64), view.offset)
    stop = b.op("add", start, view.itemsize)
    for extent, stride in zip(view.shape, view.strides, strict=True):
        reach = b.op("mul", b.op("sub", extent, 1), stride)
        start = b.op("add", start, b.op("min", reach, 0))
        stop = b.op("add", stop, b.op("max", reach, 0))
    return start, stop


def conditions_for_c_order(b: ir.Builder, view: View) -> list[ir.Value]:
    conditions = []
    step: ir.Value = ir.const(ir.I64, view.itemsize)
    for extent, stride in reversed(list(zip(view.shape, view.strides, strict=True))):
        conditions.append(b.op("or", b.op("eq", extent, 1), b.op("eq", stride, step)))
        step = b.op("mul", step, extent)
    return conditions


def with_members(type: t.Composite, types: Iterable[t.Type]) -> t.Type:
    """The type with others in place of its members, in their order."""
    remaining = iter(types)

    def replaced(held: Any) -> Any:
        if isinstance(held, tuple):
            return tuple(map(replaced, held))
        return next(remaining) if isinstance(held, t.Type) else held

    names = getattr(type, "__match_args__", ())
    return replace(type, **{name: replaced(getattr(type, name)) for name in names})  # type: ignore[type-var]


class _Packer:
    """A launch's words, and the conditions under which a faster variant may run it."""

    def __init__(self, ctx: Context, grid: Sequence[ir.Value], block: Sequence[ir.Value]) -> None:
        self.ctx, b = ctx, ctx.b
        self.words: list[ir.Value] = []
        self.spans: list[tuple[ir.Value, ir.Value]] = []  # Where each array starts and stops.
        self.contiguous: list[ir.Value] = []
        self.small_integers: list[ir.Value] = []
        self.small_sizes = [
            b.op("le", b.op("mul", *pair), limits.SMALL) for pair in zip(grid, block, strict=True)
        ]

    def add(self, value: Value) -> t.Type:
        """Gives the type that the kernel receives."""
        value, b = self.ctx.present(value), self.ctx.b
        if isinstance(value.type, t.ArrayType):
            return self._add_array(View(value))
        if isinstance(value.type, t.TupleType):
            return replace(value.type, items=tuple(map(self.add, value.items)))
        # The algorithms pass their kernels functions and dtypes.
        may_be_any = self.ctx.is_library
        if is_static(value, object if may_be_any else JitFunction):
            return value.type
        if isinstance(value.type, t.Composite) and (
            may_be_any or isinstance(value.type, DataclassType)
        ):
            members = split(list(t.members(value.type)), value.parts)
            return with_members(value.type, [self.add(member) for member in members])
        is_plain = not any(part.type.is_pointer for part in value.parts)
        is_data = isinstance(value.type, (t.ElementType, t.NoneType)) or value.type.host_class
        if not is_plain or not is_data:
            raise CompileError(f"an entry cannot pass {value} to a kernel")
        self.words += value.parts
        self.small_integers += [
            between(b, part, max(part.type.min, ir.I32.min), ir.I32.max)
            for part in value.parts
            if part.type.is_integer and part.type.max > ir.I32.max
        ]
        return value.type

    def _add_array(self, view: View) -> t.Type:
        b = self.ctx.b
        address = b.op("add", b.cast(view.pointer, ir.I64), view.offset)
        self.words += [address, *view.shape, *view.strides]
        span: ir.Value = ir.const(ir.F64, 0)
        for extent, stride in zip(view.shape, view.strides, strict=True):
            factors = [b.op("max", factor, 1) for factor in (extent, b.op("abs", stride))]
            span = b.op("add", span, rough_product(b, factors))
        if view.type.layout == "A":
            self.contiguous += conditions_for_c_order(b, view)
        self.spans.append(span_of(b, view))
        self.small_sizes.append(b.op("le", span, limits.SMALL))
        return replace(view.type, space=ir.GLOBAL)
