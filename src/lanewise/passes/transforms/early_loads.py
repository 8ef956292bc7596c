"""Which of a loop's loads could be made before it, though not every thread may reach them."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from lanewise import ir
from lanewise.ir.walk import defined_in, operations
from lanewise.passes.analysis.aliasing import Writes

_PAGE = 4096  # All of a page that holds a byte of an array may be read.
_MAX_LOADS = 16


def invariant_loads(loop: ir.Loop, varies: Callable[[ir.Value], bool]) -> list[ir.Op]:
    """Those from arguments. A uniform one is left out, since it costs no more than a register."""
    inner, ops = defined_in([loop]), list(operations(loop.body))
    writes = Writes(ops)
    found = [
        op
        for op in ops
        if op.name == "load" and inner.isdisjoint(op.args) and varies(op.args[1])
        if isinstance(op.args[0], ir.Parameter) and op.args[0].extents
        if not writes.count(op.args[0])
    ]
    return found[:_MAX_LOADS]


def are_readable(b: ir.Builder, loads: Iterable[tuple[ir.Value, ir.Value, int]]) -> ir.Value:
    """Whether memory exists for each pointer, offset and size, whatever checks would have said."""
    tests = []
    for pointer, offset, size in loads:
        assert isinstance(pointer, ir.Parameter)
        low: ir.Value = ir.const(ir.I64, 0)
        high = base = b.cast(pointer, ir.I64)
        for extent, stride in zip(pointer.extents, pointer.strides, strict=True):
            reach = b.op("mul", b.op("sub", extent, 1), stride)
            low = b.op("add", low, b.op("min", reach, 0))
            high = b.op("add", high, b.op("max", reach, 0))
            tests.append(b.op("lt", 0, extent))
        last = b.op("sub", b.op("or", high, _PAGE - 1), b.op("add", base, size - 1))
        tests += [b.op("le", low, offset), b.op("le", offset, last)]
    return b.all(tests)
