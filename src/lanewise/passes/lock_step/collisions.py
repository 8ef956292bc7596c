"""Whether two threads of a warp touch the same bytes."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from lanewise import ir
from lanewise.limits import WARP_SIZE
from lanewise.passes.analysis.thread_values import ONE, Monomial, Polynomial, Row


class Access(NamedTuple):
    op: ir.Op
    size: int
    offset: Polynomial
    ranges: Mapping[ir.Value, ir.Range]  # Of the offset's unknowns.
    active: Row  # The threads that may get here.


def may_collide(
    first: Access, second: Access, steady: Callable[[ir.Value], bool], apart: int = 0
) -> bool:
    """Whether two threads may touch the same byte, if their warps are that far `apart`.

    A `steady` unknown has one value for both threads and both accesses.
    """
    low = high = step = 0
    for monomial in {*first.offset, *second.offset} - {()}:
        factors = [access.offset.get(monomial, 0 * ONE) for access in (first, second)]
        if any(factor.size > 1 for factor in factors) or len(monomial) > 1:
            return bool(_pairs(first, second, apart).any())
        terms = [(int(factors[0][0]), first), (-int(factors[1][0]), second)]
        if steady(monomial[0]):
            terms = [(terms[0][0] + terms[1][0], first if terms[0][0] else second)]
        for factor, access in terms:
            if factor:
                ends = [factor * end for end in access.ranges[monomial[0]]]
                low, high, step = low + min(ends), high + max(ends), math.gcd(step, factor)
    gap = _gaps(first, second, (), apart)
    # The unknowns must add a multiple of `step` that leaves the two overlapping.
    least = np.maximum(1 - first.size - gap, max(low, -(2**62)))
    most = np.minimum(second.size - 1 - gap, min(high, 2**62))
    step = step if 0 < step < 2**62 else 1
    return bool((_pairs(first, second, apart) & (most // step * step >= least)).any())


def surely_collide(first: Access, second: Access, steady: Callable[[ir.Value], bool]) -> bool:
    """Whether two threads of a warp have one offset, whatever the unknowns are."""
    monomials = {*first.offset, *second.offset}
    if not all(steady(unknown) for monomial in monomials for unknown in monomial):
        return False
    same = _pairs(first, second, 0)
    for monomial in monomials:
        same = same & (_gaps(first, second, monomial, 0) == 0)
    return bool(same.any())


def _by_warp(first: Row, second: Row, threads: int, apart: int) -> tuple[Row, Row]:
    """Laid out to broadcast over (warp, the first's lane, the second's lane)."""
    a, b = (np.broadcast_to(r, threads).reshape(-1, WARP_SIZE) for r in (first, second))
    return a[: len(a) - apart, :, None], b[apart:, None, :]


def _gaps(first: Access, second: Access, monomial: Monomial, apart: int) -> Row:
    a, b = (access.offset.get(monomial, 0 * ONE) for access in (first, second))
    return np.asarray(np.subtract(*_by_warp(a, b, first.active.size, apart)))


def _pairs(first: Access, second: Access, apart: int) -> Row:
    both: Row = np.logical_and(*_by_warp(first.active, second.active, first.active.size, apart))
    return both if apart else both & ~np.eye(WARP_SIZE, dtype=bool)
