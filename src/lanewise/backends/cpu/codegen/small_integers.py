"""Keeps in 32 bits the int64 values that come from floats, as long as they are small.

`int(x)` usually becomes an index, and lanes of 64 bits would double the cost of all that follows.
"""

from __future__ import annotations

from lanewise import ir
from lanewise.backends.cpu.codegen import arithmetic
from lanewise.backends.cpu.codegen.gang import Gang
from lanewise.backends.cpu.codegen.values import Small
from lanewise.backends.cpu.llvm.assembler import Reg
from lanewise.ir.ops import COMPARISONS
from lanewise.passes.analysis.intervals import exact_range, fits, range_of

_LIMIT = 1 << 28  # It leaves room for an offset in bytes.
_CLOSED = frozenset("add sub mul neg abs min max and or xor floordiv mod wrap".split())


def guess(gang: Gang, op: ir.Op) -> Small | Reg | None:
    """The result of a pure operation that makes a small value or is given one."""
    a, (result,) = gang.a, op.results
    if op.name == "cast" and op.args[0].type.is_float and result.type is ir.I64:
        x = gang.values.vector(op.args[0])
        large = gang.masks.to_bits(a.compare("uge", a.intrinsic("fabs", x), _LIMIT))
        valid = a.compare("eq", a.binary("and", large, gang.masks.current.bits), 0)
        low = a.cast("fptosi", x, "i32")
        return Small(a.value("i32", low.lanes, f"freeze {low}"), valid, (-_LIMIT, _LIMIT))
    smalls = {arg: held for arg in op.args if isinstance(held := gang.values.get(arg), Small)}
    ranges = [smalls[arg].bounds if arg in smalls else range_of(arg) for arg in op.args]
    if not smalls or op.name == "select" or not all(fits(bounds, ir.I32) for bounds in ranges):
        return None
    valid = a.all(*dict.fromkeys(each.valid for each in smalls.values()))

    def in_32_bits(result_type: ir.Type) -> Reg:
        args = [smalls[v].low if v in smalls else gang.values.vector(v, "i32") for v in op.args]
        inverse = gang.values.reciprocals.of(op, gang.values.held)
        return arithmetic.compute(a, op.name, args, ir.I32, result_type, ranges, inverse)

    if op.name in _CLOSED:
        bounds = exact_range(op.name, ranges, ir.I64)
        return Small(in_32_bits(ir.I32), valid, bounds) if bounds and fits(bounds, ir.I32) else None
    if op.name in COMPARISONS or (op.name == "cast" and result.type.is_float):
        return gang.values.choose(
            valid,
            lambda: gang.values.stored(result, in_32_bits(result.type)),
            lambda: gang.values.compute(op),
            "likely",
        )
    return None
