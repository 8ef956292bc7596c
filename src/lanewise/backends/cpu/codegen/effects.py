"""Emits what is not arithmetic or control: memory, checks, calls and warp operations."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise import ir
from lanewise.backends.cpu import abi
from lanewise.backends.cpu.abi import Worker
from lanewise.backends.cpu.codegen import affine, warps
from lanewise.backends.cpu.codegen.arithmetic import element_of
from lanewise.backends.cpu.codegen.atomics import Atomic
from lanewise.backends.cpu.codegen.gang import Gang
from lanewise.backends.cpu.codegen.lanes import Coherent, Lanes, Mask
from lanewise.backends.cpu.codegen.memory import Access, Prefetch
from lanewise.backends.cpu.codegen.privatisation import Combiner
from lanewise.backends.cpu.llvm.assembler import (
    FALSE,
    TRUE,
    Assembler,
    Module,
    Reg,
    Slot,
    i64,
    type_name,
)
from lanewise.backends.cpu.planning.costs import Expected
from lanewise.backends.cpu.planning.plan import Plan
from lanewise.ir.ops import LIBRARY_MATH
from lanewise.passes.analysis.narrowing import narrow_values
from lanewise.passes.transforms.dead_code import live_values

WORKER = Reg("ptr", 0, "%worker")
# Without the last two, LLVM splits 512-bit vectors on some processors that have them.
ATTRIBUTES = 'nounwind "prefer-vector-width"="512" "min-legal-vector-width"="512"'
_DPRINTF = "declare i32 @dprintf(i32, ptr, ...)"
_BYTE_CODE = "%.1s"  # Unlike %c, it writes nothing for a 0.
_EACH_BYTE = ir.Allocation(ir.CONSTANT, 256, bytes(range(256)))


def _printf_code(text_before: str, type: ir.Type) -> str:
    if text_before.endswith("\0"):
        return _BYTE_CODE
    if type.is_integer:
        return "%lld" if type.signed else "%llu"
    return "%f" if type.is_float else "%s"


class Program:
    """The module of one kernel, with a copy of each function for each mix of uniform arguments."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.module = Module()
        self.functions: dict[tuple[ir.Function, tuple[bool, ...]], str] = {}
        self.constants: dict[ir.Allocation, Reg] = {}
        self._define_poll()

    def _define_poll(self) -> None:
        """Calls the pool's `poll`, and grants more turns unless the launch is to stop.

        It saves every register, or the loops that call it would keep their values on the stack.
        """
        is_x86 = self.plan.target.triple.startswith("x86")
        self.poll_convention = "ccc" if is_x86 else "preserve_allcc"
        # LLVM would clear the registers' upper halves just after it has restored them.
        features = f'"target-features"="{self.plan.target.features},-vzeroupper"'
        saving = f'"no_caller_saved_registers" {features}' if is_x86 else ""
        a = Assembler(self.module)
        poll = a.load("ptr", 0, a.address(WORKER, Worker.POLL))
        goes_on = a.compare("eq", a.value("i32", 0, f"call i32 {poll.text}({WORKER})"), 0)
        a.store(a.select(goes_on, i64(abi.POLL_TURNS), 0), a.address(WORKER, Worker.ITERATIONS))
        a.end("ret void")
        header = f"define internal {self.poll_convention} void @poll({WORKER})"
        a.finish(f"{header} cold noinline {saving} {ATTRIBUTES}")

    def constant(self, memory: ir.Allocation) -> Reg:
        if memory not in self.constants:
            name = f"@constant.{len(self.constants)}"
            escaped = "\\" + memory.data.hex("\\") if memory.data else ""
            self.module.definitions.append(
                f'{name} = private constant [{len(memory.data)} x i8] c"{escaped}", align 64'
            )
            self.constants[memory] = Reg("ptr", 0, name)
        return self.constants[memory]


class FunctionEmitter(Gang):
    """Emits a device function. It returns a flag for failure, then its results."""

    def __init__(
        self, program: Program, function: ir.Function, varying: Sequence[ir.Value] = ()
    ) -> None:
        plan = program.plan
        narrow = narrow_values(function.body, function.results, plan.assumptions.small_sizes)
        lanes = Lanes(Assembler(program.module), plan.target, plan.width, narrow)
        super().__init__(
            lanes,
            plan.across_gang(function, varying),
            plan.across_gang(function, varying, Expected),
            function,
        )
        self.program, self.plan, self.function = program, plan, function
        self.live = live_values(function)
        self.combiners: dict[ir.Op, Combiner] = {}
        self.streamed: dict[ir.Op, Reg] = {}  # Whether a store bypasses the cache.
        self.prefetched: dict[ir.Op, Prefetch] = {}
        self.failed = self.a.label()
        self.turns = Slot("i64", 0, self.field(Worker.ITERATIONS))

    def field(self, offset: int) -> Reg:
        return self.a.address(WORKER, offset)

    def emit_callee(self, name: str, result_type: str, result_lanes: int) -> None:
        a, lanes = self.a, self.lanes
        params = [WORKER, Reg("i32", 0, "%mask")]
        for n, param in enumerate(self.function.params):
            params.append(
                Reg(
                    element_of(param.type),
                    lanes.width if self.uniformity.varies(param) else 0,
                    f"%p{n}",
                )
            )
            self.define(param, params[-1])
        if lanes.width > 1:
            lanes.mask = Mask(params[1])
        self.body(self.function.body)
        record = Reg(result_type, 0, "zeroinitializer")
        for n, value in enumerate(self.function.results):
            item = lanes.vector(value) if result_lanes else lanes.first(value)
            record = a.value(result_type, 0, f"insertvalue {record}, {item}, {n + 1}")
        a.end(f"ret {record}")
        a.start(self.failed)
        failure = a.value(result_type, 0, f"insertvalue {result_type} zeroinitializer, i1 true, 0")
        a.end(f"ret {failure}")
        listed = ", ".join(map(str, params))
        a.finish(f"define internal fastcc {result_type} @{name}({listed}) {ATTRIBUTES}")

    def threads(self, threads: ir.Threads) -> None:
        raise AssertionError("only a kernel has regions")

    def poll(self, turns: Reg | None = None) -> None:
        a = self.a
        a.set(self.turns, left := a.binary("sub", a.get(self.turns), turns or 1))
        with a.when(a.compare("sle" if turns else "eq", left, 0), "unlikely"):
            a.line(f"call {self.program.poll_convention} void @poll({WORKER})")
            a.set(self.turns, granted := a.load("i64", 0, self.field(Worker.ITERATIONS)))
            a.jump_if(a.compare("eq", granted, 0), self.failed)

    def effect(self, op: ir.Op) -> None:
        result = self._library(op) if op.name in LIBRARY_MATH else getattr(self, "_" + op.name)(op)
        if result and op.results:
            self.define(op.results[0], result)

    def _allocate(self, op: ir.Op) -> Reg:
        return self.a.buffer(op.memory.size or 0)  # Only a recursive function has any.

    def _load(self, op: ir.Op) -> Reg:
        return Access(self.lanes, op, self.plan.assumptions.small_sizes).load(
            self.prefetched.get(op)
        )

    def _store(self, op: ir.Op) -> None:
        Access(self.lanes, op, self.plan.assumptions.small_sizes).store(
            self.streamed.get(op, FALSE)
        )

    def _atomic(self, op: ir.Op) -> Reg | None:
        if op in self.combiners:
            self.combiners[op].add()
            return None
        atomic = Atomic(self.lanes, op, self.plan.assumptions.small_sizes)
        return atomic.run(op.results[0] in self.live)

    def _fence(self, op: ir.Op) -> None:
        self.a.line(
            'fence syncscope("singlethread") seq_cst'
            if op.attr is ir.Scope.BLOCK
            else "fence seq_cst"
        )

    def _waited(self, op: ir.Op) -> None:
        self.a.store(self.lanes.in_lane(op.args[0], i64(0)), self.field(Worker.WAITED))
        self.a.set(self.turns, i64(1))
        self.poll()

    def _stack_has_room(self, op: ir.Op) -> Reg:
        self.poll()
        here = self.a.call("llvm.stacksave.p0", "ptr", 0)
        return self.a.compare("ugt", here, self.a.load("ptr", 0, self.field(Worker.STACK_LIMIT)))

    def _check(self, op: ir.Op) -> None:
        a, lanes = self.a, self.lanes
        condition = op.args[0]
        if lanes.get(condition) == TRUE:
            return
        if lanes.is_uniform(condition):
            with a.when(a.invert(lanes.first(condition)), "unlikely"), lanes.scope():
                self._report(op, lanes.mask.bits)
            return

        def examine_lanes() -> None:
            failing = a.binary("xor", affine.active_bits(lanes, condition), lanes.mask.bits)
            with a.when(a.compare("ne", failing, 0), "unlikely"), lanes.scope():
                self._report(op, failing)

        held = lanes.get(condition)
        lanes.choose(
            held.all_true if isinstance(held, Coherent) else FALSE,
            lambda: None,
            examine_lanes,
            "likely",
        )

    def _report(self, op: ir.Op, failing: Reg) -> None:
        a, lanes = self.a, self.lanes
        lane = a.resize(a.intrinsic("cttz", failing, TRUE), 64, False)
        a.store(i64(op.fault.number), self.field(Worker.FAULT))
        a.store(lane, self.field(Worker.FAULT_LANE))
        for n, value in enumerate(op.args[1:]):
            a.store(
                self.to_word(lanes.in_lane(value, lane), value.type),
                self.field(Worker.FAULT_VALUES + 8 * n),
            )
        a.jump(self.failed)

    def to_word(self, scalar: Reg, type: ir.Type) -> Reg:
        """An integer is extended by its sign, and a float travels as a double."""
        if type.is_float:
            return self.a.cast("bitcast", self.a.cast("fpext", scalar, "double"), "i64")
        return self.a.resize(scalar, 64, type.signed)

    def _in_each_lane(self, op: ir.Op, name: str, *leading: Reg) -> Reg | None:
        a, lanes = self.a, self.lanes
        element = element_of(op.results[0].type) if op.results else "void"

        def step(lane: Reg, *args: Reg) -> Reg | None:
            result = a.call(name, element, 0, *leading, *args)
            return result if op.results else None

        args = [lanes.scalar_or_vector(arg) for arg in op.args]
        once = lanes.width == 1 or (op.name != "extern" and all(map(lanes.is_uniform, op.args)))
        return step(i64(0), *args) if once else lanes.each_lane(args, step)

    def _library(self, op: ir.Op) -> Reg | None:
        return self._in_each_lane(op, f"{op.name}f" if op.results[0].type is ir.F32 else op.name)

    def _extern(self, op: ir.Op) -> Reg | None:
        return self._in_each_lane(op, op.symbol.name, WORKER)

    def _print(self, op: ir.Op) -> None:
        a, types = self.a, [arg.type for arg in op.args]
        codes = [*map(_printf_code, op.format.texts, types), ""]
        texts = (text.removesuffix("\0").replace("%", "%%") for text in op.format.texts)
        template = self._text("".join(map(str.__add__, texts, codes)))
        if _DPRINTF not in a.module.definitions:
            a.module.definitions.append(_DPRINTF)

        def passed(item: Reg, type: ir.Type, code: str) -> Reg:
            if code == _BYTE_CODE:
                return a.address(self.program.constant(_EACH_BYTE), self.to_word(item, type))
            if type is ir.BOOL:
                return a.select(a.compare("ne", item, 0), self._text("True"), self._text("False"))
            return a.cast("fpext", item, "double") if type.is_float else self.to_word(item, type)

        def step(lane: Reg, *items: Reg) -> None:
            listed = ", ".join(map(str, (template, *map(passed, items, types, codes))))
            a.value("i32", 0, f"call i32 (i32, ptr, ...) @dprintf(i32 1, {listed})")

        args = [self.lanes.scalar_or_vector(arg) for arg in op.args]
        args = [a.resize(arg, 8, False) if arg.element == "i1" else arg for arg in args]
        if self.lanes.width == 1:
            step(i64(0), *args)
        else:
            self.lanes.each_lane(args, step)

    def _text(self, text: str) -> Reg:
        data = text.encode(errors="replace") + b"\0"
        return self.program.constant(ir.Allocation(ir.CONSTANT, len(data), data))

    def _call(self, op: ir.Op) -> None:
        a, lanes, program = self.a, self.lanes, self.program
        args = [lanes.scalar_or_vector(arg) for arg in op.args]
        result_lanes = lanes.width if any(map(self.uniformity.varies, op.results)) else 0
        elements = [element_of(value.type) for value in op.results]
        fields = ["i1", *(type_name(element, result_lanes) for element in elements)]
        record = f"{{ {', '.join(fields)} }}"
        key = op.callee, tuple(bool(arg.lanes) for arg in args)
        if key not in program.functions:
            program.functions[key] = f"function.{len(program.functions)}"
            varying = [
                param for param, arg in zip(op.callee.params, args, strict=True) if arg.lanes
            ]
            FunctionEmitter(program, op.callee, varying).emit_callee(
                program.functions[key], record, result_lanes
            )
        listed = ", ".join(map(str, (WORKER, lanes.mask.bits, *args)))
        returned = a.value(record, 0, f"call fastcc {record} @{program.functions[key]}({listed})")
        a.jump_if(a.value("i1", 0, f"extractvalue {returned}, 0"), self.failed, "unlikely")
        for n, (value, element) in enumerate(zip(op.results, elements, strict=True)):
            self.define(value, a.value(element, result_lanes, f"extractvalue {returned}, {n + 1}"))

    def _warp_sync(self, op: ir.Op) -> None:
        pass

    def _reinterpret_local(self, op: ir.Op) -> None:
        pass

    def _active_mask(self, op: ir.Op) -> Reg:
        return self.lanes.mask.bits

    def _ballot(self, op: ir.Op) -> Reg:
        return warps.ballot(self.lanes, op)

    def _shuffle(self, op: ir.Op) -> Reg:
        return warps.shuffle(self.lanes, op)
