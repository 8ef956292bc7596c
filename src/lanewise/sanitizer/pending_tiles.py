"""Finds a use of a tile between `tma.start_load` and the thread's wait for it.

The CPU has made the copy by then, but a GPU may not have. The block keeps the span of each pending
load in a slot, and each thread a bit for each slot that it has yet to wait for.
"""

from __future__ import annotations

from lanewise import ir, limits
from lanewise.ir.ops import ACCESSES
from lanewise.ir.walk import all_operations
from lanewise.language.together.tiles import LoadAwaited, LoadStarted
from lanewise.sanitizer.instrument import EarlyUse

_SLOTS = 8  # With more loads pending, the later ones are not followed.
_SLOT_WORDS = 3  # The tile's address, its size, and the number of the load's line.


def check_pending_tiles(kernel: ir.Kernel) -> ir.Kernel:
    marks = [op.attr for op in all_operations(kernel.function) if isinstance(op.attr, LoadStarted)]
    if not marks:
        return kernel
    faults = list(kernel.faults)
    spans = ir.Allocation(ir.SHARED, (_SLOTS + 1) * _SLOT_WORDS * 8)
    bits = ir.Allocation(ir.SHARED, 4 * limits.MAX_THREADS_PER_BLOCK)

    def rewrite(function: ir.Function) -> ir.Function:
        checker = _Checker(marks, faults, spans, bits)
        if function is kernel.function:
            checker.set_pending(ir.const(ir.U32, 0))
        copy = checker.run(function)
        copy.may_fuse = function.may_fuse
        return copy

    function = ir.rewrite_all(kernel.function, rewrite)
    return kernel._replace(function=function, faults=tuple(faults))


class _Checker(ir.Rewriter):
    keeps_ranges = True

    def __init__(
        self,
        marks: list[LoadStarted],
        faults: list[ir.Fault],
        spans: ir.Allocation,
        bits: ir.Allocation,
    ) -> None:
        super().__init__()
        self.marks, self.faults, self.spans, self.bits = marks, faults, spans, bits

    def _own_bits(self) -> tuple[ir.Value, ir.Value]:
        b = self.b
        return b.emit("allocate", (), (ir.SHARED,), self.bits)[0], b.op("mul", b.thread_rank(), 4)

    def pending(self) -> ir.Value:
        return self.b.emit("load", self._own_bits(), (ir.U32,), ir.Element())[0]

    def set_pending(self, bits: ir.Value) -> None:
        self.b.emit("store", (*self._own_bits(), bits), (), ir.Element())

    def _word(self, slot: ir.Value, position: int) -> tuple[ir.Value, ir.Value]:
        b = self.b
        offset = b.op("add", b.op("mul", b.cast(slot, ir.I64), 8 * _SLOT_WORDS), 8 * position)
        return b.emit("allocate", (), (ir.SHARED,), self.spans)[0], offset

    def op(self, op: ir.Op) -> None:
        b = self.b
        if isinstance(op.attr, LoadStarted):
            pending = self.pending()
            lowest_free = b.op("and", b.op("not", pending), b.op("add", pending, 1))
            bit = b.op("and", lowest_free, 2**_SLOTS - 1)
            slot = b.op("popcount", b.op("sub", lowest_free, 1))
            words = *self.mapped(op.args), ir.const(ir.I64, self.marks.index(op.attr))
            for position, word in enumerate(words):
                b.emit("store", (*self._word(slot, position), word), (), ir.Element())
            self.set_pending(b.op("or", pending, bit))
            self.bind(op.results, [b.cast(bit, ir.I32)])
        elif isinstance(op.attr, LoadAwaited):
            bit = b.cast(self.value(op.args[0]), ir.U32)
            self.set_pending(b.op("and", self.pending(), b.op("not", bit)))
        else:
            if op.name in ACCESSES and op.args[0].type in (ir.SHARED, ir.GENERIC):
                self.check(op)
            super().op(op)

    def check(self, access: ir.Op) -> None:
        b, (pointer, offset) = self.b, self.mapped(access.args[:2])
        reported = tuple(map(ir.Reported, range(5)))
        fault = ir.Fault(EarlyUse, "", access.loc, args=(access, self.marks, *reported))
        fault.types, fault.number = (ir.I64,) * len(reported), len(self.faults)
        self.faults.append(fault)
        address, done = b.op("add", b.cast(pointer, ir.I64), offset), ir.Block()
        with b.inside(done), b.inside(loop := ir.Loop([self.pending()], access.loc)):
            (rest,) = loop.params
            b.leave(done, when=b.op("eq", rest, 0))
            later = b.op("and", rest, b.op("sub", rest, 1))
            slot = b.op("popcount", b.op("sub", b.op("xor", rest, later), 1))
            start, size, line = (
                b.emit("load", self._word(slot, n), (ir.I64,), ir.Element())[0]
                for n in range(_SLOT_WORDS)
            )
            is_outside = b.op("not", b.op("in_bounds", b.op("sub", address, start), size))
            place = b.thread_rank(), *(b.coordinate("block_idx", axis) for axis in range(3))
            b.emit("check", (is_outside, line, *place), (), fault)
            loop.nexts = (later,)
