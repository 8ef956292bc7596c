"""What generated code has to do with the pool's worker: its fields, polling, and failed checks."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise import ir
from lanewise.backends.cpu import abi
from lanewise.backends.cpu.abi import Worker
from lanewise.backends.cpu.codegen import affine
from lanewise.backends.cpu.codegen.gang import Gang
from lanewise.backends.cpu.codegen.values import Coherent
from lanewise.backends.cpu.llvm.assembler import ATTRIBUTES as ATTRIBUTES
from lanewise.backends.cpu.llvm.assembler import FALSE, TRUE, Assembler, Module, Reg, Slot, i64
from lanewise.backends.cpu.target import Target

WORKER = Reg("ptr", 0, "%worker")


def _preserving_convention(target: Target) -> str:
    return "ccc" if target.is_x86 else "preserve_allcc"


def finish_preserving(
    a: Assembler, target: Target, name: str, parameters: Sequence[Reg], attributes: str = ""
) -> None:
    """Ends a function that saves every register.

    Otherwise the loops that call it, however seldom, would keep their values on the stack.
    """
    # LLVM would clear the registers' upper halves just after it has restored them.
    features = f'"target-features"="{target.features},-vzeroupper"'
    saving = f'"no_caller_saved_registers" {features}' if target.is_x86 else ""
    a.end("ret void")
    signature = f"{_preserving_convention(target)} void @{name}({', '.join(map(str, parameters))})"
    a.finish(f"define internal {signature} {attributes} noinline {saving} {ATTRIBUTES}")


def call_preserving(a: Assembler, target: Target, name: str, arguments: Sequence[Reg]) -> None:
    """The callee does not save the registers of its arguments. LLVM tells the caller so only of
    the part that an argument fills, so each must fill a whole register."""
    assert all(argument.bits == 64 and not argument.lanes for argument in arguments)
    listed = ", ".join(map(str, arguments))
    a.line(f"call {_preserving_convention(target)} void @{name}({listed})")


def define_poll(module: Module, target: Target) -> None:
    """Calls the pool's `poll`, and grants more iterations unless the launch is to stop."""
    a = Assembler(module)
    poll = a.load("ptr", 0, a.address(WORKER, Worker.POLL))
    goes_on = a.compare("eq", a.value("i32", 0, f"call i32 {poll.text}({WORKER})"), 0)
    a.store(a.select(goes_on, i64(abi.POLL_ITERATIONS), 0), a.address(WORKER, Worker.ITERATIONS))
    finish_preserving(a, target, "poll", [WORKER], "cold")


def to_word(a: Assembler, scalar: Reg, type: ir.Type) -> Reg:
    """An integer is extended by its sign, and a float travels as a double."""
    if type.is_float:
        return a.cast("bitcast", a.cast("fpext", scalar, "double"), "i64")
    return a.resize(scalar, 64, type.signed)


class WorkerState:
    def __init__(self, gang: Gang) -> None:
        self.gang, self.a, self.masks, self.values = gang, gang.a, gang.masks, gang.values
        self.failed = gang.a.label()  # Where control goes when the launch is to stop.
        self.iterations = Slot("i64", 0, self.field(Worker.ITERATIONS))  # Before the next poll.

    def field(self, offset: int) -> Reg:
        return self.a.address(WORKER, offset)

    def read(self, offset: int, element: str = "i64") -> Reg:
        return self.a.load(element, 0, self.field(offset))

    def poll(self, iterations: Reg | None = None) -> None:
        """Counts iterations of a loop, and now and then asks whether the launch is to stop."""
        a = self.a
        a.set(self.iterations, left := a.binary("sub", a.get(self.iterations), iterations or 1))
        with a.when(a.compare("sle" if iterations else "eq", left, 0), "unlikely"):
            call_preserving(a, self.gang.target, "poll", [WORKER])
            a.set(self.iterations, granted := self.read(Worker.ITERATIONS))
            a.jump_if(a.compare("eq", granted, 0), self.failed)

    def waited(self, op: ir.Op) -> None:
        self.a.store(self.values.in_lane(op.args[0], i64(0)), self.field(Worker.WAITED))
        self.a.set(self.iterations, i64(1))
        self.poll()

    def stack_has_room(self, op: ir.Op) -> Reg:
        self.poll()
        here = self.a.call("llvm.stacksave.p0", "ptr", 0)
        return self.a.compare("ugt", here, self.read(Worker.STACK_LIMIT, "ptr"))

    def check(self, op: ir.Op) -> None:
        a, masks, values = self.a, self.masks, self.values
        condition = op.args[0]
        if values.get(condition) == TRUE:
            return
        if values.is_uniform(condition):
            with a.when(a.invert(values.first(condition)), "unlikely"), values.scope():
                self._report(op, masks.current.bits)
            return

        def examine_lanes() -> None:
            failing = a.binary("xor", affine.active_bits(self.gang, condition), masks.current.bits)
            with a.when(a.compare("ne", failing, 0), "unlikely"), values.scope():
                self._report(op, failing)

        held = values.get(condition)
        all_pass = held.all_true if isinstance(held, Coherent) else FALSE
        values.choose(all_pass, lambda: None, examine_lanes, "likely")

    def _report(self, op: ir.Op, failing: Reg) -> None:
        a, values = self.a, self.values
        lane = a.resize(a.intrinsic("cttz", failing, TRUE), 64, False)
        a.store(i64(op.fault.number), self.field(Worker.FAULT))
        a.store(lane, self.field(Worker.FAULT_LANE))
        for n, value in enumerate(op.args[1:]):
            word = to_word(a, values.in_lane(value, lane), value.type)
            a.store(word, self.field(Worker.FAULT_VALUES + 8 * n))
        a.jump(self.failed)
