"""The IR's pure operations in LLVM, alike for scalars and vectors. Bools are `i1` here."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from lanewise import ir
from lanewise.backends.cpu.codegen.arithmetic.division import Reciprocal, divide
from lanewise.backends.cpu.codegen.arithmetic.lanes import in_a_loop, in_all_lanes
from lanewise.backends.cpu.llvm.assembler import FALSE, Assembler, Reg, mangled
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
    reciprocal: Reciprocal | None = None,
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
    if name in ("floordiv", "mod"):
        return divide(a, name, args, ranges, reciprocal)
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
    return a.intrinsic(_INTEGER_INTRINSICS[name], x)


def _shift(a: Assembler, opcode: str, args: Sequence[Reg], counts: Range) -> Reg:
    x, count = args
    if counts[0] >= 0 and counts[1] < x.bits:
        safe = count if counts[0] == counts[1] else a.binary("and", count, x.bits - 1)
        return a.binary(opcode, x, safe)
    if opcode == "ashr":
        return a.binary(opcode, x, a.intrinsic("umin", count, x.bits - 1))
    return a.select(a.compare("ult", count, x.bits), a.binary(opcode, x, count), 0)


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
    return a.either(in_all_lanes(a, small), quickly, partial(a.cast, opcode, x, element))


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
        in_all_lanes(a, small),
        lambda: a.resize(a.cast("fptosi", x, "i32"), result.bits, True),
        lambda: in_a_loop(a, saturate, x),
        "likely",
    )
