"""Guesses the cycles that a thread takes under a plan, to compare plans with each other."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Literal

from lanewise import ir
from lanewise.backends.cpu.plan import Plan
from lanewise.ir.ops import LIBRARY_MATH, PURE
from lanewise.ir.walk import operations
from lanewise.passes.uniformity import Stride, Uniformity

Pattern = Literal["uniform", "contiguous", "strided", "scattered"]

_TURNS = 12  # Of a loop.
_BUSY_IN_RAGGED_LOOP = 0.6  # The share of lanes that are active.
_SCALAR_CYCLES = {"div": 4, "sqrt": 5, "floordiv": 8, "mod": 8, "call": 60, "load": 0.5, "store": 1}
_LANE_CYCLES: dict[Pattern, float] = {"strided": 1.1, "scattered": 1.6}
_FAR = 1 << 16  # Stands for a stride that is known only at run time.


class Expected(Uniformity):
    """Uniformity as it usually turns out at run time; `linear` has the rules that this mirrors."""

    def _linear(self, op: ir.Op, strides: list[int]) -> Stride:
        exact = super()._linear(op, strides)
        name, moving = op.name, [stride for stride in strides if stride]
        if exact is not None:
            return exact
        if op.results[0].type is ir.BOOL:
            return 0
        if not op.results[0].type.is_integer or len(moving) > 1:
            return None
        if name == "mul":
            return (
                moving[0]
                * (4 if any(arg.name == "last stride" for arg in op.args) else _FAR)
                % (1 << 31)
                or _FAR
            )
        divisor = op.args[-1].value if isinstance(op.args[-1], ir.Const) else _FAR
        if name in ("floordiv", "mod", "shr", "and"):
            is_long = (
                strides[0] == 1
                and (1 << min(abs(divisor), 32) if name == "shr" else divisor + 1) >= self._width
            )
            return int(name in ("mod", "and")) if is_long else None
        return moving[0] if name in ("wrap", "min", "max", "select", "cast") else None


def access_pattern(op: ir.Op, expected: Uniformity) -> Pattern:
    stride = None if expected.varies(op.args[0]) else expected.stride(op.args[1])
    if op.args[0].type is ir.LOCAL:
        return "contiguous" if stride == 0 else "scattered"
    size = (op.results[0] if op.results else op.args[2]).type.size
    if stride is None:
        return "scattered"
    return "uniform" if stride == 0 else "contiguous" if abs(stride) <= max(size, 4) else "strided"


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
                _BUSY_IN_RAGGED_LOOP if s in expected.leaky else busy,
            )
        else:
            yield from weighted(s.body, expected, turns, busy)


def gathers(kernel: ir.Function, plan: Plan) -> bool:
    """Whether some access goes lane by lane, which takes registers that a wide gang lacks."""
    expected = plan.across_gang(kernel, analysis=Expected)
    accesses = (op for op in operations(kernel.body) if op.name in ("load", "store"))
    return any(access_pattern(op, expected) in _LANE_CYCLES for op in accesses)


def cycles(kernel: ir.Function, plan: Plan) -> float:
    expected = plan.across_gang(kernel, analysis=Expected)
    registers = plan.width / plan.target.register_lanes
    total = 0.0
    for s, turns, busy in weighted(kernel.body, expected):
        if isinstance(s, ir.Break):
            total += turns * (1 + registers if s in expected.parking else 0.5) / busy
            continue
        scalar = (
            25
            if s.name in LIBRARY_MATH
            else _SCALAR_CYCLES.get(s.name, 0.5 if s.name in PURE else 0.4)
        )
        cost = scalar
        if plan.width > 1 and s.name in ("load", "store", "atomic"):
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
        elif any(expected.stride(v) is None for v in (*s.args, *s.results)):
            cost = scalar * max(registers * max(v.type.bits for v in (*s.args, *s.results)) / 32, 1)
        total += turns * cost / busy
    return total / plan.width
