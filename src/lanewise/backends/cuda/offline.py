"""PTX and cubins, with or without a GPU."""

from __future__ import annotations

from typing import Literal

from lanewise import ir
from lanewise.backends.c_family.control import render
from lanewise.backends.c_family.dialects import CUDA
from lanewise.backends.c_family.emitter import Emitter
from lanewise.backends.c_family.program import Program, indented, translate
from lanewise.backends.cuda import nvrtc
from lanewise.errors import CompileError
from lanewise.passes.pipeline import optimise
from lanewise.passes.transforms.specialise import Assumptions

_PLACEHOLDER = "lanewise_linked_function"


def kernel_code(
    kernel: ir.Kernel,
    assumptions: Assumptions,
    architecture: int,
    output: Literal["CUBIN", "PTX"],
    lineinfo: bool = False,
) -> bytes:
    flags = nvrtc.options(architecture, kernel.fastmath, lineinfo)
    return nvrtc.build(translate(kernel, assumptions, CUDA).text, flags, output)


def function_ptx(
    function: ir.Function,
    name: str,
    returns_by_pointer: bool,
    architecture: int,
    fastmath: bool,
    lineinfo: bool,
) -> bytes:
    """A function to link with. By pointer, its results come first, and it returns a status of 0."""
    root = optimise(ir.Kernel(function, (), fastmath), Assumptions())
    program = Program(root, Assumptions(), CUDA)
    if program.context or program.constants or program.carved:
        raise CompileError(
            f"`{function.name}` cannot be compiled apart from a kernel, because it recurses, "
            "raises, reads a global array, has a grid barrier or has over 47 KiB of shared memory"
        )
    if len(root.results) > 1 and not returns_by_pointer:
        raise CompileError(f"`{function.name}` must return one number or nothing, for the C ABI")
    emitter = Emitter(program, root, "")
    values, spell = emitter.values, program.prelude.type
    emitter.body(root.body)
    parameters = [values.declaration(param) for param in root.params]
    results = [values.get(value) for value in root.results]
    if returns_by_pointer:
        pointers = [f"{spell(value.type)}* r{n}" for n, value in enumerate(root.results)]
        type, parameters = "i32", (pointers or ["void* nothing"]) + parameters
        emitter.line(
            "".join(f"*r{n} = {result}; " for n, result in enumerate(results)) + "return 0;"
        )
    else:
        type = spell(root.results[0].type) if results else "void"
        emitter.line(f"return {''.join(results)};")
    # The C compiler never sees the user's name, which could be a keyword or one of its own.
    head = f'extern "C" __device__ {type} {_PLACEHOLDER}({", ".join(parameters)})'
    text = program.unit(head, indented(program.preamble(emitter)) + render(emitter.lines))
    flags = [*nvrtc.options(architecture, fastmath, lineinfo), "--relocatable-device-code=true"]
    return nvrtc.build(text, flags, "PTX").replace(_PLACEHOLDER.encode(), name.encode())
