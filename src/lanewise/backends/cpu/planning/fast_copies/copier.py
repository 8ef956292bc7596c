"""Copies statements in which some values have become simpler."""

from __future__ import annotations

from lanewise import ir
from lanewise.ir.ops import PURE


class FoldingCopier(ir.Rewriter):
    """Folds what has become constant. No operation moves, so a copied value keeps its range."""

    keeps_ranges = True

    def __init__(self, builder: ir.Builder | None = None) -> None:
        super().__init__(builder)
        self.originals: dict[ir.Op, ir.Op] = {}  # Of the copies that are not pure.

    def op(self, op: ir.Op) -> None:
        if op.args and op.name in PURE and op.attr is None:
            self.fold(op, self.b)
        elif op.name != "check" or self.value(op.args[0]) is not ir.TRUE:
            super().op(op)
            copy = self.b.body[-1]
            assert isinstance(copy, ir.Op)
            self.originals[copy] = op

    def fold(self, op: ir.Op, b: ir.Builder) -> None:
        (result,), count = op.results, len(b.body)
        copy = self.values[result] = b.pure(op.name, self.mapped(op.args), result.type)
        if len(b.body) > count and copy.op is b.body[-1] and result.range:
            copy.range = result.range
