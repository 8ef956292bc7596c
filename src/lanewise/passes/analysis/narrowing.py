"""Finds the 64-bit integers that can live in 32 bits. It reads `Value.range`."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise import ir
from lanewise.ir.ops import ACCESSES
from lanewise.ir.walk import defined_in, operands, walk
from lanewise.passes import driver
from lanewise.passes.analysis.flow import copies, reachable
from lanewise.passes.analysis.intervals import fits, range_of
from lanewise.passes.catalogue import Pass

_RING = frozenset({"add", "sub", "mul", "neg", "and", "or", "xor", "not", "select", "cast"})


def narrow_type(*values: ir.Value) -> ir.Type | None:
    """A 32-bit type that holds all of these values whole."""
    for type in (ir.I32, ir.U32):
        if all(value.type.is_integer and fits(range_of(value), type) for value in values):
            return type
    return None


def works_on_low_bits(op: ir.Op) -> bool:
    """Whether the result's low 32 bits depend only on those of the operands."""
    if op.name == "shl":
        return narrow_type(op.args[1]) is not None
    return op.name in _RING and op.results[0].type.is_integer and op.args[-1].type.is_integer


def high_product(op: ir.Op) -> ir.Op | None:
    """The product of two 32-bit natural numbers, if the operation shifts its low half away."""
    product = ir.made_by(op.args[0], "mul") if op.name == "shr" else None
    if product is None or product.results[0].type.bits != 64:
        return None
    least, most = range_of(op.args[1])
    is_natural = all(fits(range_of(factor), ir.U32) for factor in product.args)
    is_high = 32 <= least == most < 64 and range_of(op.args[0])[0] >= 0
    return product if is_natural and is_high and narrow_type(*op.results) else None


def has_narrow_offset(pointer: ir.Value, small_sizes: bool) -> bool:
    return small_sizes or pointer.type not in (ir.GLOBAL, ir.GENERIC)


def narrow_values(
    body: Sequence[ir.Statement],
    results: Sequence[ir.Value],
    small_sizes: bool,
    emits_high_products: bool = True,
) -> set[ir.Value]:
    """Those that fit in 32 bits, and those whose high bits nothing reads."""
    if not driver.allows(Pass.NARROWING):
        return set()
    sources: dict[ir.Value, list[ir.Value]] = {}
    pending = list(results)
    for s in walk(body):
        if isinstance(s, (ir.Break, ir.Loop)):
            for copy, source in copies(s):
                sources.setdefault(copy, []).append(source)
        elif isinstance(s, ir.Op) and works_on_low_bits(s):
            sources[s.results[0]] = list(s.args)
        elif isinstance(s, ir.Op) and s.name in ACCESSES:
            pending += s.args[2:] if has_narrow_offset(s.args[0], small_sizes) else s.args
        elif not (emits_high_products and isinstance(s, ir.Op) and high_product(s)):
            pending += operands(s)
    long = {v for v in defined_in(body) if v.type.is_integer and v.type.bits == 64}
    large = {value for value in long if not narrow_type(value)}
    read = reachable(pending, lambda value: sources.get(value, ()) if value in large else ())
    if narrow := long - (large & read):
        driver.count(Pass.NARROWING)
    return narrow
