"""The gradients of values, as they are gathered from the values' uses.

In a careful adjoint a zero gradient stays zero, even times an infinite or NaN derivative. So what a
thread computed but did not use leaks nothing. One test for zero serves a whole chain of products,
and is applied only where the chain ends.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container
from typing import NamedTuple

from lanewise import ir


class Share(NamedTuple):
    """`value * factor` if `counts` holds, and else 0."""

    value: ir.Value
    factor: ir.Value | None = None
    counts: ir.Value = ir.TRUE


def is_zero(share: Share) -> bool:
    return share.counts is ir.FALSE or any(
        isinstance(part, ir.Const) and part.value == 0 for part in (share.value, share.factor)
    )


def settled(b: ir.Builder, total: Share) -> ir.Value:
    return b.op("select", total.counts, total.value, 0)


class Sums:
    def __init__(self, b: ir.Builder, active: Container[object]) -> None:
        self._b, self._active = b, active
        self._shares: defaultdict[ir.Value, list[Share]] = defaultdict(list)

    @property
    def values(self) -> list[ir.Value]:
        return list(self._shares)

    def add(self, value: ir.Value, share: Share | None) -> None:
        if share and value in self._active and value.type.is_float and not is_zero(share):
            self._shares[value].append(share)

    def absorb(self, other: Sums) -> None:
        for value, shares in other._shares.items():
            self._shares[value] += shares

    def take(self, value: ir.Value) -> Share | None:
        """The total, which has no factor. None stands for zero."""
        totals: dict[ir.Value, ir.Value] = {}
        shares = self._shares.pop(value, [])
        for share in sorted(shares, key=lambda each: each.factor is not None):
            totals[share.counts] = self._added(totals.get(share.counts), share)
        parts = [Share(total, None, counts) for counts, total in totals.items()]
        if len(parts) < 2:
            return parts[0] if parts else None
        whole = None
        for part in parts:
            whole = self._added(whole, Share(settled(self._b, part)))
        return Share(whole) if whole else None

    def take_settled(self, value: ir.Value, start: ir.Value | None = None) -> ir.Value:
        self.add(value, Share(start) if start else None)
        total = self.take(value)
        return settled(self._b, total) if total else ir.const(value.type, 0)

    def _added(self, total: ir.Value | None, share: Share) -> ir.Value:
        b, (value, factor, _) = self._b, share
        if total:
            return b.op("fma", value, factor, total) if factor else b.op("add", total, value)
        if factor is ir.const(value.type, -1):
            return b.op("neg", value)
        return b.op("mul", value, factor) if factor else value
