"""Moves what does not change out of loops: arithmetic, checks, and loads that nothing overwrites.

A check or a load may only run if the loop would have reached it. So the first iteration, as far as
it can run without its stores, is copied in front of the loop, and its results are reused.
"""

from __future__ import annotations

from collections.abc import Callable, Container
from functools import cache

from lanewise import ir
from lanewise.ir.ops import COORDINATES, COSTLY, LIBRARY_MATH, OPS, PURE, SYNC, Effect
from lanewise.ir.walk import contains, defined_in, functions, operations, used_in, walk
from lanewise.passes import driver
from lanewise.passes.analysis.affine import UNIFORM, LaneForms
from lanewise.passes.analysis.aliasing import Writes
from lanewise.passes.analysis.flow import reachable
from lanewise.passes.catalogue import Pass
from lanewise.passes.transforms.accumulators import Sharing, keep_accumulators
from lanewise.passes.transforms.simplify import run_and_tidy, tidy

_MAX_UNIFORM = 200  # Operations. In a kernel that has more, their results would crowd the stack.


def optimise_loops(
    kernel: ir.Function, in_lock_step: Callable[[ir.Function], LaneForms] | None
) -> ir.Function:
    """`in_lock_step` analyses the gangs, if they may be warps that hand data on with no barrier."""
    by_atomics = any(map(_may_synchronise, functions(kernel)))

    def optimise(given: ir.Function) -> ir.Function:
        function = run_and_tidy(Pass.HOIST, hoist, given)
        forms = cache(lambda: in_lock_step(function) if in_lock_step and given is kernel else None)

        def may_be_shared(offset: ir.Value) -> bool:
            known = forms()
            return known is not None and not (known.of(offset) or UNIFORM).moves

        sharing = Sharing(by_atomics, may_be_shared)
        return run_and_tidy(Pass.ACCUMULATORS, keep_accumulators, function, sharing)

    return ir.rewrite_all(kernel, optimise)


def _may_synchronise(function: ir.Function) -> bool:
    """Whether a thread may learn from another thread's atomic that its stores are done."""
    used = cache(lambda: used_in(function.body).union(function.results))
    return any(
        op.name in ("fence", "yield", "retry", "waited")
        or (op.name == "atomic" and op.results[0] in used())
        for op in operations(function.body)
    )


def hoist_uniform(kernel: ir.Function, varying_axes: Container[int]) -> ir.Function:
    """Moves divisors and float arithmetic on arguments to the top of the kernel.

    There they run once for all the threads that differ only along `varying_axes`.
    """
    uniform: dict[ir.Value, ir.Op | None] = dict.fromkeys(kernel.params)
    wanted: list[ir.Value] = []
    for op in operations(kernel.body):
        is_own = op.name in ("thread_idx", "global_idx") and op.axis in varying_axes
        is_source = op.name in COORDINATES and not is_own
        follows = op.args and all(arg in uniform or isinstance(arg, ir.Const) for arg in op.args)
        if is_source or (follows and op.name in PURE):
            uniform[op.results[0]] = op
            wanted += op.results if op.name in COSTLY or op.results[0].type.is_float else ()
        elif op.name in ("floordiv", "mod") and op.args[1] in uniform:
            wanted.append(op.args[1])
    needed = reachable(wanted, lambda value: value.op.args if value.op else ())
    moved = [op for value, op in uniform.items() if op and value in needed]
    if len(moved) > _MAX_UNIFORM or set(kernel.body).issuperset(moved):
        return kernel
    driver.count(Pass.HOIST_UNIFORM)
    hoister = _Mover()
    hoister.body(moved)
    hoister.moved.update(moved)
    copy = hoister.run(kernel)
    # A formula's rare call of the C library has left its branch, so more may be uniform now.
    return hoist_uniform(tidy(copy), varying_axes) if contains(moved, LIBRARY_MATH) else copy


def hoist(function: ir.Function) -> ir.Function:
    if not any(isinstance(s, ir.Loop) and _has_invariants(s) for s in walk(function.body)):
        return function
    hoister = _Hoister()
    copy = hoister.run(function)
    if hoister.moved:
        driver.count(Pass.HOIST)
    return copy


def _has_invariants(loop: ir.Loop) -> bool:
    inner = defined_in([loop])
    needs = (op.args[:1] if op.name == "check" else op.args for op in operations(loop.body))
    return any(map(inner.isdisjoint, needs))


class _Mover(ir.Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self.moved: set[ir.Op] = set()

    def op(self, op: ir.Op) -> None:
        if op not in self.moved:
            super().op(op)


class _Hoister(_Mover):
    def loop(self, loop: ir.Loop) -> None:
        # Across a barrier, keeping a value costs more than computing it again.
        if not contains(loop.body, SYNC - {"shuffle", "ballot"}):
            changing = {value for value in defined_in([loop]) if value.op not in self.moved}
            self.hoist_arithmetic(loop, changing)
            self.hoist_first_iteration(loop, changing)
            if self.b.ended:
                return
            self.hoist_arithmetic(loop, changing)
        super().loop(loop)

    def hoist_arithmetic(self, loop: ir.Loop, changing: set[ir.Value]) -> None:
        for op in operations(loop.body):
            is_cheap = op.name in PURE and op.name not in COSTLY
            if is_cheap and op not in self.moved and changing.isdisjoint(op.args):
                super().op(op)
                self.moved.add(op)
                changing.difference_update(op.results)

    def hoist_first_iteration(self, loop: ir.Loop, changing: set[ir.Value]) -> None:
        writes = Writes(op for op in operations(loop.body) if op.name not in SYNC)
        skipped = Writes()
        start: list[ir.Statement] = []
        has_skipped = False
        fixed: list[ir.Op] = []
        needed = 0
        for s in loop.body:
            if not isinstance(s, (ir.Op, ir.Break)) or s is loop.body[-1]:
                break
            if isinstance(s, ir.Break):
                if has_skipped:
                    break
            elif s.name == "store":
                skipped.note(s)
                has_skipped = True
                continue
            elif OPS[s.name].effect >= Effect.WRITE or (
                s.name == "load" and skipped.count(s.args[0])
            ):
                break
            start.append(s)
            if isinstance(s, ir.Op) and s not in self.moved and _is_fixed(s, changing, writes):
                fixed.append(s)
                changing.difference_update(s.results)
                needed = len(start)
        self.bind(loop.params, self.mapped(loop.args))
        self.body(start[:needed])
        self.moved.update(fixed)


def _is_fixed(op: ir.Op, changing: set[ir.Value], writes: Writes) -> bool:
    if op.name == "check":
        return op.args[0] not in changing
    if op.name == "load" and writes.count(op.args[0]):
        return False
    return changing.isdisjoint(op.args)
