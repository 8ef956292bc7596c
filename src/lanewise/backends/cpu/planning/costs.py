"""Guesses the cycles that a thread takes under a plan, to compare plans with each other."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from lanewise import ir
from lanewise.backends.cpu.planning.accesses import AccessPlan, Pattern, plan_accesses
from lanewise.backends.cpu.planning.memory.patterns import CHUNK_BYTES
from lanewise.backends.cpu.planning.plan import Plan
from lanewise.ir.ops import LIBRARY_MATH
from lanewise.ir.walk import exits, operations, used_in, walk
from lanewise.passes.analysis.loops import is_innermost, step_of
from lanewise.passes.analysis.uniformity import Uniformity

_ITERATIONS = 12  # Of a loop.
_BUSY_IN_DIVERGENT_LOOP = 0.6  # The share of lanes that are active.
_SCALAR_CYCLES = {"div": 4, "sqrt": 5, "floordiv": 8, "mod": 8, "call": 60, "load": 0.5, "store": 1}
_VECTOR_CYCLES = 0.4  # The least for an operation on one register.
_STRIDED_CYCLES, _GATHER_CYCLES = 1.1, 1.6  # For each lane.
_SHUFFLE_CYCLES = 1.5  # For each register of an access that is put together from whole vectors.
_MISPREDICTION, _LOAD_LATENCY = 16, 4
_CHOICE_CYCLES = 6  # On average, where scalar code chooses by data.
_PAST_A_BRANCH = 0.6  # The share of threads that do not take it.
_MUCH = 0.5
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

    def takes_tickets(self) -> bool:
        used = used_in(self.kernel.body)
        atomics = (op for op in self.accesses if op.name == "atomic" and op.results[0] in used)
        shared_by_all = (op for op in atomics if op.args[0].type is not ir.SHARED)
        return any(self.accesses[op].pattern is Pattern.UNIFORM for op in shared_by_all)

    def walks_rows(self) -> bool:
        """Whether much of the time goes on each lane's way along a row of its own."""
        walks = set()
        for loop in (s for s in walk(self.kernel.body) if isinstance(s, ir.Loop)):
            moving = set(loop.params)
            for op in operations(loop.body):
                if not moving.isdisjoint(op.args):
                    moving.update(op.results)
                access = self.accesses.get(op)
                if access and op.args[1] in moving and _is_far_strided(op, access):
                    walks.add(op)
        costs = self._gang_costs() if walks else {}
        return sum(costs[op] for op in walks) > _MUCH * sum(costs.values())

    def cycles(self) -> float:
        """Bounds checks are left out: they cost little either way, and must not sway the plan."""
        if self.plan.width == 1:
            by_data = self.plan._replace(width=2).lane_forms(self.kernel).usual
            return _ScalarCosts(self.kernel, by_data).of(self.kernel.body)
        return sum(self._gang_costs().values()) / self.plan.width

    def _gang_costs(self) -> dict[ir.Op | ir.Break, float]:
        flow, costs = self.forms.usual, {}
        for s, times, busy in weighted(self.kernel.body, flow):
            if isinstance(s, ir.Break):
                cost = 1 + self._registers if s in flow.divergent_breaks else 0.5
            else:
                cost = self._gang_cycles(s, is_repeated=times > 1)
            costs[s] = 0 if _is_checking(s) else times * cost / busy
        return costs

    def _gang_cycles(self, op: ir.Op, is_repeated: bool) -> float:
        scalar, access = _scalar_cycles(op), self.accesses.get(op)
        if access is None:
            values = (*op.args, *op.results)
            if all(map(self.forms.of, values)):
                return scalar
            # An int64 is mostly an index, whose lanes have 32 bits.
            bits = max(32 if value.type is ir.I64 else value.type.bits for value in values)
            return max(scalar, _VECTOR_CYCLES) * max(self._registers * bits / 32, 1)
        is_scattered_atomic = op.name == "atomic" and access.pattern is not Pattern.UNIFORM
        if not access.is_sparse and not is_scattered_atomic:
            is_shuffled = access.group or access.permutation or access.table
            shuffles = _SHUFFLE_CYCLES * self._registers if is_shuffled else 0
            return scalar * (1 + self._registers) + shuffles
        per_lane = _STRIDED_CYCLES if _is_far_strided(op, access) else _GATHER_CYCLES
        if access.group:  # Each lane moves a chunk for all the members at once.
            per_lane *= math.ceil(access.group.span / CHUNK_BYTES) / len(access.group.members)
            per_lane += _SHUFFLE_CYCLES / self.plan.target.register_lanes
        # What a thread of a 2-D grid loops over is mostly a few channels.
        has_long_rows = (self.plan.assumptions.block or (1, 1))[1] == 1
        streams = op.name == "store" and is_repeated and has_long_rows and not access.is_interleaved
        return self.plan.width * per_lane * (_STREAMS_PENALTY if streams else 1)


class _ScalarCosts:
    """Scalar code skips the branches that a thread does not take, but it has to guess them."""

    def __init__(self, kernel: ir.Function, by_data: Uniformity) -> None:
        self.by_data = by_data
        loops = [s for s in walk(kernel.body) if isinstance(s, ir.Loop)]
        self.loop_exits = {jump for loop in loops for jump in exits(loop)}
        self.chased = {op for loop in loops if is_innermost(loop) for op in _chased_loads(loop)}

    def of(self, body: Sequence[ir.Statement]) -> float:
        total, share = 0.0, 1.0
        for s in body:
            if isinstance(s, ir.Loop):
                last_turn = _MISPREDICTION if s in self.by_data.with_divergent_exit else 0
                total += share * (_ITERATIONS * self.of(s.body) + last_turn)
            elif not isinstance(s, (ir.Op, ir.Break)):
                total += share * self.of(s.body)
            elif _is_checking(s):
                continue
            elif isinstance(s, ir.Op):
                total += share * self._op_cycles(s)
            elif self.by_data.varies(s.condition) and s not in self.loop_exits:
                total += share * _CHOICE_CYCLES
                share *= _PAST_A_BRANCH
            else:
                total += share * 0.5
        return total

    def _op_cycles(self, op: ir.Op) -> float:
        if op.name == "select" and self.by_data.varies(op.args[0]):
            return _CHOICE_CYCLES
        return _LOAD_LATENCY if op in self.chased else _scalar_cycles(op)


def _chased_loads(loop: ir.Loop) -> Iterator[ir.Op]:
    """Those whose addresses hang on the last iteration, so that they cannot overlap with it."""
    late = {param for param in loop.params if step_of(loop, param) is None}
    for op in operations(loop.body):
        if not late.isdisjoint(op.args):
            late.update(op.results)
            if op.name == "load":
                yield op


def _is_checking(s: ir.Op | ir.Break) -> bool:
    """Whether it is part of a bounds check, which raises an error or skips an access."""
    if isinstance(s, ir.Break):
        return bool(s.condition.op and _is_checking(s.condition.op))
    if s.name in ("and", "or", "not") and s.results[0].type is ir.BOOL:
        return all(
            arg.op and arg.op.name in ("in_bounds", "and") and _is_checking(arg.op)
            for arg in s.args
        )
    return s.name in ("check", "in_bounds", "wrap")
