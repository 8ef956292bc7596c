"""Guesses the cycles that a thread takes under a plan, to compare plans with each other."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Literal

from lanewise import ir
from lanewise.backends.cpu.planning.plan import Plan
from lanewise.ir.ops import ACCESSES, LIBRARY_MATH
from lanewise.ir.walk import operations, walk
from lanewise.passes.analysis.uniformity import Stride, Uniformity

Pattern = Literal["uniform", "contiguous", "strided", "scattered"]

_TURNS = 12  # Of a loop.
_BUSY_IN_RAGGED_LOOP = 0.6  # The share of lanes that are active.
_SCALAR_CYCLES = {"div": 4, "sqrt": 5, "floordiv": 8, "mod": 8, "call": 60, "load": 0.5, "store": 1}
_VECTOR_CYCLES = 0.4  # The least for an operation on one register.
_LANE_CYCLES: dict[Pattern, float] = {"strided": 1.1, "scattered": 1.6}
_MISPREDICTION = 6  # On average, where scalar code chooses by data.
_STREAMS_PENALTY = 5  # When each lane writes a row of its own, their cache lines evict each other.
_USUAL_ITEM_SIZE = 4
_FAR = 1 << 16  # Stands for a stride that is known only at run time.


def _is_far(stride: Stride) -> bool:
    return bool(stride and stride % _FAR == 0)


class Expected(Uniformity):
    """Uniformity as it usually turns out at run time; `linear` has the rules that this mirrors."""

    def _loop(self, loop: ir.Loop) -> None:
        for param, first in zip(loop.params, loop.args, strict=True):
            if _is_far(self.stride(first)):  # Only a fixed stride survives a loop.
                self.strides[param] = None
        super()._loop(loop)

    def _affine(self, op: ir.Op, strides: list[int]) -> Stride:
        exact = super()._affine(op, strides)
        name, moving = op.name, [stride for stride in strides if stride]
        if exact is not None:
            return exact
        if op.results[0].type is ir.BOOL:
            return None if any(map(_is_far, strides)) else 0
        if not op.results[0].type.is_integer or len(moving) > 1:
            return None
        if name == "mul":
            factor = _USUAL_ITEM_SIZE if ir.Role.LAST_STRIDE in map(ir.role_of, op.args) else _FAR
            return moving[0] * factor % 2**31 or _FAR
        divisor = op.args[-1].value if isinstance(op.args[-1], ir.Const) else _FAR
        if name in ("floordiv", "mod", "shr", "and"):
            period = 1 << min(abs(divisor), 32) if name == "shr" else divisor + 1
            is_long = strides[0] == 1 and period >= self._width
            return int(name in ("mod", "and")) if is_long else None
        return moving[0] if name in ("wrap", "min", "max", "select", "cast") else None


def access_pattern(op: ir.Op, expected: Uniformity) -> Pattern:
    stride = None if expected.varies(op.args[0]) else expected.stride(op.args[1])
    if op.args[0].type is ir.LOCAL:
        return "contiguous" if stride == 0 else "scattered"
    size = (op.results[0] if op.results else op.args[2]).type.size
    if stride is None:
        return "scattered"
    if stride == 0:
        return "uniform"
    return "contiguous" if abs(stride) <= max(size, _USUAL_ITEM_SIZE) else "strided"


def weighted(
    body: Sequence[ir.Statement], expected: Uniformity, turns: float = 1, busy: float = 1
) -> Iterator[tuple[ir.Op | ir.Break, float, float]]:
    """Each operation and break, how often a thread runs it, and the share of lanes then busy."""
    for s in body:
        if isinstance(s, (ir.Op, ir.Break)):
            yield s, turns, busy
        elif isinstance(s, ir.Loop):
            yield from weighted(
                s.body,
                expected,
                turns * _TURNS,
                _BUSY_IN_RAGGED_LOOP if s in expected.with_divergent_exit else busy,
            )
        else:
            yield from weighted(s.body, expected, turns, busy)


def gathers(kernel: ir.Function, plan: Plan) -> bool:
    """Whether some access goes lane by lane, which takes registers that a wide gang lacks."""
    expected = plan.across_gang(kernel, analysis=Expected)
    accesses = (op for op in operations(kernel.body) if op.name in ("load", "store"))
    return any(access_pattern(op, expected) in _LANE_CYCLES for op in accesses)


def transposes(kernel: ir.Function, plan: Plan) -> bool:
    """Whether an access is contiguous only across the lanes, so that rows share its cache lines."""
    along, across = (
        plan._replace(axis=axis, width=2).across_gang(kernel, analysis=Expected)
        for axis in (plan.axis, plan.row_axis)
    )
    return any(
        access_pattern(op, along) == "strided" and access_pattern(op, across) == "contiguous"
        for op in operations(kernel.body)
        if op.name in ("load", "store")
    )


def walks_rows(kernel: ir.Function, plan: Plan) -> bool:
    """Whether each lane goes along a row of its own in a loop."""
    expected = plan.across_gang(kernel, analysis=Expected)
    for loop in (s for s in walk(kernel.body) if isinstance(s, ir.Loop)):
        moving = set(loop.params)
        for op in operations(loop.body):
            if not moving.isdisjoint(op.args):
                moving.update(op.results)
            is_access = op.name in ("load", "store") and op.args[1] in moving
            if is_access and access_pattern(op, expected) == "strided":
                return True
    return False


def _scalar_cycles(op: ir.Op) -> float:
    """Integer work is mostly addressing, which costs a scalar loop next to nothing."""
    if op.name in LIBRARY_MATH:
        return 25
    return _SCALAR_CYCLES.get(op.name, 0.5 if any(arg.type.is_float for arg in op.args) else 0.2)


def cycles(kernel: ir.Function, plan: Plan) -> float:
    expected = plan.across_gang(kernel, analysis=Expected)
    registers = plan.width / plan.target.register_lanes
    by_data = (
        expected
        if plan.width > 1
        else plan._replace(width=2).across_gang(kernel, analysis=Expected)
    )
    # What a thread of a 2-D grid loops over is mostly a few channels.
    has_long_rows = (plan.assumptions.block or (1, 1))[1] == 1
    total = 0.0
    for s, turns, busy in weighted(kernel.body, expected):
        if isinstance(s, ir.Break):
            total += turns * (1 + registers if s in expected.divergent_breaks else 0.5) / busy
            continue
        cost = scalar = _scalar_cycles(s)
        if plan.width == 1 and s.name == "select" and by_data.stride(s.args[0]) is None:
            cost = _MISPREDICTION
        elif plan.width > 1 and s.name in ACCESSES:
            pattern = (
                "scattered"
                if s.name == "atomic" and expected.varies(s.args[1])
                else access_pattern(s, expected)
            )
            cost = (
                _LANE_CYCLES[pattern] * plan.width
                if pattern in _LANE_CYCLES
                else scalar * (1 + registers)
            )
            if s.name == "store" and pattern in _LANE_CYCLES and turns > 1 and has_long_rows:
                cost *= _STREAMS_PENALTY
        elif any(expected.stride(v) is None for v in (*s.args, *s.results)):
            bits = max(v.type.bits for v in (*s.args, *s.results))
            cost = max(scalar, _VECTOR_CYCLES) * max(registers * bits / 32, 1)
        total += turns * cost / busy
    return total / plan.width
