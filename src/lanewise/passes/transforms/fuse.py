"""Fuses a multiply into the add that alone uses it.

It runs first, on the front end's output, so results depend on no later decision.
"""

from __future__ import annotations

from collections import Counter

from lanewise import ir
from lanewise.ir.walk import operands, walk
from lanewise.passes import driver
from lanewise.passes.catalogue import Pass


def fuse_multiply_add(function: ir.Function) -> ir.Function:
    return (_Fuser(function) if function.may_fuse else ir.Rewriter()).run(function)


class _Fuser(ir.Rewriter):
    def __init__(self, function: ir.Function) -> None:
        super().__init__()
        self.uses = Counter(value for s in walk(function.body) for value in operands(s))

    def op(self, op: ir.Op) -> None:
        if op.name in ("add", "sub") and op.results[0].type.is_float:
            for side in (0, 1):
                product = ir.made_by(op.args[side], "mul")
                if product and self.uses[op.args[side]] == 1:
                    terms = self.mapped([*product.args, op.args[1 - side]])
                    if op.name == "sub":
                        negated = 0 if side else 2
                        terms[negated] = self.b.op("neg", terms[negated])
                    self.values[op.results[0]] = self.b.op("fma", *terms)
                    driver.count(Pass.FUSE)
                    return
        super().op(op)
