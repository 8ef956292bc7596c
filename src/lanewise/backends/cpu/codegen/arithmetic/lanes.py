"""What the rare paths of arithmetic share."""

from __future__ import annotations

from collections.abc import Callable

from lanewise.backends.cpu.llvm.assembler import Assembler, Reg, constant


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
