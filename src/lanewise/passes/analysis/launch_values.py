"""Computes on the host the shapes of arrays that are sized at the launch.

It evaluates on demand, so it reads only what a shape depends on, branches and loops included.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise import ir
from lanewise.errors import CompileError
from lanewise.ir.fold import fold
from lanewise.ir.ops import COORDINATES, PURE
from lanewise.ir.walk import exits, walk
from lanewise.language.launch_time import LateShape

_MAX_ITERATIONS = 4096
# A launch's values are its grid, its block, its bytes of dynamic shared memory, and its words.
GRID, BLOCK, SHARED_BYTES, WORDS = 0, 3, 6, 7

_OF_FLOATS: dict[str, Any] = {
    "div": np.divide, "min": np.fmin, "max": np.fmax, "pow": np.power, "mod": np.mod,
    "floordiv": np.floor_divide, "sqrt": np.sqrt, "floor": np.floor, "ceil": np.ceil,
    "trunc": np.trunc, "rint": np.rint, "copysign": np.copysign, "fmod": np.fmod, "cbrt": np.cbrt,
    "exp": np.exp, "exp2": np.exp2, "log": np.log, "log2": np.log2, "log10": np.log10,
}  # fmt: skip

# A value is known, or stands for another value in another scope, until it is asked for.
_Scope = ChainMap[ir.Value, Any]


class _Unknowable(Exception):
    """Says what a shape depends on that the host cannot know."""


class _NoLaunch(Exception):
    """The code is made ahead of its launches, so the value is missing."""


class _Unreached(Exception):
    """Every thread leaves before the value is defined."""


class Shapes:
    """Of one launch. Each function that declares a late shape must have only one call."""

    def __init__(self, outline: Outline, values: Sequence[Any]) -> None:
        self._outline, self._values = outline, values
        self._iterations = 0
        self.read: set[int] = set()  # The positions of the values that mattered.
        self.is_rounded = False  # Floats took part, and a device may round them otherwise.
        self.found: dict[LateShape, tuple[int, ...]] = {}  # Unless no thread reaches it.
        self._visit(outline.root, ChainMap())

    def _visit(self, function: ir.Function, scope: _Scope) -> None:
        for op in self._outline.leads[function]:
            if op.name == "call":
                self._visit(op.callee, self._called(op, scope))
                continue
            late = op.attr
            assert isinstance(late, LateShape)
            try:
                self.found[late] = tuple(self._value(arg, scope).value for arg in op.args)
            except _Unreached:
                pass
            except _NoLaunch:
                raise CompileError(
                    f"the shape of this {late.memory.space} array comes from the launch, so it "
                    "is known only in a launch from Python; here it must be a constant",
                    late.loc,
                ) from None
            except _Unknowable as cause:
                raise CompileError(
                    f"the shape of this {late.memory.space} array {cause}; it must be known at "
                    "compile time, or come from the arguments' shapes, integer arguments, "
                    "blockDim or gridDim",
                    late.loc,
                ) from None

    def _called(self, call: ir.Op, scope: _Scope) -> _Scope:
        return _binding(ChainMap(), call.callee.params, call.args, scope)

    def _count_iteration(self) -> None:
        self._iterations += 1
        if self._iterations > _MAX_ITERATIONS:
            raise _Unknowable(
                f"takes more than {_MAX_ITERATIONS} turns of loops or calls to compute"
            )

    def _value(self, value: ir.Value, scope: _Scope) -> ir.Const:
        if value.type.is_pointer:
            raise _Unknowable("depends on an address")
        self.is_rounded |= value.type.is_float
        if isinstance(value, ir.Const):
            return value
        if value not in scope:
            self._define(value, scope)
        if not isinstance(known := scope[value], ir.Const):
            known = scope[value] = self._value(*known)
        return known

    def _define(self, value: ir.Value, scope: _Scope) -> None:
        op = value.op
        if value in self._outline.words:
            scope[value] = self._read(WORDS + self._outline.words[value], value.type)
        elif value in self._outline.blocks:
            block = self._outline.blocks[value]
            jump, where = self._run(block.body, scope, {block})
            assert jump, "a block never falls off its end"
            _binding(scope, block.results, jump.args, where)
        elif op is None:
            raise _Unknowable("changes from one turn of a loop to the next")
        elif op.name == "call":
            self._count_iteration()
            _binding(scope, op.results, op.callee.results, self._called(op, scope))
        elif isinstance(op.attr, LateShape):
            _binding(scope, op.results, op.args, scope)
        else:
            scope[value] = self._operation(op, scope)

    def _read(self, position: int, type: ir.Type) -> ir.Const:
        if self._values[position] is None:
            raise _NoLaunch
        self.read.add(position)
        return ir.const(type, self._values[position])

    def _operation(self, op: ir.Op, scope: _Scope) -> ir.Const:
        name, type = op.name, op.results[0].type
        if name in ("grid_dim", "block_dim"):
            return self._read((GRID if name == "grid_dim" else BLOCK) + op.axis, type)
        if name == "dynamic_shared_size":
            return self._read(SHARED_BYTES, type)
        if name in ("load", "atomic"):
            raise _Unknowable("depends on the contents of memory")
        if name in COORDINATES or name not in PURE:
            raise _Unknowable("may differ between threads")
        if name == "select":
            _, yes, no = op.args
            return self._value(yes if self._value(op.args[0], scope).value else no, scope)
        args = [self._value(arg, scope) for arg in op.args]
        return fold(name, args, type) or ir.const(type, _computed(name, args))

    def _run(
        self, body: Sequence[ir.Statement], scope: _Scope, active: set[ir.Block]
    ) -> tuple[ir.Break | None, _Scope]:
        """The first break to an active block that is taken, and the scope of its arguments.

        A thread that takes any other break does not see the value that is wanted.
        """
        for s in body:
            if isinstance(s, ir.Break):
                if s.target in active and self._value(s.condition, scope).value:
                    return s, scope
                if s.condition is ir.TRUE:
                    raise _Unreached
            elif isinstance(s, ir.Loop):
                return self._run_loop(s, scope, active)
            elif isinstance(s, ir.Block) and not active.isdisjoint(self._outline.targets(s)):
                jump, where = self._run(s.body, scope, active | {s})
                if jump is None or jump.target is not s:
                    return jump, where
                _binding(scope, s.results, jump.args, where)
        return None, scope

    def _run_loop(
        self, loop: ir.Loop, scope: _Scope, active: set[ir.Block]
    ) -> tuple[ir.Break | None, _Scope]:
        if active.isdisjoint(self._outline.targets(loop)):
            raise _Unreached
        iteration = _binding(scope.new_child(), loop.params, loop.args, scope)
        while True:
            self._count_iteration()
            jump, where = self._run(loop.body, iteration, active)
            if jump:
                return jump, where
            iteration = _binding(scope.new_child(), loop.params, loop.nexts, iteration)


class Outline:
    """What `Shapes` looks up in a kernel, found once for all its launches."""

    def __init__(self, root: ir.Function, everything: Sequence[ir.Function]) -> None:
        """`everything` is all that the root reaches, callees first."""
        self.root = root
        self.words = {param: position for position, param in enumerate(root.params)}
        self.blocks: dict[ir.Value, ir.Block] = {}  # By their results.
        self.leads: dict[ir.Function, list[ir.Op]] = {}  # Late shapes, and calls that lead to one.
        self._targets: dict[ir.Statement, set[ir.Block]] = {}
        for function in everything:
            leads = self.leads[function] = []
            for s in walk(function.body):
                if isinstance(s, ir.Block):
                    self.blocks |= dict.fromkeys(s.results, s)
                elif isinstance(s, ir.Op) and (
                    isinstance(s.attr, LateShape) or (s.name == "call" and self.leads.get(s.callee))
                ):
                    leads.append(s)

    def targets(self, statement: ir.Statement) -> set[ir.Block]:
        """The blocks around a statement that it may leave."""
        if statement not in self._targets:
            self._targets[statement] = {jump.target for jump in exits(statement)}
        return self._targets[statement]


def _binding(
    scope: _Scope, targets: Sequence[ir.Value], sources: Sequence[ir.Value], where: _Scope
) -> _Scope:
    scope.update((target, (source, where)) for target, source in zip(targets, sources, strict=True))
    return scope


def _computed(name: str, args: Sequence[ir.Const]) -> Any:
    """The operations that the compiler does not fold, and leaves to the device."""
    source, numbers = args[0].type, [arg.value for arg in args]
    if name in ("popcount", "clz"):
        bits = numbers[0] % (1 << source.bits)
        return bits.bit_count() if name == "popcount" else source.bits - bits.bit_length()
    if name not in _OF_FLOATS:
        raise _Unknowable(f"is computed with `{name}`, which only the device can do")
    with np.errstate(all="ignore"):
        return float(_OF_FLOATS[name](*numbers))
