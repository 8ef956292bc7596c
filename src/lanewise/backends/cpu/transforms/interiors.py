"""Gives a region a second copy, for the blocks in which its tests on indices are all decided.

Most blocks lie well inside their arrays, and most turns of a stride loop are whole. There no guard
masks a lane, no clamp acts and no bounds check fails, and the block can tell so beforehand.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby

from lanewise import ir
from lanewise.backends.cpu.planning.fast_copies import has_rows
from lanewise.backends.cpu.planning.fast_copies.copier import FoldingCopier
from lanewise.backends.cpu.planning.plan import Plan
from lanewise.backends.cpu.transforms.spans import Span, Spans
from lanewise.ir.ops import COSTLY, PURE
from lanewise.ir.walk import breaks_by_target, contains, defined_in, repeated, size, walk
from lanewise.passes import driver
from lanewise.passes.analysis.flow import reachable
from lanewise.passes.analysis.intervals import range_of
from lanewise.passes.analysis.loops import find_induction_variable
from lanewise.passes.catalogue import Pass
from lanewise.passes.transforms.dead_code import remove_dead_code

_MAX_REGION_SIZE = 150  # In a longer one the tests cost little.
_MAX_COPIED_SIZE = 500  # Statements, in all the copies of a kernel.
_MAX_MARGIN = 64  # A constant up to this is taken to lie before the interior.
_MAX_INDEX = 2**40
_MAX_DEPTH = 8
_NEARLY_COPIES = frozenset({"wrap", "min", "max", "select", "cast"})


def copy_for_interiors(kernel: ir.Function, plan: Plan) -> ir.Function:
    """For a kernel that has been split, and whose regions have their limits."""
    if has_rows(kernel, plan):  # Its regions will get fast copies.
        return kernel
    in_loops, room = repeated(kernel.body), _MAX_COPIED_SIZE
    regions = [s for s in walk(kernel.body) if isinstance(s, ir.Threads) and _is_candidate(s)]
    counters = {p for s in walk(kernel.body) if isinstance(s, ir.Loop) for p in s.params}
    copies: dict[ir.Threads, _Interior] = {}
    for region in sorted(regions, key=lambda each: (bool(each.limit), each not in in_loops)):
        interior = _Interior(region, plan, counters) if size(region.body) <= room else None
        if interior and interior.spares_masks:
            copies[region], room = interior, room - size(region.body)
    steps = {region for region in copies if region.limit}

    class Chooser(ir.Rewriter):
        keeps_ranges = True

        def body(self, statements: Sequence[ir.Statement]) -> None:
            """The steps of a tree share one test, so that no branch stands between them."""
            for are_steps, run in groupby(statements, steps.__contains__):
                if self.b.ended:
                    return
                if are_steps:
                    self.choose([s for s in run if isinstance(s, ir.Threads)])
                else:
                    super().body(list(run))

        def threads(self, region: ir.Threads) -> None:
            if region in copies:
                self.choose([region])
            else:
                super().threads(region)

        def choose(self, run: list[ir.Threads]) -> None:
            driver.count(Pass.INTERIORS)
            b, interiors = self.b, [copies[region] for region in run]
            with b.inside(done := ir.Block()):
                for interior in interiors:
                    self.body(interior.prologue.body)
                conditions = [each for interior in interiors for each in interior.conditions]
                is_inside = b.all(self.mapped(conditions))
                if is_inside is not ir.FALSE:
                    with b.only_if(is_inside):
                        for interior in interiors:
                            super().threads(interior.region)
                        b.leave(done)
                for region in run:
                    super().threads(region)
                b.leave(done)

    return remove_dead_code(Chooser().run(kernel)) if copies else kernel


def _is_candidate(region: ir.Threads) -> bool:
    has_fixed_threads = not region.limit or isinstance(region.limit, ir.Const)
    is_plain = has_fixed_threads and not contains(region.body, {"retry"})
    return is_plain and size(region.body) <= _MAX_REGION_SIZE


class _Interior(FoldingCopier):
    """`region` does the same as the original if the `conditions` of the `prologue` hold."""

    def __init__(self, original: ir.Threads, plan: Plan, counters: set[ir.Value]) -> None:
        super().__init__()
        self._counters = counters
        self.prologue = ir.Builder([])
        self.conditions: dict[ir.Value, None] = {}
        self.spares_masks = False  # Bounds checks alone are not worth a copy.
        self._inner, self._hoisted = defined_in(original.body), dict[ir.Value, ir.Value | None]()
        self._spans = Spans(self.prologue, plan, self._modest)
        if isinstance(original.limit, ir.Const):  # The last gang's other lanes run its tests too.
            self._spans.running = original.limit.value + -original.limit.value % plan.width
        self._loop_tests: dict[ir.Break, tuple[ir.Value, ir.Value, ir.Value]] = {}
        self.threads(original)
        (region,) = self.b.body
        assert isinstance(region, ir.Threads)
        self.region = region

    def _shared(self, value: ir.Value) -> ir.Value | None:
        """What the region computes from the block's values, the prologue can compute too."""
        if value not in self._inner:
            return value
        op = value.op
        if value not in self._hoisted:
            is_cheap = op and op.name in PURE and op.name not in COSTLY
            is_own = op and op.name in ("thread_idx", "global_idx", "allocate")
            args = [self._shared(arg) for arg in op.args] if op and is_cheap else []
            self._hoisted[value] = None
            if op and is_cheap and not is_own and all(args):
                self._hoisted[value] = self._hoist(op, list(filter(None, args)))
        return self._hoisted[value]

    def _modest(self, value: ir.Value) -> ir.Value | None:
        """A shared value, which is required to be of a size that an index may have."""
        shared = self._shared(value)
        if not shared or isinstance(shared, ir.Const) or shared.type is not ir.I64:
            return shared
        if max(map(abs, range_of(shared))) <= _MAX_INDEX:
            return shared
        compute = self._spans.compute
        clamped = compute("min", compute("max", shared, -_MAX_INDEX), _MAX_INDEX)
        self.conditions[self.prologue.op("eq", clamped, shared)] = None
        return clamped

    def _hoist(self, op: ir.Op, args: list[ir.Value]) -> ir.Value:
        """The range of the original may rest on the tests before it, so it is found anew."""
        type = op.results[0].type
        if op.name in ("add", "sub", "mul", "min", "max", "shr", "and") and type is ir.I64:
            return self._spans.compute(op.name, *args)
        (copy,) = self.prologue.emit(op.name, args, (type,), op.attr)
        if not args:
            copy.range = op.results[0].range
        elif op.name == "cast" and type is ir.I64 and args[0].type.is_integer:
            copy.range = range_of(args[0]) if args[0].type.bits < 64 else None
        return copy

    # Statements

    def block(self, block: ir.Block) -> None:
        """If no break is left that leads to its end, nothing after it runs."""
        super().block(block)
        copy = self.blocks[block]
        if copy not in breaks_by_target(copy.body):
            self.b.body[-1:] = copy.body

    def loop(self, loop: ir.Loop) -> None:
        induction = find_induction_variable(loop)
        if induction and induction.is_plain and range_of(induction.step)[0] > 0:
            last = range_of(induction.stop)[1] + range_of(induction.step)[1]
            if last <= induction.param.type.max:
                self._loop_tests[induction.exit] = induction.param, induction.start, induction.stop
        super().loop(loop)

    def leave(self, jump: ir.Break) -> None:
        condition = self.value(jump.condition)
        if jump in self._loop_tests:
            self._count(*self._loop_tests[jump])
        elif (decided := self._decide(jump.condition, None)) is not condition:
            condition, self.spares_masks = decided, True
        self.b.leave(self.blocks[jump.target], self.mapped(jump.args), condition)

    def _count(self, param: ir.Value, start: ir.Value, stop: ir.Value) -> None:
        """Past a loop's test, its index lies between its start and its stop."""
        spans = self._spans
        if (first := spans.of(start)) and (end := spans.of(stop)):
            spans.known[param] = Span(first.low, spans.compute("sub", end.high, 1))

    def op(self, op: ir.Op) -> None:
        if op.name == "check":
            if self._decide(op.args[0], True) is not ir.TRUE:
                super().op(op)
            return
        super().op(op)
        if op.name in _NEARLY_COPIES and (same := self._usual_operand(op)):
            self.values[op.results[0]] = self.value(same)
            self._spans.known[op.results[0]] = self._spans.of(same)
            self.spares_masks |= op.name not in ("wrap", "cast")

    def _usual_operand(self, op: ir.Op) -> ir.Value | None:
        """The operand that a wrap, a clamp or a cast gives in the interior."""
        if not op.results[0].type.is_integer or self._shared(op.results[0]):
            return None
        if op.name == "cast":
            return self._before_narrowing(op)
        if op.name == "select":
            outcome = self._decide(op.args[0], None)
            chosen = op.args[1] if outcome is ir.TRUE else op.args[2]
            return chosen if isinstance(outcome, ir.Const) else None
        index, bound = op.args if op.name == "wrap" or self._shared(op.args[1]) else op.args[::-1]
        if op.name == "wrap":
            bound = ir.const(ir.I64, 0)
        lesser, greater = (index, bound) if op.name == "min" else (bound, index)
        return index if self._shared(bound) and self._require_order(lesser, greater, 0) else None

    def _before_narrowing(self, widening: ir.Op) -> ir.Value | None:
        """An int64 index that has been through 32 bits, and is required to fit in them."""
        (narrow,), narrowing = widening.args, ir.made_by(widening.args[0], "cast")
        if not narrowing or narrow.type not in (ir.I32, ir.U32):
            return None
        (index,), most = narrowing.args, ir.const(ir.I64, narrow.type.max)
        if index.type is not ir.I64 or widening.results[0].type is not ir.I64:
            return None
        return index if self._require_order(index, most, 0, ir.const(ir.I64, 0)) else None

    # Tests

    def _decide(self, test: ir.Value, outcome: bool | None, depth: int = _MAX_DEPTH) -> ir.Value:
        """What is left of a condition. Without an `outcome`, a test gets its likely one."""
        op, copy = test.op, self.value(test)
        if isinstance(copy, ir.Const) or not depth:
            return copy
        if shared := self._shared(test):
            if not outcome:
                return copy
            self.conditions[shared] = None
        elif op and op.name in ("not", "and", "or"):
            wanted = outcome if op.name == "and" else None
            args = [self._decide(arg, wanted, depth - 1) for arg in op.args]
            return copy if args == self.mapped(op.args) else self.b.op(op.name, *args)
        elif not op or (outcome := self._compare(op)) is None:
            return copy
        return ir.const(ir.BOOL, outcome)

    def _compare(self, test: ir.Op) -> bool | None:
        """Requires that a test of an index has its likely outcome, and gives that."""
        if test.name not in ("lt", "le", "eq", "ne", "in_bounds"):
            return None
        left, right = test.args
        if test.name == "in_bounds":
            is_inside = self._require_order(left, right, 1, ir.const(ir.I64, 0))
            return True if is_inside else None
        bound = right if self._shared(right) else left
        if not self._shared(bound):
            return None
        lies_before = isinstance(bound, ir.Const) and bound.value <= _MAX_MARGIN
        if self._counts_turns(bound) and not self._counts_turns(left if bound is right else right):
            lies_before = True  # It is the bound that moves, up to a limit of the thread's own.
        ascends = (bound is left) == lies_before
        is_equality = test.name in ("eq", "ne")
        gap = int(is_equality or ascends == (test.name == "lt"))
        if not self._require_order(*((left, right) if ascends else (right, left)), gap):
            return None
        return test.name == "ne" if is_equality else ascends

    def _counts_turns(self, value: ir.Value) -> bool:
        sources = reachable([value], lambda each: each.op.args if each.op else ())
        return not self._counters.isdisjoint(sources)

    def _require_order(
        self, lesser: ir.Value, greater: ir.Value, gap: int, floor: ir.Value | None = None
    ) -> bool:
        """That `floor <= lesser` and `lesser + gap <= greater` in all threads, if that can be."""
        below, above, b = self._spans.of(lesser), self._spans.of(greater), self.prologue
        if not below or not above or range_of(below.high)[0] + gap > range_of(above.low)[1]:
            return False
        if floor and range_of(below.low)[1] < 0:
            return False
        self.conditions[b.op("lt" if gap else "le", below.high, above.low)] = None
        if floor and range_of(below.low)[0] < 0:
            self.conditions[b.op("le", floor, below.low)] = None
        return True
