"""A whole translation unit: the kernel, the functions that it calls, and its memory."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable

from lanewise import ir
from lanewise.backends.c_family import cuda_helpers, rounds
from lanewise.backends.c_family.control import render
from lanewise.backends.c_family.dialects import Dialect
from lanewise.backends.c_family.emitter import Emitter
from lanewise.backends.c_family.memory import alignments
from lanewise.backends.c_family.prelude import Prelude
from lanewise.backends.c_family.source import Parameter, Source, State, whole_words
from lanewise.backends.device import dump
from lanewise.ir.walk import defined_in, functions, operations, used_in, walk
from lanewise.passes.analysis.ranges import annotate_ranges
from lanewise.passes.guard import compiling
from lanewise.passes.lock_step import Scope, keep_warps_in_step
from lanewise.passes.pipeline import optimise
from lanewise.passes.transforms.inline import recursive_functions
from lanewise.passes.transforms.specialise import Assumptions

_ALIGNMENT = 64
_LOCAL_ALIGNMENT = 16
_MAX_NAME_LENGTH = 48
# Once llvmpipe's allowance of turns is spent, every loop ends after its first.
_LOOP_TEST = [
    f"volatile __global u32* lw_cut = (volatile __global u32*)(lw_state + {State.CUT_SHORT:d});",
    "u32 lw_turns = 0;",
    "do lw_turns += lw_cut[1] + 1; while (lw_turns < 3);",
    "if (lw_turns + lw_cut[1] != 3) lw_cut[0] = 1;",
]

Variable = tuple[str, str]  # Its type and its name.


def translate(
    kernel: ir.Kernel,
    assumptions: Assumptions,
    dialect: Dialect,
    prepare: Callable[[ir.Function], ir.Function] = lambda function: function,
    aligned: bool = True,
) -> Source:
    """`prepare` fits the optimised kernel to the device, or raises if that cannot run it."""
    with compiling(kernel.function):
        scope = Scope.BLOCK if dialect.barriers_need_all else Scope.WARP
        function = prepare(keep_warps_in_step(optimise(kernel, assumptions), assumptions, scope))
        dump("optimised", function.name, lambda: ir.to_text(function))
        ir.verify(function)
        source = Program(function, assumptions, dialect, aligned).kernel()
    dump("c", function.name, lambda: source.text)
    return source


def _identifier(name: str) -> str:
    return re.sub(r"\W", "_", name, flags=re.ASCII)[:_MAX_NAME_LENGTH]


def _place(memories: list[ir.Allocation]) -> tuple[dict[ir.Allocation, int], int]:
    """The offset of each when they are laid end to end, and the whole size."""
    offsets, end = {}, 0
    for memory in memories:
        offsets[memory] = end
        end += -(-(memory.size or 0) // _ALIGNMENT) * _ALIGNMENT
    return offsets, end


class Program:
    def __init__(
        self, root: ir.Function, assumptions: Assumptions, dialect: Dialect, aligned: bool = True
    ) -> None:
        self.aligned = aligned
        self.root, self.assumptions, self.dialect = root, assumptions, dialect
        self.prelude = Prelude(dialect)
        self.functions = functions(root)
        for function in self.functions:
            annotate_ranges(function, assumptions)
        self.names = {f: f"f{n}_{_identifier(f.name)}" for n, f in enumerate(self.functions)}
        ops = [op for function in self.functions for op in operations(function.body)]
        self.used = {op.name for op in ops}
        self.may_fail = "check" in self.used
        self.is_recursive = bool(recursive_functions(root))
        self.context: dict[str, str] = {}  # Variables that all functions get, with their types.
        self.in_rounds = rounds.needs_rounds(root, assumptions, dialect)
        has_loops = any(isinstance(s, ir.Loop) for f in self.functions for s in walk(f.body))
        # A helper for an atomic may loop too.
        self.tests_loops = dialect.cuts_loops_short and (
            has_loops or self.in_rounds or "atomic" in self.used
        )
        if self.may_fail or self.tests_loops or "grid_sync" in self.used:
            self.context["lw_state"] = f"{dialect.spaces[ir.GLOBAL]}i64*"
        if "stack_has_room" in self.used:
            self.context["lw_stack"] = "u32"
        if self.in_rounds:
            self.context["lw_place"] = "const u32*"

        self.memories = list(dict.fromkeys(op.memory for op in ops if op.name == "allocate"))
        self.constants, _ = _place(self._in(ir.CONSTANT))
        static = [memory for memory in self._in(ir.SHARED) if memory.size is not None]
        self.has_dynamic_shared = len(static) < len(self._in(ir.SHARED))
        offsets, size = _place(static)
        carves = dialect.static_shared_limit is not None and size > dialect.static_shared_limit
        self.carved, self.carved_shared = (offsets, size) if carves else ({}, 0)

    def _in(self, space: ir.Type) -> list[ir.Allocation]:
        return [memory for memory in self.memories if memory.space is space]

    def address(self, memory: ir.Allocation) -> str | None:
        """None if the memory is an array of its own."""
        if memory in self.constants:
            return f"lw_constants + {self.constants[memory]}"
        if memory in self.carved or memory.size is None:
            offset = self.carved.get(memory, self.carved_shared)
            return f"({self.prelude.type(ir.SHARED)})lw_shared + {offset}"
        return None

    def _arrays(self, emitter: Emitter) -> list[str]:
        """Declares those that are arrays of their own."""
        kinds = {
            ir.SHARED: (f"{self.dialect.shared} u8", _ALIGNMENT),
            ir.LOCAL: ("u8", _LOCAL_ALIGNMENT),
        }
        lines = []
        for memory, name in emitter.arrays.items():
            if not self.address(memory):
                type, alignment = kinds[memory.space]
                size = whole_words(memory.size or 1)
                lines.append(f"{type} {name}[{size}] __attribute__((aligned({alignment})));")
        return lines

    def _callee(self, function: ir.Function) -> tuple[str, str]:
        """Its head and its body. It gives false after a failed check."""
        emitter = Emitter(self, function, "return false;")
        values, spell = emitter.values, self.prelude.type
        parameters = [f"{type} {name}" for name, type in self.context.items()]
        parameters += map(values.declaration, function.params)
        parameters += [f"{spell(value.type)}* r{n}" for n, value in enumerate(function.results)]
        emitter.body(function.body)
        for n, value in enumerate(function.results):
            emitter.line(f"*r{n} = {values.get(value)};")
        emitter.line("return true;")
        head = f"{self.dialect.function} bool {self.names[function]}({', '.join(parameters)})"
        return head, indented(self._arrays(emitter) + emitter.declarations()) + render(
            emitter.lines
        )

    def unit(self, head: str, body: str, before: str = "") -> str:
        """The whole text, given the root function's, and whatever comes just before that."""
        callees = [self._callee(function) for function in self.functions[:-1]]
        has_float64 = any(
            value.type is ir.F64
            for f in self.functions
            for value in (*used_in(f.body), *defined_in(f.body), *f.results)
        )
        return "\n".join(
            [
                self.prelude.text(has_float64 or not self.dialect.has_buffers),
                *(f"{declaration};" for declaration, _ in callees),
                *(f"{start} {{\n{text}}}\n" for start, text in callees),
                f"{before}{head} {{\n{body}}}\n",
            ]
        )

    def preamble(self, emitter: Emitter) -> list[str]:
        """What the root function starts with."""
        lines = self._arrays(emitter)
        if (self.has_dynamic_shared or self.carved) and not self.dialect.has_buffers:
            lines.append(
                f"extern __shared__ u8 lw_shared[] __attribute__((aligned({_ALIGNMENT})));"
            )
        if "lw_stack" in self.context:
            lines.append(f"u32 lw_stack = {cuda_helpers.stack_pointer(self.prelude)};")
        return lines + emitter.declarations()

    def kernel(self) -> Source:
        root, dialect, block = self.root, self.dialect, self.assumptions.block
        is_cooperative = "grid_sync" in self.used
        emitter = Emitter(self, root, "return;")
        if is_cooperative:
            emitter.give_up = f"{{ {cuda_helpers.leave_grid(self.prelude)}; return; }}"
        if self.in_rounds:
            emitter.give_up, emitter.stops, emitter.is_flat = "return 0;", 0, True
            emitter.values.kept = rounds.kept_values(root)
        elif not dialect.barriers_need_all and rounds.has_divergent_barrier(
            root, self.assumptions, strict=False
        ):
            emitter.barrier = "divergent_barrier"
        parameters = self._parameters(emitter)
        emitter.body(root.body)
        if is_cooperative:
            emitter.line(emitter.give_up)
        if self.in_rounds:
            before, body = self._rounds(emitter, parameters.values())
        else:
            before, body = "", indented(self.preamble(emitter)) + render(emitter.lines)
        if self.tests_loops:
            body += indented(_LOOP_TEST)
        entry = f"lanewise_{_identifier(root.name)}"
        start = dialect.any_block_kernel
        if block:
            threads = math.prod(block)
            shape = (threads, 1, 1) if self.in_rounds else block
            start = dialect.kernel.format(*shape, threads=threads)
        signature, setup = self._signature(parameters)
        head = f"{start} {entry}({signature})"
        constants = bytearray()
        for memory, offset in self.constants.items():
            constants += bytes(offset - len(constants)) + memory.data
        return Source(
            text=self.unit(head, indented(setup) + body, before),
            entry=entry,
            parameters=tuple(parameters),
            constants=bytes(constants),
            static_shared=sum(memory.size or 0 for memory in self._in(ir.SHARED)),
            carved_shared=self.carved_shared,
            local_bytes=sum(memory.size or 0 for memory in self._in(ir.LOCAL)),
            frame_bytes=sum(emitter.values.held_as(value).size for value in emitter.values.kept),
            in_rounds=self.in_rounds,
            is_cooperative=is_cooperative,
            is_recursive=self.is_recursive,
            prints="print" in self.used,
            alignments=alignments(root) if self.aligned else (),
        )

    def _rounds(self, emitter: Emitter, variables: Iterable[Variable]) -> tuple[str, str]:
        """The code of a thread, and the body of the kernel that runs it."""
        values, spell = emitter.values, self.prelude.type
        given = {name: type for type, name in variables}
        for memory, name in emitter.arrays.items():
            if not self.address(memory):
                given[name] = spell(memory.space)
        members = [values.declaration(value) for value in emitter.hoisted if value in values.kept]
        start = indented([*emitter.declarations(), rounds.resume(emitter.resumes)])
        thread = rounds.thread(self.dialect, members, given, start + render(emitter.lines))
        block = self.assumptions.block or [f"lw_block_{axis}" for axis in range(3)]
        loop = rounds.loop(self.dialect, block, list(given))
        return thread + "\n", indented(self._arrays(emitter) + loop)

    def _parameters(self, emitter: Emitter) -> dict[Parameter, Variable]:
        """Those that the kernel needs."""
        values, spell, used = emitter.values, self.prelude.type, used_in(self.root.body)
        declared: dict[Parameter, Variable] = {}
        for position, param in enumerate(self.root.params):
            if param in used:
                type = ir.U8 if param.type is ir.BOOL else values.held_as(param)  # As OpenCL asks.
                declared[Parameter("word", type, position)] = spell(type), values.name(param)
        if "lw_state" in self.context:
            declared[Parameter("state", ir.GLOBAL)] = self.context["lw_state"], "lw_state"
        if self.constants:
            declared[Parameter("constants", ir.GLOBAL)] = spell(ir.CONSTANT), "lw_constants"
        if self.dialect.has_buffers and (self.has_dynamic_shared or self.carved):
            widest = "__local ulong8*"  # For its alignment.
            declared[Parameter("shared", ir.SHARED)] = widest, "lw_shared"
        if self.dialect.has_buffers and "dynamic_shared_size" in self.used:
            declared[Parameter("shared size", ir.I32)] = "i32", "lw_shared_size"
        if self.in_rounds:
            declared[Parameter("tallies", ir.SHARED)] = "__local u32*", "lw_tallies"
        if self.in_rounds and not self.assumptions.block:
            declared |= {Parameter("block", ir.U32, n): ("u32", f"lw_block_{n}") for n in range(3)}
        return declared

    def _signature(self, parameters: dict[Parameter, Variable]) -> tuple[str, list[str]]:
        """The text between the kernel's parentheses, and statements that unpack it."""
        declared, setup = [], []
        for parameter, (type, name) in parameters.items():
            declared.append(f"{type} {name}")
            if parameter.role == "word" and parameter.type.is_pointer and self.dialect.has_buffers:
                declared.append(f"i64 {name}_offset")
                setup.append(f"{name} += {name}_offset;")
        return ", ".join(declared), setup


def indented(lines: list[str]) -> str:
    return "".join(f"  {line}\n" for line in lines)
