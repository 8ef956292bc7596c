"""Lays a block out as one row if its warps would straddle rows, so that a gang can be a warp."""

from __future__ import annotations

import math

from lanewise import ir
from lanewise.ir.ops import WARP_OPS
from lanewise.ir.walk import contains
from lanewise.limits import WARP_SIZE
from lanewise.passes.analysis.ranges import annotate_ranges
from lanewise.passes.analysis.thread_values import ThreadValues
from lanewise.passes.assumptions import Assumptions
from lanewise.passes.transforms.simplify import tidy


def flat_assumptions(kernel: ir.Function, assumptions: Assumptions) -> Assumptions | None:
    """None if the kernel does as well with its block as it is."""
    block = assumptions.block
    if not block or block[0] % WARP_SIZE == 0 or block[1:] == (1, 1):
        return None
    if not contains(kernel.body, WARP_OPS) or contains(kernel.body, {"block_dim"}):
        return None
    return assumptions._replace(block=(math.prod(block), 1, 1), launched_block=block)


def flatten_block(kernel: ir.Function, flat: Assumptions) -> ir.Function:
    """The copy has its ranges."""
    assert flat.launched_block
    flattened = tidy(_Flattener(kernel, flat.launched_block).run(kernel))
    annotate_ranges(flattened, flat)
    return flattened


class _Flattener(ir.Rewriter):
    def __init__(self, kernel: ir.Function, block: tuple[int, ...]) -> None:
        super().__init__()
        self.shape, self.known = block, ThreadValues(kernel, block)

    def op(self, op: ir.Op) -> None:
        b, shape = self.b, self.shape
        if op.name in ("thread_idx", "global_idx"):
            rows = b.op("floordiv", b.coordinate("thread_idx", 0), math.prod(shape[: op.axis]))
            place = b.op("mod", rows, shape[op.axis])
            if op.name == "global_idx":
                first = b.op("mul", b.coordinate("block_idx", op.axis), shape[op.axis])
                place = b.op("add", first, place)
            self.values[op.results[0]] = place
        elif op.name == "add" and self.is_rank(op.results[0]):
            self.values[op.results[0]] = b.cast(b.coordinate("thread_idx", 0), op.results[0].type)
        else:
            super().op(op)

    def is_rank(self, value: ir.Value) -> bool:
        """Whether the kernel itself puts a row and a column together again."""
        known, row = self.known, self.known.row(value)
        return row is not None and bool((row == known.rank)[known.exists].all())
