"""PTX and cubins, with or without a GPU."""

from __future__ import annotations

from typing import Literal

from lanewise import ir
from lanewise.backends.c_family.dialects import cuda_for
from lanewise.backends.c_family.translation import translate, translate_to_link
from lanewise.backends.cuda import nvrtc
from lanewise.passes.assumptions import Assumptions

_PLACEHOLDER = "lanewise_linked_function"


def kernel_code(
    kernel: ir.Kernel,
    assumptions: Assumptions,
    architecture: int,
    output: Literal["CUBIN", "PTX"],
    lineinfo: bool = False,
) -> bytes:
    flags = nvrtc.options(architecture, kernel.fastmath, lineinfo)
    return nvrtc.build(translate(kernel, assumptions, cuda_for(kernel)).text, flags, output)


def function_ptx(
    function: ir.Function,
    name: str,
    returns_by_pointer: bool,
    architecture: int,
    fastmath: bool,
    lineinfo: bool,
) -> bytes:
    """A function to link with."""
    # The C compiler never sees the user's name, which could be a keyword or one of its own.
    text = translate_to_link(ir.Kernel(function, (), fastmath), _PLACEHOLDER, returns_by_pointer)
    flags = [*nvrtc.options(architecture, fastmath, lineinfo), "--relocatable-device-code=true"]
    return nvrtc.build(text, flags, "PTX").replace(_PLACEHOLDER.encode(), name.encode())
