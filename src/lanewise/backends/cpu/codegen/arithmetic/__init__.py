"""The IR's pure operations in LLVM, alike for scalars and vectors. Bools are `i1` here."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise import ir
from lanewise.backends.cpu.codegen.arithmetic.conversions import convert
from lanewise.backends.cpu.codegen.arithmetic.division import Reciprocal, divide
from lanewise.backends.cpu.codegen.arithmetic.extremes import extreme
from lanewise.backends.cpu.codegen.arithmetic.lanes import element_of as element_of
from lanewise.backends.cpu.llvm.assembler import FALSE, Assembler, Reg
from lanewise.ir import Range
from lanewise.passes.analysis.intervals import fits

_FLOAT_OPCODES = {"add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv"}
_FLOAT_PREDICATES = {"eq": "oeq", "ne": "une", "lt": "olt", "le": "ole"}
_FLOAT_INTRINSICS = {"abs": "fabs", "rint": "roundeven"}
_INTEGER_INTRINSICS = {"popcount": "ctpop", "bitreverse": "bitreverse"}


def compute(
    a: Assembler,
    name: str,
    args: Sequence[Reg],
    source: ir.Type,
    result: ir.Type,
    ranges: Sequence[Range],
    reciprocal: Reciprocal | None = None,
    has_wide_conversions: bool = True,
) -> Reg:
    """`source` is the last operand's type. Lanes outside `ranges` get junk, but never trap."""
    if name == "select":
        return a.select(*args)
    if name == "bitcast":
        return a.cast("bitcast", args[0], element_of(result))
    if name == "cast":
        return convert(a, args[0], source, result, ranges[0], has_wide_conversions)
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
        return extreme(a, name, x, args[1])
    return a.intrinsic(_FLOAT_INTRINSICS.get(name, name), *args)


def _integer(
    a: Assembler, name: str, args: Sequence[Reg], type: ir.Type, ranges: Sequence[Range]
) -> Reg:
    x, sign = args[0], "s" if type.signed else "u"
    match name:
        case "mul" if x.lanes and x.bits == 64:
            # LLVM sees that a half is 0, and multiplies in fewer pieces, only if it is told here.
            halves = (
                a.binary("and", arg, ir.U32.max) if fits(bounds, ir.U32) else arg
                for arg, bounds in zip(args, ranges, strict=True)
            )
            return a.binary(name, *halves)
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
            return _shift(
                a, "ashr" if ranges[0][0] < 0 and type.signed else "lshr", args, ranges[1]
            )
    return a.intrinsic(_INTEGER_INTRINSICS[name], x)


def _shift(a: Assembler, opcode: str, args: Sequence[Reg], counts: Range) -> Reg:
    x, count = args
    if counts[0] >= 0 and counts[1] < x.bits:
        safe = count if counts[0] == counts[1] else a.binary("and", count, x.bits - 1)
        return a.binary(opcode, x, safe)
    if opcode == "ashr":
        return a.binary(opcode, x, a.intrinsic("umin", count, x.bits - 1))
    return a.select(a.compare("ult", count, x.bits), a.binary(opcode, x, count), 0)
