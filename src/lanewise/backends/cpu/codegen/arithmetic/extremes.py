"""`min` and `max` of floats. Skipping NaN takes two more instructions, which are often needless."""

from __future__ import annotations

import math

from lanewise import ir
from lanewise.backends.cpu.llvm.assembler import Assembler, Reg
from lanewise.ir.walk import walk
from lanewise.passes.analysis.flow import copies

_MAX_FOLLOWED = 64
_KEEPING = frozenset({"select", "neg", "abs", "cast", "floor", "ceil", "trunc", "rint"})


def extreme(a: Assembler, name: str, x: Reg, y: Reg, may_be_nan: bool = True) -> Reg:
    """A tie gives x. LLVM's `minnum` would leave the choice between 0.0 and -0.0 open."""
    better = a.select(a.compare("olt" if name == "min" else "ogt", y, x), y, x)
    return a.select(a.compare("uno", x, x), y, better) if may_be_nan else better


class Numbers:
    """Knows the floats of a function that are never NaN, such as a running maximum."""

    def __init__(self, function: ir.Function) -> None:
        self._sources: dict[ir.Value, list[ir.Value]] = {}
        for copy, source in (pair for s in walk(function.body) for pair in copies(s)):
            self._sources.setdefault(copy, []).append(source)

    def includes(self, value: ir.Value) -> bool:
        seen, pending = set[ir.Value](), [value]
        while pending and len(seen) < _MAX_FOLLOWED:
            if (each := pending.pop()) in seen or not each.type.is_float:
                continue
            seen.add(each)
            if isinstance(each, ir.Const):
                if math.isnan(each.value):
                    return False
            elif each.op and each.op.name in ("min", "max"):  # One operand is enough.
                x, y = each.op.args
                pending.append(y if isinstance(y, ir.Const) else x)
            elif each.op and each.op.name in _KEEPING:
                pending += each.op.args
            elif each in self._sources:
                pending += self._sources[each]
            else:
                return False
        return not pending

    def operands(self, op: ir.Op) -> tuple[ir.Value, ir.Value] | None:
        """In an order that gives the same result and whose first is never NaN, if there is one."""
        x, y = op.args
        if isinstance(y, ir.Const) and abs(y.value) > 0:  # It cannot tie with the other zero.
            return y, x
        return (x, y) if self.includes(x) else None
