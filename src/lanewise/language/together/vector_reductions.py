"""A block's reduction on the CPU, where `op` does to each part what an atomic can do.

A block runs on one core, so its atomics on shared memory take no lock: a gang combines its lanes
in registers, and updates the one cell.
"""

from __future__ import annotations

import math
from typing import cast

from lanewise import ir
from lanewise.ir.walk import walk
from lanewise.language.context import Context
from lanewise.language.together import steps
from lanewise.language.together.groups import Group, assemble
from lanewise.language.values import Value

_COMMUTING = ("add", "min", "max", "and", "or", "xor")


def try_reduce(ctx: Context, value: Value, op: Value, name: str) -> Value | None:
    """None on other devices, under the sanitizer, and for any other `op`."""
    if ctx.options.device_kind != "cpu" or ctx.options.checks_indices:
        return None
    if any(leaf.bits < 32 for leaf in value.type.leaves) or not (kinds := _kinds(ctx, value, op)):
        return None
    b, start = ctx.b, ir.const(ir.I64, 0)
    memories = [ir.Allocation(ir.SHARED, part.type.size, is_spill=True) for part in value.parts]
    cells = [b.emit("allocate", (), (ir.SHARED,), memory)[0] for memory in memories]
    b.emit("barrier", attr=ir.Hint.BETWEEN_THREADS)
    for cell, kind, part in zip(cells, kinds, value.parts, strict=True):
        b.emit("store", (cell, start, _neutral(kind, part.type)), (), ir.Element())
    b.emit("barrier", attr=ir.Hint.BETWEEN_THREADS)
    for cell, kind, part in zip(cells, kinds, value.parts, strict=True):
        skips_nan = part.type.is_float and kind != "add"
        update = ir.Update(cast(ir.AtomicKind, f"nan{kind}" if skips_nan else kind))
        b.emit("atomic", (cell, start, part), (part.type,), update)
    assemble(ctx, Group.BLOCK, name)
    loads = zip(cells, value.type.leaves, strict=True)
    return Value(
        value.type, [b.emit("load", (c, start), (leaf,), ir.Element())[0] for c, leaf in loads]
    )


def _neutral(kind: str, type: ir.Type) -> ir.Value:
    if type.is_float:
        return ir.const(type, -0.0 if kind == "add" else math.nan)
    return ir.const(type, {"and": -1, "min": type.max, "max": type.min}.get(kind, 0))


def _kinds(ctx: Context, value: Value, op: Value) -> list[str] | None:
    """For each part of the result, the one operation that makes it from that part of both."""
    left, right = (Value(value.type, map(ir.Value, value.type.leaves)) for _ in range(2))
    body: list[ir.Statement] = []
    with ctx.b.into(body):
        result = ctx.apply(steps.combine, op, left, right)
    flat = _Flattener()
    flat.body(body)
    made = [part.op for part in flat.mapped(result.parts)]
    if not flat.is_plain or not all(made):
        return None
    pairs = zip(cast(list[ir.Op], made), left.parts, right.parts, strict=True)
    kinds = [each.name for each, *own in pairs if set(each.args) == set(own)]
    return kinds if len(kinds) == len(made) and set(kinds) <= set(_COMMUTING) else None


class _Flattener(ir.Rewriter):
    """Inlines straight code. `is_plain` is false after a branch, a loop or an effect."""

    is_plain = True

    def op(self, op: ir.Op) -> None:
        if op.name == "call" and not any(isinstance(s, ir.Loop) for s in walk(op.callee.body)):
            self.bind(op.callee.params, self.mapped(op.args))
            self.body(op.callee.body)
            self.bind(op.results, self.mapped(op.callee.results))
        else:
            self.is_plain &= op.name in _COMMUTING or op.name == "cast"
            super().op(op)

    def control(self, statement: ir.Block | ir.Break | ir.Loop | ir.Threads) -> None:
        *straight, last = statement.body if isinstance(statement, ir.Block) else [statement]
        if isinstance(last, ir.Break) and last.target is statement and last.condition is ir.TRUE:
            self.body(straight)
            self.bind(statement.results, self.mapped(last.args))
        else:
            self.is_plain = False
