"""A Python function as a kernel's source. The compiler loads when it is first asked for IR."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from lanewise import ir
from lanewise.errors import CompileError
from lanewise.frontend.source import KernelSource
from lanewise.language.functions import JitFunction, Options
from lanewise.language.launch_time import LEEWAY, leaving_to_the_launch
from lanewise.language.types import Type


class NeedsDebugger(CompileError):
    """The kernel is valid, but has a breakpoint, which its ordinary IR cannot hold."""


class PythonSource(KernelSource):
    def __init__(
        self, function: JitFunction, on_translated: Callable[[], None] | None = None
    ) -> None:
        self.function, self.on_translated = function, on_translated
        # What the translations so far have taken from outside, for each function that they reach.
        self.bindings: dict[JitFunction, dict[object, Any]] = {}
        parameters = inspect.signature(function.py_func, follow_wrapped=False)
        super().__init__(
            function.__name__, function._location, parameters, function._declared, function._options
        )
        code = function.py_func.__code__  # A decorator's `__signature__` may tell another story.
        self._positional = list(code.co_varnames[: code.co_argcount])

    def translate(self, types: Sequence[Type], options: Options) -> ir.Kernel:
        from lanewise.frontend.python.roots import compile_kernel, new_program

        def compile() -> ir.Kernel:
            kernel = compile_kernel(self.function, types, options, program := new_program())
            for function, pinned in program.bindings.items():
                self.bindings[function] = pinned | self.bindings.get(function, {})
            if (leeway := LEEWAY.get()) and leeway.missed_breakpoint:
                reason = "a kernel with `breakpoint()` can only be launched, on the CPU"
                raise NeedsDebugger(reason, leeway.missed_breakpoint)
            return kernel

        kernel = leaving_to_the_launch(compile)
        if self.on_translated:
            self.on_translated()
        return kernel

    def forget(self) -> None:
        for function in (self.function, *self.bindings):
            function._bindings = {}
        self.bindings = {}
