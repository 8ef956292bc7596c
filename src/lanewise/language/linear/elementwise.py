"""Operators, NumPy's ufuncs and shuffles, on each component."""

from __future__ import annotations

import operator
from functools import partial, reduce
from typing import Any

import numpy as np

from lanewise.errors import CompileError
from lanewise.language import types as t
from lanewise.language.context import Context
from lanewise.language.linear.host import SmallType, is_float
from lanewise.language.linear.operands import (
    SMALL,
    as_small,
    assemble,
    components,
    is_real,
    item_for,
    require_floats,
    shape_of,
    type_of,
)
from lanewise.language.operator_tables import ORDERS, SPOKEN
from lanewise.language.registry import Priority, overload
from lanewise.language.simt import warps
from lanewise.language.values import Value, number

OPERATORS = [getattr(operator, name) for name in "add sub mul truediv floordiv mod pow".split()]
_OF_ANY_NUMBERS = (
    "add subtract multiply floor_divide remainder negative absolute sign square "
    "minimum maximum fmin fmax floor ceil trunc"
)
_OF_FLOATS = (
    "divide power reciprocal sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan arcsin "
    "arccos arctan arctan2 sinh cosh tanh hypot copysign fabs fmod rint"
)
_NEED_FLOATS = {operator.truediv, *(getattr(np, name) for name in _OF_FLOATS.split())}


def _columns(function: Any, ctx: Context, args: list[Value]) -> tuple[SmallType, list[list[Value]]]:
    """The type of the result, and each operand's value for each of its components."""
    first = next(arg for arg in args if isinstance(arg.type, SmallType))
    type = SmallType(item_for(args), type_of(first).shape)
    name = SPOKEN.get(function.__name__, f"`{function.__name__}`")
    if function in _NEED_FLOATS and not is_float(type.item):
        require_floats(first, name)
    columns = []
    for position, arg in enumerate(args):
        if is_real(arg.type):
            is_count = function is operator.pow and position == 1 and not is_float(arg.type)
            columns.append([arg if is_count else ctx.convert(arg, type.item)] * len(first.parts))
        elif whole := as_small(ctx, arg, type):
            columns.append(components(whole))
        else:
            hint = "; `@` is the product of matrices" if function is operator.mul else ""
            raise CompileError(f"{name} needs equal shapes, unlike {first} and {arg}{hint}")
    return type, columns


def _takes(args: list[Value]) -> bool:
    return all(isinstance(arg.type, t.ArrayType) or shape_of(arg) is not None for arg in args)


def each(function: Any, ctx: Context, /, *given: Value) -> Any:
    args = [ctx.present(arg) for arg in given]
    has_output = len(args) > getattr(function, "nin", len(args))
    if has_output or not _takes(args):
        return NotImplemented
    type, columns = _columns(function, ctx, args)
    return assemble(ctx, type, map(partial(ctx.apply, function), *columns))


def _compare(function: Any, ctx: Context, left: Value, right: Value) -> Any:
    if not _takes([left, right]):
        return NotImplemented
    if is_real(left.type) or is_real(right.type):
        raise CompileError(f"cannot compare {left} with {right}; compare components, or the norm")
    _, columns = _columns(function, ctx, [left, right])
    answers = [answer.scalar for answer in map(partial(ctx.apply, function), *columns)]
    return number(ctx.b.all(answers) if function is operator.eq else ctx.b.any(answers))


def _refuse_order(ctx: Context, left: Value, right: Value) -> None:
    raise CompileError(f"{left} and {right} have no order; compare their components")


def _extreme(function: Any, ctx: Context, first: Value, *others: Value) -> Any:
    """Of one vector it is a component, as in Python. Of several it is taken at each position."""
    if others:
        return each(function, ctx, first, *others)
    return NotImplemented if type_of(first).shape[1:] else _reduce(function, ctx, first)


def _reduce(function: Any, ctx: Context, value: Value) -> Value:
    return reduce(partial(ctx.apply, function), components(value))


def _define_pairs(target: Any, rule: Any) -> None:
    """These go before the rules for whole arrays, for tuples and for halves."""
    overload(target, on=SMALL)(rule)
    pairs = (
        (t.ArrayType, SmallType),
        (SmallType, t.ArrayType),
        ((t.ElementType, t.TupleType), SmallType),
    )
    for pattern in pairs:
        overload(target, on=pattern, priority=Priority.HIGH)(rule)


for _function in (*OPERATORS, np.clip):
    _define_pairs(_function, partial(each, _function))
for _name in f"{_OF_ANY_NUMBERS} {_OF_FLOATS}".split():
    _define_pairs(getattr(np, _name), partial(each, getattr(np, _name)))
for _function in (operator.neg, operator.pos, abs):
    overload(_function, on=SMALL)(partial(each, _function))
for _function in (min, max):
    _define_pairs(_function, partial(_extreme, _function))
for _function in (operator.eq, operator.ne):
    _define_pairs(_function, partial(_compare, _function))
for _function in ORDERS:
    _define_pairs(_function, _refuse_order)
for _function, _step in {np.sum: operator.add, np.min: np.minimum, np.max: np.maximum}.items():
    overload(_function, on=SMALL)(partial(_reduce, _step))


@overload(sum, on=SMALL)
def _sum(ctx: Context, value: Value) -> Value:
    """It starts from the first item, since an integer 0 would widen a float32."""
    return reduce(partial(ctx.apply, operator.add), ctx.apply(tuple, value).items)


@overload(bool, on=SMALL)
def _refuse_truth(ctx: Context, value: Value) -> None:
    raise CompileError(f"{value} is neither true nor false; ask any() or all() of it")


def _shuffle(function: Any, ctx: Context, mask: Value, value: Value, lane: Value) -> Value:
    moved = (ctx.apply(function, mask, item, lane) for item in components(value))
    return assemble(ctx, type_of(value), moved)


for _function in (warps.shfl_sync, warps.shfl_up_sync, warps.shfl_down_sync, warps.shfl_xor_sync):
    overload(_function, on=(t.Type, SmallType))(partial(_shuffle, _function))
