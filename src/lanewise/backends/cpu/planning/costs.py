"""Guesses the cycles that a thread takes under a plan, to compare plans with each other."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from lanewise import ir
from lanewise.backends.cpu.planning.accesses import AccessPlan, Pattern, plan_accesses
from lanewise.backends.cpu.planning.plan import Plan
from lanewise.ir.ops import LIBRARY_MATH
from lanewise.ir.walk import operations, walk
from lanewise.passes.analysis.uniformity import Uniformity

_ITERATIONS = 12  # Of a loop.
_BUSY_IN_DIVERGENT_LOOP = 0.6  # The share of lanes that are active.
_SCALAR_CYCLES = {"div": 4, "sqrt": 5, "floordiv": 8, "mod": 8, "call": 60, "load": 0.5, "store": 1}
_VECTOR_CYCLES = 0.4  # The least for an operation on one register.
_STRIDED_CYCLES, _GATHER_CYCLES = 1.1, 1.6  # For each lane.
_MISPREDICTION = 6  # On average, where scalar code chooses by data.
_STREAMS_PENALTY = 5  # When each lane writes a row of its own, their cache lines evict each other.


def weighted(
    body: Sequence[ir.Statement], flow: Uniformity, times: float = 1, busy: float = 1
) -> Iterator[tuple[ir.Op | ir.Break, float, float]]:
    """Each operation and break, how often a thread runs it, and the share of lanes then busy."""
    for s in body:
        if isinstance(s, (ir.Op, ir.Break)):
            yield s, times, busy
        elif isinstance(s, ir.Loop):
            share = _BUSY_IN_DIVERGENT_LOOP if s in flow.with_divergent_exit else busy
            yield from weighted(s.body, flow, times * _ITERATIONS, share)
        else:
            yield from weighted(s.body, flow, times, busy)


def transposes(kernel: ir.Function, plan: Plan) -> bool:
    """Whether an access is contiguous only across the lanes, so that rows share its cache lines."""
    along, across = (
        Costs(kernel, plan._replace(axis=axis, width=2)).accesses
        for axis in (plan.axis, plan.row_axis)
    )
    return any(
        _is_far_strided(op, along[op]) and not (other.is_sparse or other.pattern is Pattern.UNIFORM)
        for op, other in across.items()
    )


def _is_far_strided(op: ir.Op, access: AccessPlan) -> bool:
    return op.name != "atomic" and access.pattern is Pattern.STRIDED and access.is_sparse


def _scalar_cycles(op: ir.Op) -> float:
    """Integer work is mostly addressing, which costs a scalar loop next to nothing."""
    if op.name in LIBRARY_MATH:
        return 25
    return _SCALAR_CYCLES.get(op.name, 0.5 if any(arg.type.is_float for arg in op.args) else 0.2)


class Costs:
    def __init__(self, kernel: ir.Function, plan: Plan) -> None:
        self.kernel, self.plan = kernel, plan
        self.forms = plan.lane_forms(kernel)
        self.accesses = plan_accesses(kernel, plan, self.forms)
        self._registers = plan.width / plan.target.register_lanes

    def walks_rows(self) -> bool:
        """Whether each lane goes along a row of its own in a loop."""
        for loop in (s for s in walk(self.kernel.body) if isinstance(s, ir.Loop)):
            moving = set(loop.params)
            for op in operations(loop.body):
                if not moving.isdisjoint(op.args):
                    moving.update(op.results)
                access = self.accesses.get(op)
                if access and op.args[1] in moving and _is_far_strided(op, access):
                    return True
        return False

    def cycles(self) -> float:
        plan, flow = self.plan, self.forms.usual
        by_data = flow if plan.width > 1 else plan._replace(width=2).lane_forms(self.kernel).usual
        total = 0.0
        for s, times, busy in weighted(self.kernel.body, flow):
            if isinstance(s, ir.Break):
                cost = 1 + self._registers if s in flow.divergent_breaks else 0.5
            elif plan.width > 1:
                cost = self._gang_cycles(s, is_repeated=times > 1)
            elif s.name == "select" and by_data.varies(s.args[0]):
                cost = _MISPREDICTION
            else:
                cost = _scalar_cycles(s)
            total += times * cost / busy
        return total / plan.width

    def _gang_cycles(self, op: ir.Op, is_repeated: bool) -> float:
        scalar, access = _scalar_cycles(op), self.accesses.get(op)
        if access is None:
            values = (*op.args, *op.results)
            if all(map(self.forms.of, values)):
                return scalar
            bits = max(value.type.bits for value in values)
            return max(scalar, _VECTOR_CYCLES) * max(self._registers * bits / 32, 1)
        is_scattered_atomic = op.name == "atomic" and access.pattern is not Pattern.UNIFORM
        if not access.is_sparse and not is_scattered_atomic:
            return scalar * (1 + self._registers)
        per_lane = _STRIDED_CYCLES if _is_far_strided(op, access) else _GATHER_CYCLES
        # What a thread of a 2-D grid loops over is mostly a few channels.
        has_long_rows = (self.plan.assumptions.block or (1, 1))[1] == 1
        streams = op.name == "store" and is_repeated and has_long_rows
        return self.plan.width * per_lane * (_STREAMS_PENALTY if streams else 1)
