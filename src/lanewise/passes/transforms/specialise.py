"""Makes the block's shape a constant."""

from __future__ import annotations

from lanewise import ir
from lanewise.passes import driver
from lanewise.passes.catalogue import Pass


def specialise_block(function: ir.Function, block: tuple[int, ...]) -> ir.Function:
    class Specialiser(ir.Rewriter):
        def op(self, op: ir.Op) -> None:
            if op.name == "block_dim":
                self.values[op.results[0]] = ir.const(ir.I64, block[op.axis])
                driver.count(Pass.SPECIALISE)
            elif op.name == "thread_idx" and block[op.axis] == 1:
                self.values[op.results[0]] = ir.const(ir.I64, 0)
            else:
                super().op(op)

    return Specialiser().run(function)
