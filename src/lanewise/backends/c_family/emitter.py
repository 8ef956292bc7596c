"""The statements of one function."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from lanewise import ir
from lanewise.backends.c_family import arithmetic, cuda_helpers, rounds
from lanewise.backends.c_family.control import Statements
from lanewise.backends.c_family.memory import Access, atomic
from lanewise.backends.c_family.prelude import string_literal
from lanewise.backends.c_family.source import STACK_BYTES, State
from lanewise.backends.c_family.values import Values
from lanewise.errors import CompileError
from lanewise.ir.ops import COORDINATES, PURE, WARP_OPS

if TYPE_CHECKING:
    from lanewise.backends.c_family.program import Program

_MAX_PRINTED = 32  # CUDA's limit for one `printf`.
_MAX_PRINTED_BOOLS = 6
_BYTE_FOLLOWS = "\0"  # Ends a text of `print` whose next operand is a byte of a string, or 0.
_ALL_BYTES = '"' + "".join(f"\\{n:03o}" for n in range(256)) + '"'


def _printf(template: str, items: list[str]) -> str:
    return f"printf({', '.join([string_literal(template), *items])});"


class Emitter(Statements):
    """`give_up` is the statement that ends the function after a failed check."""

    def __init__(self, program: Program, function: ir.Function, give_up: str) -> None:
        self.small_sizes = program.assumptions.small_sizes
        super().__init__(Values(program.prelude, function, self.small_sizes), function)
        self.program, self.prelude, self.dialect = program, program.prelude, program.dialect
        self.give_up = give_up
        self.barrier = "barrier"
        self.stops: int | None = None  # Counts the places to resume at, in a kernel of rounds.
        self.resumes: dict[int, str] = {}  # The next label on the way to each of them.
        self.arrays: dict[ir.Allocation, str] = {}

    def op(self, op: ir.Op) -> None:
        if handler := getattr(self, f"_emit_{op.name}", None):
            handler(op)
        elif op.name in COORDINATES:
            type = self.values.held_as(op.results[0])
            self.declare(op.results[0], self._coordinate(op.name, op.axis, type))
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
        self.declare(result, expression)

    def _builtin(self, name: str, op: ir.Op) -> None:
        call = self.dialect.operations[name].format(*map(self.values.get, op.args))
        if op.results:
            self._define(op, call, op.results[0].type)
        else:
            self.line(f"{call};")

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

    def _emit_dynamic_shared_size(self, op: ir.Op) -> None:
        if self.dialect.has_buffers:
            self._define(op, "lw_shared_size")
        else:
            size = cuda_helpers.dynamic_shared_size(self.prelude)
            self._define(op, f"{size} - {self.program.carved_shared}")

    def _access(self, op: ir.Op) -> Access:
        return Access(self.values, op, self.small_sizes, self.program.aligned)

    def _emit_load(self, op: ir.Op) -> None:
        access = self._access(op)
        self._define(op, access.load(volatile=self.is_polling), access.type)

    def _emit_store(self, op: ir.Op) -> None:
        self.line(f"{self._access(op).store()};")

    def _emit_atomic(self, op: ir.Op) -> None:
        self._define(op, self._access(op).atomic(), op.results[0].type)

    def _emit_fence(self, op: ir.Op) -> None:
        assert isinstance(op.attr, ir.Scope)
        self.line(f"{self.dialect.fences[op.attr]};")

    def _emit_print(self, op: ir.Op) -> None:
        bools = list(dict.fromkeys(arg for arg in op.args if arg.type is ir.BOOL))
        count = len(op.args)
        if self.dialect.has_buffers:  # Each byte of a string has a call of its own.
            count -= sum(text.endswith(_BYTE_FOLLOWS) for text in op.format.texts[:-1])
        if count > _MAX_PRINTED or len(bools) > _MAX_PRINTED_BOOLS:
            limits = f"{_MAX_PRINTED} numbers, and of them {_MAX_PRINTED_BOOLS} bools"
            raise CompileError(f"on this device, print takes at most {limits}", op.loc)
        # OpenCL's %s takes only literals, so each combination of bools has a call of its own.
        for truths in itertools.product((True, False), repeat=len(bools)):
            known = dict(zip(bools, truths, strict=True))
            tests = [f"{'' if known[v] else '!'}({self.values.get(v)})" for v in bools]
            calls = " ".join(self._print_calls(op, known))
            self.line(f"if ({' && '.join(tests)}) {{ {calls} }}" if tests else calls)

    def _print_calls(self, op: ir.Op, bools: dict[ir.Value, bool]) -> Iterator[str]:
        template = ""
        items: list[str] = []
        for text, value in zip(op.format.texts, op.args, strict=False):
            template += self._escaped(text.removesuffix(_BYTE_FOLLOWS), items)
            type, operand = value.type, self.values.get(value)
            if text.endswith(_BYTE_FOLLOWS) and self.dialect.has_buffers:
                if template:
                    yield _printf(template, items)
                yield f"if ({operand}) {_printf('%c', [operand])}"
                template, items = "", []
            elif text.endswith(_BYTE_FOLLOWS):  # One call keeps the threads' lines apart.
                template += "%.1s"
                items.append(f"{_ALL_BYTES} + {operand}")
            elif type is ir.BOOL:
                template += str(bools[value])
            elif type.is_float:
                template += "%f"
                items.append(operand)
            else:
                template += f"%{self.dialect.long_suffix}{'d' if type.signed else 'u'}"
                items.append(self.values.get(value, ir.I64 if type.signed else ir.U64))
        if template := template + self._escaped(op.format.texts[-1], items):
            yield _printf(template, items)

    def _escaped(self, text: str, items: list[str]) -> str:
        if not self.dialect.has_buffers:
            return text.replace("%", "%%")
        items += ["'%'"] * text.count("%")  # Mesa prints `%%` as it stands.
        return text.replace("%", "%c")

    def _stop(self, status: str) -> None:
        assert self.stops is not None
        self.stops += 1
        self.resumes[self.stops] = f"lw_resume_{self.stops}"
        self.line(rounds.stop(self.stops, status, self.resumes[self.stops]))

    def repeat(self, loop: ir.Loop, turn: Callable[[], None]) -> None:
        """A thread resumes inside a loop by way of its top: a jump into one crashes PoCL."""
        outer, self.resumes, start = self.resumes, {}, len(self.lines)
        super().repeat(loop, turn)
        if self.resumes:
            top = f"to_{next(iter(self.resumes.values()))}"
            self.lines.insert(start + 1, (self._depth + 1, rounds.resume(self.resumes), None))
            self.lines.insert(start, (self._depth, f"{top}:;", None))
            outer |= dict.fromkeys(self.resumes, top)
        self.resumes = outer

    def _emit_barrier(self, op: ir.Op) -> None:
        if self.stops is None:
            self._builtin(self.barrier, op)
        else:
            self._stop(rounds.WAITING)

    def _emit_barrier_count(self, op: ir.Op) -> None:
        if self.stops is None:
            self._builtin(op.name, op)
        else:
            self._stop(f"{rounds.WAITING} | {self.values.get(op.args[0], ir.U32)}")
            self._define(op, f"lw_tally & {rounds.COUNT_MASK}", ir.U32)

    def _emit_yield(self, op: ir.Op) -> None:
        if self.program.may_fail:  # What this thread waits for may never come.
            state = f"(volatile {self.dialect.spaces[ir.GLOBAL]}i64*)lw_state"
            self.line(f"if (({state})[{State.FAILED:d}]) {self.give_up}")
        if self.stops is not None:
            self._stop(rounds.RUNNING)

    def _emit_grid_sync(self, op: ir.Op) -> None:
        self.line(f"{cuda_helpers.grid_sync(self.prelude)};")
        self._emit_yield(op)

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
        self.line(f"if (!{self.values.get(condition)}) {{ {report} {self.give_up} }}")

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
        context = (f"{type} {name}" for name, type in self.program.context.items())
        parameters = ", ".join([*context, "i32 fault"])
        return self.prelude.helper("bool", "first_to_fail", parameters, "\n".join(steps))

    def _emit_call(self, op: ir.Op) -> None:
        outputs = [ir.Value(result.type) for result in op.results]
        for output in outputs:
            self.declare(output)
        args = [*self.program.context, *map(self.values.get, op.args)]
        args += [f"&{self.values.name(output)}" for output in outputs]
        call = f"{self.program.names[op.callee]}({', '.join(args)})"
        self.line(f"if (!{call}) {self.give_up}" if self.program.may_fail else f"{call};")
        for result, output in zip(op.results, outputs, strict=True):
            self.declare(result, self.values.get(output, self.values.held_as(result)))
