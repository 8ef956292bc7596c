"""Turns the front end's steps into probes: flags that a thread sets as it passes.

One probe stands at the end of a straight stretch, for all its lines. A flag is read before it is
written, so that cores share its cache line, and a gang pays one scalar test for it.
"""

from __future__ import annotations

from collections.abc import Container
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from lanewise import ir
from lanewise.frontend.python.tracing import Step
from lanewise.ir.walk import all_operations, contains, functions
from lanewise.language.launch_time import Captured
from lanewise.language.types import ArrayType, int32
from lanewise.runtime.storage.layout import NDArray

_ENDS_A_THREAD = {"check", "exit", "extern"}
_NAME = "coverage"


class Arc(NamedTuple):
    """From one line to the next, as coverage.py has them."""

    file: str
    start: int
    end: int


class Probes(NamedTuple):
    flags: NDArray
    arcs: list[tuple[Arc, ...]]  # For each flag.
    before_faults: dict[ir.Fault, tuple[Arc, ...]]  # Passed, but with their probe still to come.

    def passed(self, fault: ir.Fault | None) -> set[Arc]:
        flagged = {arc for number in np.flatnonzero(self.flags) for arc in self.arcs[number]}
        return flagged.union(self.before_faults.get(fault, ())) if fault else flagged


def add_probes(
    kernel: ir.Kernel, known: Container[Arc], is_sanitized: bool, keeps_steps: bool
) -> tuple[ir.Kernel, Probes]:
    """The `known` arcs get none. The debugger needs the steps to be kept."""
    steps = sum(isinstance(op.attr, Step) for op in all_operations(kernel.function))
    probes = Probes(np.zeros(steps, np.int32), [], {})
    # As a captured array, the flags reach every function, and come back from any device.
    flags = Captured(probes.flags, ArrayType(int32, 1, "C"), (steps, 4), None, _NAME)
    function = ir.rewrite_all(
        kernel.function,
        lambda each: _Prober(probes, flags, known, is_sanitized, keeps_steps).run(each),
    )
    return kernel._replace(function=function), probes


class _Prober(ir.Rewriter):
    def __init__(
        self,
        probes: Probes,
        flags: Captured,
        known: Container[Arc],
        is_sanitized: bool,
        keeps_steps: bool,
    ) -> None:
        super().__init__()
        self.probes, self.flags, self.known = probes, flags, known
        self.is_sanitized, self.keeps_steps = is_sanitized, keeps_steps
        self.pending: list[Arc] = []

    def run(self, function: ir.Function) -> ir.Function:
        copy = super().run(function)
        self.flush()
        copy.may_fuse = function.may_fuse
        return copy

    def op(self, op: ir.Op) -> None:
        if isinstance(op.attr, Step):
            arcs = [Arc(op.attr.file, *pair) for pair in pairwise(op.attr.lines)]
            arcs = [arc for arc in arcs if arc not in self.known]
            if op.args[0] is ir.TRUE:
                self.pending += arcs
            elif arcs:
                self.probe(arcs, self.value(op.args[0]))
            if not self.keeps_steps:
                return
        elif op.name == "check":
            self.probes.before_faults[op.fault] = tuple(self.pending)
        elif op.name == "exit" or (op.name == "call" and _may_end_thread(op.callee)):
            self.flush()
        super().op(op)

    def control(self, statement: ir.Block | ir.Break | ir.Loop | ir.Threads) -> None:
        self.flush()
        super().control(statement)

    def loop(self, loop: ir.Loop) -> None:
        super().loop(loop)
        with self.b.into(self.b.body[-1].body):  # type: ignore[union-attr]
            self.flush()

    def flush(self) -> None:
        if self.pending:
            self.probe(self.pending, ir.TRUE)
            self.pending = []

    def probe(self, arcs: list[Arc], holds: ir.Value) -> None:
        b = self.b
        offset = ir.const(ir.I64, self.probes.flags.itemsize * len(self.probes.arcs))
        self.probes.arcs.append(tuple(arcs))
        (flags,) = b.emit("extern", (), (ir.GLOBAL,), self.flags)
        if self.is_sanitized:  # Threads race for a flag, but a bare address is not watched.
            (address,) = b.emit("cast", (flags,), (ir.I64,))
            flags, offset = b.cast(b.op("add", address, offset), ir.GLOBAL), ir.const(ir.I64, 0)
        (flag,) = b.emit("load", (flags, offset), (ir.I32,), ir.Element(_NAME))
        with b.only_if(b.op("eq", flag, 0)), b.only_if(holds):
            b.emit("store", (flags, offset, ir.const(ir.I32, 1)), (), ir.Element(_NAME))


def _may_end_thread(callee: ir.Function) -> bool:
    return any(contains(each.body, _ENDS_A_THREAD) for each in functions(callee))
