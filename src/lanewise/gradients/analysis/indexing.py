"""The offsets of a launch's accesses, each as a sum of multiples of bounded terms.

The launch's integers are known, so every factor is a number. The tests that guard an access narrow
its terms' bounds. An index that a test bounds as a whole becomes one term, with its sum inside.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from lanewise import ir
from lanewise.ir.ops import ACCESSES, COORDINATES
from lanewise.ir.walk import breaks_by_target, defined_in, exits, operations, walk
from lanewise.passes.analysis.flow import reachable
from lanewise.passes.analysis.intervals import exact_range, fits, whole
from lanewise.passes.analysis.loops import only_counter, step_of

_FAR = 2**62  # No loop's counter gets past it.
_MOST_TURNS = 2**44  # They would take hours.


class Term:
    """`key` says what its value tells: a coordinate, a loop's turn, a quotient or a remainder."""

    __slots__ = ("bounds", "inner", "key")

    def __init__(self, bounds: ir.Range, key: object = None, inner: Sum | None = None) -> None:
        self.bounds, self.key, self.inner = bounds, key, inner


class Sum(NamedTuple):
    constant: int
    terms: dict[Term, int]  # Each with its factor.

    def plus(self, other: Sum, factor: int = 1) -> Sum:
        terms = dict(self.terms)
        for term, own in other.terms.items():
            terms[term] = terms.get(term, 0) + own * factor
        kept = {term: total for term, total in terms.items() if total}
        return Sum(self.constant + other.constant * factor, kept)

    def spelled_out(self) -> Sum:
        """With its own sum in place of each index that a test has bounded."""
        total = Sum(self.constant, {})
        for term, factor in self.terms.items():
            inner = term.inner if term.key is None else None
            total = total.plus(inner.spelled_out() if inner else Sum(0, {term: 1}), factor)
        return total


class Part(NamedTuple):
    """The key of a quotient or a remainder: the digits of a dividend from one place up to another.

    It tells `dividend % high // low`. A quotient has no `high`.
    """

    dividend: object  # A coordinate's key, or else a value.
    low: int
    high: int | None

    def can_divide(self, divisor: int) -> bool:
        return not self.high or not self.high % (self.low * divisor)

    def divided(self, divisor: int, is_quotient: bool) -> Part:
        middle = self.low * divisor
        return self._replace(low=middle) if is_quotient else self._replace(high=middle)


class Site(NamedTuple):
    """An access, with the bounds that hold where it stands."""

    op: ir.Op
    number: int  # In the order of the kernel's lines.
    offset: Sum
    narrowed: dict[Term, ir.Range]
    loops: tuple[ir.Loop, ...]
    earlier: frozenset[ir.Op]  # The writes that a thread may have made in these turns of the loops.

    def bounds(self, total: Sum) -> ir.Range:
        return _bounds(total, self.narrowed)


_ZERO = Sum(0, {})


def _bounds(total: Sum, narrowed: dict[Term, ir.Range]) -> ir.Range:
    low = high = total.constant
    for term, factor in total.terms.items():
        least, most = narrowed.get(term, term.bounds)
        low += factor * (least if factor > 0 else most)
        high += factor * (most if factor > 0 else least)
    return low, high


def _single(bounds: ir.Range, key: object = None, inner: Sum | None = None) -> Sum:
    is_number = bounds[0] == bounds[1] and inner is None
    return Sum(bounds[0], {}) if is_number else Sum(0, {Term(bounds, key, inner): 1})


class Indexing:
    """Of one kernel, for any launch."""

    def __init__(self, kernel: ir.Function) -> None:
        self.kernel = kernel
        statements = walk(kernel.body)
        self.counters: dict[ir.Value, tuple[ir.Loop, ir.Value, ir.Value]] = {}
        self.only_counters = {s: only_counter(s) for s in statements if isinstance(s, ir.Loop)}
        for loop in self.only_counters:
            inner = defined_in([loop])
            for param, start in zip(loop.params, loop.args, strict=True):
                step = step_of(loop, param)
                if step and step not in inner and param.type is ir.I64:
                    self.counters[param] = loop, start, step
        self.handed_out: dict[ir.Value, ir.Value] = {}  # By each block's result that has only one.
        for block, jumps in breaks_by_target(kernel.body).items():
            for result, *given in zip(block.results, *(jump.args for jump in jumps), strict=True):
                if result.type.is_integer and len(set(given)) == 1:
                    self.handed_out[result] = given[0]
        self.accesses = {
            s: number
            for number, s in enumerate(statements)
            if isinstance(s, ir.Op) and s.name in ACCESSES
            if s.args[0].type is ir.GLOBAL or (s.args[0].type is ir.SHARED and s.name == "store")
        }
        self.relevant = reachable((op.args[1] for op in self.accesses), self._inputs)

    def _inputs(self, value: ir.Value) -> Sequence[ir.Value]:
        if value in self.counters:
            return self.counters[value][1:]
        if value in self.handed_out:
            return [self.handed_out[value]]
        return value.op.args if value.op and value.op.name not in ACCESSES else ()

    def survey(
        self, grid: Sequence[int], block: Sequence[int], words: Sequence[int]
    ) -> tuple[list[Site], dict[ir.Loop, ir.Range]]:
        """The accesses that a thread may reach, and bounds on the loops' counts of whole turns."""
        walker = _Walker(self, grid, block, words)
        return list(walker.body(self.kernel.body, ())), walker.counts

    def offsets_at(
        self, thread: Sequence[int], grid: Sequence[int], block: Sequence[int], words: Sequence[int]
    ) -> dict[ir.Op, int]:
        """Those that follow from a thread's place in the grid, whether or not it gets there."""
        walker = _Walker(self, grid, block, words)
        for axis, (at, threads) in enumerate(zip(thread, block, strict=True)):
            places = {"global_idx": at, "block_idx": at // threads, "thread_idx": at % threads}
            walker.coordinates |= {(name, axis): Sum(n, {}) for name, n in places.items()}
        offsets = {op: walker.sum(op.args[1]) for op in self.accesses}
        return {op: offset.constant for op, offset in offsets.items() if not offset.terms}


class _Walker:
    def __init__(
        self, indexing: Indexing, grid: Sequence[int], block: Sequence[int], words: Sequence[int]
    ) -> None:
        self.indexing = indexing
        self.words = dict(zip(indexing.kernel.params, words, strict=True))
        self.coordinates: dict[tuple[str, int], Sum] = {}
        for axis, (blocks, threads) in enumerate(zip(grid, block, strict=True)):
            counts = {"thread_idx": threads, "block_idx": blocks, "global_idx": blocks * threads}
            for name, count in counts.items():
                self.coordinates[name, axis] = _single((0, count - 1), (name, axis))
            self.coordinates["block_dim", axis] = Sum(threads, {})
            self.coordinates["grid_dim", axis] = Sum(blocks, {})
        self.turns: dict[ir.Loop, Term] = {}
        self.counts: dict[ir.Loop, ir.Range] = {}
        self.earlier = frozenset[ir.Op]()
        self.arriving: defaultdict[ir.Block, frozenset[ir.Op]] = defaultdict(frozenset)
        self.results: dict[ir.Value, ir.Range] = {}  # Of blocks, from their breaks so far.
        # These three hold from a test to the end of its block, and are never changed in place.
        self.narrowed: dict[Term, ir.Range] = {}
        self.pinned: dict[ir.Value, Sum] = {}  # Values that tests have bounded.
        self.sums: dict[ir.Value, Sum] = {}  # It only remembers, so it may grow in place.

    def body(self, body: Sequence[ir.Statement], loops: tuple[ir.Loop, ...]) -> Iterator[Site]:
        outside = self.narrowed, self.pinned, self.sums
        self.sums = dict(self.sums)
        for s in body:
            if isinstance(s, ir.Break):
                self.arrive(s)
                if not self.assume(s.condition, False):
                    break
            elif isinstance(s, ir.Loop):
                self.count_turns(s)
                yield from self.body(s.body, (*loops, s))
                for jump in exits(s):
                    self.arriving[jump.target] |= frozenset(operations(s.body))
            elif isinstance(s, ir.Block):
                yield from self.body(s.body, loops)
                self.earlier = self.arriving[s]
            elif isinstance(s, ir.Op) and s.name == "check":
                if not self.assume(s.args[0], True):
                    break
            elif isinstance(s, ir.Op) and s in self.indexing.accesses:
                number, offset = self.indexing.accesses[s], self.sum(s.args[1])
                yield Site(s, number, offset, self.narrowed, loops, self.earlier)
                self.earlier |= {s} if s.name != "load" else set()
        turn = self.turns.get(loops[-1]) if loops and body is loops[-1].body else None
        if turn and turn in self.narrowed:
            self.counts.setdefault(loops[-1], (0, self.narrowed[turn][1] + 1))
        self.narrowed, self.pinned, self.sums = outside

    def arrive(self, jump: ir.Break) -> None:
        self.arriving[jump.target] |= self.earlier
        for result, arg in zip(jump.target.results, jump.args, strict=True):
            if result in self.indexing.handed_out and result in self.indexing.relevant:
                low, high = self.bounds(arg)
                least, most = self.results.get(result, (low, high))
                self.results[result] = min(least, low), max(most, high)

    def count_turns(self, loop: ir.Loop) -> None:
        if counter := self.indexing.only_counters[loop]:
            length, step = (
                self.sum(counter.stop).plus(self.sum(counter.start), -1),
                self.sum(counter.step),
            )
            if not step.terms and step.constant > 0:
                least, most = (
                    max(-(-n // step.constant), 0) for n in _bounds(length, self.narrowed)
                )
                self.counts[loop] = least, most

    def choice(self, op: ir.Op, yes: Sum, no: Sum) -> Sum | None:
        test = ir.made_by(op.args[0], "lt", "le", "eq", "ne")
        if test and test.args[0].type.is_integer:
            left, right = map(self.sum, test.args)
            low, high = _bounds(right.plus(left, -1), self.narrowed)
            outcomes = {_TESTS[test.name](gap) for gap in (low, high, min(max(low, 0), high))}
            if len(outcomes) == 1:
                return yes if outcomes.pop() else no
        (least, most), (low, high) = (_bounds(each, self.narrowed) for each in (yes, no))
        return _single((min(least, low), max(most, high)))

    def assume(self, condition: ir.Value, holds: bool) -> bool:
        """Gives False if that cannot be."""
        op = condition.op
        if op is None or op.name not in ("not", "and", "or", "lt", "le", "eq", "ne", "in_bounds"):
            return True
        if op.name == "not":
            return self.assume(op.args[0], not holds)
        if op.name in ("and", "or"):
            tells_of_both = holds == (op.name == "and")
            return not tells_of_both or all(self.assume(arg, holds) for arg in op.args)
        left, right = op.args
        if not left.type.is_integer:
            return True
        if op.name == "in_bounds":
            return not holds or self.narrow(left, 0, self.bounds(right)[1] - 1)
        if op.name in ("eq", "ne"):
            if holds != (op.name == "eq"):
                return True
            return self.narrow(left, *self.bounds(right)) and self.narrow(right, *self.bounds(left))
        gap = int(holds == (op.name == "lt"))
        less, more = (left, right) if holds else (right, left)
        most, least = self.bounds(more)[1] - gap, self.bounds(less)[0] + gap
        return self.narrow(less, less.type.min, most) and self.narrow(more, least, more.type.max)

    def narrow(self, value: ir.Value, least: int, most: int) -> bool:
        total = self.sum(value)
        low, high = _bounds(total, self.narrowed)
        least, most = max(least, low), min(most, high)
        if least > most or (least, most) == (low, high):
            return least <= most
        self.narrowed = dict(self.narrowed)
        for term, factor in total.terms.items():
            first, last = self.narrowed.get(term, term.bounds)
            fall, rise = (high - least) // abs(factor), (most - low) // abs(factor)
            if factor < 0:
                fall, rise = rise, fall
            self.narrowed[term] = max(first, last - fall), min(last, first + rise)
        if len(total.terms) > 1 and value in self.indexing.relevant:
            self.pinned = self.pinned | {value: _single((least, most), inner=total)}
            self.sums = dict(self.pinned)
        return True

    def bounds(self, value: ir.Value) -> ir.Range:
        return _bounds(self.sum(value), self.narrowed)

    def sum(self, value: ir.Value) -> Sum:
        if isinstance(value, ir.Const):
            return Sum(int(value.value), {})
        if value not in self.sums:
            total = self._expanded(value)
            if total is None or not fits(_bounds(total, self.narrowed), value.type):
                total = _single(whole(value.type))
            self.sums[value] = total
        return self.sums[value]

    def _expanded(self, value: ir.Value) -> Sum | None:
        if value in self.words:
            return Sum(int(self.words[value]), {})
        if value in self.indexing.counters:
            return self._counter(*self.indexing.counters[value])
        if value in self.indexing.handed_out:
            total, bounds = self.sum(self.indexing.handed_out[value]), self.results.get(value)
            return _single(bounds, inner=total) if bounds and len(total.terms) > 1 else total
        op = value.op
        if op is not None and op.name in COORDINATES:
            return self.coordinates[op.name, op.axis]
        if op is None or op.name not in _RULES:
            return None
        operands = op.args[op.name == "select" :]
        if not all(arg.type.is_integer for arg in operands):
            return _single((0, 1)) if op.args[0].type is ir.BOOL else None
        return _RULES[op.name](self, op, *map(self.sum, operands))

    def _counter(self, loop: ir.Loop, start: ir.Value, step: ir.Value) -> Sum | None:
        first, pace = self.sum(start), self.sum(step)
        if pace.terms or not 0 < abs(pace.constant) <= ir.I32.max:
            return None
        most = min(_FAR // abs(pace.constant), _MOST_TURNS)
        turn = self.turns.setdefault(loop, Term((0, most), loop))
        return first.plus(Sum(0, {turn: 1}), pace.constant)

    def product(self, op: ir.Op, x: Sum, y: Sum) -> Sum | None:
        if op.name == "shl" and not y.terms and 0 <= y.constant < 64:
            return _ZERO.plus(x, 1 << y.constant)
        if op.name == "mul" and not (x.terms and y.terms):
            return _ZERO.plus(x, y.constant) if x.terms else _ZERO.plus(y, x.constant)
        return self.bounded(op, x, y)

    def bounded(self, op: ir.Op, *operands: Sum) -> Sum | None:
        ranges = [_bounds(each, self.narrowed) for each in operands]
        found = exact_range(op.name, ranges, op.results[0].type)
        return found and _single(found)

    def division(self, op: ir.Op, x: Sum, y: Sum) -> Sum | None:
        divisor = {"shr": 1 << y.constant % 64, "and": y.constant + 1}.get(op.name, y.constant)
        is_plain = 0 <= y.constant < 64 if op.name == "shr" else divisor > 0
        if y.terms or not is_plain or (op.name == "and" and divisor & y.constant):
            return self.bounded(op, x, y)
        low, high = _bounds(x, self.narrowed)
        is_quotient = op.name in ("floordiv", "shr")
        if low // divisor == high // divisor:
            whole_part = Sum(low // divisor, {})
            return whole_part if is_quotient else x.plus(whole_part, -divisor)
        bounds = (low // divisor, high // divisor) if is_quotient else (0, divisor - 1)
        lone = next(iter(x.terms)) if (x.constant, *x.terms.values()) == (0, 1) else Term(bounds)
        if isinstance(lone.key, Part) and lone.inner and lone.key.can_divide(divisor):
            key, x = lone.key, lone.inner
        else:
            key = Part(lone.key if lone.key in self.coordinates else op.args[0], 1, None)
        return self._part(key.divided(divisor, is_quotient), bounds, x)

    def either_bits(self, op: ir.Op, x: Sum, y: Sum) -> Sum | None:
        return self.bounded(op, x, y) if self._bits(x) & self._bits(y) else x.plus(y)

    def _bits(self, total: Sum) -> int:
        """Those that may be set."""
        found = total.constant
        for term, factor in total.terms.items():
            low, high = self.narrowed.get(term, term.bounds)
            own = ((1 << (factor * high).bit_length()) - 1) & -(factor & -factor)
            if min(low, factor) < 0 or found & own:
                return -1
            found |= own
        return found

    def _part(self, key: Part, bounds: ir.Range, dividend: Sum) -> Sum:
        known = next((term for term in self.narrowed if term.key == key), None)
        return Sum(0, {known or Term(bounds, key, dividend): 1})

    def wrapped(self, op: ir.Op, index: Sum, extent: Sum) -> Sum | None:
        low, high = _bounds(index, self.narrowed)
        if low >= 0 or high < 0:
            return index.plus(extent, high < 0)
        least, most = _bounds(extent, self.narrowed)
        bounds = min(0, low + least), max(high, most - 1)
        is_fixed = not extent.terms and least > 0
        return _single(bounds, Part(op, 1, least), index) if is_fixed else _single(bounds)


_TESTS: dict[str, Callable[[int], bool]] = {  # Of the right operand less the left one.
    "lt": lambda gap: gap > 0,
    "le": lambda gap: gap >= 0,
    "eq": lambda gap: gap == 0,
    "ne": lambda gap: gap != 0,
}
_RULES: dict[str, Callable[..., Sum | None]] = {
    "add": lambda walker, op, x, y: x.plus(y),
    "sub": lambda walker, op, x, y: x.plus(y, -1),
    "neg": lambda walker, op, x: _ZERO.plus(x, -1),
    "cast": lambda walker, op, x: x,
    "wrap": _Walker.wrapped,
    "select": _Walker.choice,
    **dict.fromkeys(("mul", "shl"), _Walker.product),
    **dict.fromkeys(("floordiv", "mod", "shr", "and"), _Walker.division),
    **dict.fromkeys(("or", "xor"), _Walker.either_bits),
    **dict.fromkeys(("min", "max", "abs"), _Walker.bounded),
}
