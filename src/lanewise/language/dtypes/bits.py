"""Operations on the bits of a number."""

from __future__ import annotations

from lanewise import ir
from lanewise.errors import CompileError
from lanewise.language import literals
from lanewise.language.context import Context, method
from lanewise.language.python.statics import known_element_type
from lanewise.language.registry import Intrinsic
from lanewise.language.types import ElementType
from lanewise.language.values import Value, number


def _integer(value: Value) -> ir.Value:
    if not value.scalar.type.is_integer:
        raise CompileError(f"expected an integer, but {value} is not one")
    return value.scalar


@method(ElementType, "view")
def _view(ctx: Context, value: Value, dtype: Value) -> Value:
    target = known_element_type(dtype)
    if len(value.parts) > 1 or [leaf.bits for leaf in target.leaves] != [value.parts[0].type.bits]:
        raise CompileError(f"cannot view {value} as {target}: the sizes differ")
    (x,), (leaf,) = value.parts, target.leaves
    is_alike = leaf.is_float == x.type.is_float
    return Value(target, [ctx.b.cast(x, leaf) if is_alike else ctx.b.op("bitcast", x, type=leaf)])


@Intrinsic
def popc(ctx: Context, x: Value) -> Value:
    """The number of bits that are set."""
    return number(ctx.b.op("popcount", _integer(x)))


@Intrinsic
def clz(ctx: Context, x: Value) -> Value:
    """The number of leading zeros, at the operand's own width."""
    return number(ctx.b.op("clz", _integer(x)))


@Intrinsic
def brev(ctx: Context, x: Value) -> Value:
    """The bits in reverse order, as a uint32 or a uint64."""
    type = ir.UNSIGNED[max(_integer(x).type.bits, 32)]
    return number(ctx.b.op("bitreverse", ctx.b.cast(x.scalar, type)))


@Intrinsic
def ffs(ctx: Context, x: Value) -> Value:
    """The position of the lowest set bit, counted from 1; 0 if there is none."""
    b, bits = ctx.b, _integer(x)
    zeros = b.op("clz", b.op("and", bits, b.op("neg", bits)))
    return number(b.cast(b.op("sub", bits.type.bits, zeros), ir.U32))


@Intrinsic
def selp(ctx: Context, predicate: Value, a: Value, b: Value) -> Value:
    """`a if predicate else b`, with both evaluated."""
    return ctx.select(ctx.truth(predicate), a, b)


literals.CHOICES.append(selp)
