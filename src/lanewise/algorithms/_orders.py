"""NumPy's order of items: NaN and NaT come last, and -0.0 equals 0.0."""

from __future__ import annotations

from typing import Any

from lanewise.algorithms._operators import Function, checked
from lanewise.algorithms._tuples import ItemDtype, TupleDtype, are_alike


def _less(a: Any, b: Any) -> Any:
    return (a < b) | ((b != b) & (a == a))


def _nan_rank(z: Any) -> Any:
    return 2 * (z.real != z.real) + (z.imag != z.imag)


def _complex_less(a: Any, b: Any) -> Any:
    if _nan_rank(a) != _nan_rank(b):
        return _nan_rank(a) < _nan_rank(b)
    return a.real < b.real or (not b.real < a.real and a.imag < b.imag)


def _by_first_then_rest(first: Function, rest: Function) -> Function:
    return lambda a, b: first(a[0], b[0]) or (not first(b[0], a[0]) and rest(a[1:], b[1:]))


def _never(a: Any, b: Any) -> bool:
    return False


def natural_order(first: ItemDtype, second: ItemDtype) -> Function:
    """Tuples go by their first members, then by their second, and so on."""
    if not are_alike(first, second):
        raise TypeError(f"{first} cannot be compared with {second}")
    if isinstance(first, TupleDtype) and isinstance(second, TupleDtype):
        less: Function = _never
        for member in reversed(list(map(natural_order, first.members, second.members))):
            less = _by_first_then_rest(member, less)
        return less
    if first.names or second.names:
        raise TypeError("records have no order of their own: use one field, or give `less`")
    return _complex_less if "c" in (first.kind, second.kind) else _less


def order_of(dtype: ItemDtype, less: Function | None, descending: bool) -> Function:
    """The function that says whether one item goes before another."""
    before = natural_order(dtype, dtype) if less is None else checked(less, "`less`")
    return lambda a, b: before(b, a) if descending else before(a, b)


def beats_for(dtype: ItemDtype, wants_greatest: bool) -> Function:
    """The function that says whether `argmin` or `argmax` prefers one item to another."""
    if dtype.names:
        raise TypeError("records have no least or greatest: use one field")
    if dtype.kind in ("c", "tuple"):
        less = natural_order(dtype, dtype)
        if wants_greatest:
            return lambda a, b: (b == b) & ((a != a) | less(b, a))
        return lambda a, b: (b == b) & ((a != a) | less(a, b))
    if wants_greatest:
        return lambda a, b: (b == b) & (not a <= b)
    return lambda a, b: (b == b) & (not a >= b)


def _differ(a: Any, b: Any) -> Any:
    return (a != b) & ((a == a) | (b == b))


def _in_first_or_rest(first: Function, rest: Function) -> Function:
    return lambda a, b: first(a[0], b[0]) | rest(a[1:], b[1:])


def natural_difference(dtype: ItemDtype) -> Function:
    """The function that says whether two items differ. One NaN counts as equal to another."""
    if dtype.names:
        raise TypeError("records cannot be compared whole: use one field, or give `equal`")
    if not isinstance(dtype, TupleDtype):
        return _differ
    differ: Function = _never
    for member in reversed(dtype.members):
        differ = _in_first_or_rest(natural_difference(member), differ)
    return differ
