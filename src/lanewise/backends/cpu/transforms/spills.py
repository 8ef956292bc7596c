"""Slots in scratch memory, for values that outlive a region, or that a thread holds as it waits."""

from __future__ import annotations

from lanewise import ir

_ZERO = ir.const(ir.I64, 0)


def new_slot(space: ir.Type, value: ir.Value) -> ir.Allocation:
    return ir.Allocation(space, max(value.type.size, 4), is_spill=True)


def spill(b: ir.Builder, slot: ir.Allocation, value: ir.Value, masked: bool = False) -> None:
    (pointer,) = b.emit("allocate", (), (slot.space,), slot)
    stored = b.cast(value, ir.I32) if value.type is ir.BOOL else value
    b.emit("store", (pointer, _ZERO, stored), (), ir.Element(ignores_mask=not masked))


def fill(b: ir.Builder, slot: ir.Allocation, type: ir.Type) -> ir.Value:
    (pointer,) = b.emit("allocate", (), (slot.space,), slot)
    held = ir.I32 if type is ir.BOOL else type
    (stored,) = b.emit("load", (pointer, _ZERO), (held,), ir.Element())
    return b.cast(stored, type)
