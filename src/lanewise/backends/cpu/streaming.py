"""Finds the stores that may bypass the cache, which spares reading lines only to overwrite them."""

from __future__ import annotations

from collections import Counter

from lanewise import ir
from lanewise.ir.walk import contains, operations

MIN_BYTES = 48 * 2**20  # A smaller array may still be in the cache when the next kernel wants it.


def streamed_stores(kernel: ir.Function) -> dict[ir.Op, tuple[ir.Value, ir.Value]]:
    """Each store that is its array's only use, with the extent and stride of the first axis.

    Such stores are weakly ordered, so there are none if threads might hand data to each other.
    """
    ops = list(operations(kernel.body))
    if contains(kernel.body, {"fence", "atomic", "call", "extern"}):
        return {}
    uses = Counter(arg for op in ops for arg in op.args)
    params, found = kernel.params, {}
    for op in ops:
        if op.name == "store" and op.args[0] in params and uses[op.args[0]] == 1:
            after = params[params.index(op.args[0]) + 1 :]
            rank = next((n for n, param in enumerate(after) if param.name != "extent"), 0)
            if rank:
                found[op] = after[0], after[rank]
    return found
