"""The passes that every back end runs, in order."""

from __future__ import annotations

from lanewise import ir
from lanewise.passes.analysis.ranges import use_ranges
from lanewise.passes.assumptions import Assumptions
from lanewise.passes.transforms.dead_code import remove_dead_code
from lanewise.passes.transforms.fuse import fuse_multiply_add
from lanewise.passes.transforms.inline import inline
from lanewise.passes.transforms.polling import yield_while_polling
from lanewise.passes.transforms.simplify import simplify
from lanewise.passes.transforms.specialise import specialise_block
from lanewise.passes.transforms.unroll import unroll

_UNROLLED_LEVELS = 3


def tidy(function: ir.Function) -> ir.Function:
    return remove_dead_code(simplify(function))


def optimise(kernel: ir.Kernel, assumptions: Assumptions) -> ir.Function:
    """The kernel's function, inlined and simplified. Its parameters carry their ranges."""
    function = ir.rewrite_all(kernel.function, fuse_multiply_add)
    function = _with_own_parameters(function, assumptions)
    function = inline(function)
    # The block's shape comes after this round, which recognises hand-written global indices.
    shapeless = assumptions._replace(block=None)
    function = ir.rewrite_all(function, lambda f: tidy(use_ranges(simplify(f), shapeless)))
    if assumptions.block:
        function = specialise_block(function, assumptions.block)
    function = yield_while_polling(function)  # Before a wait of a few turns is unrolled.
    return ir.rewrite_all(function, lambda f: _fold_loops(f, assumptions))


def _with_own_parameters(function: ir.Function, assumptions: Assumptions) -> ir.Function:
    params = ir.Parameters()
    for given in function.params:
        param = params.declare(given.type, ir.role_of(given))
        if param.type.is_integer:
            param.range = assumptions.parameter_range(param.type, param.role)
    rewriter = ir.Rewriter()
    rewriter.bind(function.params, params)
    copy = rewriter.run(function)
    copy.params = tuple(params)
    return copy


def _fold_loops(function: ir.Function, assumptions: Assumptions) -> ir.Function:
    function = tidy(use_ranges(function, assumptions))
    changed = False
    for _ in range(_UNROLLED_LEVELS):
        if not (unrolled := unroll(function)):
            break
        function, changed = tidy(unrolled), True
    return tidy(use_ranges(function, assumptions)) if changed else function
