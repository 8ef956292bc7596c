"""The algorithms' helpers that need only types and constants. They run as the entry compiles."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from lanewise import ir
from lanewise.algorithms import (
    _axes,
    _folds,
    _maps,
    _operands,
    _operators,
    _orders,
    _outputs,
    _reductions,
    _scans,
    _sorts,
)
from lanewise.algorithms._folds import Fold, Request
from lanewise.algorithms._operands import INDEX, Computed
from lanewise.algorithms._sorting import host, radix
from lanewise.algorithms._tuples import (
    ItemDtype,
    TupleDtype,
    as_tuple,
    tuple_dtype,
    tuple_value,
    type_of,
)
from lanewise.errors import CompileError
from lanewise.export.rules.algorithms.functions import portable
from lanewise.export.rules.launching import as_declared
from lanewise.language import types as t
from lanewise.language.context import Context
from lanewise.language.python.statics import boolean
from lanewise.language.registry import overload
from lanewise.language.values import NONE, Value, make_tuple, static
from lanewise.runtime.launch.arguments import Argument, describe

_PYTHON_NUMBERS = (t.boolean, t.int64, t.float64)


class _Opaque:
    """Stands for a value that is not known yet."""

    def __init__(self, value: Value) -> None:
        self.value = value


class _Integer(_Opaque):
    """Using it raises `NotConstant`, so the caller is compiled again with its constants."""

    def __index__(self) -> int:
        return int(self.value.known("in an entry, `axis`"))

    def __bool__(self) -> bool:
        return bool(self.value.known("in an entry, `keepdims`"))


class _Function(_Opaque):
    def __init__(self, value: Value, name: str) -> None:
        super().__init__(value)
        self.__name__ = name

    def __call__(self, *args: Any) -> Any:
        raise AssertionError("only kernels call an algorithm's functions")


describe.register(_Function)(lambda function: Argument(function.value.type))


def _opaque(value: Value) -> _Opaque:
    type_ = value.type
    if isinstance(type_, _operators.ClosureType):
        return _Function(value, type_.code.co_name)
    is_integer = isinstance(type_, t.NumberType) and not type_.scalar.is_float
    # The helpers name the class of what they refuse.
    return type(str(type_), (_Integer if is_integer else _Opaque,), {})(value)  # type: ignore[no-any-return]


class StandIns:
    """Turns values into Python objects that a helper can take, and its results back."""

    def __init__(self, ctx: Context) -> None:
        self.ctx = ctx

    def whole(self, value: Value) -> Any:
        is_function = isinstance(value.type, t.StaticType) and callable(value.type.object)
        return _Function(value, "") if is_function else _opaque(value)

    def of(self, value: Value) -> Any:
        if isinstance(value.type, t.TupleType):
            return tuple(map(self.of, value.items))
        is_constant = isinstance(value.type, t.NumberType) and isinstance(value.scalar, ir.Const)
        if is_constant or isinstance(value.type, (t.StaticType, t.NoneType)):
            thing = value.known("")
            return thing.dtype if isinstance(thing, t.ElementType) else thing
        return _opaque(portable(self.ctx, value))

    def value_of(self, thing: Any) -> Value:
        if isinstance(thing, _Opaque):
            return thing.value
        if isinstance(thing, tuple):
            return make_tuple(map(self.value_of, thing))
        return self.ctx.constant(thing)


@contextmanager
def refusing(prefix: str = "") -> Iterator[None]:
    """What Python would raise at the call is an error of the export, at the entry's line."""
    try:
        yield
    except CompileError:
        raise
    except (TypeError, ValueError) as error:
        raise CompileError(f"{prefix}{error}") from None


def known_dtype(dtype: Value) -> Any:
    thing = dtype.known("a dtype")
    return thing.dtype if isinstance(thing, t.ElementType) else thing


def _run_now(helper: Callable[..., Any], ctx: Context, *args: Value) -> Value:
    stand_ins = StandIns(ctx)
    with refusing():
        return stand_ins.value_of(helper(*map(stand_ins.of, args)))


for _helper in (
    *(_axes.axis_groups, _axes.reduced_shape, _axes.scanned_axis),
    *(_folds.chosen_dtype, _maps.applied_dtype, _sorts.common_dtype),
    *(_operators.checked, _outputs.pair, _scans.require_init),
    *(_orders.beats_for, _orders.natural_difference, _orders.natural_order),
    *(radix.can_sort, radix.ranking),
):
    overload(_helper)(partial(_run_now, _helper))

# A library runs on the CPU, has no NumPy, and does not know its sizes.
overload(_operands.on_the_cpu)(lambda ctx: boolean(True))
overload(host.can_sort, _reductions.numpy_can_finish)(lambda ctx, dtype: boolean(False))
overload(_reductions.with_position)(
    lambda ctx, dtype, size: static(tuple_dtype((known_dtype(dtype), INDEX), None))
)


@overload(Computed)
def _computed(ctx: Context, size: Value, dtype: Value, item: Value) -> Value:
    return make_tuple([size, dtype, portable(ctx, item)], Computed._fields)


@overload(_operands.readable)
def readable(ctx: Context, source: Value) -> Value:
    is_computed = isinstance(source.type, t.TupleType) and source.type.fields == Computed._fields
    return source.items[-1] if is_computed else source


@overload(Fold)
def _fold(ctx: Context, op: Value, dtype: Value, commutes: Value | None = None) -> Value:
    plain = known_dtype(dtype)
    convert = static(Fold(max, plain).convert)
    members = [portable(ctx, op), static(plain), commutes or boolean(False), portable(ctx, convert)]
    return make_tuple(members, (*Fold._fields, "convert"))


def _sample(init: Value) -> Any:
    """A Python value of the same type. An entry's int64 and float64 are Python's own numbers."""
    type = init.type
    if isinstance(type, t.TupleType):
        return as_tuple(map(_sample, init.items), type.cls)
    if not isinstance(type, t.ElementType):
        return init.known("`init`, if it is no number or tuple,")
    zero = np.zeros((), type.dtype)[()]
    return zero.item() if type in _PYTHON_NUMBERS else zero


def _converted(ctx: Context, init: Value, dtype: ItemDtype) -> Value:
    if isinstance(dtype, TupleDtype):
        pairs = zip(init.items, dtype.members, strict=True)
        return tuple_value((_converted(ctx, *pair) for pair in pairs), dtype.item_class)
    return as_declared(ctx, init, type_of(dtype))


@overload(_folds.request)
def _request(ctx: Context, items: Value, op: Value, init: Value, dtype: Value) -> Value:
    stand_ins = StandIns(ctx)
    with refusing():
        asked = _folds.request(
            known_dtype(items), stand_ins.of(op), _sample(init), stand_ins.of(dtype)
        )
    fold = _fold(ctx, *stand_ins.value_of(asked.fold).items)
    first = NONE if asked.init is None else _converted(ctx, init, asked.fold.dtype)
    of_nothing = ctx.constant(asked.of_nothing) if asked.init is None else first
    return make_tuple([fold, static(asked.dtype), first, of_nothing], Request._fields)
