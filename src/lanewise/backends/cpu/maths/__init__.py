"""Library maths as vector code. Whatever has no formula here calls the C library lane by lane."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from functools import cache

from lanewise import ir
from lanewise.backends.cpu.maths import angles, exponentials, logarithms
from lanewise.backends.cpu.maths.terms import FAST_FLOAT32, FLOAT32, FLOAT64, Term
from lanewise.ir.walk import all_operations, size
from lanewise.passes import driver
from lanewise.passes.catalogue import Pass
from lanewise.passes.transforms.simplify import tidy

FORMULAS: dict[str, Callable[..., Term]] = {
    name: getattr(module, name)
    for module, names in (
        (exponentials, "exp exp2 expm1 sinh cosh tanh erf erfc"),
        (logarithms, "log log2 log10 log1p asinh acosh atanh pow cbrt lgamma"),
        (angles, "sin cos tan asin acos atan atan2 hypot fmod"),
    )
    for name in names.split()
}
_MAX_GROWTH = 1500  # Statements that the copies of one formula may add. Past that, it is called.


def lower_maths(kernel: ir.Function, fastmath: bool) -> ir.Function:
    """Replaces library operations by their formulas."""
    ops = [op for op in all_operations(kernel) if op.name in FORMULAS]
    if not ops:
        return kernel
    uses = Counter(_formula(op, fastmath) for op in ops if not _has_constant_operands(op))
    called = {each for each, count in uses.items() if size(each.body) * count > _MAX_GROWTH}
    called = called if driver.allows(Pass.KEEP_CALLS) else set()

    def lower(function: ir.Function) -> ir.Function:
        lowering = _Lowering(fastmath, called)
        copy = lowering.run(function)
        return tidy(copy) if lowering.has_copied else copy

    return ir.rewrite_all(kernel, lower)


def _has_constant_operands(op: ir.Op) -> bool:
    """Then a copy of the formula folds away."""
    return all(isinstance(arg, ir.Const) for arg in op.args)


def _formula(op: ir.Op, fastmath: bool) -> ir.Function:
    return _built(op.name, op.results[0].type, len(op.args), fastmath)


@cache
def _built(name: str, type: ir.Type, arity: int, fastmath: bool) -> ir.Function:
    function = ir.Function(name, [ir.Value(type) for _ in range(arity)])
    b = ir.Builder(function.body)
    format = FLOAT64 if type is ir.F64 else FAST_FLOAT32 if fastmath else FLOAT32
    result = FORMULAS[name](*(Term(b, format, param) for param in function.params))
    function.results = (result.value,)
    return function


class _Lowering(ir.Rewriter):
    def __init__(self, fastmath: bool, called: set[ir.Function]) -> None:
        super().__init__()
        self.fastmath, self.called = fastmath, called
        self.has_copied = False

    def op(self, op: ir.Op) -> None:
        if op.name not in FORMULAS:
            super().op(op)
            return
        formula, args = _formula(op, self.fastmath), self.mapped(op.args)
        if formula in self.called and not _has_constant_operands(op):
            self.bind(op.results, self.b.emit("call", args, (args[0].type,), formula))
            return
        copier, self.has_copied = ir.Rewriter(self.b), True
        copier.bind(formula.params, args)
        copier.body(formula.body)
        self.bind(op.results, copier.mapped(formula.results))
