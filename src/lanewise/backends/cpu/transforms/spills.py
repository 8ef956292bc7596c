"""Slots in scratch memory, for values that outlive a region, or that a thread holds as it waits."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import nullcontext

from lanewise import ir
from lanewise.passes.analysis.intervals import fits, range_of

_ZERO = ir.const(ir.I64, 0)


def new_slot(space: ir.Type, value: ir.Value) -> ir.Allocation:
    """A thread's int64 takes half the room if its range allows."""
    is_small = space is ir.LOCAL and value.type is ir.I64 and fits(range_of(value), ir.I32)
    return ir.Allocation(space, 4 if is_small else max(value.type.size, 4), is_spill=True)


def _held_type(slot: ir.Allocation, type: ir.Type) -> ir.Type:
    return ir.I32 if type is ir.BOOL or (type is ir.I64 and slot.size == 4) else type


def spill(b: ir.Builder, slot: ir.Allocation, value: ir.Value, masked: bool = False) -> None:
    (pointer,) = b.emit("allocate", (), (slot.space,), slot)
    stored = b.cast(value, _held_type(slot, value.type))
    b.emit("store", (pointer, _ZERO, stored), (), ir.Element(ignores_mask=not masked))


def updating(block: ir.Block, slots: Mapping[ir.Value, ir.Allocation]) -> ir.Block:
    """A copy without results, of a block whose first break hands on the values in these slots.

    It stores its results there instead, so the threads that take that break have nothing to do.
    """
    first, *rest = block.body
    assert isinstance(first, ir.Break)
    copy = ir.Block()
    b = ir.Builder(copy.body)

    class Storer(ir.Rewriter):
        keeps_ranges = True

        def leave(self, jump: ir.Break) -> None:
            if jump.target is not block:
                super().leave(jump)
                return
            is_last = jump.condition is ir.TRUE
            with nullcontext() if is_last else b.only_if(self.value(jump.condition)):
                for (before, slot), after in zip(slots.items(), jump.args, strict=True):
                    if after is not before:
                        spill(b, slot, self.value(after), masked=True)
                b.leave(copy)

    b.leave(copy, (), first.condition)
    storer = Storer(b)
    storer.bind(list(slots), [fill(b, slot, value.type) for value, slot in slots.items()])
    storer.body(rest)
    return copy


def fill(b: ir.Builder, slot: ir.Allocation, type: ir.Type) -> ir.Value:
    (pointer,) = b.emit("allocate", (), (slot.space,), slot)
    (stored,) = b.emit("load", (pointer, _ZERO), (_held_type(slot, type),), ir.Element())
    return b.cast(stored, type)
