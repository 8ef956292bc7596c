"""Makes a loop that may wait for another thread yield to it."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from lanewise import ir
from lanewise.passes.analysis.waits import find_waits

_ITERATIONS_BETWEEN_YIELDS = 64  # In a loop that is unlikely to be waiting.

# Emits what ends each iteration of a loop. It is given the number of iterations before this one.
Ending = Callable[[ir.Builder, ir.Value], None]


def yield_while_polling(kernel: ir.Function) -> ir.Function:
    def always(b: ir.Builder, iteration: ir.Value) -> None:
        b.emit("yield")

    def now_and_then(b: ir.Builder, iteration: ir.Value) -> None:
        with b.only_if(ends_period(b, iteration, _ITERATIONS_BETWEEN_YIELDS)):
            b.emit("yield")

    endings = {
        loop: always if wait.is_likely else now_and_then
        for loop, wait in find_waits(kernel).items()
        if not wait.has_barrier
    }
    return end_iterations_with(kernel, endings)


def ends_period(b: ir.Builder, iteration: ir.Value, period: int) -> ir.Value:
    return b.op("eq", b.op("mod", iteration, period), period - 1)


def end_iterations_with(kernel: ir.Function, endings: Mapping[ir.Loop, Ending]) -> ir.Function:
    class Inserter(ir.Rewriter):
        keeps_ranges = True

        def loop(self, loop: ir.Loop) -> None:
            if loop not in endings:
                super().loop(loop)
                return
            b = self.b
            copy = ir.Loop([*self.mapped(loop.args), ir.const(ir.I64, 0)], b.loc)
            *params, iteration = copy.params
            with b.inside(copy):
                self.bind(loop.params, params)
                self.body(loop.body)
                if not b.ended:
                    b.loc = copy.loc
                    endings[loop](b, iteration)
                    copy.nexts = (*self.mapped(loop.nexts), b.op("add", iteration, 1))

    return Inserter().run(kernel) if endings else kernel
