"""Tells the pool when a loop has waited long, for it may need a block that has no core yet."""

from __future__ import annotations

from lanewise import ir
from lanewise.backends.cpu.abi import LONG_WAIT_ITERATIONS
from lanewise.ir.walk import contains
from lanewise.passes.analysis.waits import find_waits
from lanewise.passes.transforms.polling import end_iterations_with, ends_period


def report_long_waits(kernel: ir.Function) -> ir.Function:
    def report(b: ir.Builder, iteration: ir.Value) -> None:
        with b.only_if(ends_period(b, iteration, LONG_WAIT_ITERATIONS)):
            b.emit("waited", (iteration,))

    if not contains(kernel.body, {"yield", "atomic", "fence"}):
        return kernel
    loops = [loop for loop, wait in find_waits(kernel).items() if wait.spans_blocks]
    return end_iterations_with(kernel, dict.fromkeys(loops, report))
