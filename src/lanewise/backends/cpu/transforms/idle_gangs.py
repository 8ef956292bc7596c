"""Stops a region's loop over threads early when its guard is `threadIdx < limit`."""

from __future__ import annotations

from lanewise import ir
from lanewise.ir.ops import PURE
from lanewise.ir.walk import defined_in, walk


def skip_idle_gangs(kernel: ir.Function, axis: int) -> None:
    """Sets `Threads.limit` in a kernel that has just been split."""
    for threads in walk(kernel.body):
        if isinstance(threads, ir.Threads) and (guard := _guard(threads.body)):
            threads.limit = _limit(guard, axis, defined_in(threads.body))


def _guard(body: list[ir.Statement]) -> ir.Value | None:
    """A condition under which a thread does nothing at all."""
    effects = [s for s in body if not (isinstance(s, ir.Op) and s.name in PURE)]
    first, *rest = effects
    if isinstance(first, ir.Break):
        return first.condition
    is_all = not rest or (isinstance(rest[0], ir.Break) and rest[0].condition is ir.TRUE)
    return _guard(first.body) if isinstance(first, ir.Block) and is_all else None


def _limit(idle: ir.Value, axis: int, inner: set[ir.Value]) -> ir.Value | None:
    def is_lane(value: ir.Value) -> bool:
        op = ir.made_by(value, "thread_idx")
        return op is not None and op.axis == axis

    test = ir.made_by(idle, "le", "ne")
    if test is None:
        return None
    left, right = test.args
    if test.name == "le":
        return left if is_lane(right) and left not in inner else None
    is_one_thread = is_lane(left) and isinstance(right, ir.Const)
    return (
        ir.const(ir.I64, right.value + 1) if is_one_thread and isinstance(right, ir.Const) else None
    )
