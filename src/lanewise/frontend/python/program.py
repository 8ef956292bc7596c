"""The functions that a kernel reaches, each compiled once for its argument types."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

from lanewise import ir, limits
from lanewise.errors import CompileError
from lanewise.frontend.python.closures import InnerFunction
from lanewise.ir.depth import run_at_depth
from lanewise.ir.walk import contains, functions
from lanewise.language.functions import JitFunction, Options
from lanewise.language.signatures import Signature
from lanewise.language.types import Type

_MAX_LIBRARY_DEPTH = 256  # Our own functions nest once for each axis of an array, say.


class Instance:
    """One function, compiled or being compiled for one set of argument types."""

    def __init__(self, key: Key) -> None:
        params = [ir.Value(leaf) for type in key.types for leaf in type.leaves]
        self.function = ir.Function(key.source.__name__, params)
        self.function.origin = self
        self.key, self.result = key, key.result
        self.effects: dict[str, Type] = {}  # The boxes that it changes or makes, as more results.
        self.finished = False
        self.is_recursive = False


class Key(NamedTuple):
    source: JitFunction
    names: tuple[str, ...]  # Of the parameters, and then of the boxes that they reach.
    types: tuple[Type, ...]
    result: Type | None
    options: Options
    call_site: ir.Location | None  # Library code that can fail reports its caller's line.
    constants: tuple[ir.Value | None, ...] = ()  # For each part, if it is compiled for its value.


class Program:
    """The functions of one compilation. `compile` fills in each instance that is asked for."""

    def __init__(self, compile: Callable[[Program, Key, Instance, bool], None]) -> None:
        self._compile = compile
        self.instances: dict[Key, Instance] = {}
        self.bindings: dict[JitFunction, dict[object, Any]] = {}
        self.compiled: list[tuple[JitFunction, Signature]] = []
        self.inner_functions: dict[object, InnerFunction] = {}
        self._failures: dict[Key, CompileError] = {}
        self._depths = {False: 0, True: 0}  # Of the user's functions, and of the library's.
        self._guesses = 0  # How often a recursive call has relied on an unfinished function.

    def commit(self) -> None:
        """After success only, so that a user can mend a global and try again."""
        for source, bindings in self.bindings.items():
            source._bindings = bindings | source._bindings
        for source, signature in self.compiled:
            source._record(signature)

    def instance(self, key: Key, is_library: bool) -> Instance:
        anywhere = key._replace(call_site=None)
        found = self.instances.get(anywhere) or self.instances.get(key)
        if found:
            found.is_recursive |= not found.finished
            self._guesses += not found.finished
            return found
        if key in self._failures:
            raise _copied(self._failures[key])
        # The kernel is the first of the user's functions.
        if self._depths[is_library] > (_MAX_LIBRARY_DEPTH if is_library else limits.MAX_CALL_DEPTH):
            raise CompileError(
                f"device functions are nested more than {limits.MAX_CALL_DEPTH} deep"
            )
        instance = Instance(key)
        self.instances[key] = instance
        self._depths[is_library] += 1
        guesses = self._guesses
        try:
            depth = sum(self._depths.values())
            run_at_depth(depth, lambda: self._compile(self, key, instance, is_library))
        except Exception as error:
            self.forget_from(key)
            # Each path tries its own calls, so a failure deep in a chain would cost exponentially.
            if isinstance(error, CompileError) and guesses == self._guesses:
                self._failures[key] = _copied(error)
            raise
        finally:
            self._depths[is_library] -= 1
        instance.finished = True
        if is_library and not any(
            contains(f.body, {"check"}) for f in functions(instance.function)
        ):
            self.instances[anywhere] = instance
        return instance

    def forget_from(self, key: Key) -> None:
        while self.instances.popitem()[0] != key:
            pass


def _copied(error: CompileError) -> CompileError:
    """Callers add to an error's chain."""
    twin = copy.copy(error)
    twin._chain, twin.__cause__ = list(error._chain), error.__cause__
    return twin
