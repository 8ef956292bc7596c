"""Arrays and scalars as ufuncs and reductions take them."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise.cuda.device_arrays.mapping import is_mapped, shared_with_device
from lanewise.language import types as t
from lanewise.language.signatures import Fit, fit
from lanewise.runtime.arrays.array import Array, viewed
from lanewise.runtime.interop import stand_in
from lanewise.runtime.storage.view import is_foreign, refuse_masked


def as_operand(thing: Any) -> Any:
    """An `lw.Array` for what lives on a device, and a NumPy array for anything else."""
    refuse_masked(thing)
    if is_mapped(thing) and stand_in.is_replacing():
        thing = shared_with_device(thing)
    return viewed(thing) if isinstance(thing, Array) or is_foreign(thing) else np.asarray(thing)


def check_output(out: Any, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
    if (1,) * (len(shape) - out.ndim) + out.shape != shape:
        raise ValueError(f"`out` has shape {out.shape}, but needs {shape}")
    if not np.can_cast(dtype, out.dtype, "same_kind"):
        raise TypeError(f"`out` holds {out.dtype}, but the result is {dtype}")
    if not out.flags["WRITEABLE"]:
        raise ValueError("`out` is read-only")


def suits(array: Any, wanted: t.Type) -> bool:
    """Whether the function can take the array's items, or its slices, without a copy."""
    if not isinstance(wanted, t.ArrayType):
        return True  # The kernel converts each item.
    is_laid_out = wanted.layout != "C" or array.flags["C_CONTIGUOUS"]
    return bool(is_laid_out and array.dtype == wanted.dtype.dtype)


def element_of(wanted: t.Type) -> t.ElementType:
    element = wanted.dtype if isinstance(wanted, t.ArrayType) else wanted
    if not isinstance(element, t.ElementType):
        raise TypeError(f"a ufunc cannot take {wanted}")
    return element


def is_array(thing: Any) -> bool:
    return is_foreign(thing) or (hasattr(thing, "shape") and not np.isscalar(thing))


def is_scalar(operand: Any) -> bool:
    return isinstance(operand, np.ndarray) and not operand.ndim


def placement(array: Array) -> tuple[Any, ...]:
    return array._place, array.shape, array.strides


def may_narrow(operand: Any, wanted: t.ElementType, casts_arrays: bool) -> bool:
    """The last resort, which Numba allows a scalar, and a gufunc's host array."""
    how = fit(t.element_type(operand.dtype), wanted)
    may_cast = isinstance(operand, np.ndarray) and (casts_arrays or not operand.ndim)
    if how is Fit.NONE or not may_cast:
        return how <= Fit.LOSSLESS
    if not {operand.dtype.kind, wanted.dtype.kind} & set("biu"):
        return True
    with np.errstate(invalid="ignore"):  # A float may be rounded, but no integer may change.
        return bool(np.array_equal(operand.astype(wanted.dtype), operand))
