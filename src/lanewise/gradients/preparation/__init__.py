"""Brings a kernel into the form that is differentiated.

It is then one function. Each access names its array directly, and all of a block's threads reach
each barrier and each warp operation together.
"""

from __future__ import annotations

from lanewise import ir
from lanewise.errors import CompileError
from lanewise.gradients.preparation.calls import inline_calls
from lanewise.gradients.preparation.convergence import converge
from lanewise.gradients.preparation.intermediates import recompute_intermediates
from lanewise.gradients.preparation.pointers import name_arrays
from lanewise.ir.walk import operations, walk
from lanewise.passes import driver
from lanewise.passes.analysis.steps import Steps
from lanewise.passes.assumptions import Assumptions
from lanewise.passes.catalogue import Pass
from lanewise.passes.lock_step import Scope, keep_warps_in_step
from lanewise.passes.pipeline import optimise
from lanewise.passes.transforms.fuse import fuse_multiply_add
from lanewise.passes.transforms.hoist import optimise_loops


def prepare(kernel: ir.Kernel, assumptions: Assumptions) -> tuple[ir.Function, CompileError | None]:
    """With an error, the kernel can be analysed and recorded, but has no adjoint."""
    # Products fuse first, as in the launch itself, so that a replay rounds and branches alike.
    function = driver.run(Pass.FUSE, ir.rewrite_all, kernel.function, fuse_multiply_add)
    function = optimise(kernel._replace(function=inline_calls(function)), assumptions)
    function = keep_warps_in_step(name_arrays(function), assumptions, Scope.BLOCK)
    function = recompute_intermediates(function)
    if any(_repeats_a_load(s) for s in walk(function.body) if isinstance(s, ir.Loop)):
        function = optimise_loops(function, None)
    try:
        return converge(function), None
    except CompileError as error:
        return function, error


def _repeats_a_load(loop: ir.Loop) -> bool:
    """Of a float from an argument. Outside the loop, its gradient is added only once."""
    steps, loads = Steps(loop), (op for op in operations(loop.body) if op.name == "load")
    floats = (op for op in loads if op.args[0].type is ir.GLOBAL and op.results[0].type.is_float)
    return any(steps.is_invariant(op.args[1]) for op in floats)
