"""The IR's pure operations in LLVM, alike for scalars and vectors. Bools are `i1` here."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from lanewise import ir
from lanewise.backends.cpu.llvm.assembler import FALSE, Assembler, Reg, constant, mangled
from lanewise.ir import Range
from lanewise.passes.analysis.intervals import fits

_FLOAT_OPCODES = {"add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv"}
_FLOAT_PREDICATES = {"eq": "oeq", "ne": "une", "lt": "olt", "le": "ole"}
_FLOAT_INTRINSICS = {"abs": "fabs", "rint": "roundeven"}
_INTEGER_INTRINSICS = {"popcount": "ctpop", "bitreverse": "bitreverse"}


def element_of(type: ir.Type) -> str:
    if type.is_float:
        return "float" if type is ir.F32 else "double"
    return "ptr" if type.is_pointer else f"i{type.bits}"


def compute(
    a: Assembler,
    name: str,
    args: Sequence[Reg],
    source: ir.Type,
    result: ir.Type,
    ranges: Sequence[Range],
) -> Reg:
    """`source` is the last operand's type. Lanes outside `ranges` get junk, but never trap."""
    if name == "select":
        return a.select(*args)
    if name == "bitcast":
        return a.cast("bitcast", args[0], element_of(result))
    if name == "cast":
        return _cast(a, args[0], source, result, ranges[0])
    if source.is_float:
        return _float(a, name, args)
    return _integer(a, name, args, source, ranges)


def _float(a: Assembler, name: str, args: Sequence[Reg]) -> Reg:
    x = args[0]
    if name in _FLOAT_OPCODES:
        return a.binary(_FLOAT_OPCODES[name], *args)
    if name in _FLOAT_PREDICATES:
        return a.compare(_FLOAT_PREDICATES[name], *args)
    if name == "neg":
        return a.value(x.element, x.lanes, f"fneg {x}")
    if name in ("min", "max"):
        # Spelt out, because LLVM's minnum leaves the choice between 0.0 and -0.0 open.
        y = args[1]
        better = a.select(a.compare("olt" if name == "min" else "ogt", y, x), y, x)
        return a.select(a.compare("uno", x, x), y, better)
    return a.intrinsic(_FLOAT_INTRINSICS.get(name, name), *args)


def _integer(
    a: Assembler, name: str, args: Sequence[Reg], type: ir.Type, ranges: Sequence[Range]
) -> Reg:
    x, sign = args[0], "s" if type.signed else "u"
    match name:
        case "add" | "sub" | "mul" | "and" | "or" | "xor":
            return a.binary(name, *args)
        case "eq" | "ne":
            return a.compare(name, *args)
        case "lt" | "le":
            return a.compare(sign + name, *args)
        case "in_bounds":
            return a.compare("ult", *args)
        case "min" | "max":
            return a.intrinsic(sign + name, *args)
        case "neg":
            return a.binary("sub", 0, x)
        case "not":
            return a.invert(x)
        case "abs":
            return a.intrinsic("abs", x, FALSE) if type.signed else x
        case "clz":
            return a.intrinsic("ctlz", x, FALSE)
        case "wrap":
            return a.select(a.compare("slt", x, 0), a.binary("add", *args), x)
        case "shl":
            return _shift(a, "shl", args, ranges[1])
        case "shr":
            return _shift(a, "ashr" if type.signed else "lshr", args, ranges[1])
        case "floordiv" | "mod":
            return _divide(a, name, args, type, ranges)
    return a.intrinsic(_INTEGER_INTRINSICS[name], x)


def _shift(a: Assembler, opcode: str, args: Sequence[Reg], counts: Range) -> Reg:
    x, count = args
    if counts[0] >= 0 and counts[1] < x.bits:
        safe = count if counts[0] == counts[1] else a.binary("and", count, x.bits - 1)
        return a.binary(opcode, x, safe)
    if opcode == "ashr":
        return a.binary(opcode, x, a.intrinsic("umin", count, x.bits - 1))
    return a.select(a.compare("ult", count, x.bits), a.binary(opcode, x, count), 0)


def _divide(
    a: Assembler, name: str, args: Sequence[Reg], type: ir.Type, ranges: Sequence[Range]
) -> Reg:
    x, y = args
    (x_low, _), (y_low, y_high) = ranges
    numerator, divisor = x, y
    flip = None  # All ones where the quotient is negative: floor(-n / d) is ~((n - 1) / d).
    if y_low < 0:
        divisor = a.intrinsic("abs", y, FALSE)
        backwards = a.compare("slt", y, 0)
        negative = a.select(backwards, a.compare("sgt", x, 0), a.compare("slt", x, 0))
        flip = a.cast("sext", negative, x.element)
        numerator = a.binary("xor", a.select(backwards, a.binary("sub", 0, x), x), flip)
    elif x_low < 0:
        flip = a.binary("ashr", x, x.bits - 1)
        numerator = a.binary("xor", x, flip)
    if y_low == y_high != 0:
        quotient = a.binary("udiv", numerator, abs(y_low))
    else:
        most = max(abs(end) for bounds in ranges for end in bounds)
        quotient = _quotient(a, numerator, a.intrinsic("umax", divisor, 1), most)
    quotient = a.binary("xor", quotient, flip) if flip else quotient
    result = quotient if name == "floordiv" else a.binary("sub", x, a.binary("mul", quotient, y))
    return a.select(a.compare("eq", y, 0), 0, result) if y_low <= 0 <= y_high else result


def _quotient(a: Assembler, x: Reg, y: Reg, most: int) -> Reg:
    """Of unsigned numbers up to `most`. No vector unit divides them, but doubles are exact."""
    if not x.lanes:
        return a.binary("udiv", x, y)

    def as_doubles(sign: str) -> Reg:
        wide = (a.cast(f"{sign}itofp", a.resize(v, 32, False), "double") for v in (x, y))
        return a.resize(a.cast(f"fpto{sign}i", a.binary("fdiv", *wide), "i32"), x.bits, False)

    if most <= ir.I32.max:
        return as_doubles("s")  # Only signed lanes convert in one instruction.
    if x.bits <= 32:
        return as_doubles("u")
    is_small = _all(a, a.compare("ule", a.binary("or", x, y), ir.I32.max))
    return a.either(is_small, lambda: as_doubles("s"), lambda: a.binary("udiv", x, y))


def _cast(a: Assembler, x: Reg, source: ir.Type, result: ir.Type, bounds: Range) -> Reg:
    element = element_of(result)
    if source.is_pointer:
        return x if result.is_pointer else a.cast("ptrtoint", x, element)
    if source.is_float and result.is_float:
        return a.cast("fpext" if result is ir.F64 else "fptrunc", x, element)
    if source.is_float:
        return _float_to_integer(a, x, result)
    if not result.is_float:
        return a.resize(x, result.bits, source.signed)
    if fits(bounds, ir.I32):
        return a.cast("sitofp", a.resize(x, 32, source.signed), element)
    opcode = "sitofp" if source.signed else "uitofp"
    if not x.lanes or x.bits < 64:
        return a.cast(opcode, x, element)
    # Before AVX-512 only 32-bit lanes convert at once, and most numbers fit in them.
    low = a.resize(x, 32, True)
    if source.signed:
        small = a.compare("eq", a.resize(low, 64, True), x)
    else:
        small = a.compare("ule", x, ir.I32.max)
    quickly = partial(a.cast, "sitofp", low, element)
    return a.either(_all(a, small), quickly, partial(a.cast, opcode, x, element))


def _float_to_integer(a: Assembler, x: Reg, result: ir.Type) -> Reg:
    element = element_of(result)

    def saturate(item: Reg) -> Reg:
        name = f"llvm.fpto{'s' if result.signed else 'u'}i.sat.{element}.{mangled(item)}"
        return a.call(name, element, 0, item)

    if not x.lanes:
        return saturate(x)
    low, high = max(result.min, ir.I32.min), min(result.max, ir.I32.max)
    small = a.binary("and", a.compare("oge", x, low), a.compare("olt", x, high + 1))
    return a.either(
        _all(a, small),
        lambda: a.resize(a.cast("fptosi", x, "i32"), result.bits, True),
        lambda: _in_a_loop(a, x, saturate),
        "likely",
    )


def _in_a_loop(a: Assembler, x: Reg, convert: Callable[[Reg], Reg]) -> Reg:
    """For rare paths, where little code matters more than speed."""
    source, target = a.buffer(8 * x.lanes), a.buffer(8 * x.lanes)
    a.store(x, source)
    with a.count(constant("i64", x.lanes)) as lane:
        item = convert(a.load(x.element, 0, a.item(source, x.element, lane)))
        a.store(item, a.item(target, item.element, lane))
    return a.load(item.element, x.lanes, target)


def _all(a: Assembler, conditions: Reg) -> Reg:
    return a.compare("eq", a.cast("bitcast", conditions, f"i{conditions.lanes}", 0), -1)
