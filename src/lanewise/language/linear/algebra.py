"""Products, norms, determinants and inverses, written out as straight code on the components."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import cache, partial, reduce
from typing import Any

import numpy as np

from lanewise import ir
from lanewise.errors import CompileError
from lanewise.language import types as t
from lanewise.language.context import Context
from lanewise.language.linear import functions
from lanewise.language.linear.host import Shape, SmallType
from lanewise.language.linear.operands import (
    SMALL,
    as_small,
    assemble,
    components,
    item_for,
    require_floats,
    shape_of,
    type_of,
)
from lanewise.language.registry import Priority, Rule, overload
from lanewise.language.values import Value, number

Row = Sequence[ir.Value]
_MAX_BY_COFACTORS = 4  # A larger matrix is eliminated, which is cheaper and more exact there.


def _rule(ours: Any, *numpys: Any) -> Callable[[Rule], Rule]:
    """Defines one of our functions, and NumPy's of the same meaning."""

    def checked(rule: Rule, ctx: Context, /, *given: Value) -> Any:
        args = [ctx.present(arg) for arg in given]
        if args and not any(isinstance(arg.type, SmallType) for arg in args):
            raise CompileError(
                f"`{ours.__name__}` needs a vector or a matrix, unlike {args[0]}; "
                "make one, as in `lw.vec3(x[i])`"
            )
        return ctx.run_rule(rule, *args) or NotImplemented

    def register(rule: Rule) -> Rule:
        overload(ours)(partial(checked, rule))
        for pattern in (SMALL, ((t.ArrayType, t.TupleType), SmallType)):
            overload(*numpys, on=pattern, priority=Priority.HIGH)(partial(checked, rule))
        return rule

    return register


def _numbers(ctx: Context, value: Value) -> list[ir.Value]:
    """Halves are computed in float32, and integers in 64 bits."""
    item = type_of(value).item
    working = item.promoted or (item if item.dtype.kind == "f" else t.int64)
    return [ctx.convert(each, working).scalar for each in components(value)]


def _rows(numbers: Row, width: int) -> list[list[ir.Value]]:
    return [list(numbers[start : start + width]) for start in range(0, len(numbers), width)]


def _result(ctx: Context, like: Value, shape: Shape, numbers: Row) -> Value:
    item = type_of(like).item
    if shape:
        return assemble(ctx, SmallType(item, shape), map(number, numbers))
    return number(numbers[0]) if item.dtype.kind in "iu" else ctx.convert(number(numbers[0]), item)


def _sum(b: ir.Builder, terms: Row) -> ir.Value:
    return reduce(partial(b.op, "add"), terms)


def _inner(b: ir.Builder, left: Row, right: Row) -> ir.Value:
    return _sum(b, [b.op("mul", *pair) for pair in zip(left, right, strict=True)])


def _pair(ctx: Context, left: Value, right: Value) -> tuple[Value, Value]:
    """Both with one type of component. An array is a vector, as long as its partner needs."""
    item = item_for([left, right])

    def converted(value: Value, partner: Value, axis: int) -> Value:
        is_array = isinstance(value.type, t.ArrayType)
        shape = (type_of(partner).shape[axis],) if is_array else shape_of(value)
        small = shape and len(shape) < 3 and as_small(ctx, value, SmallType(item, shape))
        if not small:
            raise CompileError(f"expected a vector or a matrix, but {value} is neither")
        return small

    return converted(left, right, 0), converted(right, left, -1)


@_rule(functions.dot, np.dot, np.matmul, operator.matmul)
def _product(ctx: Context, first: Value, second: Value) -> Value:
    left, right = _pair(ctx, first, second)
    (*height, depth), (other_depth, *width) = type_of(left).shape, type_of(right).shape
    if depth != other_depth:
        raise CompileError(f"cannot multiply {first} by {second}: {depth} is not {other_depth}")
    rows = _rows(_numbers(ctx, left), depth)
    columns = list(zip(*_rows(_numbers(ctx, right), width[0] if width else 1), strict=True))
    products = [_inner(ctx.b, row, column) for row in rows for column in columns]
    return _result(ctx, left, (*height, *width), products)


@_rule(functions.cross, np.cross, np.linalg.cross)
def _cross(ctx: Context, first: Value, second: Value) -> Value:
    left, right = _pair(ctx, first, second)
    if {type_of(left).shape, type_of(right).shape} not in ({(2,)}, {(3,)}):
        raise CompileError(f"`cross` takes two vectors of 2 or of 3, not {first} and {second}")
    b, u, v = ctx.b, _numbers(ctx, left), _numbers(ctx, right)
    shape, planes = ((3,), [(1, 2), (2, 0), (0, 1)]) if len(u) == 3 else ((), [(0, 1)])
    areas = [b.op("sub", b.op("mul", u[i], v[j]), b.op("mul", u[j], v[i])) for i, j in planes]
    return _result(ctx, left, shape, areas)


@_rule(functions.outer, np.outer)
def _outer(ctx: Context, first: Value, second: Value) -> Value:
    left, right = _pair(ctx, first, second)
    shape = type_of(left).shape + type_of(right).shape
    if len(shape) != 2:
        raise CompileError(f"`outer` takes two vectors, not {first} and {second}")
    u, v = _numbers(ctx, left), _numbers(ctx, right)
    return _result(ctx, left, shape, [ctx.b.op("mul", x, y) for x in u for y in v])


def _length_or_one(ctx: Context, value: Value, name: str) -> tuple[ir.Value, ir.Value]:
    """And whether it is zero. The root is not taken there, since its slope is infinite."""
    require_floats(value, name)
    b, numbers = ctx.b, _numbers(ctx, value)
    square = _inner(b, numbers, numbers)
    is_zero = b.op("eq", square, 0)
    return b.op("sqrt", b.op("select", is_zero, 1.0, square)), is_zero


@_rule(functions.norm, np.linalg.norm)
def _norm(ctx: Context, value: Value) -> Value:
    length, is_zero = _length_or_one(ctx, value, "`norm`")
    return _result(ctx, value, (), [ctx.b.op("select", is_zero, 0.0, length)])


@_rule(functions.normalize)
def _normalize(ctx: Context, value: Value) -> Value:
    factor = ctx.b.op("div", 1, _length_or_one(ctx, value, "`normalize`")[0])
    scaled = [ctx.b.op("mul", each, factor) for each in _numbers(ctx, value)]
    return _result(ctx, value, type_of(value).shape, scaled)


@_rule(functions.transpose, np.transpose)
def _transpose(ctx: Context, value: Value) -> Value:
    type = type_of(value)
    columns = zip(*_rows(value.parts, type.shape[-1]), strict=True)
    parts = [part for column in columns for part in column]
    return Value(SmallType(type.item, type.shape[::-1]), parts)


@overload(np.diag, on=SMALL)
def _diag(ctx: Context, value: Value) -> Value:
    """A vector's diagonal matrix, or a matrix's diagonal."""
    type, size = type_of(value), min(type_of(value).shape)
    if type.shape[1:]:
        return Value(SmallType(type.item, (size,)), value.parts[:: type.shape[1] + 1][:size])
    parts: list[ir.Value] = [ir.const(type.leaves[0], 0)] * size**2
    parts[:: size + 1] = value.parts
    return Value(SmallType(type.item, (size, size)), parts)


@_rule(functions.trace, np.trace)
def _trace(ctx: Context, value: Value) -> Value:
    if not type_of(value).shape[1:]:
        raise CompileError(f"`trace` takes a matrix, not {value}")
    return _result(ctx, value, (), [_sum(ctx.b, _numbers(ctx, _diag(ctx, value)))])


def _square(ctx: Context, value: Value, name: str) -> list[list[ir.Value]]:
    height, *width = type_of(value).shape
    if width != [height]:
        raise CompileError(f"{name} takes a square matrix, not {value}")
    require_floats(value, name)
    return _rows(_numbers(ctx, value), height)


def _minors(b: ir.Builder, matrix: Sequence[Row]) -> Callable[[Shape, Shape], ir.Value]:
    """Gives the determinant of some rows and columns. Each is computed once."""

    @cache
    def minor(rows: Shape, columns: Shape) -> ir.Value:
        if not rows:
            return ir.const(matrix[0][0].type, 1)
        total = None
        for n, column in enumerate(columns):
            term = matrix[rows[0]][column]
            if rows[1:]:
                term = b.op("mul", term, minor(rows[1:], _without(columns, n)))
            total = b.op("sub" if n % 2 else "add", total, term) if total else term
        assert total
        return total

    return minor


def _without(positions: Shape, n: int) -> Shape:
    return positions[:n] + positions[n + 1 :]


def _eliminate(b: ir.Builder, rows: list[list[ir.Value]]) -> ir.Value:
    """Makes the leading square triangular, with partial pivoting, and gives its determinant."""
    determinant: ir.Value = ir.const(rows[0][0].type, 1)
    for k, top in enumerate(rows):
        for row in rows[k + 1 :]:
            swaps = b.op("lt", b.op("abs", top[k]), b.op("abs", row[k]))
            determinant = b.op("select", swaps, b.op("neg", determinant), determinant)
            for j in range(k, len(top)):
                upper, lower = top[j], row[j]
                top[j] = b.op("select", swaps, lower, upper)
                row[j] = b.op("select", swaps, upper, lower)
        determinant = b.op("mul", determinant, top[k])
        pivot = b.op("select", b.op("eq", top[k], 0), 1.0, top[k])  # Then all below are 0 too.
        for row in rows[k + 1 :]:
            factor = b.op("div", row[k], pivot)
            for j in range(k + 1, len(top)):
                row[j] = b.op("sub", row[j], b.op("mul", factor, top[j]))
    return determinant


@_rule(functions.det, np.linalg.det)
def _det(ctx: Context, value: Value) -> Value:
    rows = _square(ctx, value, "`det`")
    if len(rows) > _MAX_BY_COFACTORS:
        return _result(ctx, value, (), [_eliminate(ctx.b, rows)])
    every = tuple(range(len(rows)))
    return _result(ctx, value, (), [_minors(ctx.b, rows)(every, every)])


@_rule(functions.inverse, np.linalg.inv)
def _inverse(ctx: Context, value: Value) -> Value:
    rows = _square(ctx, value, "`inverse`")
    invert = _by_elimination if len(rows) > _MAX_BY_COFACTORS else _by_cofactors
    return _result(ctx, value, type_of(value).shape, invert(ctx.b, rows))


def _by_cofactors(b: ir.Builder, rows: Sequence[Row]) -> Row:
    minor, every = _minors(b, rows), tuple(range(len(rows)))
    scale = b.op("div", 1, minor(every, every))
    signed = scale, b.op("neg", scale)
    return [
        b.op("mul", minor(_without(every, j), _without(every, i)), signed[(i + j) % 2])
        for i in every
        for j in every
    ]


def _by_elimination(b: ir.Builder, matrix: Sequence[Row]) -> Row:
    size, type = len(matrix), matrix[0][0].type
    rows = [[*row, *(ir.const(type, i == j) for j in range(size))] for i, row in enumerate(matrix)]
    _eliminate(b, rows)
    for k in reversed(range(size)):
        scale = b.op("div", 1, rows[k][k])
        for j in range(size, 2 * size):
            rows[k][j] = b.op("mul", rows[k][j], scale)
            for row in rows[:k]:
                row[j] = b.op("sub", row[j], b.op("mul", row[k], rows[k][j]))
    return [part for row in rows for part in row[size:]]
