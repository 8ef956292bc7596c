"""`min`, `max` and `sum` of several values or a tuple, and the reductions of a whole array."""

from __future__ import annotations

import operator
from functools import partial, reduce
from typing import Any

import numpy as np

from lanewise import ir
from lanewise.errors import CompileError
from lanewise.language.arrays import ARRAY, View
from lanewise.language.context import Context, method
from lanewise.language.numbers import TWO_NUMBERS, widened
from lanewise.language.registry import overload
from lanewise.language.types import ArrayType, NumberType, TupleType
from lanewise.language.values import Value, integer, make_tuple, number, static, zero


def _extreme_of_many(function: Any, ctx: Context, first: Value, *others: Value) -> Any:
    if len(others) > 1:
        return reduce(partial(ctx.apply, function), others, first)
    if others:
        return NotImplemented
    if isinstance(first.type, ArrayType) and first.type.ndim == 1:
        return _extreme_of_array(function, ctx, first)
    if not isinstance(first.type, TupleType):
        return NotImplemented
    if not first.items:
        raise CompileError(f"`{function.__name__}` of an empty tuple")
    return reduce(partial(ctx.apply, function), first.items)


def _extreme_of_two(name: str, ctx: Context, first: Value, second: Value) -> Value:
    x, y = (value.scalar for value in ctx.unified([first, second], "the arguments"))
    return number(ctx.b.op({"min": "and", "max": "or"}[name] if x.type is ir.BOOL else name, x, y))


def _first(ctx: Context, array: Value) -> Value:
    size = ctx.attribute(array, "size").scalar
    ctx.require(ctx.b.op("ne", size, 0), ValueError, "an empty array has no minimum or maximum")
    return ctx.apply(operator.getitem, array, ctx.constant((0,) * View(array).type.ndim))


def _extreme_of_array(combine: Any, ctx: Context, array: Value) -> Value:
    return ctx.call(_reduce, static(combine), _first(ctx, array), array)


def _reduce(combine: Any, result: Any, array: Any) -> Any:
    if array.ndim == 0:
        return combine(result, array[()])
    for item in array:
        result = combine(result, item) if array.ndim == 1 else _reduce(combine, result, item)
    return result


def _min_or_nan(a: Any, b: Any) -> Any:
    return b if b < a or b != b else a


def _max_or_nan(a: Any, b: Any) -> Any:
    return b if b > a or b != b else a


for _builtin, _numpy, _combine in (
    (min, (np.min, np.amin), _min_or_nan),
    (max, (np.max, np.amax), _max_or_nan),
):
    overload(_builtin)(partial(_extreme_of_many, _builtin))
    overload(_builtin, on=TWO_NUMBERS)(partial(_extreme_of_two, _builtin.__name__))
    overload(*_numpy, on=ARRAY)(partial(_extreme_of_array, _combine))
    method(ArrayType, _builtin.__name__)(partial(_extreme_of_array, _combine))


@overload(np.sum, on=ARRAY)
@method(ArrayType, "sum")
def _array_sum(ctx: Context, array: Value) -> Value:
    element = View(array).type.dtype
    if isinstance(element, NumberType):
        start = number(ir.const(widened(element.scalar), 0))
    else:
        start = zero(element.promoted or element)
    return ctx.call(_reduce, static(operator.add), start, array)


@overload(sum, on=((TupleType, ArrayType),))
def _sum(ctx: Context, items: Value, start: Value | None = None) -> Any:
    start = start or integer(0)
    if isinstance(items.type, TupleType):
        return reduce(partial(ctx.apply, operator.add), items.items, start)
    if View(items).type.ndim != 1:
        return NotImplemented
    return ctx.call(_reduce, static(operator.add), start, items)


def _mean(array: Any) -> Any:
    total = array.sum()
    return type(total / np.float32(1))(total / array.size)


def _add_squared_deviation(state: Any, item: Any) -> Any:
    return state[0] + abs(item - state[1]) ** 2, state[1]


def _variance(array: Any) -> Any:
    mean = _mean(array)
    return _reduce(_add_squared_deviation, (0.0, mean), array)[0] / array.size


def _note_extreme(state: Any, item: Any) -> Any:
    """The first NaN wins, as in NumPy."""
    beats, best, position, count = state
    if best == best and (item != item or beats(item, best)):
        best, position = item, count
    return beats, best, position, count + 1


def _position_of_extreme(beats: Any, ctx: Context, array: Value) -> Value:
    start = make_tuple([static(beats), _first(ctx, array), integer(0), integer(0)])
    return ctx.call(_reduce, static(_note_extreme), start, array).items[2]


def _in_python(function: Any, ctx: Context, array: Value) -> Value:
    return ctx.call(function, array)


def _either(found: Any, item: Any) -> Any:
    return found | bool(item)


def _both(found: Any, item: Any) -> Any:
    return found & bool(item)


for _name, _rule in {
    "prod": partial(_in_python, lambda a: _reduce(operator.mul, type(a.sum())(1), a)),
    "mean": partial(_in_python, _mean),
    "var": partial(_in_python, _variance),
    "std": partial(_in_python, lambda a: _variance(a) ** 0.5),
    "any": partial(_in_python, lambda a: _reduce(_either, False, a)),
    "all": partial(_in_python, lambda a: _reduce(_both, True, a)),
    "argmin": partial(_position_of_extreme, operator.lt),
    "argmax": partial(_position_of_extreme, operator.gt),
}.items():
    overload(getattr(np, _name), on=ARRAY)(method(ArrayType, _name)(_rule))
overload(np.nanmin, on=ARRAY)(partial(_extreme_of_array, min))
overload(np.nanmax, on=ARRAY)(partial(_extreme_of_array, max))
