"""Puts the parts of the emitter together for one function, and calls device functions.

`masks` and `values` hold the state of a `gang`. `control` walks the statements, and hands each
operation to `expressions`, `memory`, `worker`, `calls` or `warps`. An entry point adds the
operations that only a kernel has. All decisions were made before, in `planning/`.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from lanewise import ir
from lanewise.backends.cpu.codegen import across_lanes, calls, warps
from lanewise.backends.cpu.codegen.arithmetic import element_of
from lanewise.backends.cpu.codegen.control import Control
from lanewise.backends.cpu.codegen.expressions import Expressions
from lanewise.backends.cpu.codegen.gang import Gang
from lanewise.backends.cpu.codegen.masks import Mask
from lanewise.backends.cpu.codegen.memory import Memory, pages
from lanewise.backends.cpu.codegen.memory.outlining import outlined_loads
from lanewise.backends.cpu.codegen.worker import ATTRIBUTES, WORKER, WorkerState
from lanewise.backends.cpu.llvm.assembler import Assembler, Module, Reg, type_name
from lanewise.backends.cpu.planning.fast_copies.speculation import RETRY
from lanewise.backends.cpu.planning.functions import FunctionPlan, plan_function
from lanewise.backends.cpu.planning.plan import Plan
from lanewise.ir.ops import LIBRARY_MATH, PURE
from lanewise.ir.walk import has_loop, operations
from lanewise.passes.analysis.uniformity import Stride


class Program(NamedTuple):
    """The module of one kernel, with a copy of each function for its arguments' strides."""

    plan: Plan
    module: Module
    functions: dict[tuple[ir.Function, tuple[Stride, ...]], tuple[str, FunctionPlan]]


class FunctionEmitter:
    """Given an assembler, it adds to the function that another emitter has begun."""

    def __init__(self, program: Program, planned: FunctionPlan, a: Assembler | None = None) -> None:
        self.program, self.planned, self.function = program, planned, planned.function
        gang = self.gang = Gang(program.module, program.plan, planned, a)
        worker = self.worker = WorkerState(gang)
        memory = self.memory = Memory(worker, planned)
        self.expressions = Expressions(gang, planned)
        self.control = Control(gang, worker, self._statement)
        self._outlined = outlined_loads(planned, program.module)
        self.region: Callable[[ir.Threads], None] | None = None
        # What emits each operation that is not plain arithmetic, and gives its only result.
        self.handlers: dict[str, Callable[[ir.Op], Reg | None]] = {
            **dict.fromkeys(LIBRARY_MATH, partial(calls.library, gang)),
            **dict.fromkeys(("warp_sync", "reinterpret_local"), lambda op: None),
            "load": memory.load,
            "store": memory.store,
            "atomic": memory.atomic,
            "fence": memory.fence,
            "allocate": lambda op: gang.a.buffer(op.memory.size or 0),  # In a recursive function.
            "check": self._check,
            "waited": worker.waited,
            "stack_has_room": worker.stack_has_room,
            "is_mapped": partial(pages.is_mapped, gang),
            "call": self._call,
            "extern": partial(calls.extern, gang),
            "print": partial(calls.print_line, gang),
            "active_mask": lambda op: gang.masks.current.bits,
            "gang_max": partial(across_lanes.greatest, gang),
            "ballot": partial(warps.ballot, gang),
            "shuffle": partial(warps.shuffle, gang),
        }

    def _statement(self, s: ir.Op | ir.Threads) -> None:
        if isinstance(s, ir.Threads):
            assert self.region, "only a kernel has regions"
            self.region(s)
        elif s in self._outlined:
            self._call(self._outlined[s])
        elif s.name not in self.handlers:
            assert s.name in PURE, s.name
            self.expressions.emit(s)
        elif (result := self.handlers[s.name](s)) and s.results:
            self.gang.values.define(s.results[0], result)

    def _check(self, op: ir.Op) -> None:
        if op.fault is RETRY:
            self.gang.retry_unless(op.args)
        else:
            self.worker.check(op)

    def _call(self, op: ir.Op) -> None:
        a, values, program = self.gang.a, self.gang.values, self.program
        result_lanes = values.width if any(map(values.forms.certain.varies, op.results)) else 0
        elements = [element_of(value.type) for value in op.results]
        fields = ["i1", *(type_name(element, result_lanes) for element in elements)]
        record = f"{{ {', '.join(fields)} }}"
        key = op.callee, tuple(map(values.forms.certain.stride, op.args))
        if key not in program.functions:
            strides = {p: s for p, s in zip(op.callee.params, key[1], strict=True) if s != 0}
            name = f"function.{len(program.functions)}"
            program.functions[key] = name, plan_function(op.callee, program.plan, strides)
            FunctionEmitter(program, program.functions[key][1])._define(name, record, result_lanes)
        name, planned = program.functions[key]
        args = [
            values.vector(arg) if planned.forms.certain.stride(param) is None else values.first(arg)
            for arg, param in zip(op.args, op.callee.params, strict=True)
        ]
        listed = ", ".join(map(str, (WORKER, self.gang.masks.current.bits, *args)))
        returned = a.value(record, 0, f"call fastcc {record} @{name}({listed})")
        if _may_fail(op.callee):
            has_failed = a.value("i1", 0, f"extractvalue {returned}, 0")
            a.jump_if(has_failed, self.worker.failed, "unlikely")
        for n, (value, element) in enumerate(zip(op.results, elements, strict=True), start=1):
            values.define(value, a.value(element, result_lanes, f"extractvalue {returned}, {n}"))

    def _define(self, name: str, result_type: str, result_lanes: int) -> None:
        """Emits a device function. It returns a flag for failure, then its results."""
        a, values = self.gang.a, self.gang.values
        params = [WORKER, Reg("i32", 0, "%mask")]
        for n, param in enumerate(self.function.params):
            lanes = values.width if values.forms.certain.stride(param) is None else 0
            params.append(Reg(element_of(param.type), lanes, f"%p{n}"))
            values.define(param, params[-1])
        if values.width > 1:
            self.gang.masks.current = Mask(params[1])
        self.control.body(self.function.body)
        record = Reg(result_type, 0, "zeroinitializer")
        for n, value in enumerate(self.function.results):
            item = values.vector(value) if result_lanes else values.first(value)
            record = a.value(result_type, 0, f"insertvalue {record}, {item}, {n + 1}")
        a.end(f"ret {record}")
        a.start(self.worker.failed)
        failure = a.value(result_type, 0, f"insertvalue {result_type} zeroinitializer, i1 true, 0")
        a.end(f"ret {failure}")
        listed = ", ".join(map(str, params))
        a.finish(f"define internal fastcc {result_type} @{name}({listed}) {ATTRIBUTES}")


def _may_fail(function: ir.Function) -> bool:
    """A check may, and so may a loop, which polls."""
    only_computes = all(op.name in PURE or op.name == "load" for op in operations(function.body))
    return not only_computes or has_loop(function.body)
