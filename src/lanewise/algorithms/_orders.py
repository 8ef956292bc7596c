"""NumPy's order of items: NaN and NaT come last, and -0.0 equals 0.0."""

from __future__ import annotations

from typing import Any

from lanewise.algorithms._operators import DType, Function, checked


def _less(a: Any, b: Any) -> Any:
    return (a < b) | ((b != b) & (a == a))


def _nan_rank(z: Any) -> Any:
    return 2 * (z.real != z.real) + (z.imag != z.imag)


def _complex_less(a: Any, b: Any) -> Any:
    if _nan_rank(a) != _nan_rank(b):
        return _nan_rank(a) < _nan_rank(b)
    return a.real < b.real or (not b.real < a.real and a.imag < b.imag)


def order_of(*dtypes: DType, less: Function | None = None, descending: bool = False) -> Function:
    """The function that says whether one item goes before another."""
    if less is None and any(dtype.names for dtype in dtypes):
        raise TypeError("records have no order of their own: use one field, or give `less`")
    natural = _complex_less if any(dtype.kind == "c" for dtype in dtypes) else _less
    before = natural if less is None else checked(less, "`less`")
    return (lambda a, b: before(b, a)) if descending else before


def differ(a: Any, b: Any) -> Any:
    """One NaN counts as equal to another."""
    return (a != b) & ((a == a) | (b == b))
