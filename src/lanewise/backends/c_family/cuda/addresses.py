"""Addresses in global memory, spelt as one would by hand: a typed pointer and an index of 32 bits.

A GPU scales such an index and adds it to the pointer in one instruction. An offset in bytes costs
three more, and hides from the compiler that a loop steps it.
"""

from __future__ import annotations

from typing import NamedTuple

from lanewise import ir
from lanewise.backends.c_family.values import Values
from lanewise.passes.analysis.intervals import fits, range_of

_MAX_DEPTH = 6
_MAX_DISPLACEMENT = 1 << 23  # What an instruction can hold.


class Term(NamedTuple):
    factors: tuple[ir.Value, ...]
    scale: int


def as_an_index(values: Values, pointer: ir.Value, offset: ir.Value, type: ir.Type) -> str | None:
    """None unless each term of the offset is a whole number of items.

    The offset must fit in 32 bits, and the array be aligned.
    """
    strides = pointer.strides if isinstance(pointer, ir.Parameter) else ()
    summands, displacement = [], 0
    for factors, scale in _terms(offset, 1, _MAX_DEPTH):
        # Neighbours then share the index. With bytes, the rest might not fit in 32 bits.
        if not factors and type.size > 1 and abs(displacement + scale) < _MAX_DISPLACEMENT:
            displacement += scale
            continue
        spelt = [_factor(values, factor) for factor in factors]
        if scale % type.size == 0:
            scale //= type.size
        elif stride := next((factor for factor in factors if factor in strides), None):
            in_items = f"(u32)({values.get(stride, ir.I32)} >> {type.size.bit_length() - 1})"
            spelt[factors.index(stride)] = in_items
        else:
            return None
        if scale != 1 or not spelt:
            spelt.append(values.prelude.literal(ir.U32, scale))
        summands.append(" * ".join(spelt))
    index = f"(i32)({' + '.join(summands) or 0})"
    address = f"(u8*)(({type}*){values.get(pointer)} + {index})"
    return (
        f"{address} + {values.prelude.literal(ir.I32, displacement)}" if displacement else address
    )


def _terms(value: ir.Value, scale: int, depth: int) -> list[Term]:
    if isinstance(value, ir.Const):
        return [Term((), scale * int(value.value))]
    op = ir.made_by(value, "add", "sub", "mul")
    if op is None or not depth:
        return [Term((value,), scale)]
    left, right = op.args
    if op.name != "mul":
        sign = 1 if op.name == "add" else -1
        return _terms(left, scale, depth - 1) + _terms(right, sign * scale, depth - 1)
    if isinstance(right, ir.Const):
        return _terms(left, scale * int(right.value), depth - 1)
    return [Term((left, right), scale)]


def _factor(values: Values, value: ir.Value) -> str:
    wrap = ir.made_by(value, "wrap")
    if wrap and all(fits(range_of(arg), ir.I32) for arg in wrap.args):
        # Of an index and its sum with the extent, the one in bounds is the less, as unsigned.
        index, extent = (values.get(arg, ir.U32) for arg in wrap.args)
        return f"min({index}, {index} + {extent})"
    return values.get(value, ir.U32)
