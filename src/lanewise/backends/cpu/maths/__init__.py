"""Library maths as vector code. Whatever has no formula here calls the C library lane by lane."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

from lanewise import ir
from lanewise.backends.cpu.maths import angles, exponentials, logarithms
from lanewise.backends.cpu.maths.terms import FAST_FLOAT32, FLOAT32, FLOAT64, Term
from lanewise.ir.walk import contains, functions
from lanewise.passes.transforms.inline import inline

FORMULAS: dict[str, Callable[..., Term]] = {
    name: getattr(module, name)
    for module, names in (
        (exponentials, "exp exp2 expm1 sinh cosh tanh erf erfc"),
        (logarithms, "log log2 log10 log1p asinh acosh atanh pow cbrt lgamma"),
        (angles, "sin cos tan asin acos atan atan2 hypot fmod"),
    )
    for name in names.split()
}


def lower_maths(kernel: ir.Function, fastmath: bool) -> ir.Function:
    """Replaces library operations by their formulas, inlined unless there are very many."""
    if not any(contains(function.body, set(FORMULAS)) for function in functions(kernel)):
        return kernel
    formats = {ir.F32: FAST_FLOAT32 if fastmath else FLOAT32, ir.F64: FLOAT64}

    @cache
    def formula(name: str, type: ir.Type, arity: int) -> ir.Function:
        function = ir.Function(name, [ir.Value(type) for _ in range(arity)])
        b = ir.Builder(function.body)
        result = FORMULAS[name](*(Term(b, formats[type], param) for param in function.params))
        function.results = (result.value,)
        return function

    class Lowering(ir.Rewriter):
        def op(self, op: ir.Op) -> None:
            if op.name not in FORMULAS:
                super().op(op)
                return
            type = op.results[0].type
            args = self.mapped(op.args)
            if all(isinstance(arg, ir.Const) for arg in args):  # The formula folds.
                terms = (Term(self.b, formats[type], arg) for arg in args)
                self.bind(op.results, [FORMULAS[op.name](*terms).value])
            else:
                callee = formula(op.name, type, len(args))
                self.bind(op.results, self.b.emit("call", args, (type,), callee))

    return inline(ir.rewrite_all(kernel, lambda function: Lowering().run(function)))
