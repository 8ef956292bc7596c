"""How a kernel's threads are laid on lanes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from lanewise import ir
from lanewise.backends.cpu.abi import Mode
from lanewise.backends.cpu.overrides import Schedule
from lanewise.backends.cpu.target import Target
from lanewise.passes import driver
from lanewise.passes.analysis.affine import LaneForms
from lanewise.passes.analysis.uniformity import (
    Stride,
    Uniformity,
    across_block,
    is_thread_specific,
    kernel_exit,
)
from lanewise.passes.assumptions import Assumptions
from lanewise.passes.catalogue import Pass


class Plan(NamedTuple):
    target: Target
    assumptions: Assumptions
    mode: Mode
    axis: int = 0  # Neighbours along it are neighbouring lanes.
    width: int = 1
    schedule: Schedule = Schedule.IN_STEP
    cuts_gangs: bool = False  # Then a gang of a row may start at any thread.

    @property
    def name(self) -> str:
        lanes = f"{self.width} lanes" if self.width > 1 else "scalar code"
        axis = f" along {'xyz'[self.axis]}" if self.width > 1 or self.axis else ""
        schedule = "" if self.schedule is Schedule.IN_STEP else f", {self.schedule.value}"
        return lanes + axis + schedule

    @property
    def has_gangs(self) -> bool:
        """Otherwise the runtime resumes one thread at a time."""
        return self.mode in (Mode.BLOCKS, Mode.ROWS)

    @property
    def axes(self) -> tuple[int, ...]:
        """In the order that gangs go through them, the fastest first."""
        return self.axis, *(axis for axis in range(3) if axis != self.axis)

    @property
    def row_axis(self) -> int:
        """Neighbours along it are neighbouring rows of gangs."""
        return self.axes[1]

    def lane_forms(self, function: ir.Function, given: Mapping[ir.Value, Stride] = {}) -> LaneForms:
        certain = self.across_gang(function, given)
        return LaneForms(function, certain, self.width, driver.allows(Pass.USUALLY_AFFINE))

    def across_gang(
        self, function: ir.Function, given: Mapping[ir.Value, Stride] = {}
    ) -> Uniformity:
        if self.width == 1:
            return Uniformity((), lambda op: 0)
        block = self.assumptions.block
        whole_gangs = self.mode is Mode.ROWS or bool(block and block[self.axis] % self.width == 0)

        def source(op: ir.Op) -> Stride:
            if op.name in ("thread_idx", "global_idx"):
                return int(op.axis == self.axis)
            return None if is_thread_specific(op) else 0

        def aligned(op: ir.Op) -> bool:
            is_round = op.name == "thread_idx" or (op.name == "global_idx" and whole_gangs)
            return is_round and not self.cuts_gangs

        return Uniformity(function.body, source, given, self.width, aligned, kernel_exit(function))

    def across_block(self, kernel: ir.Function) -> Uniformity:
        return across_block(kernel, [self.axis] if self.mode is Mode.ROWS else range(3))
