"""Takes intermediate values out of an output that a kernel writes in one loop and reworks in later
ones, as a softmax does. Each later loop computes them again.

The output is then only written, and once. So the tape need not save it, and an adjoint needs a copy
neither of it nor of its gradient.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple

from lanewise import ir
from lanewise.ir.ops import PURE, SYNC
from lanewise.ir.walk import contains, defined_in, exits, operations, walk
from lanewise.passes.analysis.aliasing import SeparateArray
from lanewise.passes.analysis.loops import InductionVariable, only_counter
from lanewise.passes.analysis.provenance import accessed_type
from lanewise.passes.transforms.simplify import tidy

_MAX_DEPTH = 8  # To which an offset's arithmetic is followed.


class _Sweep(NamedTuple):
    """A counted loop."""

    block: ir.Block | ir.Loop  # What stands for it among other statements.
    loop: ir.Loop
    counter: InductionVariable
    siblings: Sequence[ir.Statement]  # Those of the block.


def recompute_intermediates(kernel: ir.Function) -> ir.Function:
    sweeps, users = _sweeps(kernel), defaultdict[ir.Value, list[ir.Op]](list)
    for op in operations(kernel.body):
        for array in (arg for arg in op.args if isinstance(arg, SeparateArray)):
            users[array].append(op)
    chosen = [ops for ops in users.values() if _is_reworked(ops, sweeps)]
    return tidy(_Recomputer(chosen, sweeps).run(kernel)) if chosen else kernel


def _sweeps(kernel: ir.Function) -> dict[ir.Statement, _Sweep]:
    """By each statement that runs in all of a loop's whole turns."""
    found: dict[ir.Statement, _Sweep] = {}
    seen: set[ir.Loop] = set()
    nests = (s for s in walk(kernel.body) if isinstance(s, (ir.Block, ir.Loop)))
    for body in (kernel.body, *(nest.body for nest in nests)):
        for block in (s for s in body if isinstance(s, (ir.Block, ir.Loop))):
            *before, loop = block.body if isinstance(block, ir.Block) else [block]
            if not isinstance(loop, ir.Loop) or loop in seen or contains(loop.body, SYNC):
                continue
            if (counter := only_counter(loop)) and all(isinstance(s, ir.Op) for s in before):
                seen.add(loop)
                turn = loop.body[loop.body.index(counter.exit) + 1 :]
                found |= dict.fromkeys(turn, _Sweep(block, loop, counter, body))
    return found


def _is_reworked(accesses: Sequence[ir.Op], sweeps: Mapping[ir.Statement, _Sweep]) -> bool:
    """Whether each load reads just what the latest store has put there for the same turn."""
    if not all(op in sweeps and op.name in ("load", "store") for op in accesses):
        return False
    head, first, last = accesses[0], sweeps[accesses[0]], sweeps[accesses[-1]]
    if head.name != "store" or all(op.name == "store" for op in accesses):
        return False
    if any(sweeps[op].siblings is not first.siblings for op in accesses):
        return False
    between = first.siblings[first.siblings.index(first.block) : first.siblings.index(last.block)]
    stores = [op for op in accesses if op.name == "store"]
    return (
        not any(map(exits, between))
        and abs(_pace(head.args[1], first) or 0) >= accessed_type(head).size
        and all(_are_twins(head, first, op, sweeps[op]) for op in accesses)
        and all(
            _recipe(op, sweeps[op], accesses) is not None for op in stores if op is not accesses[-1]
        )
    )


def _pace(offset: ir.Value, sweep: _Sweep) -> int | None:
    """The factor of the counter in an offset, whose rest must not change in the loop."""
    changing = defined_in([sweep.loop])

    def factor(value: ir.Value, depth: int) -> int | None:
        if value is sweep.counter.param or value not in changing:
            return int(value is sweep.counter.param)
        if not depth or not value.op or value.op.name not in PURE:
            return None
        parts = [factor(arg, depth - 1) for arg in value.op.args]
        known = [part for part in parts if part is not None]
        if len(known) < len(parts) or not any(known):
            return None if len(known) < len(parts) else 0
        if value.op.name == "mul" and isinstance(scale := value.op.args[1], ir.Const):
            return known[0] * int(scale.value)
        return sum(known) if value.op.name == "add" else None

    return factor(offset, _MAX_DEPTH)


def _are_twins(one: ir.Op, its: _Sweep, other: ir.Op, others: _Sweep) -> bool:
    """Whether two accesses touch the same cell in each turn, and have the same turns."""

    def are_equal(x: ir.Value, y: ir.Value, depth: int = _MAX_DEPTH) -> bool:
        if x is y or (x is its.counter.param and y is others.counter.param):
            return True
        if not (depth and x.op and y.op and x.op.name in PURE and x.type is y.type):
            return False
        is_alike = (x.op.name, x.op.attr) == (y.op.name, y.op.attr)
        return is_alike and all(map(are_equal, x.op.args, y.op.args, [depth - 1] * 3))

    bounds = (_bounds(sweep.counter) for sweep in (its, others))
    is_alike = accessed_type(one) is accessed_type(other) and all(map(are_equal, *bounds))
    return is_alike and are_equal(one.args[1], other.args[1])


def _bounds(counter: InductionVariable) -> tuple[ir.Value, ...]:
    return counter.start, counter.step, counter.stop


def _recipe(store: ir.Op, sweep: _Sweep, accesses: Container[ir.Op]) -> list[ir.Op] | None:
    """What computes the stored value from the counter and from what is known before the loop."""
    inner, ops = defined_in([sweep.block]) - {sweep.counter.param}, []
    statements = dict.fromkeys([*sweep.block.body, *sweep.loop.body])
    for op in (s for s in statements if isinstance(s, ir.Op)):
        if op is store:
            break
        array = op.args[0] if op.name == "load" else None
        is_steady = isinstance(array, SeparateArray) and (not array.is_written or op in accesses)
        if (is_steady or op.name in PURE or op.name == "check") and inner.isdisjoint(op.args):
            inner.difference_update(op.results)
            ops.append(op)
    return None if store.args[2] in inner else ops


class _Recomputer(ir.Rewriter):
    def __init__(
        self, arrays: Sequence[Sequence[ir.Op]], sweeps: Mapping[ir.Statement, _Sweep]
    ) -> None:
        super().__init__()
        self.sweeps = sweeps
        self.sources: dict[ir.Op, tuple[ir.Op, list[ir.Op]]] = {}  # By the load.
        self.overwritten: set[ir.Op] = set()
        for accesses in arrays:
            latest = accesses[0]
            for op in accesses[1:]:
                if op.name == "store":
                    self.overwritten.add(latest)
                    latest = op
                else:
                    self.sources[op] = latest, _recipe(latest, sweeps[latest], accesses) or []

    def op(self, op: ir.Op) -> None:
        if op not in self.sources:
            if op not in self.overwritten:
                super().op(op)
            return
        store, recipe = self.sources[op]
        counter, outside = self.value(self.sweeps[op].counter.param), self.values
        self.values = outside | {self.sweeps[store].counter.param: counter}
        self.body(recipe)
        value, self.values = self.value(store.args[2]), outside
        self.bind(op.results, [value])
