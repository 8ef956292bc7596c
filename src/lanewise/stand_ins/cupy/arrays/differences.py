"""Where CuPy's methods, and the functions of the same names, differ from NumPy's.

These take and give NumPy's arrays.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

_ACCUMULATING = ("sum", "prod", "mean", "std", "var")
_HALVES = ("float16", "bfloat16")


def cast(host: Any, dtype: np.dtype[Any], order: Any, copy: bool) -> Any:
    """A GPU clamps a float to the range of a 32-bit or 64-bit integer, where x86 does not."""
    if host.dtype.kind != "f" or dtype.kind not in "iu" or not host.size:
        return host.astype(dtype, order, copy=copy)
    if dtype.kind == "i" or host.min() > -1:
        try:
            with np.errstate(invalid="raise"):
                return host.astype(dtype, order)
        except FloatingPointError:
            pass
    wide = np.iinfo(f"{dtype.kind}{max(dtype.itemsize, 4)}")
    exact = host.astype(np.float64, order)
    result = exact.astype(wide.dtype)
    result[exact >= wide.max], result[exact <= wide.min] = wide.max, wide.min
    result[np.isnan(exact)] = 0 if wide.bits == 32 else np.uint64(1 << 63).astype(wide.dtype)
    return result.astype(dtype, copy=False)


def reduction(function: Callable[..., Any]) -> Callable[..., Any]:
    """CuPy adds halves up in single precision."""

    def reduce(*args: Any, **options: Any) -> Any:
        if options:
            for name in ("initial", "where"):
                if name in options:
                    raise TypeError(f"CuPy's {function.__name__} has no argument {name!r}")
            if isinstance(options.get("axis"), list):
                options["axis"] = tuple(options["axis"])
        is_of_halves = args[0].dtype.name in _HALVES and function.__name__ in _ACCUMULATING
        if is_of_halves and len(args) < 3 and options.get("dtype") is options.get("out") is None:
            return function(*args, **options | {"dtype": np.float32}).astype(args[0].dtype)
        return function(*args, **options)

    reduce.__name__, reduce.__doc__ = function.__name__, function.__doc__
    return reduce


def searching(function: Callable[..., Any]) -> Callable[..., Any]:
    """`argmax` and its kin, which take several axes and the result's dtype."""

    def search(
        a: Any, axis: Any = None, out: Any = None, dtype: Any = None, keepdims: bool = False
    ) -> Any:
        if isinstance(axis, (tuple, list)):
            axes = sorted(np.lib.array_utils.normalize_axis_tuple(axis, a.ndim))
            last = np.moveaxis(a, axes, range(-len(axes), 0))
            found = function(last.reshape(*last.shape[: a.ndim - len(axes)], -1), -1)
            found = np.expand_dims(found, axes) if keepdims else found
        else:
            found = function(a, axis, keepdims=keepdims)
        if out is None:
            return found if dtype is None else found.astype(dtype)
        out[...] = found
        return out

    return search


argmax, argmin = searching(np.argmax), searching(np.argmin)
ptp = reduction(np.ptp)


def _check_kind(kind: str | None) -> None:
    if kind not in (None, "stable"):
        raise ValueError("kind can only be None or 'stable'")


def argsort(a: Any, axis: Any = -1, kind: str | None = None) -> Any:
    """CuPy's is always stable."""
    _check_kind(kind)
    return a.argsort(axis, "stable")


def sort(a: Any, axis: Any = -1, kind: str | None = None) -> Any:
    _check_kind(kind)
    return np.sort(a, axis)


def sort_in_place(a: Any, axis: Any = -1, kind: str | None = None) -> None:
    _check_kind(kind)
    _require_contiguous(a)
    a.sort(axis)


def partition_in_place(a: Any, kth: Any, axis: int = -1) -> None:
    _require_contiguous(a)
    a.partition(kth, axis)


def _require_contiguous(a: Any) -> None:
    if not a.flags.c_contiguous:
        raise NotImplementedError("CuPy cannot sort an array in place unless it is contiguous")


def power(a: Any, exponent: float) -> Any:
    """Where NumPy refuses a negative power of integers, CuPy truncates it."""
    if type(exponent) is int and exponent < 0 and a.dtype.kind in "bi":
        return (a ** float(exponent)).astype(np.result_type(a, exponent))
    return a**exponent


def take(a: Any, indices: Any, axis: Any = None, out: Any = None) -> Any:
    try:
        return a.take(indices, axis, out)
    except IndexError:
        if not a.size or (axis is not None and not -a.ndim <= axis < a.ndim):
            raise
    # NumPy's own "wrap" subtracts the extent until the index fits.
    extent = a.size if axis is None else a.shape[axis]
    return a.take(np.asarray(indices, np.intp) % extent, axis, out)


def put(a: Any, ind: Any, v: Any, mode: str = "wrap") -> None:
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError("clipmode not understood")
    a.put(ind, v, mode)
