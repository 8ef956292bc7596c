"""Unrolls a loop in which each lane walks along a row of its own.

The loads of several iterations then form a group: each lane loads one chunk, and not each element.
"""

from __future__ import annotations

from lanewise import ir
from lanewise.backends.cpu.planning.accesses import plan_accesses
from lanewise.backends.cpu.planning.fast_copies.copier import FoldingCopier
from lanewise.backends.cpu.planning.memory.addresses import Polynomials
from lanewise.backends.cpu.planning.memory.patterns import CHUNK_BYTES
from lanewise.backends.cpu.planning.plan import Plan
from lanewise.ir.ops import OPS, Effect
from lanewise.ir.walk import defined_in, operations, size, walk
from lanewise.passes import driver
from lanewise.passes.analysis.aliasing import may_overlap
from lanewise.passes.analysis.loops import is_innermost, step_of
from lanewise.passes.catalogue import Pass

_MAX_COPIES = 4
_MAX_LOOP_SIZE, _MAX_COPIED_SIZE = 40, 400  # In statements: of one loop, and of all copies.


def unroll_row_walks(kernel: ir.Function, plan: Plan) -> ir.Function:
    loops = [s for s in walk(kernel.body) if isinstance(s, ir.Loop) and _is_simple(s)]
    if not loops or plan.width == 1 or not driver.allows(Pass.GROUPING):
        return kernel
    forms, room = plan.lane_forms(kernel), _MAX_COPIED_SIZE
    accesses, offsets = plan_accesses(kernel, plan, forms), Polynomials(forms.certain, True)
    copies: dict[ir.Loop, int] = {}
    for loop in loops:
        stores = [op for op in operations(loop.body) if op.name == "store"]
        advances = [
            _advance(loop, offsets, op.args[1])
            for op in operations(loop.body)
            if op.name == "load" and accesses[op].may_be_grouped and accesses[op].is_sparse
            if accesses[op].offsets
            if not any(may_overlap(op.args[0], store.args[0]) for store in stores)
        ]
        count = max((min(CHUNK_BYTES // abs(n), _MAX_COPIES) for n in advances if n), default=0)
        if count > 1 and count * size(loop.body) <= room:
            copies[loop], room = count, room - count * size(loop.body)
    return _Unroller(copies).run(kernel) if copies else kernel


def _is_simple(loop: ir.Loop) -> bool:
    if not is_innermost(loop) or size(loop.body) > _MAX_LOOP_SIZE:
        return False
    names = {op.name for op in operations(loop.body)}
    return "load" in names and all(OPS[name].effect < Effect.WRITE for name in names - {"store"})


def _advance(loop: ir.Loop, offsets: Polynomials, offset: ir.Value) -> int:
    """What each iteration adds to the offset, or 0 if that is not a constant."""
    inner, total = defined_in([loop]), 0
    for product, factor in offsets.of(offset).terms:
        if inner.isdisjoint(product):
            continue
        step = (
            step_of(loop, product[0]) if len(product) == 1 and product[0] in loop.params else None
        )
        if not isinstance(step, ir.Const):
            return 0
        total += factor * step.value
    return total


class _Unroller(FoldingCopier):
    def __init__(self, copies: dict[ir.Loop, int]) -> None:
        super().__init__()
        self.copies = copies

    def loop(self, loop: ir.Loop) -> None:
        if loop not in self.copies:
            super().loop(loop)
            return
        driver.count(Pass.ROW_WALKS)
        copy = ir.Loop(self.mapped(loop.args), loop.loc)
        self.bind(loop.params, copy.params)
        with self.b.inside(copy):
            for _ in range(self.copies[loop]):
                if not self.b.ended:
                    self.body(loop.body)
                    self.values |= zip(loop.params, self.mapped(loop.nexts), strict=True)
            if not self.b.ended:
                copy.nexts = tuple(self.mapped(loop.params))
