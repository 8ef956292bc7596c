"""A whole translation unit: the kernel, the functions that it calls, and its memory."""

from __future__ import annotations

import re
from collections.abc import Callable

from lanewise import ir
from lanewise.backends.c_family import cuda_helpers, rounds
from lanewise.backends.c_family.control import render
from lanewise.backends.c_family.dialects import Dialect
from lanewise.backends.c_family.emitter import Emitter
from lanewise.backends.c_family.memory import alignments
from lanewise.backends.c_family.prelude import Prelude
from lanewise.backends.c_family.source import Parameter, Source
from lanewise.backends.device import dump
from lanewise.ir.walk import defined_in, functions, operations, used_in
from lanewise.passes.inline import recursive_functions
from lanewise.passes.pipeline import optimise
from lanewise.passes.ranges import annotate_ranges
from lanewise.passes.specialise import Assumptions

_ALIGNMENT = 64
_LOCAL_ALIGNMENT = 16
_MAX_NAME_LENGTH = 48


def translate(
    kernel: ir.Kernel,
    assumptions: Assumptions,
    dialect: Dialect,
    vet: Callable[[ir.Function], None] = lambda function: None,
    aligned: bool = True,
) -> Source:
    """`vet` sees the optimised kernel, and raises if the device cannot run it."""
    function = optimise(kernel, assumptions)
    dump("optimised", function.name, lambda: ir.to_text(function))
    ir.verify(function)
    vet(function)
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
        if self.may_fail or "grid_sync" in self.used:
            self.context["lw_state"] = f"{dialect.spaces[ir.GLOBAL]}i64*"
        if "stack_has_room" in self.used:
            self.context["lw_stack"] = "u32"

        self.memories = list(dict.fromkeys(op.attr for op in ops if op.name == "allocate"))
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
                size = memory.size or 1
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
        return head, indented(self._arrays(emitter)) + render(emitter.lines)

    def unit(self, head: str, body: str) -> str:
        """The whole text, given the root function's."""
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
                *(f"{start} {{\n{text}}}\n" for start, text in (*callees, (head, body))),
            ]
        )

    def preamble(self, emitter: Emitter) -> list[str]:
        """What the root function starts with."""
        lines = self._arrays(emitter) + (emitter.hoisted or [])
        if (self.has_dynamic_shared or self.carved) and not self.dialect.has_buffers:
            lines.append(
                f"extern __shared__ u8 lw_shared[] __attribute__((aligned({_ALIGNMENT})));"
            )
        if "lw_stack" in self.context:
            lines.append(f"u32 lw_stack = {cuda_helpers.stack_pointer(self.prelude)};")
        return lines

    def kernel(self) -> Source:
        root, dialect, block = self.root, self.dialect, self.assumptions.block
        is_cooperative = "grid_sync" in self.used
        emitter = Emitter(self, root, "return;")
        if is_cooperative:
            emitter.give_up = f"{{ {cuda_helpers.leave_grid(self.prelude)}; return; }}"
        if not dialect.barriers_need_all:
            if rounds.has_divergent_barrier(root, self.assumptions, strict=False):
                emitter.barrier = "divergent_barrier"
        elif rounds.needs_rounds(root, self.assumptions):
            emitter.give_up, emitter.stops, emitter.hoisted = "goto lw_meet;", 0, []
        parameters, setup = self._parameters(emitter)
        emitter.body(root.body)
        if is_cooperative:
            emitter.line(emitter.give_up)
        body = render(emitter.lines)
        if emitter.stops is not None:
            body = rounds.around(body, emitter.resumes, dialect)
        entry = f"lanewise_{_identifier(root.name)}"
        start = dialect.any_block_kernel
        if block:
            start = dialect.kernel.format(*block, threads=block[0] * block[1] * block[2])
        head = f"{start} {entry}({', '.join(parameters.values())})"
        constants = bytearray()
        for memory, offset in self.constants.items():
            constants += bytes(offset - len(constants)) + memory.data
        return Source(
            text=self.unit(head, indented(setup + self.preamble(emitter)) + body),
            entry=entry,
            parameters=tuple(parameters),
            constants=bytes(constants),
            static_shared=sum(memory.size or 0 for memory in self._in(ir.SHARED)),
            carved_shared=self.carved_shared,
            local_bytes=sum(memory.size or 0 for memory in self._in(ir.LOCAL)),
            is_cooperative=is_cooperative,
            is_recursive=self.is_recursive,
            prints="print" in self.used,
            alignments=alignments(root) if self.aligned else (),
        )

    def _parameters(self, emitter: Emitter) -> tuple[dict[Parameter, str], list[str]]:
        """The declaration of each one that the kernel needs, and statements that unpack them."""
        values, dialect, used = emitter.values, self.dialect, used_in(self.root.body)
        declared: dict[Parameter, str] = {}
        setup = []
        for position, param in enumerate(self.root.params):
            if param not in used:
                continue
            name, type, text = values.name(param), values.held_as(param), values.declaration(param)
            if type is ir.BOOL:  # OpenCL has no such parameters.
                type, text = ir.U8, f"u8 {name}"
            elif type.is_pointer and dialect.has_buffers:
                text += f", i64 {name}_offset"
                setup.append(f"{name} += {name}_offset;")
            declared[Parameter("word", type, position)] = text
        if "lw_state" in self.context:
            declared[Parameter("state", ir.GLOBAL)] = f"{self.context['lw_state']} lw_state"
        if self.constants:
            pointer = self.prelude.type(ir.CONSTANT)
            declared[Parameter("constants", ir.GLOBAL)] = f"{pointer} lw_constants"
        if dialect.has_buffers and self.has_dynamic_shared:
            declared[Parameter("shared", ir.SHARED)] = "__local ulong8* lw_shared"  # For alignment.
        if dialect.has_buffers and "dynamic_shared_size" in self.used:
            declared[Parameter("shared size", ir.I32)] = "i32 lw_shared_size"
        return declared, setup


def indented(lines: list[str]) -> str:
    return "".join(f"  {line}\n" for line in lines)
