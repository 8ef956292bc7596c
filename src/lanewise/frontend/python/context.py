"""The `Context` that rules are given while a Python function is compiled."""

from __future__ import annotations

from collections.abc import Callable
from types import CodeType
from typing import Any

from lanewise import ir
from lanewise.frontend.python.calls import Calls
from lanewise.frontend.python.closures import InnerFunction, outermost
from lanewise.frontend.python.program import Program
from lanewise.frontend.python.tracing import tracer_for
from lanewise.language.boxes import Boxes
from lanewise.language.context import Context
from lanewise.language.functions import JitFunction, Options
from lanewise.language.values import Value


class FunctionContext(Context):
    def __init__(
        self,
        program: Program,
        source: JitFunction,
        options: Options,
        body: list[ir.Statement],
        call_site: ir.Location | None,
        is_library: bool = True,
    ) -> None:
        self.program, self.source = program, source
        self.options, self.is_library = options, is_library
        self.b, self.boxes, self.calls = ir.Builder(body), Boxes(), Calls(self, program)
        self.call_site = call_site
        self.place: ir.Location | None = None  # Of the instruction that is being compiled.
        self.tracer = None if is_library else tracer_for(self.b, source)

    @property
    def user_location(self) -> ir.Location | None:
        return self.call_site if self.is_library else self.place

    def move_to(self, loc: ir.Location) -> None:
        self.place = loc
        self.b.loc = None if self.is_library else loc

    def call(
        self, function: JitFunction | Callable[..., Any], /, *args: Value, **kwargs: Value
    ) -> Value:
        return self.calls.call(function, args, kwargs)

    def invoke(self, callee: Value, /, *args: Value, **kwargs: Value) -> Value:
        return self.calls.invoke(callee, args, kwargs)

    def pinned(self, key: object, read: Callable[[], Any]) -> Any:
        source = outermost(self.source)
        bindings = self.program.bindings.get(source)
        if bindings is None:
            bindings = self.program.bindings[source] = dict(source._bindings)
        if key not in bindings:
            bindings[key] = read()
        return bindings[key]

    def inner_function(self, code: CodeType) -> InnerFunction:
        made, outer = self.program.inner_functions, (self.source, self.options, self.is_library)
        if (id(code), outer) not in made:
            made[id(code), outer] = InnerFunction(code, *outer)
        return made[id(code), outer]
