"""Tests a loop's first and last index before it starts, and then runs a copy without checks.

Invariant loads that stand under a test are made before that copy too, if their memory exists. The
original loop stays, for indices that wrap round or stray. It reads and keeps `Value.range`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce

from lanewise import ir
from lanewise.ir.ops import OPS, SYNC, Effect
from lanewise.ir.walk import contains, defined_in, exits, operations, size, walk
from lanewise.passes import driver
from lanewise.passes.analysis.flow import reachable
from lanewise.passes.analysis.intervals import exact_range, fits, range_of
from lanewise.passes.analysis.loops import InductionVariable, find_induction_variable, is_innermost
from lanewise.passes.analysis.uniformity import Uniformity
from lanewise.passes.catalogue import Pass
from lanewise.passes.transforms.dead_code import remove_dead_code
from lanewise.passes.transforms.early_loads import are_readable, invariant_loads

_MAX_COPIED_SIZE = 120  # In a longer loop the checks cost little.
_TINY_SIZE, _TINY_LOOP_COPIES = 24, 4

_Test = tuple[ir.Value, ir.Value]  # An index before it is wrapped, and an extent.


def check_before_loops(
    function: ir.Function, across_gang: Callable[[ir.Function], Uniformity] | None
) -> ir.Function:
    """A GPU has no gangs, and its own compiler unrolls loops."""
    if not any(isinstance(s, ir.Loop) for s in walk(function.body)):
        return function
    versioned = _Versioner(function, across_gang(function) if across_gang else None).run(function)
    return driver.run(Pass.DEAD_CODE, remove_dead_code, versioned)


class _Versioner(ir.Rewriter):
    keeps_ranges = True

    def __init__(self, function: ir.Function, uniformity: Uniformity | None) -> None:
        super().__init__()
        self.uniformity, self.synchronises = uniformity, contains(function.body, SYNC)
        # These describe the fast copy, while it is being made.
        self.safe: set[_Test] = set()
        self.loaded: set[ir.Op] = set()  # Before the loop.
        self.retried: set[ir.Op] = set()  # Wraps that hand their iteration to the original loop.
        self.fast = ir.Block()
        self.resumed: Sequence[ir.Value] = ()  # The parameters that it hands to the original loop.
        self.iteration: Sequence[ir.Value] = ()  # The loop's parameters as this iteration began.

    def any_varies(self, values: Iterable[ir.Value]) -> bool:
        return self.uniformity is not None and any(map(self.uniformity.varies, values))

    def op(self, op: ir.Op) -> None:
        b = self.b
        if op in self.retried:
            is_inside = b.op("in_bounds", *self.mapped(op.args))
            b.leave(self.fast, self.iteration, b.op("not", is_inside))
        if op.name in ("wrap", "in_bounds") and _test_of(op) in self.safe:
            self.values[op.results[0]] = self.value(op.args[0]) if op.name == "wrap" else ir.TRUE
        elif op in self.loaded:
            pass
        elif op.name != "check" or self.value(op.args[0]) is not ir.TRUE:
            super().op(op)

    def block(self, block: ir.Block) -> None:
        """An accumulator's first load leaves a plain choice behind."""
        match block.body:
            case [ir.Break() as held, ir.Op() as load, ir.Break() as fresh] if (
                load in self.loaded and held.target is fresh.target is block
            ):
                pairs = zip(self.mapped(held.args), self.mapped(fresh.args), strict=True)
                choice = partial(self.b.op, "select", self.value(held.condition))
                self.bind(block.results, [choice(*pair) for pair in pairs])
            case _:
                super().block(block)

    def loop(self, loop: ir.Loop) -> None:
        induction = find_induction_variable(loop)
        is_small = is_innermost(loop) and size(loop.body) <= _MAX_COPIED_SIZE
        may_copy = is_small and not contains(loop.body, SYNC)
        steady = self.steady_tests(loop, induction) if induction and may_copy else []
        loads = self.early_loads(loop) if may_copy else []
        if not steady and not loads:
            super().loop(loop)
            return
        # Lanes that fail a test all start at the beginning, so that their counter stays uniform.
        self.resumed = () if loads or self.any_varies(index for index, _ in steady) else loop.params
        self.fast = ir.Block([ir.Value(param.type) for param in self.resumed])
        for result, param in zip(self.fast.results, self.resumed, strict=True):
            result.range = param.range
        with self.b.inside(self.fast):
            if induction and steady:
                self.test_both_ends(loop, induction, steady)
            if loads and not self.b.ended:
                self.load_early(loads)
            if induction and steady and not self.b.ended:
                count = self.b.op("sub", self.value(induction.stop), self.value(induction.start))
                self.b.emit("expect_turns", (count,))
                before = loop.body[: loop.body.index(induction.exit)]
                self.safe = set(steady) - set(_tests(before))
            if not self.b.ended:
                self.copy_unchecked(loop)
        rest = ir.Loop(self.fast.results or loop.args, loop.loc)
        rest.params, rest.body, rest.nexts = loop.params, loop.body, loop.nexts
        super().loop(rest)

    def steady_tests(self, loop: ir.Loop, induction: InductionVariable) -> list[_Test]:
        """The tests that hold in every iteration if they hold in the first and the last."""
        if not induction.is_plain or induction.param.type is not ir.I64:
            return []
        least_step, most_step = range_of(induction.step)
        if least_step <= 0 or range_of(induction.stop)[1] + most_step - 1 > ir.I64.max:
            return []
        inner, certain = defined_in([loop]), self.tests_for_all_lanes(loop, induction)
        return [
            (index, extent)
            for index, extent in dict.fromkeys(_tests(loop.body[loop.body.index(induction.exit) :]))
            if index in inner and extent not in inner
            if not self.any_varies((extent, induction.param, induction.stop))
            if not self.any_varies([index]) or (index, extent) in certain
            if _monotonic_range(index, induction, inner)
        ]

    def may_part(self, loop: ir.Loop) -> bool:
        """Whether lanes may take different copies, and still meet every barrier together."""
        ends = {jump.target for jump in exits(loop)}
        return not self.synchronises or all(
            all(self.any_varies([result]) for result in end.results)
            and not contains(end.body, SYNC)
            for end in ends
        )

    def early_loads(self, loop: ir.Loop) -> list[ir.Op]:
        is_allowed = self.uniformity and driver.allows(Pass.HOIST) and self.may_part(loop)
        return invariant_loads(loop, lambda value: self.any_varies([value])) if is_allowed else []

    def load_early(self, loads: list[ir.Op]) -> None:
        cells = [(op.args[0], self.value(op.args[1]), op.results[0].type.size) for op in loads]
        self.b.leave(self.fast, when=self.b.op("not", are_readable(self.b, cells)))
        for op in loads if not self.b.ended else ():
            super().op(op)
            self.loaded.add(op)

    def tests_for_all_lanes(self, loop: ir.Loop, induction: InductionVariable) -> set[_Test]:
        """The checks that each lane makes in each iteration. A gang whose lanes disagree on one
        runs both copies, which is rare, since it takes a negative index or an error."""
        if self.uniformity is None or exits(loop) != [induction.exit] or not self.may_part(loop):
            return set()
        pending = [s.args[0] for s in loop.body if isinstance(s, ir.Op) and s.name == "check"]
        parts = reachable(pending, lambda v: both.args if (both := ir.made_by(v, "and")) else ())
        tests = (_test_of(test) for part in parts if (test := ir.made_by(part, "in_bounds")))
        # The check of an affine index costs too little to be worth a copy.
        return {test for test in tests if self.uniformity.stride(test[0]) is None}

    def test_both_ends(
        self, loop: ir.Loop, induction: InductionVariable, steady: list[_Test]
    ) -> None:
        b, inner = self.b, defined_in([loop])

        def at(value: ir.Value, iteration: ir.Value) -> ir.Value:
            if value is induction.param or value not in inner:
                return iteration if value is induction.param else self.value(value)
            assert value.op
            return b.op(value.op.name, *(at(arg, iteration) for arg in value.op.args))

        start, stop = self.value(induction.start), self.value(induction.stop)
        holds = [b.op("lt", start, stop)]
        for index in dict.fromkeys(index for index, _ in steady):
            extents = [self.value(extent) for each, extent in steady if each is index]
            shortest = reduce(partial(b.op, "min"), extents)
            ends = (at(index, iteration) for iteration in (start, b.op("sub", stop, 1)))
            holds += [b.op("in_bounds", end, shortest) for end in ends]
        for condition in holds:
            if not b.ended:
                b.leave(
                    self.fast,
                    self.mapped(loop.args) if self.resumed else (),
                    b.op("not", condition),
                )

    def copy_unchecked(self, loop: ir.Loop) -> None:
        """A tiny scalar loop also takes several iterations for each jump back."""
        is_scalar = self.uniformity is not None and not self.any_varies(defined_in([loop]))
        if is_scalar:
            self.retried = {op for op in _early_wraps(loop) if _test_of(op) not in self.safe}
            self.safe.update(map(_test_of, self.retried))
        driver.count(Pass.LOOP_CHECKS)
        copy = ir.Loop(self.mapped(loop.args), loop.loc)
        with self.b.inside(copy):
            self.iteration = copy.params
            for _ in range(_TINY_LOOP_COPIES if is_scalar and size(loop.body) <= _TINY_SIZE else 1):
                self.bind(loop.params, self.iteration)
                self.body(loop.body)
                if self.b.ended:
                    break
                self.iteration = copy.nexts = tuple(self.mapped(loop.nexts))
        self.safe, self.retried, self.loaded = set(), set(), set()


def _early_wraps(loop: ir.Loop) -> list[ir.Op]:
    """The wraps that each iteration meets before it changes anything, so that it can start anew.

    A wrap whose index is tested earlier is left out.
    """
    found, tested = [], set()
    for s in loop.body:
        if isinstance(s, ir.Block) or (isinstance(s, ir.Op) and OPS[s.name].effect >= Effect.WRITE):
            break
        if isinstance(s, ir.Op) and s.name in ("wrap", "in_bounds"):
            if s.name == "wrap" and _test_of(s) not in tested:
                found.append(s)
            tested.add(_test_of(s))
    return found


def _test_of(op: ir.Op) -> _Test:
    wrap = ir.made_by(op.args[0], "wrap")
    return (wrap.args[0] if wrap else op.args[0]), op.args[1]


def _tests(body: Sequence[ir.Statement]) -> list[_Test]:
    return [_test_of(op) for op in operations(body) if op.name in ("wrap", "in_bounds")]


def _monotonic_range(
    value: ir.Value, induction: InductionVariable, inner: set[ir.Value]
) -> ir.Range | None:
    """The value's range, if it is monotonic in the induction variable and cannot overflow."""
    if value is induction.param:
        return range_of(induction.start)[0], range_of(induction.stop)[1]
    if value not in inner:
        return range_of(value)
    op = ir.made_by(value, "add", "sub", "mul")
    if op is None or all(arg in inner for arg in op.args):
        return None
    left, right = (_monotonic_range(arg, induction, inner) for arg in op.args)
    bounds = left and right and exact_range(op.name, [left, right], ir.I64)
    return bounds if bounds and fits(bounds, ir.I64) else None
