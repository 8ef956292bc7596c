"""The passes that every back end runs, in order."""

from __future__ import annotations

from lanewise import ir
from lanewise.ir.walk import all_operations
from lanewise.passes import driver
from lanewise.passes.analysis.aliasing import SeparateArray
from lanewise.passes.analysis.provenance import Provenance
from lanewise.passes.assumptions import Assumptions
from lanewise.passes.catalogue import Pass
from lanewise.passes.transforms.arguments import propagate_arguments
from lanewise.passes.transforms.fold_ranges import fold_ranges, specialise_block
from lanewise.passes.transforms.fuse import fuse_multiply_add
from lanewise.passes.transforms.inline import inline
from lanewise.passes.transforms.local_arrays import promote_local_arrays
from lanewise.passes.transforms.polling import yield_while_polling
from lanewise.passes.transforms.simplify import run_and_tidy, tidy
from lanewise.passes.transforms.unroll import unroll

_UNROLLED_LEVELS = 3


def optimise(kernel: ir.Kernel, assumptions: Assumptions) -> ir.Function:
    """The kernel's function, inlined and simplified. Its parameters carry their ranges."""
    function = driver.run(Pass.FUSE, ir.rewrite_all, kernel.function, fuse_multiply_add)
    function = driver.run(Pass.INLINE, inline, _with_own_parameters(function, assumptions))
    # The block's shape comes after this round, which recognises hand-written global indices.
    shapeless = assumptions._replace(block=None)
    function = _fold(function, shapeless)
    if block := assumptions.block:
        function = run_and_tidy(Pass.SPECIALISE, specialise_block, function, block)
    # This comes before a wait of a few iterations is unrolled.
    function = driver.run(Pass.POLLING, yield_while_polling, function)
    function = driver.run(Pass.ARGUMENTS, propagate_arguments, function, assumptions)
    return ir.rewrite_all(function, lambda f: _fold_loops(f, assumptions))


def _with_own_parameters(function: ir.Function, assumptions: Assumptions) -> ir.Function:
    params, written = ir.Parameters(), None
    if assumptions.separate_arrays and driver.allows(Pass.SEPARATE_ARRAYS):
        written = _written_arrays(function)
    for position, given in enumerate(function.params):
        if written is not None and ir.role_of(given) is ir.Role.POINTER:
            params.append(SeparateArray(given.type, position in written))
            continue
        param = params.declare(given.type, ir.role_of(given))
        if param.type.is_integer:
            param.range = assumptions.parameter_range(param.type, param.role)
    rewriter = ir.Rewriter()
    rewriter.bind(function.params, params)
    copy = rewriter.run(function)
    copy.params = tuple(params)
    return copy


def _written_arrays(kernel: ir.Function) -> frozenset[int] | None:
    """The positions of their pointers. None if the kernel has addresses from elsewhere."""
    if any(map(_makes_up_a_pointer, all_operations(kernel))):
        return None
    driver.count(Pass.SEPARATE_ARRAYS)
    return Provenance(kernel).written_parameters()


def _makes_up_a_pointer(op: ir.Op) -> bool:
    if op.name in ("allocate", "call", "select") or not op.results:
        return False
    return op.results[0].type.is_pointer and not (op.name == "cast" and op.args[0].type.is_pointer)


def _fold(function: ir.Function, assumptions: Assumptions) -> ir.Function:
    return run_and_tidy(Pass.RANGES, fold_ranges, function, assumptions)


def _fold_loops(function: ir.Function, assumptions: Assumptions) -> ir.Function:
    function = rolled = _fold(function, assumptions)
    for _ in range(_UNROLLED_LEVELS):
        if (unrolled := driver.run(Pass.UNROLL, unroll, function)) is function:
            break
        function = tidy(unrolled)
    function = run_and_tidy(Pass.LOCAL_ARRAYS, promote_local_arrays, function, assumptions)
    return function if function is rolled else _fold(function, assumptions)
