"""Tells the pool when a loop has waited long, for it may need a block that has no core yet."""

from __future__ import annotations

from lanewise import ir
from lanewise.backends.cpu.abi import LONG_WAIT_TURNS
from lanewise.ir.walk import contains
from lanewise.passes.analysis.waits import find_waits
from lanewise.passes.transforms.polling import end_turns_with, ends_period


def report_long_waits(kernel: ir.Function) -> ir.Function:
    def report(b: ir.Builder, turn: ir.Value) -> None:
        with b.only_if(ends_period(b, turn, LONG_WAIT_TURNS)):
            b.emit("waited", (turn,))

    if not contains(kernel.body, {"yield", "atomic", "fence"}):
        return kernel
    loops = [loop for loop, wait in find_waits(kernel).items() if wait.spans_blocks]
    return end_turns_with(kernel, dict.fromkeys(loops, report))
