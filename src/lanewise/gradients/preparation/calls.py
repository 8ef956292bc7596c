"""Inlines every call, but for recursive functions and those whose gradient is given by hand."""

from __future__ import annotations

from functools import cached_property

from lanewise import ir
from lanewise.errors import CompileError
from lanewise.gradients.preparation.by_hand import HandGradient, hand_gradient
from lanewise.ir.ops import OPS, Effect
from lanewise.ir.walk import all_operations, functions, operations, size
from lanewise.passes.transforms.inline import Inliner, recursive_functions

MAX_STATEMENTS = 200_000


class WholeCall(ir.Mark):
    """A call that is not looked into. As an `extern`, no pass inlines it."""

    def __init__(self, callee: ir.Function, gradient: HandGradient | None) -> None:
        self.callee, self.gradient = callee, gradient

    @cached_property
    def has_effects(self) -> bool:
        return any(map(_has_effect, all_operations(self.callee)))


def _has_effect(op: ir.Op) -> bool:
    if op.name == "store":
        return op.args[0].type is not ir.LOCAL
    harmless = op.name in ("call", "print", "expect_turns", "reinterpret_local")
    return OPS[op.name].effect >= Effect.WRITE and not harmless


def inline_calls(root: ir.Function) -> ir.Function:
    recursive = recursive_functions(root)
    whole: dict[ir.Function, WholeCall] = {}
    inlined: dict[ir.Function, ir.Function] = {}

    class Flattener(Inliner):
        def op(self, op: ir.Op) -> None:
            if op.name == "call" and op.callee in whole:
                types = [result.type for result in op.results]
                mark = whole[op.callee]
                self.bind(op.results, self.b.emit("extern", self.mapped(op.args), types, mark))
            else:
                super().op(op)

    for function in functions(root):
        gradient = hand_gradient(function)
        if gradient or function in recursive:
            whole[function] = WholeCall(function, gradient)
            continue
        inlined[function] = Flattener(inlined).run(function)
        if size(inlined[function].body) > MAX_STATEMENTS:
            raise CompileError(
                f"with its calls inlined, `{function.name}` has more than {MAX_STATEMENTS} "
                "statements, which is too many for a gradient",
                next(operations(function.body)).loc,
            )
    return inlined[root]
