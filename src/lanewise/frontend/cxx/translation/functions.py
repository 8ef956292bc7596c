"""Translates whole functions, and the calls among them.

Memory belongs to the kernel, even a callee's local arrays. A function is passed the objects that
it or its callees touch, and then the top of the stack, and then its own arguments.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from lanewise import ir
from lanewise.errors import CompileError, add_caller
from lanewise.frontend.cxx.translation.builtins import call_builtin
from lanewise.frontend.cxx.translation.call_graph import fits
from lanewise.frontend.cxx.translation.control import ControlFlow
from lanewise.frontend.cxx.translation.counters import mark_counters
from lanewise.frontend.cxx.translation.frame import Frame, Kernel
from lanewise.frontend.cxx.translation.graph import Graph, find_live_values
from lanewise.frontend.cxx.translation.instructions import RULES
from lanewise.frontend.cxx.translation.llvm import nodes as llvm
from lanewise.frontend.cxx.translation.memory import pointers
from lanewise.frontend.cxx.translation.memory.accesses import check, in_cases, literally
from lanewise.frontend.cxx.translation.memory.copies import mark_moves
from lanewise.frontend.cxx.translation.memory.objects import (
    FRAME_BITS,
    STACK_BYTES,
    Extent,
    Kind,
    MemoryObject,
)
from lanewise.frontend.cxx.translation.memory.targets import Targets
from lanewise.frontend.cxx.translation.scalars import ZERO, Address, Scalar, held

_TOO_DEEP = "the recursion is too deep"


class Functions:
    """Those of one kernel, each translated when it is first called."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self._translated: dict[llvm.Function, ir.Function] = {}
        self._failures: dict[llvm.Function, CompileError] = {}

    def needs(self, function: llvm.Function) -> list[MemoryObject]:
        points_to = self.kernel.points_to
        used = (points_to.used[each] for each in points_to.calls.reached(function))
        return [each for each in pointers.in_order(set().union(*used)) if each.has_memory]

    def call(
        self, caller: Body, callee: llvm.Function, arguments: Sequence[list[Scalar]]
    ) -> Sequence[ir.Value]:
        """Gives the words of the result."""
        b, points_to = caller.b, self.kernel.points_to
        passed = [part for each in self.needs(callee) for part in _variable(caller.extents[each])]
        passed.append(caller.stack_top)
        for param, scalars in zip(callee.params, arguments, strict=True):
            passed += caller.packed(scalars, partial(points_to.of, param))
        types = list(caller.packed_types(callee.result))
        if callee not in self._translated:
            self._translate(caller, callee, passed, types)
        if callee in self._failures:
            raise CompileError(self._failures[callee]._reason, *self._failures[callee]._chain)
        if callee in points_to.calls.recursive and caller.function in points_to.calls.recursive:
            check(b, b.emit("stack_has_room", (), (ir.BOOL,))[0], RecursionError, _TOO_DEEP)
        return b.emit("call", passed, types, self._translated[callee])

    def _translate(
        self, caller: Body, source: llvm.Function, passed: list[ir.Value], types: list[ir.Type]
    ) -> None:
        function = ir.Function(_identifier(source), [ir.Value(value.type) for value in passed])
        function.results = tuple(ir.const(type, 0) for type in types)
        self._translated[source] = function
        params = iter(function.params)
        extents = {each: _received(caller.extents[each], params) for each in self.needs(source)}
        b = ir.Builder(function.body)
        try:
            function.results = Body(self, source, b, extents).translate(params) or function.results
        except CompileError as error:
            self._failures[source], function.body = error, []
            _fail_when_run(ir.Builder(function.body), error)
        products = (each for each in source.instructions if each.opcode == "fmul")
        function.may_fuse = self.kernel.options.fma and all("contract" in p.flags for p in products)


def _identifier(function: llvm.Function) -> str:
    return "".join(filter(str.isalnum, function.symbol.encode("ascii", "ignore").decode()))[:40]


def _variable(extent: Extent) -> list[ir.Value]:
    """Its parts that are not constants."""
    return [part for part in extent[:2] if part and not isinstance(part, ir.Const)]


def _received(extent: Extent, params: Iterator[ir.Value]) -> Extent:
    base, count, itemsize = extent
    base = base if isinstance(base, ir.Const) else next(params)
    return Extent(
        base, next(params) if count and not isinstance(count, ir.Const) else count, itemsize
    )


def _fail_when_run(b: ir.Builder, error: CompileError) -> None:
    b.loc = next(iter(error._chain), b.loc)
    check(b, ir.FALSE, CompileError, literally(error._reason))


class Body(Frame):
    """Without a function, it is the code around the outermost call."""

    def __init__(
        self,
        functions: Functions,
        function: llvm.Function | None,
        b: ir.Builder,
        extents: pointers.Extents,
    ) -> None:
        super().__init__(functions.kernel, b, extents)
        self.functions, self.function = functions, function
        self.stack_top: ir.Value = ZERO
        self._places: dict[llvm.Value, ir.Value] = {}  # Of its arrays on the stack.

    def translate(self, params: Iterator[ir.Value]) -> tuple[ir.Value, ...] | None:
        function, points_to = self.function, self.points_to
        assert function
        self.move_to(
            next((each for each in function.instructions if each.line), llvm.Value("", llvm.VOID))
        )
        self._push_arrays(function, next(params))
        arguments = {
            param: self.unpacked(params, param.type, partial(points_to.of, param))
            for param in function.params
        }
        mark_moves(function)
        graph = Graph(function)
        mark_counters(graph)
        find_live_values(graph)
        result = ControlFlow(graph, self).translate(arguments)
        if result is None:
            return None
        return tuple(self.packed(result, partial(points_to.of_result, function)))

    def _push_arrays(self, function: llvm.Function, top: ir.Value) -> None:
        locals = self.points_to.objects.locals
        for alloca in function.instructions:
            if alloca in locals and locals[alloca].kind is Kind.STACKED:
                self._places[alloca] = top
                top = self.b.op("add", top, llvm.rounded_up(alloca.literal.size, 16))
        if self._places:
            message = f"{_TOO_DEEP}: the arrays of its calls take more than {STACK_BYTES} bytes"
            check(self.b, self.b.op("le", top, STACK_BYTES), RecursionError, message)
        self.stack_top = top

    # How values cross a call: a number in its own size, and a pointer as `which` and an index.

    def packed_types(self, type: llvm.Type) -> Iterator[ir.Type]:
        for _, leaf in type.leaves:
            yield from (ir.I64, ir.I64) if leaf is llvm.POINTER else (self.word_type(leaf),)

    def packed(
        self, scalars: Sequence[Scalar], targets: Callable[[int], Targets]
    ) -> list[ir.Value]:
        words: list[ir.Value] = []
        for leaf, scalar in enumerate(scalars):
            if isinstance(scalar, Address):
                words += scalar.which, pointers.index_in(self.b, scalar, targets(leaf).unit)
            else:
                words.append(self.word(scalar))
        return words

    def unpacked(
        self, words: Iterator[ir.Value], type: llvm.Type, targets: Callable[[int], Targets]
    ) -> list[Scalar]:
        return [
            pointers.from_parts(targets(position), next(words), next(words))
            if leaf is llvm.POINTER
            else held(next(words), leaf)
            for position, (_, leaf) in enumerate(type.leaves)
        ]

    def execute(self, instruction: llvm.Value) -> None:
        self.move_to(instruction)
        scalars = self.compute(instruction)
        if instruction.name:
            self.values[instruction] = scalars

    def compute(self, instruction: llvm.Value) -> list[Scalar]:
        opcode = instruction.opcode
        if opcode == "call":
            return (
                self._call(instruction) if instruction.callee else self._call_through(instruction)
            )
        if opcode == "asm":
            return call_builtin(self, instruction)
        if opcode == "alloca":
            return [self._local(instruction)]
        if opcode not in RULES:
            raise self.refusal(f"this construct (LLVM's `{opcode}`) is not supported in kernels")
        return RULES[opcode](self, instruction)

    def finish(self, last: llvm.Value) -> list[Scalar]:
        """What the function returns at an instruction that has no successor."""
        function = self.function
        assert function
        if last.opcode == "unreachable":
            check(
                self.b, ir.FALSE, RuntimeError, "the kernel reached code that must be unreachable"
            )
        elif last.opcode != "ret":
            raise self.refusal("a `goto` to a computed label is not supported in kernels")
        scalars = self.all(last.operands[0]) if last.operands else self.zeros(function.result)
        targets = partial(self.points_to.of_result, function)
        return self.unpacked(iter(self.packed(scalars, targets)), function.result, targets)

    def _local(self, alloca: llvm.Value) -> Address:
        if alloca.operands:
            raise self.refusal("the length of a local array must be known at compile time")
        start = pointers.start_of(self.points_to.objects.locals[alloca])
        if alloca not in self._places:
            return start
        return start._replace(steps=self._places[alloca], unit=1 << FRAME_BITS)

    def _call(self, instruction: llvm.Value) -> list[Scalar]:
        callees = self.points_to.calls.targets(instruction)
        if not callees:
            return call_builtin(self, instruction)
        if not fits(instruction, callees[0]):
            raise self.refusal("this call does not suit the function's parameters, or it has `...`")
        try:
            results = self._results(instruction, callees[0])
        except CompileError as error:
            for loc in self.refusal("")._chain:
                add_caller(error, loc)
            raise
        return self.unpacked(
            iter(results), instruction.type, partial(self.points_to.of, instruction)
        )

    def _results(self, instruction: llvm.Value, callee: llvm.Function) -> Sequence[ir.Value]:
        """In the form that the instruction's result takes, whichever function it calls."""
        points_to, arguments = self.points_to, [self.all(each) for each in instruction.operands[1:]]
        words = self.functions.call(self, callee, arguments)
        scalars = self.unpacked(iter(words), callee.result, partial(points_to.of_result, callee))
        return self.packed(scalars, partial(points_to.of, instruction))

    def _call_through(self, instruction: llvm.Value) -> list[Scalar]:
        """Tests the pointer against each function that it may be."""
        b, points_to, pointer = self.b, self.points_to, self.address(instruction.operands[0])
        types = list(self.packed_types(instruction.type))

        def attempt(callee: llvm.Function) -> Sequence[ir.Value]:
            """A function that is refused may never be the one, such as a deleting destructor."""
            try:
                return self._results(instruction, callee)
            except CompileError as error:
                _fail_when_run(b, error)
                self.move_to(instruction)
                return [ir.const(type, 0) for type in types]

        cases = [
            (
                pointers.is_into(b, pointer, points_to.objects.of_symbol(callee.symbol)),
                partial(attempt, callee),
            )
            for callee in points_to.calls.targets(instruction)
        ]
        message = "this pointer is null, or is not to a function of its type"
        check(b, b.any(test for test, _ in cases), RuntimeError, message)
        results = in_cases(b, cases, types)
        return self.unpacked(iter(results), instruction.type, partial(points_to.of, instruction))
