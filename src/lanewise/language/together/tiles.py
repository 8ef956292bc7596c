"""Copies of one box between a tensor and a shared array, by the Tensor Memory Accelerator.

The threads make the copy themselves wherever that unit cannot: on other devices, and for the boxes
that its rules exclude.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from lanewise import ir
from lanewise.errors import CompileError
from lanewise.language import types as t
from lanewise.language.context import Context, method
from lanewise.language.ndarray.arrays import View
from lanewise.language.registry import Intrinsic, attribute
from lanewise.language.together.groups import Group, assemble
from lanewise.language.values import Value, integer, make_tuple, number, static

_TILE_ALIGNMENT, _ROW_ALIGNMENT = 128, 16  # In bytes, as the PTX manual has them.
_NO_COPY = ir.const(ir.I32, -1)


@dataclass(frozen=True, repr=False)
class DescriptorType(t.Type):
    """Parts: the tensor's, and a word that is not 0 if the launch has a tensor map for it."""

    tensor: t.ArrayType
    box: tuple[int, ...]  # The tile's shape.
    steps: tuple[int, ...]
    swizzle_bytes: int  # 0 for none.
    fills_with_nan: bool

    @property
    def leaves(self) -> tuple[ir.Type, ...]:
        return (*self.tensor.leaves, ir.I32)

    def receive(self, declare: t.Declare) -> list[ir.Value]:
        return [*self.tensor.receive(declare), declare(ir.I32, ir.Role.SCALAR)]

    def __repr__(self) -> str:
        return f"TmaDescriptor of {self.tensor.dtype} boxes {self.box}"


@dataclass(frozen=True, repr=False)
class PendingLoadType(t.Type):
    leaves = (ir.I32,)

    def __repr__(self) -> str:
        return "a pending load"


@dataclass(frozen=True, eq=False, repr=False)
class LoadStarted(ir.Mark):
    """For the sanitizer. It takes the tile's address and size, and gives a name for the load."""

    loc: ir.Location | None

    def __repr__(self) -> str:
        return f"load started at {self.loc}"


class LoadAwaited(ir.Mark):
    def __repr__(self) -> str:
        return "load awaited"


def _tensor(descriptor: Value) -> Value:
    assert isinstance(descriptor.type, DescriptorType)
    return Value(descriptor.type.tensor, descriptor.parts[:-1], descriptor.name)


for _name in ("shape", "dtype", "ndim"):
    attribute(DescriptorType, _name)(lambda ctx, own, name=_name: ctx.attribute(_tensor(own), name))
attribute(DescriptorType, "box_shape")(lambda ctx, own: make_tuple(map(integer, own.type.box)))


class _Box:
    """The checked arguments of a copy."""

    def __init__(self, ctx: Context, tile: Value, descriptor: Value, coords: Value) -> None:
        if not isinstance(descriptor.type, DescriptorType):
            raise CompileError(f"expected an argument from lw.tma_descriptor, not {descriptor}")
        self.ctx, self.type, self.map = ctx, descriptor.type, descriptor.parts[-1]
        self.tile, self.tensor = View(ctx.present(tile)), View(_tensor(descriptor))
        self.nbytes = math.prod(self.type.box) * self.tensor.itemsize
        self._check_tile(tile)
        items = coords.one_or_many
        if len(items) != len(self.type.box) or any(each.scalar.type.is_float for each in items):
            raise CompileError(
                f"the coordinates must be one integer for each of the tensor's "
                f"{len(self.type.box)} axes, not {coords}"
            )
        self.corner = [ctx.convert(each, t.int64).scalar for each in items]

    def _check_tile(self, given: Value) -> None:
        ctx, tile, box, dtype = self.ctx, self.tile, self.type.box, self.tensor.type.dtype
        if tile.type.space is not ir.SHARED or tile.type.layout != "C":
            raise CompileError(f"a tile must be a contiguous shared array, and {given} is not")
        shape = f"({', '.join(['{}'] * len(tile.shape))}{',' * (len(tile.shape) == 1)})"
        message = f"{tile.label} is {tile.type.dtype} of shape {shape}"
        message += f", but the box is {dtype} of shape {box}"
        fits = ctx.b.all(ctx.b.op("eq", *pair) for pair in zip(tile.shape, box, strict=False))
        if fits is ir.FALSE or len(tile.shape) != len(box) or tile.type.dtype != dtype:
            raise CompileError(message.format(*(getattr(n, "value", "n") for n in tile.shape)))
        ctx.check(fits, ir.Fault(ValueError, message, ctx.user_location), tile.shape)

    def suits_the_unit(self, is_store: bool) -> ir.Value:
        b, itemsize = self.ctx.b, self.tensor.itemsize
        if not self.ctx.options.for_cuda or (is_store and max(self.type.steps) > 1):
            return ir.FALSE

        def is_aligned(value: ir.Value, alignment: int) -> ir.Value:
            return b.op("eq", b.op("and", value, alignment - 1), 0)

        column, columns = self.corner[-1], self.tensor.shape[-1]
        rules = [b.op("ne", self.map, 0), is_aligned(self.tile.offset, _TILE_ALIGNMENT)]
        rules.append(is_aligned(column, _ROW_ALIGNMENT // itemsize))
        lowest = 0 if is_store else ir.I32.min
        rules += [
            b.op("in_bounds", b.op("sub", n, lowest), ir.I32.max - lowest) for n in self.corner
        ]
        if is_store:  # The unit writes 16 bytes at a time, so a row must not end within them.
            is_inside = b.op("le", b.op("add", column, self.type.box[-1]), columns)
            rules.append(b.op("or", is_inside, is_aligned(columns, _ROW_ALIGNMENT // itemsize)))
        return b.all(rules)

    def copy(self, is_store: bool) -> ir.Value:
        """Gives the number of the unit's load, if it has one to wait for."""
        ctx, b = self.ctx, self.ctx.b
        by_unit = self.suits_the_unit(is_store)
        if by_unit is not ir.FALSE:
            b.emit("cuda_proxy_fence")
        assemble(ctx, Group.BLOCK, "tma.store" if is_store else "tma.load")
        with b.inside(done := ir.Block([ir.Value(ir.I32)])):
            if by_unit is not ir.FALSE:
                with b.only_if(by_unit):
                    b.leave(done, [self._by_unit(is_store)])
            arrays = (view.value(view.type.layout) for view in (self.tile, self.tensor))
            corner = make_tuple(map(number, self.corner))
            ctx.call(_by_threads, static(self.type), static(is_store), *arrays, corner)
            b.leave(done, [_NO_COPY])
        b.emit("barrier")
        return done.results[0]

    def _by_unit(self, is_store: bool) -> ir.Value:
        b = self.ctx.b
        corner = (b.cast(n, ir.I32) for n in reversed(self.corner))
        args = self.tile.pointer, self.tile.offset, self.map, *corner
        copy = ir.TileCopy(self.nbytes, self.type.swizzle_bytes)
        if not is_store:
            return b.emit("cuda_tile_load", args, (ir.I32,), copy)[0]
        b.emit("cuda_tile_store", args, (), copy)
        return _NO_COPY


def _by_threads(type: Any, is_store: Any, tile: Any, tensor: Any, corner: Any) -> None:
    first, count, threads = _shares(type)
    for position in range(first, count, threads):
        _move(type, is_store, tile, tensor, corner, position)


@Intrinsic
def _shares(ctx: Context, type: Value) -> Value:
    rank, threads = Group.BLOCK.rank(ctx.b), Group.BLOCK.size(ctx.b)
    return make_tuple([number(rank), integer(math.prod(type.known("").box)), number(threads)])


@Intrinsic
def _move(
    ctx: Context,
    type: Value,
    is_store: Value,
    tile: Value,
    tensor: Value,
    corner: Value,
    position: Value,
) -> None:
    """Copies the item at a position in the tile."""
    b, plan, near, far = ctx.b, type.known(""), View(tile), View(tensor)
    rest, index = position.scalar, list[ir.Value]()
    for extent, step, start in reversed([*zip(plan.box, plan.steps, corner.parts, strict=True)]):
        along = rest if len(index) == len(plan.box) - 1 else b.op("mod", rest, extent)
        index.insert(0, b.op("add", start, b.op("mul", along, step)))
        rest = b.op("floordiv", rest, extent)
    is_inside = b.all(b.op("in_bounds", *pair) for pair in zip(index, far.shape, strict=True))
    in_tile = near.pointer, b.op("add", near.offset, b.op("mul", position.scalar, near.itemsize))
    in_tensor = far.pointer, far.pick(b, index).offset
    item = far.type.dtype
    if is_store.known(""):
        with b.only_if(is_inside):
            item.store(b, *in_tensor, far.name, item.load(b, *in_tile, near.name))
        return
    parts = ctx.guarded(is_inside, lambda: item.load(b, *in_tensor, far.name))
    if plan.fills_with_nan:
        fill = ctx.convert(number(ir.const(ir.F32, math.nan)), item)
        parts = ctx.select(is_inside, Value(item, parts), fill).parts
    item.store(b, *in_tile, near.name, parts)


def start_load(ctx: Context, tile: Value, descriptor: Value, coords: Value) -> Value:
    """Starts `load`. No thread may use the tile until it has called the result's `wait()`."""
    box, b = _Box(ctx, tile, descriptor, coords), ctx.b
    pending = box.copy(is_store=False)
    if ctx.options.checks_indices:
        span = (
            b.op("add", b.cast(box.tile.pointer, ir.I64), box.tile.offset),
            integer(box.nbytes).scalar,
        )
        (pending,) = b.emit("extern", span, (ir.I32,), LoadStarted(ctx.user_location))
    return Value(PendingLoadType(), [pending])


@method(PendingLoadType, "wait")
def wait(ctx: Context, pending: Value) -> None:
    """Returns when a load from `start_load` has ended. Each thread that uses the tile calls it."""
    pending = ctx.present(pending)
    if not isinstance(pending.type, PendingLoadType):
        raise CompileError(f"expected what `start_load` gave, not {pending}")
    if ctx.options.for_cuda:
        ctx.b.emit("cuda_tile_wait", pending.parts)
    elif ctx.options.checks_indices:
        ctx.b.emit("extern", pending.parts, (), LoadAwaited())


def load(ctx: Context, tile: Value, descriptor: Value, coords: Value) -> None:
    """Fills a shared array with the box that starts at `coords`. All of a block's threads call it.

    What lies past the tensor's edge is the descriptor's fill.
    """
    wait(ctx, start_load(ctx, tile, descriptor, coords))


def store(ctx: Context, descriptor: Value, coords: Value, tile: Value) -> None:
    """Writes a shared array to the box that starts at `coords`. All of a block's threads call it.

    What lies past the tensor's edge is dropped.
    """
    box = _Box(ctx, tile, descriptor, coords)
    box.tensor.require_writable()
    box.copy(is_store=True)
