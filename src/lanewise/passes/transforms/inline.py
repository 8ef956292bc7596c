"""Inlines small functions and those that must be; large and recursive ones stay calls.

Afterwards only the kernel itself has barriers, locks and operations that
depend on the launch: a function that stays gets those values as extra parameters.
"""

from __future__ import annotations

from collections import Counter
from functools import cache

from lanewise import ir
from lanewise.errors import CompileError
from lanewise.ir.ops import COORDINATES, SYNC
from lanewise.ir.walk import callees, contains, functions, operations, size, used_in
from lanewise.passes import driver
from lanewise.passes.analysis.flow import reachable
from lanewise.passes.analysis.provenance import Provenance, written_pointers
from lanewise.passes.analysis.waits import may_wait
from lanewise.passes.catalogue import Pass
from lanewise.passes.transforms.simplify import tidy

_ALWAYS_INLINED_SIZE = 40
_MAX_GROWTH = 3000  # Statements that copies of larger functions may add, all together.
# In a program of more statements, LLVM's time would grow faster than the program.
_LARGE_PROGRAM, _LARGE_FUNCTION = 6000, 150
_LARGE_FOR_COPIES = 2000  # The same, for a function that is called from several places.
_DEEP_NEST = 8  # Of loops. Analyses go through an inner one again for each that is around it.
_NEEDS_THE_KERNEL = SYNC | {"exit"}
_LAUNCH_VALUES = COORDINATES | {"allocate", "dynamic_shared_size"}


def recursive_functions(root: ir.Function) -> set[ir.Function]:
    calls = {function: set(callees(function)) for function in functions(root)}
    return {each for each in calls if each in reachable(calls[each], calls.__getitem__)}


def inline(root: ir.Function) -> ir.Function:
    order, recursive = functions(root), recursive_functions(root)
    calls = {function: callees(function) for function in order}
    sites = Counter(callee for each in calls.values() for callee in each)
    is_tidied = driver.allows(Pass.SIMPLIFY)  # That copies a function too.
    inlined: dict[ir.Function, ir.Function] = {}
    kept: dict[ir.Function, ir.Function] = {}
    total = sum(size(function.body) for function in order)
    allowance, may_keep = _MAX_GROWTH, driver.allows(Pass.KEEP_CALLS)
    readers = cache(lambda: _readers_of_written_memory(root))
    for function in order:
        copy = function if is_tidied and not calls[function] else Inliner(inlined).run(function)
        if function is root:
            copy = _lower_exits(copy)
        copy = tidy(copy)
        needy = next((op for op in operations(copy.body) if op.name in _NEEDS_THE_KERNEL), None)
        if function in recursive and needy:
            raising = 'raise, unless bounds="raise" or debug=True'
            what = raising if needy.name == "exit" else "synchronise threads"
            raise CompileError(f"a recursive function cannot {what}", needy.loc)
        returned = _returned_local(copy)
        if function in recursive and returned:
            raise CompileError("a recursive function cannot return its local array", returned.loc)
        statements = size(copy.body)
        growth = statements * (sites[function] - 1) if statements > _ALWAYS_INLINED_SIZE else 0
        is_large = total > (_LARGE_FOR_COPIES if sites[function] > 1 else _LARGE_PROGRAM)
        is_costly = (is_large and statements > _LARGE_FUNCTION) or _depth(copy.body) > _DEEP_NEST
        cheap = (growth <= allowance and not is_costly) or not may_keep
        if cheap:
            allowance -= growth
        if function is root or function in recursive:
            kept[function] = copy
        elif cheap or needy or returned or _meets_other_threads(copy, function in readers()):
            inlined[function] = copy
        else:
            kept[function] = copy
            driver.count(Pass.KEEP_CALLS)
    for copy in kept.values():
        for op in operations(copy.body):
            if op.name == "call":
                op.attr = kept[op.callee]
    return _pass_launch_values(kept[root], {kept[function] for function in recursive})


def _depth(body: list[ir.Statement]) -> int:
    nested = (s for s in body if isinstance(s, (ir.Block, ir.Loop)))
    return max([_depth(s.body) + isinstance(s, ir.Loop) for s in nested], default=0)


def _returned_local(function: ir.Function) -> ir.Op | None:
    """A local array that the function may return. Only inlining gives each call its own."""
    if not any(result.type in (ir.LOCAL, ir.GENERIC) for result in function.results):
        return None
    ops = operations(function.body)
    return next((op for op in ops if op.name == "allocate" and op.memory.space is ir.LOCAL), None)


def _readers_of_written_memory(root: ir.Function) -> set[ir.Function]:
    provenance = Provenance(root)
    written = provenance.arrays_of(p for p in written_pointers(root) if p.type is not ir.LOCAL)
    readers: set[ir.Function] = set()
    for function in functions(root):
        loaded = (op.args[0] for op in operations(function.body) if op.name == "load")
        if written & provenance.arrays_of(loaded) or not readers.isdisjoint(callees(function)):
            readers.add(function)
    return readers


def _meets_other_threads(function: ir.Function, reads_written_memory: bool) -> bool:
    """Only the kernel itself can yield or keep a warp in step, so it must see all that needs it."""
    if may_wait(function, reads_written_memory):
        return True
    used = {*used_in(function.body), *function.results}
    return any(
        op.name == "fence"
        or (op.name == "store" and op.args[0].type is ir.SHARED)
        or (op.name == "atomic" and op.results[0] in used)
        for op in operations(function.body)
    )


class Inliner(ir.Rewriter):
    def __init__(self, inlined: dict[ir.Function, ir.Function]) -> None:
        super().__init__()
        self.inlined = inlined

    def op(self, op: ir.Op) -> None:
        callee = self.inlined.get(op.callee) if op.name == "call" else None
        if callee is None:
            super().op(op)
            return
        results = ir.Block([ir.Value(value.type) for value in op.results])
        with self.b.inside(results):
            copier = _Copier(self.b)
            copier.bind(callee.params, self.mapped(op.args))
            copier.body(callee.body)
            if not self.b.ended:
                self.b.leave(results, copier.mapped(callee.results))
        self.bind(op.results, results.results)


class _Copier(ir.Rewriter):
    """Gives each copy of a function local arrays of its own, since it may return them."""

    def __init__(self, builder: ir.Builder) -> None:
        super().__init__(builder)
        self.locals: dict[ir.Allocation, ir.Allocation] = {}

    def op(self, op: ir.Op) -> None:
        if op.name == "allocate" and op.memory.space is ir.LOCAL:
            new = ir.Allocation(ir.LOCAL, op.memory.size, name=op.memory.name)
            own = self.locals.setdefault(op.memory, new)
            self.bind(op.results, self.b.emit("allocate", (), (ir.LOCAL,), own))
        else:
            super().op(op)


def _lower_exits(kernel: ir.Function) -> ir.Function:
    if kernel.results or not contains(kernel.body, {"exit"}):
        return kernel
    whole = ir.Block()

    class Lowering(ir.Rewriter):
        def op(self, op: ir.Op) -> None:
            if op.name == "exit":
                self.b.leave(whole)
            else:
                super().op(op)

    lowered = Lowering().run(kernel)
    b = ir.Builder(lowered.body)
    if not b.ended:
        b.leave(whole)
    whole.body, lowered.body = lowered.body, [whole]
    return lowered


_LaunchValue = tuple[str, ir.Attribute, ir.Type]


def _pass_launch_values(root: ir.Function, recursive: set[ir.Function]) -> ir.Function:
    def is_passed(op: ir.Op, function: ir.Function) -> bool:
        """A recursive function keeps its local arrays on its stack."""
        return function not in recursive or op.results[0].type is not ir.LOCAL

    def wanted(function: ir.Function) -> list[_LaunchValue]:
        found = (
            (op.name, op.attr, op.results[0].type)
            for reached in functions(function)
            for op in operations(reached.body)
            if op.name in _LAUNCH_VALUES and is_passed(op, reached)
        )
        return list(dict.fromkeys(found))

    needs = {function: wanted(function) for function in functions(root)[:-1]}
    if not any(needs.values()):
        return root

    class Passer(ir.Rewriter):
        def run(self, function: ir.Function) -> ir.Function:
            self.given = {key: ir.Value(key[2]) for key in needs.get(function, ())}
            copy = super().run(function)
            copy.params += tuple(self.given.values())
            return copy

        def launch_value(self, key: _LaunchValue) -> ir.Value:
            return self.given.get(key) or self.b.emit(key[0], (), (key[2],), key[1])[0]

        def op(self, op: ir.Op) -> None:
            if op.name in _LAUNCH_VALUES:
                self.bind(op.results, [self.launch_value((op.name, op.attr, op.results[0].type))])
            elif op.name == "call":
                args = [*self.mapped(op.args), *map(self.launch_value, needs[op.callee])]
                types = [result.type for result in op.results]
                self.bind(op.results, self.b.emit("call", args, types, op.attr))
            else:
                super().op(op)

    return ir.rewrite_all(root, lambda function: Passer().run(function))
