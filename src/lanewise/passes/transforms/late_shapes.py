"""Gives sizes to the shared and local arrays whose shapes come from the launch."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from lanewise import ir, limits
from lanewise.errors import CompileError, LaunchError, excerpt
from lanewise.ir.walk import callees, functions, operations
from lanewise.language.launch_time import LateShape
from lanewise.passes.analysis.launch_values import Outline, Shapes
from lanewise.passes.transforms.dead_code import remove_dead_code
from lanewise.passes.transforms.simplify import simplify

LIMITS = {ir.SHARED: limits.MAX_SHARED_BYTES, ir.LOCAL: limits.MAX_LOCAL_BYTES}
_LEAST_ROOM, _ALIGNMENT = 512, 64  # Bytes.


class Size(NamedTuple):
    """What one declaration gets in one variant."""

    owner: int  # The first declaration whose memory it has: one line with one shape is one array.
    nbytes: int
    shape: tuple[int, ...] | None  # None serves any shape that fits in the bytes.
    mistake: str = ""  # Why a thread that gets there ends the launch.


class Plan(NamedTuple):
    sizes: tuple[Size, ...]
    is_rounded: bool  # The device must check that it finds the shapes that the host did.


class LateShapes:
    """A kernel that has them, in a form in which each has one shape in a launch."""

    def __init__(self, kernel: ir.Kernel) -> None:
        self._origins: dict[LateShape, LateShape] = {}  # Of each copy, in the source.
        self._holders = _holders(kernel.function)
        self._kernel = kernel._replace(function=self._own_copy(kernel.function, ()))
        self.declarations = list(self._origins)
        # Twice, since an outer loop is seen to keep a variable only once an inner one is.
        plain = ir.rewrite_all(self._kernel.function, lambda function: _tidy(_tidy(function)))
        self._outline = Outline(plain, functions(plain))
        self._fixed_bytes = {space: kernel.declared_bytes(space) for space in LIMITS}

    def _own_copy(self, function: ir.Function, callers: tuple[ir.Function, ...]) -> ir.Function:
        """Each call gets a copy of its own, since it may give another shape."""
        if function in callers:
            raise CompileError(
                "the shapes of a recursive function's arrays must be known at compile time",
                self._holders[function].loc,
            )
        copy = _copy(function, ir.Rewriter())
        ops = list(operations(copy.body))
        memories = {}
        for op in ops:
            if op.name == "call" and op.callee in self._holders:
                op.attr = self._own_copy(op.callee, (*callers, function))
            elif isinstance(late := op.attr, LateShape):
                memories[late.memory] = _resized(late.memory, 0, ())
                op.attr = LateShape(memories[late.memory], late.loc)
                self._origins[op.attr] = late
        for op in ops:
            if op.name == "allocate":
                op.attr = memories.get(op.memory, op.memory)
        return copy

    def plan(self, values: Sequence[Any]) -> tuple[Plan, set[int]]:
        """The exact sizes for a launch's values, and the positions of those that mattered."""
        shapes = Shapes(self._outline, values)
        owners: dict[object, int] = {}
        sizes = []
        for number, late in enumerate(self.declarations):
            shape = shapes.found.get(late)
            mistake = _mistake(late.memory, shape) if shape else "was not found before the launch"
            if mistake or not shape:
                sizes.append(Size(number, late.memory.dtype.itemsize, None, mistake))
            else:
                owner = owners.setdefault((self._origins[late], shape), number)
                sizes.append(Size(owner, math.prod(shape) * late.memory.dtype.itemsize, shape))
        plan = Plan(tuple(sizes), shapes.is_rounded)
        for space, limit in LIMITS.items():
            if (total := self.total(plan, space)) > limit:
                last = [late for late in self.declarations if late.memory.space is space][-1]
                raise LaunchError(
                    f"with this array the launch takes {total} bytes of {space} memory; "
                    f"the limit is {limit}" + (f"\n{excerpt(last.loc)}" if last.loc else "")
                )
        return plan, shapes.read

    def total(self, plan: Plan, space: ir.Type) -> int:
        pairs = zip(self.declarations, plan.sizes, strict=True)
        owned = {size.owner: size.nbytes for late, size in pairs if late.memory.space is space}
        return self._fixed_bytes[space] + sum(owned.values())

    def with_room(self, exact: Plan, earlier: Sequence[Plan], shared_room: int) -> Plan:
        """A plan that serves these shapes and many more: an earlier one, or a larger one."""
        bare = _with_bytes(exact, [0] * len(exact.sizes))
        alike = [plan for plan in earlier if _with_bytes(plan, [0] * len(plan.sizes)) == bare]
        for plan in alike:
            pairs = zip(plan.sizes, exact.sizes, strict=True)
            is_enough = all(theirs.nbytes >= ours.nbytes for theirs, ours in pairs)
            if is_enough and self.total(plan, ir.SHARED) <= shared_room:
                return plan
        # Sizes double and never shrink, so there are few such plans.
        wanted = [
            max(_LEAST_ROOM, *(1 << (max(size.nbytes, 1) - 1).bit_length() for size in column))
            for column in zip(exact.sizes, *(plan.sizes for plan in alike), strict=True)
        ]
        for space, room in (LIMITS | {ir.SHARED: shared_room}).items():
            if self.total(_with_bytes(exact, wanted), space) > room:
                own = [n for n, late in enumerate(self.declarations) if late.memory.space is space]
                spare = (room - self.total(exact, space)) // max(len(own), 1) - _ALIGNMENT
                for n in own:
                    wanted[n] = exact.sizes[n].nbytes + max(spare - spare % _ALIGNMENT, 0)
        return _with_bytes(exact, wanted)

    def kernel(self, plan: Plan) -> ir.Kernel:
        """An ordinary kernel, for the launches that the plan serves."""
        sizes = dict(zip(self.declarations, plan.sizes, strict=True))
        memories: dict[ir.Allocation, ir.Allocation] = {}
        for late, size in sizes.items():
            owner = self.declarations[size.owner].memory
            shape = size.shape or (size.nbytes // owner.dtype.itemsize,)
            memories[late.memory] = memories.get(owner) or _resized(owner, size.nbytes, shape)
        faults = list(self._kernel.faults)
        function = ir.rewrite_all(
            self._kernel.function,
            lambda each: _copy(each, _Sizer(sizes, memories, faults, plan.is_rounded)),
        )
        return self._kernel._replace(function=function, faults=tuple(faults))


def _tidy(function: ir.Function) -> ir.Function:
    """Not through the driver: skipping it would change which shapes are accepted."""
    return remove_dead_code(simplify(function))


def _with_bytes(plan: Plan, counts: Sequence[int]) -> Plan:
    pairs = zip(plan.sizes, counts, strict=True)
    return plan._replace(sizes=tuple(size._replace(nbytes=n, shape=None) for size, n in pairs))


def _holders(root: ir.Function) -> dict[ir.Function, LateShape]:
    """The functions that reach a late shape, each with one of those."""
    found = {
        function: op.attr
        for function in functions(root)
        for op in operations(function.body)
        if isinstance(op.attr, LateShape)
    }
    count = 0
    while count != len(found):
        count = len(found)
        for function in functions(root):
            for callee in filter(found.__contains__, callees(function)):
                found.setdefault(function, found[callee])
    return found


def _copy(function: ir.Function, rewriter: ir.Rewriter) -> ir.Function:
    copy = rewriter.run(function)
    copy.may_fuse = function.may_fuse
    return copy


def _resized(memory: ir.Allocation, nbytes: int, shape: tuple[int, ...]) -> ir.Allocation:
    copy = ir.Allocation(memory.space, nbytes, name=memory.name)
    copy.shape, copy.dtype = shape, memory.dtype
    return copy


def _mistake(memory: ir.Allocation, shape: tuple[int, ...]) -> str:
    if min(shape) < 0:
        return "has a negative extent"
    if memory.space is ir.SHARED and shape == (0,):
        return "is empty; only a constant 0 means the launch's dynamic shared memory"
    if math.prod(filter(None, shape)) * memory.dtype.itemsize > (limit := LIMITS[memory.space]):
        return f"is too large, at {memory.dtype.itemsize} bytes an item; the limit is {limit}"
    return ""


class _Sizer(ir.Rewriter):
    def __init__(
        self,
        sizes: dict[LateShape, Size],
        memories: dict[ir.Allocation, ir.Allocation],
        faults: list[ir.Fault],
        is_rounded: bool,
    ) -> None:
        super().__init__()
        self.sizes, self.memories, self.faults = sizes, memories, faults
        self.is_rounded = is_rounded

    def op(self, op: ir.Op) -> None:
        if op.name == "allocate" and op.attr in self.memories:
            memory = self.memories[op.memory]
            self.bind(op.results, self.b.emit(op.name, (), (memory.space,), memory))
        elif isinstance(op.attr, LateShape):
            self.bind(op.results, self._extents(op, op.attr))
        else:
            super().op(op)

    def _extents(self, op: ir.Op, late: LateShape) -> Sequence[ir.Value]:
        b, asked, size = self.b, self.mapped(op.args), self.sizes[late]
        if size.mistake:
            self._require(ir.FALSE, late, asked, size.mistake)
            return [ir.const(ir.I64, 1)] * len(asked)
        extents = asked if size.shape is None else [ir.const(ir.I64, n) for n in size.shape]
        if not self.is_rounded:
            # The rest of the function may count on the values too, to unroll its loops.
            self.bind(op.args, extents)
            return extents
        holds: ir.Value = ir.TRUE
        items: ir.Value = ir.const(ir.I64, 1)
        for wanted, given in zip(asked, extents, strict=True):
            holds = b.op("and", holds, b.op("and", b.op("eq", wanted, given), b.op("le", 0, given)))
            items = b.op("mul", items, given)
        fits = b.op("le", items, size.nbytes // late.memory.dtype.itemsize)
        reason = "is not what the host found, since floats round otherwise there; use integers"
        self._require(b.op("and", holds, fits), late, asked, reason)
        return extents

    def _require(
        self, holds: ir.Value, late: LateShape, shape: Sequence[ir.Value], reason: str
    ) -> None:
        shown = ", ".join(f"{{{axis}}}" for axis in range(len(shape))) + "," * (len(shape) == 1)
        message = f"the shape ({shown}) of this {late.memory.space} array {reason}"
        fault = ir.Fault(LaunchError, message, late.loc)
        fault.types, fault.number = (ir.I64,) * len(shape), len(self.faults)
        self.faults.append(fault)
        self.b.emit("check", (holds, *shape), (), fault)
