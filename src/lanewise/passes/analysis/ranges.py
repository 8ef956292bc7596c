"""Finds the range of every integer, and which wraps, checks and tests that decides.

The walk follows the program, learning from each break and check what holds after it. Loop
parameters start at their first value and are widened until a walk of the loop changes nothing.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from lanewise import ir, limits
from lanewise.ir import Range
from lanewise.ir.ops import COMPARISONS, COORDINATES, PURE
from lanewise.ir.walk import breaks_by_target
from lanewise.passes.analysis.intervals import (
    exact_range,
    fits,
    range_of,
    truncated_range,
    union,
    whole,
)
from lanewise.passes.analysis.loops import step_of
from lanewise.passes.assumptions import Assumptions

_CEILINGS = (2**31 - 1, 2**32 + 2**16, 2**61)
_FLOORS = (0, -(2**31), -(2**61))
_PATIENT_WALKS = 10  # After these, a parameter that still grows gets its type's range.
_SHORT_STEP = 1024
_UNKNOWN = (0, 1)

Pair = tuple[ir.Value, ir.Value]


def annotate_ranges(function: ir.Function, assumptions: Assumptions) -> None:
    """Fills in `Value.range`. Passes that move or merge operations must not follow."""
    for value, bounds in Ranges(function, assumptions).defined.items():
        value.range = bounds


def _is_tracked(value: ir.Value) -> bool:
    return value.type.is_integer or value.type is ir.BOOL


class Ranges:
    """`defined` has each value's range. `simpler`, `passing` and `decided` are what follows."""

    def __init__(self, function: ir.Function, assumptions: Assumptions) -> None:
        self.assumptions = assumptions
        self.jumps = breaks_by_target(function.body)
        self.params: dict[ir.Value, Range] = {}
        self.defined: dict[ir.Value, Range] = {}
        self.simpler: dict[ir.Value, ir.Value] = {}  # An earlier value or a constant that is equal.
        self.passing: set[ir.Op] = set()  # Checks that cannot fail.
        self.decided: dict[ir.Break, ir.Value] = {}  # Conditions that are constant.
        self.arguments: dict[ir.Op, list[Range]] = {}  # Where each call is made.
        self.offsets: dict[ir.Value, tuple[ir.Value, int]] = {}  # value = base + constant
        # A value's narrower range here. For a pair (a, b), it starts at the least b - a.
        self.facts: dict[ir.Value | Pair, Range] = {}
        self.trail: list[tuple[ir.Value | Pair, Range | None]] = []
        self.arriving: dict[ir.Value, Range] = {}
        self.facts_after: dict[ir.Block, list[tuple[ir.Value | Pair, Range]]] = {}
        self.marks: dict[ir.Block, int] = {}
        self.body(function.body)

    def of(self, value: ir.Value) -> Range:
        """Its range where it is defined, once the walk is over."""
        return self.defined.get(value) or range_of(value)

    def range(self, value: ir.Value) -> Range:
        return self.facts.get(value) or self.defined.get(value) or range_of(value)

    def learn(self, key: ir.Value | Pair, bounds: Range) -> None:
        self.trail.append((key, self.facts.get(key)))
        self.facts[key] = bounds

    def forget(self, mark: int) -> None:
        while len(self.trail) > mark:
            key, before = self.trail.pop()
            if before is None:
                del self.facts[key]
            else:
                self.facts[key] = before

    def define(self, value: ir.Value, bounds: Range) -> None:
        self.defined[value] = bounds
        if bounds[0] == bounds[1]:
            self.simpler[value] = ir.const(value.type, bounds[0])

    def body(self, statements: Sequence[ir.Statement]) -> None:
        for s in statements:
            if isinstance(s, ir.Op):
                self.op(s)
            elif isinstance(s, ir.Break):
                self.leave(s)
            elif isinstance(s, ir.Loop):
                self.loop(s)
            elif isinstance(s, ir.Block):
                self.block(s)

    def block(self, block: ir.Block) -> None:
        mark = self.marks[block] = len(self.trail)
        self.body(block.body)
        self.forget(mark)
        for key, bounds in self.facts_after.get(block, ()):
            self.learn(key, bounds)
        for result in block.results:
            self.simpler.pop(result, None)
            if result in self.arriving:
                self.define(result, self.arriving[result])

    def leave(self, jump: ir.Break) -> None:
        low, high = self.range(jump.condition)
        self.decided.pop(jump, None)
        if low == high:
            self.decided[jump] = ir.const(ir.BOOL, low)
        if high:
            mark = len(self.trail)
            self.assume(jump.condition, True)
            for result, arg in zip(jump.target.results, jump.args, strict=True):
                if _is_tracked(arg):
                    bounds = self.range(arg)
                    self.arriving[result] = union(self.arriving.get(result, bounds), bounds)
            if len(self.jumps[jump.target]) == 1:
                learnt = self.trail[self.marks[jump.target] :]
                self.facts_after[jump.target] = [(key, self.facts[key]) for key, _ in learnt]
            self.forget(mark)
        self.assume(jump.condition, False)

    def loop(self, loop: ir.Loop) -> None:
        rows = zip(loop.params, loop.args, loop.nexts, strict=True)
        carried = [row for row in rows if _is_tracked(row[0])]
        for param, first, _ in carried:
            # What an earlier visit found is kept, or nested loops would cost exponentially.
            bounds = self.range(first)
            self.params[param] = union(self.params.get(param, bounds), bounds)
        mark = len(self.trail)
        for walks in itertools.count():
            for param, _, _ in carried:
                self.simpler.pop(param, None)
                self.define(param, self.params[param])
            self.body(loop.body)
            if any(self.decided.get(s) is ir.TRUE for s in loop.body if isinstance(s, ir.Break)):
                return  # There is no second iteration, and what follows that break means nothing.
            needs = {param: self.reachable(loop, param, first, n) for param, first, n in carried}
            grown = [self.widen(p, needed, walks < _PATIENT_WALKS) for p, needed in needs.items()]
            if not any(grown):
                return
            self.forget(mark)

    def reachable(
        self, loop: ir.Loop, param: ir.Value, first: ir.Value, following: ir.Value
    ) -> Range:
        """What the next iteration needs. Counting from 32 bits to 61 would take years."""
        (low, high), step = self.range(following), step_of(loop, param)
        if param.type is ir.I64 and step and self.is_slow(step) and self.range(first)[1] < 2**33:
            return low, min(high, _CEILINGS[-1])
        return low, high

    def is_slow(self, step: ir.Value) -> bool:
        """Whether a step is short, or leaves what lies between to the grid's other threads."""
        (least, most), product = self.range(step), ir.made_by(step, "mul")
        factors = product.args if product else (step,)
        counts_blocks = any(ir.made_by(factor, "grid_dim") for factor in factors)
        return least > 0 and most <= (limits.SMALL if counts_blocks else _SHORT_STEP)

    def widen(self, param: ir.Value, needed: Range, patient: bool) -> bool:
        before = low, high = self.params[param]
        if needed[0] < low:
            low = max([param.type.min, *(n for n in _FLOORS if patient and n <= needed[0])])
        if needed[1] > high:
            high = min([param.type.max, *(n for n in _CEILINGS if patient and n >= needed[1])])
        self.params[param] = low, high
        return (low, high) != before

    def op(self, op: ir.Op) -> None:
        for result in op.results:  # An earlier walk of a loop may have assumed too much.
            self.simpler.pop(result, None)
            self.offsets.pop(result, None)
        if op.name == "call":
            self.arguments[op] = list(map(self.range, op.args))
        if op.name == "check":
            self.passing.discard(op)
            if self.range(op.args[0])[0]:
                self.passing.add(op)
            self.assume(op.args[0], True)
        elif len(op.results) == 1 and _is_tracked(result := op.results[0]):
            bounds = self.result_range(op)
            type = result.type
            self.define(result, bounds if bounds and fits(bounds, type) else whole(type))

    def result_range(self, op: ir.Op) -> Range | None:
        name, args, (result,) = op.name, op.args, op.results
        if name in COORDINATES:
            return self.assumptions.coordinate_range(name, op.axis)
        if name == "dynamic_shared_size":
            return 0, limits.MAX_SHARED_BYTES
        if name == "cast" and args[0].type.is_float:
            return truncated_range(op, self.range)
        if name not in PURE or not all(map(_is_tracked, args)):
            return None
        if same := self.equal_operand(op):
            self.simpler[result] = same
            self.offsets[result] = self.split(same)
            return self.range(same)
        if name in COMPARISONS:
            return self.compare(name, *args)
        if name == "select":
            test, yes, no = args
            return union(self.range_if(test, True, yes), self.range_if(test, False, no))
        bounds = exact_range(name, [self.range(arg) for arg in args], result.type)
        if bounds and fits(bounds, result.type):
            if name == "mul" and args[0] is args[1]:
                bounds = max(bounds[0], 0), bounds[1]
            elif name == "add" and isinstance(args[1], ir.Const):
                base, offset = self.split(args[0])
                self.offsets[result] = base, offset + args[1].value
            elif name == "cast":
                self.offsets[result] = self.split(args[0])
            elif name == "min" or (name == "mod" and self.range(args[1])[0] > 0):
                for limit in args[name == "mod" :]:
                    self.relate(result, limit, int(name == "mod"))
        return bounds

    def equal_operand(self, op: ir.Op) -> ir.Value | None:
        """An existing value that the operation is known to equal."""
        name, args = op.name, op.args
        if name in ("wrap", "abs") and self.range(args[0])[0] >= 0:
            return args[0]
        if name in ("min", "max"):
            for low, high in (args, args[::-1]):
                if self.gap(low, high) >= 0:
                    return low if name == "min" else high
        if name == "select" and (condition := self.range(args[0])) != _UNKNOWN:
            return args[1] if condition[0] else args[2]
        if name == "cast" and (inner := ir.made_by(args[0], "cast")):
            source = inner.args[0]
            if source.type is op.results[0].type and fits(self.range(source), args[0].type):
                return source
        if name == "and" and isinstance(args[1], ir.Const):
            (least, most), mask = self.range(args[0]), args[1].value
            return args[0] if mask & (mask + 1) == 0 and least >= 0 and most <= mask else None
        return None

    def range_if(self, condition: ir.Value, truth: bool, value: ir.Value) -> Range:
        mark = len(self.trail)
        self.assume(condition, truth)
        bounds = self.range(value)
        self.forget(mark)
        return bounds

    def split(self, value: ir.Value) -> tuple[ir.Value, int]:
        return self.offsets.get(value) or (value, 0)

    def gap(self, low: ir.Value, high: ir.Value) -> int:
        """The least that `high - low` can be."""
        least = self.range(high)[0] - self.range(low)[1]
        (a, a_offset), (b, b_offset) = self.split(low), self.split(high)
        related = (0, 0) if a is b else self.facts.get((a, b))
        return max(least, related[0] + b_offset - a_offset) if related else least

    def compare(self, name: str, left: ir.Value, right: ir.Value) -> Range:
        above, below = self.gap(left, right), self.gap(right, left)
        if name == "in_bounds":
            return (1, 1) if self.range(left)[0] >= 0 and above > 0 else _UNKNOWN
        if name in ("eq", "ne"):
            return (int(name == "ne"),) * 2 if above > 0 or below > 0 else _UNKNOWN
        strict = name == "lt"
        return (1, 1) if above >= strict else (0, 0) if below >= 1 - strict else _UNKNOWN

    def narrow(self, value: ir.Value, low: int, high: int) -> None:
        before = self.range(value)
        bounds = max(low, before[0]), min(high, before[1])
        # An empty range means that the code is never reached, where anything is true.
        if bounds != before and bounds[0] <= bounds[1]:
            self.learn(value, bounds)
            base, offset = self.split(value)
            if base is not value:
                self.narrow(base, bounds[0] - offset, bounds[1] - offset)

    def relate(self, low: ir.Value, high: ir.Value, gap: int) -> None:
        if gap > self.gap(low, high):
            (a, a_offset), (b, b_offset) = self.split(low), self.split(high)
            self.learn((a, b), (gap + a_offset - b_offset, 0))

    def order(self, low: ir.Value, high: ir.Value, gap: int) -> None:
        self.relate(low, high, gap)
        self.narrow(low, low.type.min, self.range(high)[1] - gap)
        self.narrow(high, self.range(low)[0] + gap, high.type.max)

    def assume(self, condition: ir.Value, truth: bool) -> None:
        if self.range(condition) != _UNKNOWN:
            return
        self.learn(condition, (int(truth),) * 2)
        op = condition.op
        if op is None or op.name not in PURE or not all(map(_is_tracked, op.args)):
            return
        if op.name == "not":
            self.assume(op.args[0], not truth)
        elif op.name == ("and" if truth else "or"):
            for arg in op.args:
                self.assume(arg, truth)
        elif op.name in ("lt", "le"):
            low, high = op.args if truth else op.args[::-1]
            self.order(low, high, int((op.name == "lt") == truth))
        elif op.name == "in_bounds" and truth:
            self.narrow(op.args[0], 0, ir.I64.max)
            self.order(op.args[0], op.args[1], 1)
        elif op.name == ("eq" if truth else "ne"):
            self.order(op.args[0], op.args[1], 0)
            self.order(op.args[1], op.args[0], 0)
        elif op.name in ("eq", "ne") and isinstance(op.args[1], ir.Const):
            (least, most), excluded = self.range(op.args[0]), op.args[1].value
            self.narrow(op.args[0], least + (least == excluded), most - (most == excluded))
