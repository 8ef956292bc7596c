"""Warp operations for a gang that is a whole warp, with all its live threads here together."""

from __future__ import annotations

from functools import cache

from lanewise import ir
from lanewise.backends.cpu.codegen.lanes import Affine, Lanes
from lanewise.backends.cpu.llvm.assembler import Reg, i64
from lanewise.ir.fold import fold
from lanewise.ir.ops import PURE


def ballot(lanes: Lanes, op: ir.Op) -> Reg:
    a = lanes.a
    members, votes = lanes.scalar_or_vector(op.args[0]), lanes.where(op.args[1]).bits
    return a.binary("and", members, a.splat(votes, members.lanes) if members.lanes else votes)


def shuffle(lanes: Lanes, op: ir.Op) -> Reg:
    """A lane that is off offers 0."""
    a, (_, value, source) = lanes.a, op.args
    vector = lanes.vector(value)
    offered = lanes.choose(
        lanes.is_full(lanes.mask),
        lambda: vector,
        lambda: a.select(lanes.to_flags(lanes.mask), vector, 0),
        "likely",
    )
    if lanes.is_uniform(source):
        return a.extract(offered, lanes.first(source))
    if (order := _known_lanes(lanes, source)) is not None:
        return a.shuffle(offered, order)
    a.store(offered, table := lanes.buffer("table"))
    sources = a.binary("and", lanes.vector(source, "i32"), lanes.width - 1)
    return lanes.gather(table, a.binary("mul", sources, value.type.size), offered.element)


def _known_lanes(lanes: Lanes, source: ir.Value) -> list[int] | None:
    """The source lanes, if they depend on nothing but the lane's own number."""

    @cache
    def evaluate(value: ir.Value, lane: int) -> ir.Const | None:
        if isinstance(value, ir.Const):
            return value
        if lanes.get(value) == Affine(i64(0), 1):
            return ir.const(value.type, lane)
        op = value.op
        if op is None or not op.args or op.name not in PURE:
            return None
        args = [known for arg in op.args if (known := evaluate(arg, lane))]
        if len(args) < len(op.args):
            return None
        return (
            args[1 if args[0].value else 2]
            if op.name == "select"
            else fold(op.name, args, value.type)
        )

    order = [known.value for lane in range(lanes.width) if (known := evaluate(source, lane))]
    return order if len(order) == lanes.width else None
