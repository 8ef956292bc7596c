"""Algebraic identities, applied as operations are built. Floats get only the exact ones."""

from __future__ import annotations

import math
from typing import Protocol

from lanewise.ir.nodes import FALSE, TRUE, Const, Op, Value, const
from lanewise.ir.types import BOOL, F32, F64, Type


class Builder(Protocol):
    """What an identity needs to build its replacement."""

    def op(self, name: str, *operands: Value | float) -> Value: ...
    def cast(self, value: Value, type: Type) -> Value: ...
    def coordinate(self, name: str, axis: int) -> Value: ...


def made_by(value: Value, *names: str) -> Op | None:
    """The operation that defines `value`, if it has one of these names."""
    op = value.op
    return op if op is not None and op.name in names else None


def reduce(b: Builder, name: str, args: list[Value], result: Type) -> Value | None:
    """A cheaper value equal to the operation, or None. A lone constant operand comes last."""
    if name == "select":
        return _select(b, *args)
    if name == "cast":
        return _cast(b, args[0], result)
    if name == "bitcast":
        inner = made_by(args[0], "bitcast")
        return inner.args[0] if inner and inner.args[0].type is result else None
    if name == "not":
        return _not(b, args[0])
    if name == "fma":
        return _fused(b, *args)
    if len(args) != 2:
        return None
    left, right = args
    if left.type.is_float:
        return _float(b, name, left, right.value) if isinstance(right, Const) else None
    if left is right:
        if name in ("and", "or", "min", "max"):
            return left
        if name in ("sub", "xor", "ne", "lt", "in_bounds", "eq", "le"):
            return const(result, name in ("eq", "le"))
    if isinstance(right, Const):
        return _integer_with_constant(b, name, left, right)
    if name == "wrap" and isinstance(left, Const):
        return left if left.value >= 0 else b.op("add", right, left)
    if name == "add":
        return _global_index(b, left, right) or _global_index(b, right, left)
    return None


def _select(b: Builder, condition: Value, yes: Value, no: Value) -> Value | None:
    if condition is TRUE or yes is no:
        return yes
    if condition is FALSE:
        return no
    if negated := made_by(condition, "not"):
        return b.op("select", negated.args[0], no, yes)
    if yes.type.signed and (value := _magnitude_of(condition, yes, no)):
        return b.op("abs", value)
    if yes is TRUE or yes is condition:
        return b.op("or", condition, no)
    if no is FALSE or no is condition:
        return b.op("and", condition, yes)
    if yes is FALSE:
        return b.op("and", b.op("not", condition), no)
    if no is TRUE:
        return b.op("or", b.op("not", condition), yes)
    return None


def _magnitude_of(condition: Value, yes: Value, no: Value) -> Value | None:
    """The x of `x if x >= 0 else -x`, however it is spelt. Its range is then known."""
    if test := made_by(condition, "lt", "le"):
        zero = const(yes.type, 0)
        for natural, other, order in ((yes, no, (zero, yes)), (no, yes, (no, zero))):
            negation = made_by(other, "neg")
            if test.args == order and negation and negation.args[0] is natural:
                return natural
    return None


def _cast(b: Builder, value: Value, result: Type) -> Value | None:
    if value.type is result:
        return value
    if inner := made_by(value, "cast"):
        first, middle = inner.args[0].type, value.type
        if first is F32 and middle is F64:
            return b.cast(inner.args[0], result)
        if middle.is_integer and (first.is_integer or first is BOOL):
            keeps_value = middle.min <= first.min and first.max <= middle.max
            if keeps_value or (result.is_integer and result.bits <= middle.bits):
                return b.cast(inner.args[0], result)
    return None


def _not(b: Builder, value: Value) -> Value | None:
    op = value.op
    if op is None:
        return None
    if op.name == "not":
        return op.args[0]
    if op.name in ("eq", "ne"):
        return b.op("ne" if op.name == "eq" else "eq", *op.args)
    if op.name in ("lt", "le") and op.args[0].type.is_integer:
        return b.op("le" if op.name == "lt" else "lt", op.args[1], op.args[0])
    return None


def _float(b: Builder, name: str, left: Value, number: float) -> Value | None:
    if name in ("mul", "div") and number == 1:
        return left
    if name == "div" and abs(math.frexp(number)[0]) == 0.5 and 2.0**-100 < abs(number) < 2.0**100:
        return b.op("mul", left, 1 / number)
    return None


def _fused(b: Builder, x: Value, y: Value, addend: Value) -> Value | None:
    for factor, other in ((x, y), (y, x)):
        if isinstance(factor, Const) and abs(factor.value) == 1:
            return b.op("add" if factor.value > 0 else "sub", addend, other)
    return None


def _integer_with_constant(b: Builder, name: str, left: Value, right: Const) -> Value | None:
    number, type = right.value, left.type
    ones = type.wrap(-1)
    if number == 0:
        if name in ("add", "sub", "or", "xor", "shl", "shr"):
            return left
        if name in ("mul", "and", "floordiv", "mod"):
            return right
    if number == 1 and name in ("mul", "floordiv"):
        return left
    if number == ones and name in ("and", "or"):
        return left if name == "and" else right
    if name == "sub":
        return b.op("add", left, -number)
    if name in ("floordiv", "mod") and number > 0 and number & (number - 1) == 0:
        if name == "mod":
            return b.op("and", left, number - 1)
        return b.op("shr", left, number.bit_length() - 1)
    inner = left.op
    if inner is None:
        return None
    if name in ("add", "mul") and inner.name == name and isinstance(inner.args[1], Const):
        return b.op(name, inner.args[0], b.op(name, inner.args[1], right))
    if name in ("eq", "ne") and number == 0 and inner.name == "cast" and inner.args[0].type is BOOL:
        return inner.args[0] if name == "ne" else b.op("not", inner.args[0])
    return None


def _global_index(b: Builder, thread: Value, start: Value) -> Value | None:
    """Recognises threadIdx + blockIdx * blockDim."""
    index, product = made_by(thread, "thread_idx"), made_by(start, "mul")
    if index is None or product is None:
        return None
    factors = {(f.op.name, f.op.attr) for f in product.args if f.op}
    if factors == {("block_idx", index.axis), ("block_dim", index.axis)}:
        return b.coordinate("global_idx", index.axis)
    return None
