"""Unrolls loops whose few iterations are known at compile time, nested and triangular ones too.

A loop whose counter indexes a small local array or a constant table gets a larger budget, since
the array can then live in registers, and the table's items become constants.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from lanewise import ir
from lanewise.ir.fold import fold
from lanewise.ir.ops import PURE, SYNC
from lanewise.ir.walk import contains, defined_in, has_loop, operations, size, walk
from lanewise.passes import driver
from lanewise.passes.analysis.flow import copies, reachable
from lanewise.passes.analysis.provenance import access_size
from lanewise.passes.catalogue import Pass
from lanewise.passes.transforms.local_arrays import MAX_CELLS

_MAX_ITERATIONS = 32
_MAX_UNROLLED_SIZE = 640
# The statements that a loop over such an array may leave once its constants are folded.
_BUDGETS = {ir.LOCAL: 2500, ir.CONSTANT: 1200}
_MAX_GROWTH = 5000  # Of a function, by all those loops together.
_MAX_STEPS = 20_000  # Statements that one trial may go through.


def unroll(function: ir.Function) -> ir.Function:
    """Gives the function itself if there is nothing to unroll."""
    if not has_loop(function.body):
        return function
    loops = {s: _Loop(s) for s in walk(function.body) if isinstance(s, ir.Loop)}
    if not any(_Trial(loops, lambda value: value).unrolled(loop) for loop in loops):
        return function
    return _Unroller(loops).run(function)


class _Loop:
    """What a trial needs to know of a loop, whatever the values around it."""

    def __init__(self, loop: ir.Loop) -> None:
        self.size = max(size(loop.body), 1)
        self.indexed: set[ir.Op] = set()  # Accesses to tables whose offsets follow its parameters.
        tables = list(filter(_is_table_access, operations(loop.body)))
        if tables and not contains(loop.body, SYNC):
            moving = _dependants(loop)
            self.indexed = {op for op in tables if op.args[1] in moving}


def _is_table_access(op: ir.Op) -> bool:
    declaration = op.name in ("load", "store") and ir.made_by(op.args[0], "allocate")
    if not declaration or declaration.memory.space not in _BUDGETS:
        return False
    memory = declaration.memory
    return memory.space is ir.CONSTANT or (memory.size or 0) <= MAX_CELLS * access_size(op)


def _dependants(loop: ir.Loop) -> set[ir.Value]:
    """What is computed from the loop's parameters, with the counters of loops that they bound."""
    users: dict[ir.Value, list[ir.Value]] = {}
    for s in walk(loop.body):
        pairs = list(copies(s))
        if isinstance(s, ir.Op) and s.name in PURE:
            pairs = [(s.results[0], arg) for arg in s.args]
        elif isinstance(s, ir.Loop):
            tests = [each.condition for each in s.body if isinstance(each, ir.Break)]
            pairs += [(param, test) for param in s.params for test in tests]
        for user, source in pairs:
            users.setdefault(source, []).append(user)
    return reachable(loop.params, lambda value: users.get(value, ()))


@dataclass
class _Size:
    copied: int = 0
    left: int = 0  # Once constants are folded.
    has_loop: bool = False


class _Trial:
    """Runs a loop on constants. It must fold no more than a `Rewriter` does."""

    def __init__(self, loops: dict[ir.Loop, _Loop], outer: Callable[[ir.Value], ir.Value]) -> None:
        self.loops, self.outer = loops, outer
        self.known: dict[ir.Value, ir.Const | None] = {}
        self.resolved: list[ir.Op] = []  # Accesses that have had a constant offset.
        self.steps = 0

    def constant(self, value: ir.Value) -> ir.Const | None:
        found = self.known[value] if value in self.known else self.outer(value)
        return found if isinstance(found, ir.Const) else None

    def unrolled(self, loop: ir.Loop) -> _Size | None:
        """None if the loop should stay."""
        facts = self.loops[loop]
        most = (
            MAX_CELLS if facts.indexed else min(_MAX_ITERATIONS, _MAX_UNROLLED_SIZE // facts.size)
        )
        iterations = self.count_iterations(loop, most)
        if iterations is None:
            return None
        total, mark = _Size(), len(self.resolved)
        values = list(map(self.constant, loop.args))
        for _ in range(iterations + 1):
            self.known.update(zip(loop.params, values, strict=True))
            if self.steps > _MAX_STEPS or total.left > max(_BUDGETS.values()):
                return None
            copied = total.copied
            self.body(loop.body, total)
            values = list(map(self.constant, loop.nexts))
        total.copied = copied  # Without the test that ends it.
        spaces = {op.args[0].type for op in facts.indexed.intersection(self.resolved[mark:])}
        if any(total.left <= _BUDGETS[space] for space in spaces):
            return total
        is_short = iterations <= _MAX_ITERATIONS and total.copied <= _MAX_UNROLLED_SIZE
        return total if is_short and not total.has_loop else None

    def count_iterations(self, loop: ir.Loop, most: int) -> int | None:
        """How many whole iterations come before one that is sure to break."""
        values = list(map(self.constant, loop.args))
        self.known.update(dict.fromkeys(defined_in([loop])))
        control = _control_slice(loop)
        tests = [s for s in control if isinstance(s, ir.Op) and s.results[0].type is ir.BOOL]
        for iteration in range(most + 1 if any(values) else 0):
            self.known.update(zip(loop.params, values, strict=True))
            for s in control:
                if isinstance(s, ir.Op):
                    self.known[s.results[0]] = self.fold(s)
                elif self.constant(s.condition) is ir.TRUE:
                    return iteration
            if tests and not any(self.known[op.results[0]] for op in tests):
                return None  # No test depends on constants alone.
            values = list(map(self.constant, loop.nexts))
        return None

    def body(self, statements: Sequence[ir.Statement], total: _Size) -> None:
        for s in statements:
            self.steps += 1
            total.copied += 1
            if isinstance(s, ir.Op):
                total.left += not self.op(s)
            elif isinstance(s, ir.Break):
                if (condition := self.constant(s.condition)) is ir.TRUE:
                    return
                total.left += not condition
            elif not isinstance(s, ir.Loop):
                self.body(s.body, total)
            elif inner := self.unrolled(s):
                total.copied, total.left = total.copied + inner.copied, total.left + inner.left
                total.has_loop |= inner.has_loop
            else:
                self.known.update(dict.fromkeys(s.params))
                self.body(s.body, total)
                total.has_loop = True

    def op(self, op: ir.Op) -> bool:
        """Whether it will vanish."""
        if op.name in PURE:
            value = self.known[op.results[0]] = self.fold(op)
            return bool(value)
        if _is_table_access(op) and self.constant(op.args[1]):
            self.resolved.append(op)
            return True
        return op.name == "check" and self.constant(op.args[0]) is ir.TRUE

    def fold(self, op: ir.Op) -> ir.Const | None:
        args = list(map(self.constant, op.args))
        if op.name == "select":
            return args[0] and args[1 if args[0] is ir.TRUE else 2]
        if op.name == "or" and ir.TRUE in args:
            return ir.TRUE
        if op.name == "wrap" and args[0] and args[0].value >= 0:
            return args[0]
        constants = [arg for arg in args if arg]
        is_constant = args and len(constants) == len(args)
        return fold(op.name, constants, op.results[0].type) if is_constant else None


def _control_slice(loop: ir.Loop) -> list[ir.Op | ir.Break]:
    """The breaks at the top of the loop's body, and the arithmetic there that they may need."""
    ops = {s.results[0]: s for s in loop.body if isinstance(s, ir.Op) and s.name in PURE}
    nexts = dict(zip(loop.params, loop.nexts, strict=True))
    needed = reachable(
        (s.condition for s in loop.body if isinstance(s, ir.Break)),
        lambda value: ops[value].args if value in ops else [nexts.get(value, value)],
    )
    return [
        s
        for s in loop.body
        if isinstance(s, ir.Break)
        or (isinstance(s, ir.Op) and s.name in PURE and s.results[0] in needed)
    ]


class _Unroller(ir.Rewriter):
    def __init__(self, loops: dict[ir.Loop, _Loop]) -> None:
        super().__init__()
        self.loops, self.allowance = loops, _MAX_GROWTH
        self.is_paid_for = False  # A loop around this place has counted all that is in it.

    def loop(self, loop: ir.Loop) -> None:
        total, was_paid_for = _Trial(self.loops, self.value).unrolled(loop), self.is_paid_for
        is_free = not total or was_paid_for or total.copied <= _MAX_UNROLLED_SIZE
        cost = total.left if total and not is_free else 0
        if not total or cost > self.allowance:
            super().loop(loop)
            return
        driver.count(Pass.UNROLL)
        self.allowance, self.is_paid_for = self.allowance - cost, True
        values = self.mapped(loop.args)
        while not self.b.ended:
            self.bind(loop.params, values)
            self.body(loop.body)
            values = self.mapped(loop.nexts)
        self.is_paid_for = was_paid_for
