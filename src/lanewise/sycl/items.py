"""A work-item's place in the launch. SYCL's last axis is CUDA's x."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial

from lanewise import ir
from lanewise.errors import CompileError
from lanewise.language.context import Context, method
from lanewise.language.registry import attribute
from lanewise.language.types import Type, int64
from lanewise.language.values import Value, integer, number


class Item:
    """A kernel's first argument under a `Range`.

    It has `get_id(axis)`, `get_range(axis)`, `get_linear_id()`, `get_linear_range()` and
    `dimensions`.
    """


class NdItem:
    """A kernel's first argument under an `NdRange`.

    It has `get_global_id(axis)`, `get_global_range(axis)`, `get_global_linear_id()`,
    `get_global_linear_range()`, the same four for `local`, `get_group()` and `dimensions`.
    """


class Group:
    """A work-group.

    It has `get_group_id(axis)`, `get_group_range(axis)`, `get_group_linear_id()`,
    `get_group_linear_range()`, `get_local_range(axis)`, `get_local_linear_range()`, `leader` and
    `dimensions`.
    """


@dataclass(frozen=True)
class _PlaceType(Type):
    ndim: int

    def __post_init__(self) -> None:
        if self.ndim not in (1, 2, 3):
            raise ValueError(f"ndim must be 1, 2 or 3, not {self.ndim!r}")


class ItemType(_PlaceType):
    """The type of an `Item`, for signatures. Its parts are the range's sizes."""

    @property
    def leaves(self) -> tuple[ir.Type, ...]:
        return (ir.I64,) * self.ndim


class NdItemType(_PlaceType):
    """The type of an `NdItem`, for signatures."""


class GroupType(_PlaceType):
    """The type of a `Group`, for signatures."""


# The item of the kernel that `call_kernel` is compiling, for functions that are not given it.
LAUNCHED_WITH: ContextVar[ItemType | NdItemType | None] = ContextVar("item", default=None)

PerAxis = Callable[[Context, Value], list[ir.Value]]


def _ndim(place: Value) -> int:
    assert isinstance(place.type, _PlaceType)
    return place.type.ndim


def _coordinates(name: str, ctx: Context, place: Value) -> list[ir.Value]:
    return [ctx.b.coordinate(name, axis) for axis in reversed(range(_ndim(place)))]


global_ids, _local_ids, _local_sizes, _group_ids, _group_counts = (
    partial(_coordinates, name)
    for name in ("global_idx", "thread_idx", "block_dim", "block_idx", "grid_dim")
)


def _global_sizes(ctx: Context, place: Value) -> list[ir.Value]:
    if isinstance(place.type, ItemType):
        return list(place.parts)
    pairs = zip(_group_counts(ctx, place), _local_sizes(ctx, place), strict=True)
    return [ctx.b.op("mul", *pair) for pair in pairs]


def _on_axis(read: PerAxis, ctx: Context, place: Value, dim: Value) -> Value:
    values, axis = read(ctx, place), ctx.convert(dim, int64).scalar
    has = f"the range has {len(values)} {'axes' if values[1:] else 'axis'}"
    if isinstance(axis, ir.Const):
        if not 0 <= axis.value < len(values):
            raise CompileError(f"there is no axis {axis.value}: {has}")
        return number(values[int(axis.value)])
    exists = ctx.b.op("in_bounds", axis, integer(len(values)).scalar)
    ctx.require(exists, IndexError, f"there is no axis {{0}}: {has}", axis)
    chosen = values[0]
    for position, value in enumerate(values[1:], start=1):
        chosen = ctx.b.op("select", ctx.b.op("eq", axis, position), value, chosen)
    return number(chosen)


def _linear_id(ids: PerAxis, sizes: PerAxis, ctx: Context, place: Value) -> Value:
    total, *rest = ids(ctx, place)
    for index, size in zip(rest, sizes(ctx, place)[1:], strict=True):
        total = ctx.b.op("add", ctx.b.op("mul", total, size), index)
    return number(total)


def _linear_range(sizes: PerAxis, ctx: Context, place: Value) -> Value:
    return number(ctx.b.product(sizes(ctx, place)))


for _owner, _prefix, _ids, _sizes in (
    (ItemType, "get", global_ids, _global_sizes),
    (NdItemType, "get_global", global_ids, _global_sizes),
    (NdItemType, "get_local", _local_ids, _local_sizes),
    (GroupType, "get_group", _group_ids, _group_counts),
    (GroupType, "get_local", _local_ids, _local_sizes),
):
    method(_owner, f"{_prefix}_id")(partial(_on_axis, _ids))
    method(_owner, f"{_prefix}_range")(partial(_on_axis, _sizes))
    method(_owner, f"{_prefix}_linear_id")(partial(_linear_id, _ids, _sizes))
    method(_owner, f"{_prefix}_linear_range")(partial(_linear_range, _sizes))

method(NdItemType, "get_group")(lambda ctx, item: Value(GroupType(_ndim(item))))
attribute(_PlaceType, "dimensions")(lambda ctx, place: integer(_ndim(place)))
attribute(GroupType, "leader")(lambda ctx, group: number(ctx.b.op("eq", ctx.b.thread_rank(), 0)))
