"""Runs straight-line instructions on a symbolic stack, which emits their IR."""

from __future__ import annotations

import builtins
import operator
from abc import ABC
from collections.abc import Callable, Hashable
from types import FunctionType
from typing import Any

from lanewise import ir
from lanewise.errors import CompileError
from lanewise.frontend.bytecode import NULL, Instruction
from lanewise.language import iteration, registry
from lanewise.language.context import OUTER, Context, MethodType, describe_arguments, is_static
from lanewise.language.exceptions import is_exception_class, make_exception
from lanewise.language.functions import JitFunction
from lanewise.language.statics import known_element_type, names_a_dtype
from lanewise.language.types import ArrayType, StaticType, TupleType
from lanewise.language.values import Value, make_tuple, number, static

_NULL = static(NULL)


class State:
    """The variables and the stack at one point of a function."""

    __slots__ = ("stack", "variables")

    def __init__(self, variables: dict[str, Value], stack: list[Value]) -> None:
        self.variables = variables
        self.stack = stack

    def copy(self) -> State:
        return State(dict(self.variables), list(self.stack))

    def pop(self, count: int) -> list[Value]:
        start = len(self.stack) - count
        values = self.stack[start:]
        del self.stack[start:]
        return values


class Interpreter(Context, ABC):
    """Each `_do_` method runs one kind of instruction, and returns what it pushes."""

    source: JitFunction

    def execute(self, instruction: Instruction, state: State) -> None:
        pushed = getattr(self, "_do_" + instruction.name)(state, instruction.arg)
        if pushed is not None:
            state.stack.append(pushed)

    def invoke(self, callee: Value, /, *args: Value, **kwargs: Value) -> Value:
        callee = self.present(callee)
        if isinstance(callee.type, MethodType):
            owner = Value(callee.type.owner, callee.parts, callee.name)
            result = self.run_rule(callee.type.rule, owner, *args, **kwargs)
            if result is None:
                given = describe_arguments(args, kwargs)
                raise CompileError(f"{callee.type} is not defined for {given}")
            return result
        if not isinstance(callee.type, StaticType):
            if result := self.try_apply(operator.call, callee, *args, **kwargs):
                return result
            raise CompileError(f"{callee} cannot be called")
        target = callee.type.object
        if isinstance(target, Hashable) and target in registry.CALLS:
            return self.apply(target, *args, **kwargs)
        if isinstance(target, JitFunction) or (
            self.is_library and isinstance(target, FunctionType)
        ):
            return self.call(target, *args, **kwargs)
        if is_exception_class(target) and not kwargs:
            return make_exception(target, args)
        if names_a_dtype(target) and len(args) == 1 and not kwargs:
            return self.convert(args[0], known_element_type(callee))
        # A rule for calls of whole classes of objects is an overload of `operator.call`.
        result = self.try_apply(operator.call, callee, *args, **kwargs)
        if result is None:
            from lanewise.frontend.refusals import why_uncallable

            raise CompileError(why_uncallable(callee))
        return result

    def _do_nop(self, state: State, _: None) -> None:
        pass

    def _do_unsupported(self, state: State, what: str) -> None:
        raise CompileError(f"{what} is not supported in kernels")

    def _do_const(self, state: State, thing: object) -> Value:
        return _NULL if thing is NULL else self.constant(thing)

    def _do_assertion(self, state: State, _: None) -> Value:
        return static(AssertionError)

    def _do_load(self, state: State, name: str) -> Value:
        if name not in state.variables:
            raise CompileError(f"`{name}` is used before it is assigned")
        value = state.variables[name]
        if isinstance(value.type, iteration.IteratorType):  # A loop could not use it up.
            raise CompileError(f"`{name}` holds an iterator; make it in the `for` that uses it")
        return Value(value.type, value.parts, value.name if self.is_library else name)

    def _do_store(self, state: State, name: str) -> None:
        value = state.variables[name] = state.stack.pop()
        if isinstance(value.type, ArrayType) and (op := ir.made_by(value.parts[0], "allocate")):
            op.attr.name = op.attr.name or name

    def _do_delete(self, state: State, name: str) -> None:
        state.variables.pop(name, None)

    def _do_global(self, state: State, name: str) -> Value:
        if name.startswith("@py"):  # No identifier does, but pytest's rewritten `assert` has such.
            raise CompileError(
                "pytest has rewritten this `assert`, and a kernel cannot run the result; "
                "define the kernel outside the test module, or pass --assert=plain"
            )
        function = self.source.py_func
        scope = function.__globals__ if name in function.__globals__ else vars(builtins)
        return self._outer_variable(state, name, lambda: scope[name])

    def _do_captured(self, state: State, name: str) -> Value:
        function = self.source.py_func
        cell = (function.__closure__ or ())[function.__code__.co_freevars.index(name)]
        return self._outer_variable(state, name, lambda: cell.cell_contents)

    def _outer_variable(self, state: State, name: str, read: Callable[[], Any]) -> Value:
        if given := state.variables.get(OUTER + name):
            return Value(given.type, given.parts, name)
        try:
            thing = self.pinned(name, read)
        except (KeyError, ValueError):
            if name != self.source.py_func.__name__:
                raise CompileError(f"the name `{name}` is not defined") from None
            thing = self.source  # It calls itself, and is being compiled by its own decorator.
        value = self.constant(thing)
        return Value(value.type, value.parts, name)

    def _do_attribute(self, state: State, name: str) -> Value:
        return self.attribute(state.stack.pop(), name)

    def _do_set_attribute(self, state: State, name: str) -> None:
        value, owner = state.pop(2)
        self.apply(setattr, owner, static(name), value)

    def _do_set_item(self, state: State, _: None) -> None:
        value, owner, index = state.pop(3)
        self.apply(operator.setitem, owner, index, value)

    def _do_apply(self, state: State, arg: tuple[object, int]) -> Value:
        return self.apply(arg[0], *state.pop(arg[1]))

    def _do_in_place(self, state: State, function: Any) -> Value:
        operands = state.pop(2)
        in_place = getattr(operator, "i" + function.__name__.rstrip("_"))
        return self.try_apply(in_place, *operands) or self.apply(function, *operands)

    def _do_call(self, state: State, arg: tuple[int, tuple[str, ...] | None]) -> Value:
        count, names = arg
        keywords = state.stack.pop().known("") if names is None else names
        callee, *args = (value for value in state.pop(count + 2) if value.type != _NULL.type)
        positional = len(args) - len(keywords)
        return self.invoke(
            callee, *args[:positional], **dict(zip(keywords, args[positional:], strict=True))
        )

    def _do_call_starred(self, state: State, _: None) -> Value:
        callee, args = (value for value in state.pop(3) if value.type != _NULL.type)
        return self.invoke(callee, *args.items)

    def _do_tuple(self, state: State, count: int) -> Value:
        return make_tuple(state.pop(count))

    def _do_list(self, state: State, count: int) -> Value:
        return make_tuple(state.pop(count), is_list=True)

    def _do_extend(self, state: State, _: None) -> Value:
        first, second = state.pop(2)
        return make_tuple(first.items + second.items, is_list=True)

    def _do_unpack(self, state: State, count: int) -> None:
        state.stack += reversed(iteration.unpack(self, state.stack.pop(), count))

    def _do_unpack_starred(self, state: State, arg: tuple[int, int]) -> None:
        value = state.stack.pop()
        if not isinstance(value.type, TupleType) or len(value.items) < sum(arg):
            raise CompileError(
                f"a starred assignment needs a tuple of {sum(arg)} or more, not {value}"
            )
        items = value.items
        start, stop = arg[0], len(items) - arg[1]
        state.stack += reversed([*items[:start], make_tuple(items[start:stop]), *items[stop:]])

    def _do_has_next(self, state: State, _: None) -> Value:
        return number(iteration.has_next(self, state.stack[-1]))

    def _do_take(self, state: State, _: None) -> Value:
        item, state.stack[-1] = iteration.take(self, state.stack[-1])
        return item

    def _do_pop(self, state: State, _: None) -> None:
        state.stack.pop()

    def _do_unused(self, state: State, _: None) -> None:
        """A statement that is only a name. A forgotten `()` would silently drop a barrier."""
        value = state.stack[-1]
        if isinstance(value.type, MethodType) or is_static(
            value, (registry.Intrinsic, JitFunction)
        ):
            raise CompileError(f"{value.type} is not called, so it does nothing; add the `()`")

    def _do_copy(self, state: State, depth: int) -> Value:
        return state.stack[-depth]

    def _do_swap(self, state: State, depth: int) -> None:
        stack = state.stack
        stack[-1], stack[-depth] = stack[-depth], stack[-1]
