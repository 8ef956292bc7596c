"""Runs straight-line instructions on a symbolic stack, which emits their IR."""

from __future__ import annotations

import builtins
import operator
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from types import CodeType
from typing import Any

from lanewise import ir
from lanewise.errors import CompileError
from lanewise.frontend.python.bytecode import NULL, Instruction
from lanewise.frontend.python.calls import NO_DICTS, in_place, keep, pack_keywords, unpack_keywords
from lanewise.frontend.python.closures import CellReference, ClosureType, outermost
from lanewise.frontend.python.context import FunctionContext
from lanewise.frontend.python.lists import list_length, makes_a_list
from lanewise.language import registry
from lanewise.language.context import OUTER, MethodType, is_static, replace_component
from lanewise.language.functions import JitFunction
from lanewise.language.python import iteration, printing
from lanewise.language.types import ArrayType, TupleType
from lanewise.language.values import Value, make_tuple, number, static

# While set, it is told of each assignment to a variable, as `inspect_types` needs.
ON_STORE: ContextVar[Callable[[FunctionContext, str, Value], None] | None] = ContextVar(
    "lanewise_on_store", default=None
)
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


class Interpreter:
    """Each `_do_` method runs one kind of instruction, and returns what it pushes."""

    def __init__(self, ctx: FunctionContext) -> None:
        self.ctx, self.source, self.lists = ctx, ctx.source, ctx.calls.lists
        self.keep = partial(keep, ctx)
        self.tables: dict[object, Value] = {}  # Global tuples of constants: long, and much used.
        self.has_replaced_components = False  # Then variables change without a `store`.

    def execute(self, instruction: Instruction, state: State) -> None:
        pushed = getattr(self, "_do_" + instruction.name)(state, instruction.arg)
        if pushed is not None:
            state.stack.append(pushed)

    def _do_nop(self, state: State, _: None) -> None:
        pass

    def _do_unsupported(self, state: State, what: str) -> None:
        raise CompileError(f"{what} is not supported in kernels")

    def _do_const(self, state: State, thing: object) -> Value:
        return _NULL if thing is NULL else self.ctx.constant(thing)

    def _do_assertion(self, state: State, _: None) -> Value:
        return static(AssertionError)

    def _do_load(self, state: State, name: str) -> Value:
        if name not in state.variables:
            raise CompileError(f"`{name}` is used before it is assigned")
        value = state.variables[name]
        if declared := self.source._locals.get(name):  # A parameter was never assigned.
            value = self.ctx.as_declared(value, declared)
        return Value(value.type, value.parts, value.name if self.ctx.is_library else name)

    def _do_store(self, state: State, name: str) -> None:
        self.lists.note_store(name, state.stack[-1])
        state.variables[name] = self._assigned(name, state.stack.pop())

    def _do_store_captured(self, state: State, name: str) -> None:
        cell = state.variables.get(OUTER + name)
        if not cell or not isinstance(cell.type, CellReference):
            raise CompileError(
                f"assignment to the `nonlocal` variable `{name}` is not supported in kernels: "
                "it belongs to the host, so it is a constant"
            )
        state.variables[cell.type.box] = self._assigned(name, state.stack.pop())

    def _assigned(self, name: str, value: Value) -> Value:
        if declared := self.source._locals.get(name):
            value = self.ctx.as_declared(value, declared)
        value = self.keep(value)
        if isinstance(value.type, ArrayType) and (op := ir.made_by(value.parts[0], "allocate")):
            op.memory.name = op.memory.name or name
        if watcher := ON_STORE.get():
            watcher(self.ctx, name, value)
        if self.ctx.tracer:
            self.ctx.tracer.assign(name, value)
        return value

    def _do_delete(self, state: State, name: str) -> None:
        state.variables.pop(name, None)

    def _do_global(self, state: State, name: str) -> Value:
        function = self.source.py_func
        scope = function.__globals__ if name in function.__globals__ else vars(builtins)
        # An inner function may declare `global` what the outermost one captures.
        is_captured = name in outermost(self.source).py_func.__code__.co_freevars
        key = ("global", name) if is_captured else name
        return self._outer_variable(state, name, key, lambda: scope[name])

    def _do_captured(self, state: State, name: str) -> Value:
        given = state.variables.get(OUTER + name)
        if given and isinstance(given.type, CellReference):
            value = self.ctx.boxes.read(given.type.box, f"`{name}`")
            return Value(value.type, value.parts, value.name if self.ctx.is_library else name)
        function = self.source.py_func
        cell = (function.__closure__ or ())[function.__code__.co_freevars.index(name)]
        return self._outer_variable(state, name, name, lambda: cell.cell_contents)

    def _outer_variable(
        self, state: State, name: str, key: object, read: Callable[[], Any]
    ) -> Value:
        if given := state.variables.get(OUTER + name):
            return Value(given.type, given.parts, name)
        try:
            thing = self.ctx.pinned(key, read)
        except (KeyError, ValueError):
            thing = outermost(self.source)  # It may call itself, while its decorator compiles it.
            if name != thing.py_func.__name__:
                raise CompileError(f"the name `{name}` is not defined") from None
        value = self.tables.get(key) or self.ctx.constant(thing)
        is_new_table = isinstance(thing, (tuple, list)) and key not in self.tables
        if is_new_table and all(isinstance(part, ir.Const) for part in value.parts):
            self.tables[key] = value
        return Value(value.type, value.parts, name)

    def _do_function(self, state: State, arg: tuple[CodeType, bool, bool]) -> Value:
        code, has_defaults, has_keyword_defaults = arg
        held = unpack_keywords(state.stack.pop()) if has_keyword_defaults else {}
        if has_defaults:
            defaults = state.stack.pop().items
            names = code.co_varnames[code.co_argcount - len(defaults) : code.co_argcount]
            held.update(zip(names, defaults, strict=True))
        for name, value in state.variables.items():
            if name.startswith(OUTER) and (
                name[1:] in code.co_freevars or not isinstance(value.type, CellReference)
            ):
                held[name] = value
        types = tuple(value.type for value in held.values())
        type = ClosureType(self.ctx.inner_function(code), tuple(held), types)
        return Value(type, make_tuple(held.values()).parts)

    def _do_attribute(self, state: State, name: str) -> Value:
        return self.ctx.attribute(state.stack.pop(), name)

    def _do_set_attribute(self, state: State, name: str) -> None:
        value, owner = state.pop(2)
        self._change(state, setattr, owner, static(name), value)

    def _do_set_item(self, state: State, _: None) -> None:
        value, owner, index = state.pop(3)
        self._change(state, operator.setitem, owner, index, value)

    def _change(self, state: State, setter: object, owner: Value, key: Value, new: Value) -> None:
        """A vector is a value, so a new one goes into the variable that it was read from."""
        if not owner.inner.type.host_class:
            self.ctx.apply(setter, owner, key, new)
            return
        name, cell = owner.name, state.variables.get(OUTER + owner.name)
        slot = cell.type.box if cell and isinstance(cell.type, CellReference) else name
        held = state.variables.get(slot)
        is_never_read = not held and name in self.source.py_func.__code__.co_varnames
        if not is_never_read and not (held and held.parts == owner.parts):
            raise CompileError(
                f"a component can be assigned only through a local variable, and {owner} is not "
                "one; copy it into a variable first, and write m[i, j] for m[i][j]"
            )
        self.has_replaced_components = True
        changed = self.ctx.apply(replace_component, self.ctx.present(owner), key, new)
        state.variables[slot] = self._assigned(name, changed)

    def _do_apply(self, state: State, arg: tuple[object, int]) -> Value:
        target, operands = arg[0], state.pop(arg[1])
        result = self.ctx.apply(target, *operands)
        if list_length(result.type) is not None and makes_a_list(target, operands):
            self.lists.note_new(result)
        return result

    def _do_in_place(self, state: State, function: Any) -> Value:
        left, right = state.pop(2)
        if list_length(left.type) is None:
            return in_place(self.ctx, function, left, right)
        self.lists.require_unshared(left, state.variables, state.stack)
        if function is operator.add:
            state.stack += [self.ctx.present(left), right]
            return self._do_extend(state, None)
        return self.lists.note_new(self.ctx.apply(function, left, right))

    def _do_call(self, state: State, arg: tuple[int, tuple[str, ...] | None]) -> Value:
        count, names = arg
        keywords = state.stack.pop().known("") if names is None else names
        callee, *args = (value for value in state.pop(count + 2) if value.type != _NULL.type)
        positional = len(args) - len(keywords)
        named = dict(zip(keywords, args[positional:], strict=True))
        return self.ctx.calls.invoke(callee, tuple(args[:positional]), named)

    def _do_call_starred(self, state: State, _: None) -> Value:
        keywords = state.stack.pop()
        callee, args = (value for value in state.pop(3) if value.type != _NULL.type)
        kwargs = {} if keywords.type == _NULL.type else unpack_keywords(keywords)
        return self.ctx.invoke(callee, *iteration.fixed_items(self.ctx, args), **kwargs)

    def _do_keywords(self, state: State, count: int) -> Value:
        items = state.pop(2 * count)
        return self._keywords(items[::2], items[1::2])

    def _do_named_keywords(self, state: State, count: int) -> Value:
        return self._keywords(state.stack.pop().items, state.pop(count))

    def _keywords(self, names: list[Value], values: list[Value]) -> Value:
        if not all(is_static(name, str) for name in names):
            raise CompileError(NO_DICTS)
        return pack_keywords(
            {n.known(""): self.keep(v) for n, v in zip(names, values, strict=True)}
        )

    def _do_merge_keywords(self, state: State, _: None) -> Value:
        first, second = map(unpack_keywords, state.pop(2))
        if first.keys() & second.keys():
            raise CompileError(f"the keyword `{min(first.keys() & second.keys())}` is given twice")
        return pack_keywords(first | second)

    def _do_tuple(self, state: State, count: int) -> Value:
        return make_tuple(map(self.keep, state.pop(count)))

    def _do_list(self, state: State, count: int) -> Value:
        return self.lists.note_new(make_tuple(map(self.keep, state.pop(count)), is_list=True))

    def _do_extend(self, state: State, _: None) -> Value:
        first, rest = state.pop(2)
        second = make_tuple(iteration.fixed_items(self.ctx, rest))
        assert isinstance(first.type, TupleType) and isinstance(second.type, TupleType)
        type = TupleType(first.type.items + second.type.items, is_list=True)
        return self.lists.note_new(Value(type, first.parts + second.parts))

    def _do_convert(self, state: State, conversion: Callable[[object], str]) -> Value:
        return printing.convert_field(self.ctx, state.stack.pop(), conversion)

    def _do_format(self, state: State, _: None) -> Value:
        return printing.format_field(self.ctx, *state.pop(2))

    def _do_join(self, state: State, count: int) -> Value:
        return printing.join_fields(state.pop(count))

    def _do_unpack(self, state: State, count: int) -> None:
        state.stack += reversed(iteration.unpack(self.ctx, state.stack.pop(), count))

    def _do_unpack_starred(self, state: State, arg: tuple[int, int]) -> None:
        items = iteration.fixed_items(self.ctx, state.stack.pop())
        if len(items) < sum(arg):
            raise CompileError(
                f"cannot unpack {len(items)} values into {sum(arg)} variables or more"
            )
        start, stop = arg[0], len(items) - arg[1]
        middle = self.lists.note_new(make_tuple(items[start:stop], is_list=True))
        state.stack += reversed([*items[:start], middle, *items[stop:]])

    def _do_has_next(self, state: State, _: None) -> Value:
        state.stack[-1] = iteration.fetch(self.ctx, state.stack[-1])
        return number(iteration.has_next(self.ctx, state.stack[-1]))

    def _do_take(self, state: State, _: None) -> Value:
        item, state.stack[-1] = iteration.take(self.ctx, state.stack[-1])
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
        state.stack[-depth] = self.keep(state.stack[-depth])
        return state.stack[-depth]

    def _do_swap(self, state: State, depth: int) -> None:
        stack = state.stack
        stack[-1], stack[-depth] = stack[-depth], stack[-1]
