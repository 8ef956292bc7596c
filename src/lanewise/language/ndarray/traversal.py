"""Loops over every element of arrays of any rank, for library code."""

from __future__ import annotations

import operator
from typing import Any

from lanewise import ir
from lanewise.language.context import Context
from lanewise.language.ndarray.arrays import View
from lanewise.language.registry import Intrinsic
from lanewise.language.types import ArrayType
from lanewise.language.values import Value, make_tuple, number

# Up to this rank each axis gets a loop. Above it, one loop counts the rows.
MAX_NESTED_AXES = 4


def unravel(b: ir.Builder, position: ir.Value, shape: list[ir.Value]) -> list[ir.Value]:
    """The index of an element, given its position in C order."""
    index = []
    for extent in shape[:0:-1]:
        quotient = b.op("floordiv", position, extent)
        index.append(b.op("sub", position, b.op("mul", quotient, extent)))
        position = quotient
    return [position, *reversed(index)]


@Intrinsic
def part_count(ctx: Context, array: Value) -> Value:
    """How many parts `parts_at` divides an array into."""
    shape = View(array).shape
    if len(shape) <= MAX_NESTED_AXES:
        return number(shape[0])
    return number(ctx.b.product(shape[:-1]))


@Intrinsic
def parts_at(ctx: Context, values: Value, position: Value) -> Value:
    """One part of each of the arrays in a tuple, which have one shape. Other items stay."""
    b = ctx.b
    index: list[ir.Value] = []

    def part(value: Value) -> Value:
        if not isinstance(value.type, ArrayType):
            return value
        if value.type.ndim <= MAX_NESTED_AXES:
            return ctx.apply(operator.getitem, value, position)
        view = View(value)
        index[:] = index or unravel(b, position.scalar, view.shape[:-1])
        return view.pick(b, index).value("C" if value.type.layout == "C" else "A")

    return make_tuple(map(part, values.items))


def fold(combine: Any, state: Any, *arrays: Any) -> Any:
    """`state = combine(state, *elements)` in C order. Any operand but the first may be a number."""
    if arrays[0].ndim == 0:
        return combine(state, *parts_at(arrays, ()))
    for i in range(part_count(arrays[0])):
        if arrays[0].ndim == 1:
            state = combine(state, *parts_at(arrays, i))
        else:
            state = fold(combine, state, *parts_at(arrays, i))
    return state


def fold_into(step: Any, state: Any, outputs: Any, inputs: Any) -> Any:
    """`state = step(state, outputs, index, *elements)`, where `step` stores at the index."""
    if outputs[0].ndim == 0:
        return step(state, outputs, (), *parts_at(inputs, ()))
    for i in range(part_count(outputs[0])):
        if outputs[0].ndim == 1:
            state = step(state, outputs, i, *parts_at(inputs, i))
        else:
            state = fold_into(step, state, parts_at(outputs, i), parts_at(inputs, i))
    return state
