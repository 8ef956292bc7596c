"""A whole translation unit: a kernel or a function to link with, and those that it calls."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from lanewise import ir
from lanewise.backends.c_family import rounds
from lanewise.backends.c_family.cuda import helpers as cuda_helpers
from lanewise.backends.c_family.cuda import tiles
from lanewise.backends.c_family.dialects import Dialect, cuda_for
from lanewise.backends.c_family.emitter import Emitter
from lanewise.backends.c_family.memory import alignments
from lanewise.backends.c_family.program import Program, identifier
from lanewise.backends.c_family.source import Parameter, Source, State, whole_words
from lanewise.backends.c_family.values import Values
from lanewise.backends.device import dump
from lanewise.errors import CompileError
from lanewise.ir.walk import defined_in, operations, used_in
from lanewise.passes import driver
from lanewise.passes.analysis.ranges import annotate_ranges
from lanewise.passes.assumptions import Assumptions
from lanewise.passes.catalogue import Pass
from lanewise.passes.guard import compiling
from lanewise.passes.lock_step import Scope, keep_warps_in_step
from lanewise.passes.pipeline import optimise
from lanewise.passes.transforms.inline import recursive_functions
from lanewise.passes.transforms.loop_checks import check_before_loops

_LOCAL_ALIGNMENT = 16
# Once llvmpipe's allowance of iterations is spent, every loop ends after its first.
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
        if not dialect.has_buffers:
            function = ir.rewrite_all(function, partial(_with_plain_loops, assumptions))
        dump("optimised", function.name, lambda: ir.to_text(function))
        ir.verify(function)
        source = _kernel(Program(function, assumptions, dialect, aligned))
    dump("c", function.name, lambda: source.text)
    return source


def _with_plain_loops(assumptions: Assumptions, function: ir.Function) -> ir.Function:
    annotate_ranges(function, assumptions)
    return driver.run(Pass.LOOP_CHECKS, check_before_loops, function, None)


def translate_to_link(unit: ir.Kernel, name: str, returns_by_pointer: bool) -> str:
    """A CUDA function. By pointer, its results come first, and it returns a status of 0."""
    root = optimise(unit, Assumptions())
    program = Program(root, Assumptions(), cuda_for(unit))
    if program.context or program.constants or program.carved:
        raise CompileError(
            f"`{root.name}` cannot be compiled apart from a kernel, because it recurses, "
            "raises, reads a global array, has a grid barrier or has over 47 KiB of shared memory"
        )
    if len(root.results) > 1 and not returns_by_pointer:
        raise CompileError(f"`{root.name}` must return one number or nothing, for the C ABI")
    emitter = Emitter(program, root, "")
    emitter.code.body(root.body)
    parameters = [emitter.values.declaration(param) for param in root.params]
    if returns_by_pointer:
        type, parameters = "i32", (_outputs(program, root) or ["void* nothing"]) + parameters
        emitter.code.line(" ".join([*_stores_of_results(emitter.values, root), "return 0;"]))
    else:
        type = program.prelude.type(root.results[0].type) if root.results else "void"
        emitter.code.line(f"return {''.join(map(emitter.values.get, root.results))};")
    head = f'extern "C" __device__ {type} {name}({", ".join(parameters)})'
    return _unit(program, head, _root_body(emitter))


def _kernel(program: Program) -> Source:
    root, dialect, block = program.root, program.dialect, program.assumptions.block
    is_cooperative = "grid_sync" in program.used
    give_up = "return 0;" if program.in_rounds else "return;"
    if is_cooperative:
        give_up = f"{{ {cuda_helpers.leave_grid(program.prelude)}; return; }}"
    diverges = not dialect.barriers_need_all and rounds.has_divergent_barrier(
        root, program.assumptions, strict=False
    )
    emitter = Emitter(program, root, give_up, "divergent_barrier" if diverges else "barrier")
    parameters = _parameters(program, emitter.values)
    emitter.code.body(root.body)
    if is_cooperative:
        emitter.code.line(give_up)
    if program.in_rounds:
        before, body = _in_rounds(emitter, parameters.values())
    else:
        before, body = "", _root_body(emitter)
    if program.tests_loops:
        body += _indented(_LOOP_TEST)
    entry = f"lanewise_{identifier(root.name)}"
    start = dialect.any_block_kernel
    if block:
        threads = math.prod(block)
        shape = (threads, 1, 1) if program.in_rounds else block
        start = dialect.kernel.format(*shape, threads=threads)
    signature, setup = _signature(dialect, parameters)
    constants = bytearray()
    for memory, offset in program.constants.items():
        constants += bytes(offset - len(constants)) + memory.data
    return Source(
        text=_unit(program, f"{before}{start} {entry}({signature})", _indented(setup) + body),
        entry=entry,
        parameters=tuple(parameters),
        constants=bytes(constants),
        static_shared=program.bytes_in(ir.SHARED),
        carved_shared=program.carved_shared,
        local_bytes=program.bytes_in(ir.LOCAL),
        frame_bytes=sum(emitter.values.held_as(value).size for value in emitter.values.kept),
        in_rounds=program.in_rounds,
        is_cooperative=is_cooperative,
        is_recursive=bool(recursive_functions(root)),
        prints="print" in program.used,
        alignments=alignments(root) if program.aligned else (),
    )


def _parameters(program: Program, values: Values) -> dict[Parameter, Variable]:
    """Those that the kernel needs."""
    spell, used = program.prelude.type, used_in(program.root.body)
    declared: dict[Parameter, Variable] = {}
    for position, param in enumerate(program.root.params):
        if param in used:
            type = ir.U8 if param.type is ir.BOOL else values.held_as(param)  # As OpenCL asks.
            declared[Parameter("word", type, position)] = spell(type), values.name(param)
    for op in (op for op in operations(program.root.body) if op.name in tiles.COPIES):
        word, swizzles = tiles.map_of(op, program.swizzled)
        role: Any = "swizzled map" if swizzles else "map"
        parameter = Parameter(role, word.type, program.root.params.index(word))
        declared[parameter] = tiles.MAP_TYPE, tiles.map_name(values, word, swizzles)
    if "lw_state" in program.context:
        declared[Parameter("state", ir.GLOBAL)] = program.context["lw_state"], "lw_state"
    if program.constants:
        declared[Parameter("constants", ir.GLOBAL)] = spell(ir.CONSTANT), "lw_constants"
    if program.dialect.has_buffers and program.uses_dynamic_shared:
        widest = "__local ulong8*"  # For its alignment.
        declared[Parameter("shared", ir.SHARED)] = widest, "lw_shared"
    if program.dialect.has_buffers and "dynamic_shared_size" in program.used:
        declared[Parameter("shared size", ir.I32)] = "i32", "lw_shared_size"
    if program.in_rounds:
        declared[Parameter("tallies", ir.SHARED)] = "__local u32*", "lw_tallies"
    if program.in_rounds and not program.assumptions.block:
        declared |= {Parameter("block", ir.U32, n): ("u32", f"lw_block_{n}") for n in range(3)}
    return declared


def _signature(dialect: Dialect, parameters: dict[Parameter, Variable]) -> tuple[str, list[str]]:
    """The text between the kernel's parentheses, and statements that unpack it."""
    declared, setup = [], []
    for parameter, (type, name) in parameters.items():
        declared.append(f"{type} {name}")
        if parameter.role == "word" and parameter.type.is_pointer and dialect.has_buffers:
            declared.append(f"i64 {name}_offset")
            setup.append(f"{name} += {name}_offset;")
    return ", ".join(declared), setup


def _in_rounds(emitter: Emitter, variables: Iterable[Variable]) -> tuple[str, str]:
    """The code of a thread, and the body of the kernel that runs it."""
    program, code = emitter.program, emitter.code
    assert isinstance(code, rounds.Resumable)
    given = {name: type for type, name in variables}
    given |= {name: program.prelude.type(memory.space) for memory, name in _own_arrays(emitter)}
    thread = rounds.thread(program.dialect, code.frame(), given, _body(emitter, []))
    block = program.assumptions.block or [f"lw_block_{axis}" for axis in range(3)]
    loop = rounds.loop(program.dialect, block, list(given))
    return thread + "\n", _indented(_array_declarations(emitter) + loop)


def _root_body(emitter: Emitter) -> str:
    program, lines = emitter.program, _array_declarations(emitter)
    if program.uses_dynamic_shared and not program.dialect.has_buffers:
        alignment = program.shared_alignment
        lines.append(f"extern __shared__ u8 lw_shared[] __attribute__((aligned({alignment})));")
    if program.copies_tiles:
        lines += tiles.PROLOGUE
    if "lw_stack" in program.context:
        lines.append(f"u32 lw_stack = {cuda_helpers.stack_pointer(program.prelude)};")
    return _body(emitter, lines)


def _callee(program: Program, function: ir.Function) -> tuple[str, str]:
    """Its head and its body. It gives false after a failed check."""
    emitter = Emitter(program, function, "return false;")
    inputs = map(emitter.values.declaration, function.params)
    parameters = [*program.context_parameters, *inputs, *_outputs(program, function)]
    emitter.code.body(function.body)
    for statement in (*_stores_of_results(emitter.values, function), "return true;"):
        emitter.code.line(statement)
    head = f"{program.dialect.function} bool {program.names[function]}({', '.join(parameters)})"
    return head, _body(emitter, _array_declarations(emitter))


def _outputs(program: Program, function: ir.Function) -> list[str]:
    """The parameters through which it gives its results."""
    return [f"{program.prelude.type(v.type)}* r{n}" for n, v in enumerate(function.results)]


def _stores_of_results(values: Values, function: ir.Function) -> list[str]:
    return [f"*r{n} = {values.get(value)};" for n, value in enumerate(function.results)]


def _own_arrays(emitter: Emitter) -> list[tuple[ir.Allocation, str]]:
    """Those that are not part of a larger memory, with their names."""
    return [(m, name) for m, name in emitter.arrays.items() if not emitter.program.address(m)]


def _array_declarations(emitter: Emitter) -> list[str]:
    lines = []
    for memory, name in _own_arrays(emitter):
        is_shared = memory.space is ir.SHARED
        type = f"{emitter.dialect.shared} u8" if is_shared else "u8"
        alignment = emitter.program.shared_alignment if is_shared else _LOCAL_ALIGNMENT
        size = whole_words(memory.size or 1)
        lines.append(f"{type} {name}[{size}] __attribute__((aligned({alignment})));")
    return lines


def _body(emitter: Emitter, preamble: list[str]) -> str:
    return _indented(preamble + emitter.code.declarations()) + emitter.code.text()


def _unit(program: Program, head: str, body: str) -> str:
    """The whole text, given the root function's."""
    callees = [_callee(program, function) for function in program.functions[:-1]]
    has_float64 = any(
        value.type is ir.F64
        for f in program.functions
        for value in (*used_in(f.body), *defined_in(f.body), *f.results)
    )
    prelude = program.prelude.text(has_float64 or not program.dialect.has_buffers)
    declarations = [f"{declaration};" for declaration, _ in callees]
    definitions = [f"{start} {{\n{text}}}\n" for start, text in (*callees, (head, body))]
    return "\n".join([prelude, *declarations, *definitions])


def _indented(lines: list[str]) -> str:
    return "".join(f"  {line}\n" for line in lines)
