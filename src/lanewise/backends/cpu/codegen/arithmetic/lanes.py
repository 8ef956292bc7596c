"""What the parts of arithmetic share."""

from __future__ import annotations

from collections.abc import Callable

from lanewise import ir
from lanewise.backends.cpu.llvm.assembler import Assembler, Reg, constant


def element_of(type: ir.Type) -> str:
    if type.is_float:
        return "float" if type is ir.F32 else "double"
    return "ptr" if type.is_pointer else f"i{type.bits}"


def high_halves(a: Assembler, x: Reg, y: Reg) -> Reg:
    """Of the products of unsigned 32-bit lanes. Processors multiply every other lane so."""
    factors = []
    for vector in (x, y):
        pairs = a.cast("bitcast", vector, "i64", x.lanes // 2)
        factors.append((a.binary("and", pairs, ir.U32.max), a.binary("lshr", pairs, 32)))
    products = (a.binary("mul", *pair) for pair in zip(*factors, strict=True))
    even, odd = (a.cast("bitcast", product, "i32", x.lanes) for product in products)
    return a.shuffle(even, [n + x.lanes if n % 2 else n + 1 for n in range(x.lanes)], odd)


def in_all_lanes(a: Assembler, conditions: Reg) -> Reg:
    return a.compare("eq", a.cast("bitcast", conditions, f"i{conditions.lanes}", 0), -1)


def in_a_loop(a: Assembler, compute: Callable[..., Reg], *vectors: Reg) -> Reg:
    """Goes lane by lane, where little code matters more than speed."""
    lanes = vectors[0].lanes
    sources, target = {x: a.buffer(8 * lanes) for x in vectors}, a.buffer(8 * lanes)
    for x, source in sources.items():
        a.store(x, source)
    with a.count(constant("i64", lanes)) as lane:
        item = compute(
            *(a.load(x.element, 0, a.item(sources[x], x.element, lane)) for x in vectors)
        )
        a.store(item, a.item(target, item.element, lane))
    return a.load(item.element, lanes, target)
