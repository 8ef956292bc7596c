"""C's arithmetic on integers of up to 64 bits."""

from __future__ import annotations

from lanewise import ir
from lanewise.frontend.cxx.translation.scalars import Exact, Integer, container

_RING = ("add", "sub", "mul")
_BITWISE = ("and", "or", "xor")


def constant(number: int, bits: int) -> Integer:
    number = (number + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)
    return Integer(ir.const(ir.I64, number), bits, Exact.BOTH if number >= 0 else Exact.SIGNED)


def wide(b: ir.Builder, x: Integer) -> ir.Value:
    """An i64 whose low bits are right."""
    return b.cast(x.raw, ir.I64)


def exact(b: ir.Builder, x: Integer, is_signed: bool) -> ir.Value:
    """The number as an i64. An unsigned one of 64 bits keeps its bits."""
    if x.bits == 64 or (Exact.SIGNED if is_signed else Exact.UNSIGNED) in x.exact:
        return wide(b, x)
    if x.bits in ir.SIGNED:
        return b.cast(narrow(b, x, is_signed), ir.I64)
    if is_signed:
        return b.op("shr", b.op("shl", wide(b, x), 64 - x.bits), 64 - x.bits)
    return b.op("and", wide(b, x), (1 << x.bits) - 1)


def presumed(b: ir.Builder, x: Integer, is_signed: bool) -> ir.Value:
    """As `exact`, unless the number has overflowed."""
    wanted = Exact.PRESUMED_SIGNED if is_signed else Exact.PRESUMED_UNSIGNED
    return wide(b, x) if wanted in x.exact else exact(b, x, is_signed)


def narrow(b: ir.Builder, x: Integer, is_signed: bool) -> ir.Value:
    """The number in the smallest type that holds it."""
    value = x.raw if x.bits in ir.SIGNED else exact(b, x, is_signed)
    return b.cast(value, (ir.SIGNED if is_signed else ir.UNSIGNED)[container(x.bits).bits])


def ordered(b: ir.Builder, x: Integer, is_signed: bool) -> ir.Value:
    """The number in a 64-bit type that holds it."""
    value = exact(b, x, is_signed)
    return value if is_signed or x.bits < 64 else b.cast(value, ir.U64)


def as_index(b: ir.Builder, x: Integer) -> ir.Value:
    return x.as_index or presumed(b, x, True)


def _result(value: ir.Value, bits: int, is_signed: bool) -> Integer:
    return Integer(value, bits, Exact.SIGNED if is_signed else Exact.UNSIGNED)


def binary(b: ir.Builder, opcode: str, flags: set[str], x: Integer, y: Integer) -> Integer:
    if opcode in _RING:
        return _ring(b, opcode, flags, x, y)
    if opcode in _BITWISE:
        known = x.exact & y.exact
        if opcode == "and":
            known |= next((each.exact for each in (x, y) if each.exact == Exact.BOTH), known)
        return Integer(b.op(opcode, wide(b, x), wide(b, y)), x.bits, known)
    if opcode == "shl":
        return Integer(b.op("shl", wide(b, x), exact(b, y, False)), x.bits)
    if opcode in ("sdiv", "srem"):
        return _signed_division(b, opcode, x, y)
    is_signed = opcode == "ashr"
    left = ordered(b, x, is_signed)
    name = {"udiv": "floordiv", "urem": "mod"}.get(opcode, "shr")
    return _result(b.op(name, left, b.cast(exact(b, y, False), left.type)), x.bits, is_signed)


def _ring(b: ir.Builder, opcode: str, flags: set[str], x: Integer, y: Integer) -> Integer:
    if x.bits == 64 or flags.isdisjoint({"nsw", "nuw"}):
        return Integer(b.op(opcode, wide(b, x), wide(b, y)), x.bits)
    is_signed = "nsw" in flags
    value = b.op(opcode, presumed(b, x, is_signed), presumed(b, y, is_signed))
    if isinstance(value, ir.Const):
        return constant(value.value, x.bits)
    return presuming(value, x.bits, is_signed)


def stepped(
    b: ir.Builder, opcode: str, counter: Integer, step: Integer, is_signed: bool
) -> Integer:
    value = b.op(opcode, presumed(b, counter, is_signed), exact(b, step, is_signed))
    return presuming(value, counter.bits, is_signed)


def presuming(value: ir.Value, bits: int, is_signed: bool) -> Integer:
    return Integer(value, bits, Exact.PRESUMED_SIGNED if is_signed else Exact.PRESUMED_UNSIGNED)


def _negated_unless(b: ir.Builder, condition: ir.Value, value: ir.Value) -> ir.Value:
    return b.op("select", condition, value, b.op("neg", value))


def _signed_division(b: ir.Builder, opcode: str, x: Integer, y: Integer) -> Integer:
    """Divides the magnitudes. Where ranges know the signs, nothing else remains."""
    left, right = exact(b, x, True), exact(b, y, True)
    signs = [b.op("le", 0, value) for value in (left, right)]
    sizes = [_negated_unless(b, *pair) for pair in zip(signs, (left, right), strict=True)]
    if x.bits == 64:
        sizes = [b.cast(size, ir.U64) for size in sizes]
    result = b.cast(b.op("floordiv" if opcode == "sdiv" else "mod", *sizes), ir.I64)
    result = _negated_unless(b, signs[0], result)
    if opcode == "srem":
        return Integer(result, x.bits, Exact.SIGNED)
    return Integer(_negated_unless(b, signs[1], result), x.bits, Exact.PRESUMED_SIGNED)


def factors(value: ir.Value) -> tuple[ir.Value, int]:
    """A value and a positive constant, whose product it is."""
    product = ir.made_by(value, "mul")
    if product and isinstance(product.args[1], ir.Const) and product.args[1].value > 0:
        return product.args[0], product.args[1].value
    return value, 1


def whole_quotient(b: ir.Builder, value: ir.Value, divisor: ir.Const) -> ir.Value:
    """Of a distance between pointers, which has no remainder."""
    count, unit = factors(value)
    if divisor.value and unit % divisor.value == 0:
        return b.op("mul", count, unit // divisor.value)
    return b.op("floordiv", value, divisor)


def extreme(b: ir.Builder, name: str, is_signed: bool, x: Integer, y: Integer) -> Integer:
    value = b.op(name, ordered(b, x, is_signed), ordered(b, y, is_signed))
    return _result(value, x.bits, is_signed)


def magnitude(b: ir.Builder, x: Integer) -> Integer:
    value = b.op("abs", exact(b, x, True))
    return Integer(value, x.bits, Exact.UNSIGNED | Exact.PRESUMED_SIGNED)


def compare(
    b: ir.Builder,
    predicate: str,
    x: Integer,
    y: Integer,
    trusted: tuple[bool, ...] = (False, False),
) -> ir.Value:
    """A `trusted` operand is a loop's counter."""
    if predicate in ("eq", "ne"):
        is_signed = Exact.UNSIGNED not in x.exact & y.exact
        return b.op(predicate, exact(b, x, is_signed), exact(b, y, is_signed))
    is_signed = predicate[0] == "s"
    left, right = (
        (presumed if is_trusted else ordered)(b, operand, is_signed)
        for operand, is_trusted in zip((x, y), trusted, strict=True)
    )
    if any(trusted) and predicate[1:] == ("le" if trusted[0] else "ge"):
        # Analyses know a loop by a bound that its counter stays below.
        counter, bound = (left, right) if trusted[0] else (right, left)
        return b.op("lt", counter, b.op("add", bound, 1))
    return relation(b, predicate[1:], left, right)


def relation(b: ir.Builder, name: str, left: ir.Value, right: ir.Value) -> ir.Value:
    """The IR has no `gt` and no `ge`."""
    return b.op(f"l{name[1]}", right, left) if name[0] == "g" else b.op(name, left, right)


def extend(b: ir.Builder, x: Integer, bits: int, is_signed: bool, is_trusted: bool) -> Integer:
    index = presumed(b, x, is_signed)
    value = index if is_trusted else exact(b, x, is_signed)
    return Integer(value, bits, Exact.SIGNED if is_signed else Exact.BOTH, as_index=index)


def lowest_bit(b: ir.Builder, x: Integer) -> ir.Value:
    cast = ir.made_by(x.raw, "cast")
    if cast and cast.args[0].type is ir.BOOL:
        return cast.args[0]
    return b.op("ne", b.op("and", x.raw, 1), 0)
