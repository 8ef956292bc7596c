"""The operations of one function. `control` lays out the statements around them."""

from __future__ import annotations

from lanewise import ir
from lanewise.backends.c_family import arithmetic, printing, rounds
from lanewise.backends.c_family.control import Statements
from lanewise.backends.c_family.cuda import helpers as cuda_helpers
from lanewise.backends.c_family.cuda import tiles
from lanewise.backends.c_family.memory import Access, atomic
from lanewise.backends.c_family.program import Program
from lanewise.backends.c_family.source import STACK_BYTES, State
from lanewise.backends.c_family.values import Values
from lanewise.errors import CompileError
from lanewise.ir.ops import COORDINATES, PURE, WARP_OPS


class Emitter:
    """`give_up` is the statement that ends the function after a failed check.

    `barrier` names the dialect's operation that serves as one.
    """

    def __init__(
        self, program: Program, function: ir.Function, give_up: str, barrier: str = "barrier"
    ) -> None:
        self.program, self.prelude, self.dialect = program, program.prelude, program.dialect
        self.values = Values(program.prelude, function, program.assumptions.small_sizes)
        is_resumable = program.in_rounds and function is program.root
        writer = rounds.Resumable if is_resumable else Statements
        self.code = writer(self.values, function, self._op)
        self.give_up, self._barrier = give_up, barrier
        self.arrays: dict[ir.Allocation, str] = {}  # The name of each that the function allocates.

    def _op(self, op: ir.Op) -> None:
        if handler := getattr(self, f"_emit_{op.name}", None):
            handler(op)
        elif op.name in COORDINATES:
            type = self.values.held_as(op.results[0])
            self.code.declare(op.results[0], self._coordinate(op.name, op.axis, type))
        elif op.name in PURE:
            self._define(op, *arithmetic.compute(self.values, op))
        elif op.name in WARP_OPS:
            self._builtin(op.name, op)
        else:
            raise CompileError(f"`{op.name}` works only on the CPU", op.loc)

    def _define(self, op: ir.Op, expression: str, type: ir.Type | None = None) -> None:
        (result,) = op.results
        held = self.values.held_as(result)
        if type and type is not held:
            expression = self.prelude.cast(f"({expression})", type, held)
        self.code.declare(result, expression)

    def _builtin(self, name: str, op: ir.Op) -> None:
        call = self.dialect.operations[name].format(*map(self.values.get, op.args))
        if op.results:
            self._define(op, call, op.results[0].type)
        else:
            self.code.line(f"{call};")

    def _coordinate(self, name: str, axis: int, type: ir.Type) -> str:
        if name == "global_idx":
            parts = ("block_idx", "block_dim", "thread_idx")
            return "{} * {} + {}".format(*(self._coordinate(part, axis, type) for part in parts))
        if name == "block_dim" and (block := self.program.assumptions.block):
            return str(block[axis])
        if self.program.in_rounds:
            return f"({type}){rounds.coordinate(name, axis)}"
        return f"({type})" + self.dialect.coordinates[name].format(letter="xyz"[axis], number=axis)

    def _emit_allocate(self, op: ir.Op) -> None:
        name = self.arrays.setdefault(op.memory, f"m{len(self.arrays)}")
        self._define(op, self.program.address(op.memory) or name)

    def _emit_reinterpret_local(self, op: ir.Op) -> None:
        """C does not interleave the threads' local memory, and its cells may alias."""

    def _emit_expect_turns(self, op: ir.Op) -> None:
        """Only the CPU counts a loop's turns."""

    def _emit_dynamic_shared_size(self, op: ir.Op) -> None:
        if self.dialect.has_buffers:
            self._define(op, "lw_shared_size")
        else:
            size = cuda_helpers.dynamic_shared_size(self.prelude)
            self._define(op, f"{size} - {self.program.carved_shared}")

    def _access(self, op: ir.Op) -> Access:
        return Access(self.values, op, self.program.aligned, self.program.swizzled)

    def _emit_load(self, op: ir.Op) -> None:
        access = self._access(op)
        self._define(op, access.load(volatile=self.code.is_polling), access.type)

    def _emit_store(self, op: ir.Op) -> None:
        self.code.line(f"{self._access(op).store()};")

    def _emit_atomic(self, op: ir.Op) -> None:
        self._define(op, self._access(op).atomic(), op.results[0].type)

    def _emit_fence(self, op: ir.Op) -> None:
        assert isinstance(op.attr, ir.Scope)
        self.code.line(f"{self.dialect.fences[op.attr]};")

    def _emit_print(self, op: ir.Op) -> None:
        for statement in printing.statements(self.values, op):
            self.code.line(statement)

    def _emit_barrier(self, op: ir.Op) -> None:
        if isinstance(self.code, rounds.Resumable):
            self.code.stop(rounds.WAITING)
        else:
            self._builtin(self._barrier, op)

    def _emit_barrier_count(self, op: ir.Op) -> None:
        if isinstance(self.code, rounds.Resumable):
            self.code.stop(f"{rounds.WAITING} | {self.values.get(op.args[0], ir.U32)}")
            self._define(op, f"lw_tally & {rounds.COUNT_MASK}", ir.U32)
        elif self._barrier == "divergent_barrier":
            count = cuda_helpers.count_apart(self.prelude)
            self._define(op, f"{count}({self.values.get(op.args[0])})", ir.I32)
        else:
            self._builtin(op.name, op)

    def _emit_yield(self, op: ir.Op) -> None:
        if self.program.may_fail:  # What this thread waits for may never come.
            state = f"(volatile {self.dialect.spaces[ir.GLOBAL]}i64*)lw_state"
            self.code.line(f"if (({state})[{State.FAILED:d}]) {self.give_up}")
        if isinstance(self.code, rounds.Resumable):
            self.code.stop(rounds.RUNNING)

    def _emit_grid_sync(self, op: ir.Op) -> None:
        self.code.line(f"{cuda_helpers.grid_sync(self.prelude)};")
        self._emit_yield(op)

    def _emit_is_mapped(self, op: ir.Op) -> None:
        """The host cannot take an address in a buffer, so it cannot have given a valid one."""
        self._define(op, "false" if self.dialect.has_buffers else "true")

    def _emit_cuda_proxy_fence(self, op: ir.Op) -> None:
        self.code.line(tiles.PROXY_FENCE)

    def _emit_cuda_tile_load(self, op: ir.Op) -> None:
        self._define(op, tiles.copy(self.values, op, self.program.swizzled))

    def _emit_cuda_tile_store(self, op: ir.Op) -> None:
        self.code.line(f"{tiles.copy(self.values, op, self.program.swizzled)};")

    def _emit_cuda_tile_wait(self, op: ir.Op) -> None:
        self.code.line(f"lw_loads.wait({self.values.get(op.args[0])});")

    def _emit_stack_has_room(self, op: ir.Op) -> None:
        self._define(op, f"lw_stack - {cuda_helpers.stack_pointer(self.prelude)} < {STACK_BYTES}")

    def _emit_check(self, op: ir.Op) -> None:
        condition, *reported = op.args
        notes = "".join(
            f" lw_state[{State.VALUES + n}] = {self._word(value)};"
            for n, value in enumerate(reported)
        )
        claim = f"{self._claim()}({', '.join(self.program.context)}, {op.fault.number})"
        report = f"if ({claim}) {{{notes} }}" if notes else f"{claim};"
        self.code.line(f"if (!{self.values.get(condition)}) {{ {report} {self.give_up} }}")

    def _word(self, value: ir.Value) -> str:
        if value.type.is_float:
            return f"(i64){self.prelude.bits(value.type, self.values.get(value))}"
        return self.values.get(value, ir.I64)

    def _claim(self) -> str:
        """A helper that lets the first thread to fail, alone, fill in the record."""
        flag = f"lw_state + {State.FAILED:d}"
        steps = [
            f"if ({atomic(self.prelude, 'exch', ir.U32, ir.GLOBAL, flag, '1u')}) return false;",
            f"lw_state[{State.FAULT:d}] = fault;",
            *(
                f"lw_state[{State.THREAD + n}] = {self._coordinate('global_idx', n, ir.I64)};"
                for n in range(3)
            ),
            "return true;",
        ]
        parameters = ", ".join([*self.program.context_parameters, "i32 fault"])
        return self.prelude.helper("bool", "first_to_fail", parameters, "\n".join(steps))

    def _emit_call(self, op: ir.Op) -> None:
        outputs = [ir.Value(result.type) for result in op.results]
        for output in outputs:
            self.code.declare(output)
        args = [*self.program.context, *map(self.values.get, op.args)]
        args += [f"&{self.values.name(output)}" for output in outputs]
        call = f"{self.program.names[op.callee]}({', '.join(args)})"
        self.code.line(f"if (!{call}) {self.give_up}" if self.program.may_fail else f"{call};")
        for result, output in zip(op.results, outputs, strict=True):
            self.code.declare(result, self.values.get(output, self.values.held_as(result)))
