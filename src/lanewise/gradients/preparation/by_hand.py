"""Gradients that are written by hand: a user's, and those of the library's own functions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from lanewise import ir
from lanewise.errors import CompileError
from lanewise.frontend.python.program import Instance
from lanewise.frontend.python.roots import compile_function
from lanewise.gradients.preparation.library import LIBRARY_GRADIENTS
from lanewise.language.functions import JitFunction
from lanewise.language.types import TupleType, Type, none


def hand_gradient(function: ir.Function) -> HandGradient | None:
    instance = function.origin
    if not isinstance(instance, Instance):
        return None
    source = instance.key.source
    rule = source._gradient or LIBRARY_GRADIENTS.get(source.py_func)
    return HandGradient(instance, rule) if rule else None


class HandGradient:
    """The rule takes the function's arguments and its result's gradient, and gives theirs."""

    def __init__(self, instance: Instance, rule: JitFunction | Callable[..., Any]) -> None:
        self._key, self._result, self._rule = instance.key, instance.result or none, rule
        self.is_users = isinstance(rule, JitFunction)

    @cached_property
    def _compiled(self) -> tuple[ir.Function, Type]:
        return compile_function(self._rule, [*self._key.types, self._result], self._key.options)

    @property
    def function(self) -> ir.Function:
        return self._compiled[0]

    def call(
        self, b: ir.Builder, args: Sequence[ir.Value], seeds: Sequence[ir.Value]
    ) -> list[ir.Value | None]:
        """The gradient for each of `args`. Those past the declared ones are the front end's own."""
        function, types = self.function, self._key.types
        declared = args[: sum(len(type.leaves) for type in types)]
        results = [result.type for result in function.results]
        given = list(b.emit("call", [*declared, *seeds], results, function))
        found: list[ir.Value | None] = []
        for type, answer in zip(types, self._answers(), strict=True):
            parts = [given.pop(0) for _ in answer.leaves]
            for position, leaf in enumerate(type.leaves):
                found.append(b.cast(parts[position], leaf) if parts and leaf.is_float else None)
        return found + [None] * (len(args) - len(declared))

    def _answers(self) -> Sequence[Type]:
        """The type of what the rule gives for each argument."""
        types, result = self._key.types, self._compiled[1]
        answers = result.items if isinstance(result, TupleType) and len(types) > 1 else (result,)
        fits = len(answers) == len(types) and all(
            answer == none or len(answer.leaves) == len(type.leaves)
            for type, answer in zip(types, answers, strict=True)
        )
        if not fits:
            raise CompileError(
                f"the gradient of `{self._key.source.__name__}` must give a value like each of "
                f"its arguments ({', '.join(map(str, types))}), or None for one that has no "
                f"gradient, but it gives {result}",
                self._rule._location if isinstance(self._rule, JitFunction) else None,
            )
        return answers
