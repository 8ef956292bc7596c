"""Finds the loops that no thread can enter again once it has failed their test.

Such a test compares an index that moves one way with a fixed stop. A thread then needs no flag to
say that it has left, and the block can often tell beforehand when all have.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple

from lanewise import ir
from lanewise.backends.cpu.transforms.spans import MODEST, Span
from lanewise.ir.ops import PURE
from lanewise.ir.walk import defined_in, exits
from lanewise.passes.analysis.intervals import exact_range, fits, range_of
from lanewise.passes.analysis.steps import Steps

_MAX_TERMS = 3
_UNREACHED = 2**61 - 1  # `ranges.py` takes it that no index gets this far in small steps.
_ONE: ir.Value = ir.const(ir.I64, 1)


class Count(NamedTuple):
    """A thread is done once its index has reached `stop`, or has passed it if the test is `lt`.

    The index is `param * factor` plus the `terms`, in 64 bits.
    """

    test: ir.Op
    stop: ir.Value
    whole: ir.Value  # The index.
    narrow: ir.Value | None  # The index cut to fewer bits, if that is what the test compares.
    param: ir.Value
    start: ir.Value
    factor: ir.Value
    terms: list[ir.Value]
    ascends: bool
    origin: int  # No thread's index starts further from the stop.
    furthest: int  # No thread passes the test at a greater distance of `param` from its start.

    def is_done(self, b: ir.Builder, stop: ir.Value, index: ir.Value) -> ir.Value:
        stop = b.cast(stop, ir.I64)
        return b.op(self.test.name, *((stop, index) if self.ascends else (index, stop)))

    def hindmost(
        self, b: ir.Builder, span_of: Callable[[ir.Value], Span | None]
    ) -> ir.Value | None:
        """A bound on the first index of the thread that has furthest to go."""
        spans = [
            span for value in (self.factor, self.start, *self.terms) if (span := span_of(value))
        ]
        if len(spans) < 2 + len(self.terms):
            return None
        factor, start, *terms = (span.low if self.ascends else span.high for span in spans)
        total = reduce(partial(b.op, "add"), terms, b.op("mul", start, factor))
        return b.op("max" if self.ascends else "min", total, self.origin)


class Ending(NamedTuple):
    """A loop's only break, returns apart. It is taken once any of the counts is done."""

    jump: ir.Break
    counts: list[Count]


def opening_tests(loop: ir.Loop) -> list[ir.Statement]:
    """The breaks that come before an iteration does anything, with the arithmetic among them."""
    length = 0
    for position, s in enumerate(loop.body):
        if isinstance(s, ir.Break):
            length = position + 1
        elif not isinstance(s, ir.Op) or s.name not in PURE:
            break
    return loop.body[:length]


def counted_ending(steps: Steps, exit: ir.Block | None) -> Ending | None:
    loop = steps.loop
    jump = next((s for s in opening_tests(loop) if isinstance(s, ir.Break)), None)
    if not jump or any(other is not jump and other.target is not exit for other in exits(loop)):
        return None
    inner = defined_in([loop]) - {param for param in loop.params if param not in steps.of}
    tests = _alternatives(jump.condition)
    counts = [count for test in tests if (count := _count_of(test, steps))]
    return (
        Ending(jump, counts) if len(counts) == len(tests) and inner.isdisjoint(jump.args) else None
    )


def _alternatives(condition: ir.Value, depth: int = 3) -> list[ir.Value]:
    if not depth or not (either := ir.made_by(condition, "or")):
        return [condition]
    return [test for arg in either.args for test in _alternatives(arg, depth - 1)]


def _count_of(condition: ir.Value, steps: Steps) -> Count | None:
    if not (test := ir.made_by(condition, "le", "lt")):
        return None
    ascends = steps.is_invariant(test.args[0])
    stop, compared = test.args if ascends else test.args[::-1]
    index, narrow = _before_narrowing(compared)
    if index.type is not ir.I64 or not steps.is_invariant(stop) or not fits(range_of(stop), ir.I64):
        return None
    param, terms, factor = index, list[ir.Value](), _ONE
    while total := ir.made_by(param, "add"):
        param, term = total.args if steps.is_invariant(total.args[1]) else total.args[::-1]
        terms.append(term)
    if product := ir.made_by(param, "mul"):
        param, factor = product.args if steps.is_invariant(product.args[1]) else product.args[::-1]
    mask = None
    if (masked := ir.made_by(param, "and")) and isinstance(masked.args[1], ir.Const):
        param, mask = masked.args[0], masked.args[1].value  # As `distances.py` leaves it.
    is_simple = param in steps.of and len(terms) < _MAX_TERMS and range_of(factor)[0] > 0
    if not is_simple or not all(map(steps.is_invariant, (factor, *terms))):
        return None
    start = steps.loop.args[steps.loop.params.index(param)]
    if factor is not _ONE and (not ascends or range_of(start)[0] < 0):
        return None
    firsts = _first_indices(start, factor, terms)
    origin = firsts[0] if ascends else firsts[1]
    gap = range_of(stop)[1] - origin if ascends else origin - range_of(stop)[0]
    if ascends and factor is _ONE and origin >= 0 and range_of(param)[1] <= _UNREACHED + 1:
        gap = min(gap, _UNREACHED)
    furthest = max(gap, 0) // range_of(factor)[0]
    low, high = range_of(steps.of[param])
    least_step, most_step = (low, high) if ascends else (-high, -low)
    # The index of a thread that is done moves on with the others', and must not overflow.
    is_safe = (
        least_step > 0
        and most_step * range_of(factor)[1] <= MODEST
        and gap <= _UNREACHED
        and -_UNREACHED <= firsts[0] <= firsts[1] <= _MAX_TERMS * MODEST
    )
    if not is_safe or (narrow and not (ascends and fits(firsts, narrow.type))):
        return None
    if mask is not None:
        keeps_all = range_of(start) == (0, 0) and furthest <= mask and (mask + 1).bit_count() == 1
        if not (ascends and keeps_all):
            return None
    return Count(test, stop, index, narrow, param, start, factor, terms, ascends, origin, furthest)


def _before_narrowing(compared: ir.Value) -> tuple[ir.Value, ir.Value | None]:
    """An int64 that has been cut to 32 bits and perhaps widened again, and what it was cut to."""
    widening = ir.made_by(compared, "cast") if compared.type in (ir.I64, ir.U64) else None
    narrow = widening.args[0] if widening else compared
    if compared.type is ir.U64 and narrow.type is not ir.U32:
        return compared, None
    narrowing = ir.made_by(narrow, "cast") if narrow.type in (ir.I32, ir.U32) else None
    return (narrowing.args[0], narrow) if narrowing else (compared, None)


def _first_indices(start: ir.Value, factor: ir.Value, terms: list[ir.Value]) -> ir.Range:
    product = exact_range("mul", [range_of(start), range_of(factor)], ir.I64)
    assert product
    lows, highs = zip(product, *map(range_of, terms), strict=True)
    return sum(lows), sum(highs)
