"""Warp operations for a gang that is a whole warp, with all its live threads here together."""

from __future__ import annotations

from functools import cache

from lanewise import ir
from lanewise.backends.cpu.codegen.gang import Gang
from lanewise.backends.cpu.codegen.values import Affine
from lanewise.backends.cpu.llvm.assembler import Reg, i64
from lanewise.ir.fold import fold
from lanewise.ir.ops import PURE


def ballot(gang: Gang, op: ir.Op) -> Reg:
    a = gang.a
    members, votes = gang.values.scalar_or_vector(op.args[0]), gang.where(op.args[1]).bits
    return a.binary("and", members, a.splat(votes, members.lanes) if members.lanes else votes)


def shuffle(gang: Gang, op: ir.Op) -> Reg:
    """A lane that is off offers 0."""
    a, (_, value, source) = gang.a, op.args
    offered = gang.masks.blend(gang.values.vector(value), 0, gang.masks.is_full(), "likely")
    if gang.values.is_uniform(source):
        return a.extract(offered, gang.values.first(source))
    if (order := _known_lanes(gang, source)) is not None:
        return a.shuffle(offered, order)
    a.store(offered, table := gang.buffer("table"))
    sources = a.binary("and", gang.values.vector(source, "i32"), gang.width - 1)
    return gang.gather(table, a.binary("mul", sources, value.type.size), offered.element)


def _known_lanes(gang: Gang, source: ir.Value) -> list[int] | None:
    """The source lanes, if they depend on nothing but the lane's own number."""

    @cache
    def evaluate(value: ir.Value, lane: int) -> ir.Const | None:
        if isinstance(value, ir.Const):
            return value
        if gang.values.get(value) == Affine(i64(0), 1):
            return ir.const(value.type, lane)
        op = value.op
        if op is None or not op.args or op.name not in PURE:
            return None
        args = [known for arg in op.args if (known := evaluate(arg, lane))]
        if len(args) < len(op.args):
            return None
        if op.name == "select":
            return args[1 if args[0].value else 2]
        return fold(op.name, args, value.type)

    order = [known.value for lane in range(gang.width) if (known := evaluate(source, lane))]
    return order if len(order) == gang.width else None
