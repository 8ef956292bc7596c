"""New arrays, and the copies between the host and the device."""

from __future__ import annotations

import math
import sys
from typing import Any

import numpy as np

from lanewise.runtime.interop.consumer import from_producer
from lanewise.stand_ins import capsules
from lanewise.stand_ins.cupy.arrays import differences
from lanewise.stand_ins.cupy.arrays.array import ndarray, supported, view_of, wrap
from lanewise.stand_ins.cupy.arrays.crossing import Function, Wrapper, device_memory, quiet, to_host
from lanewise.stand_ins.cupy.cuda import memory, pools


def _allocate(make: Function, shape: Any, dtype: Any, order: str | None) -> Any:
    shape, dtype = to_host(shape, []), supported(dtype)
    try:
        host = make(shape, dtype, order)
    except MemoryError:
        items = math.prod(np.ravel(shape).tolist())
        raise memory.OutOfMemoryError(items * dtype.itemsize, 0) from None
    if pools.limited:
        pools.check_limit(host.nbytes)
    return host


def empty(shape: Any, dtype: Any = float, order: str | None = "C") -> ndarray:
    return wrap(_allocate(np.empty, shape, dtype, order))


def zeros(shape: Any, dtype: Any = float, order: str | None = "C") -> ndarray:
    return wrap(_allocate(np.zeros, shape, dtype, order))


def ones(shape: Any, dtype: Any = float, order: str | None = "C") -> ndarray:
    return wrap(_allocate(np.ones, shape, dtype, order))


def full(shape: Any, fill_value: Any, dtype: Any = None, order: str | None = "C") -> ndarray:
    value = to_host(fill_value, [])
    host = _allocate(np.empty, shape, np.asarray(value).dtype if dtype is None else dtype, order)
    quiet().run(np.copyto, host, value, "unsafe")
    return wrap(host)


def model_of(a: Any) -> Any:
    """For the `_like` functions, which read only the layout, and so take any array."""
    if isinstance(a, np.ndarray):
        return a
    host = device_memory(a)
    return np.broadcast_to(np.empty((), a.dtype), a.shape) if host is None else host


def _like(make: Function, a: Any, dtype: Any, order: Any, subok: Any, shape: Any) -> Any:
    if subok is not None:
        raise TypeError("CuPy does not support `subok`")
    model = model_of(a)
    dtype = supported(model.dtype if dtype is None else dtype)
    return make(model, dtype, order or "K", False, shape)


def empty_like(
    prototype: Any, dtype: Any = None, order: Any = "K", subok: None = None, shape: Any = None
) -> ndarray:
    return wrap(_like(np.empty_like, prototype, dtype, order, subok, shape))


def zeros_like(
    a: Any, dtype: Any = None, order: Any = "K", subok: None = None, shape: Any = None
) -> ndarray:
    return wrap(_like(np.zeros_like, a, dtype, order, subok, shape))


def ones_like(
    a: Any, dtype: Any = None, order: Any = "K", subok: None = None, shape: Any = None
) -> ndarray:
    return wrap(_like(np.ones_like, a, dtype, order, subok, shape))


def full_like(
    a: Any,
    fill_value: Any,
    dtype: Any = None,
    order: Any = "K",
    subok: None = None,
    shape: Any = None,
) -> ndarray:
    host = _like(np.empty_like, a, dtype, order, subok, shape)
    quiet().run(np.copyto, host, to_host(fill_value, []), "unsafe")
    return wrap(host)


def _nested_on_host(items: Any) -> Any:
    """A sequence may hold the device's arrays, but then nothing else."""
    first = items
    while isinstance(first, (list, tuple)) and first:
        first = first[0]
    if isinstance(first, (int, float)) or device_memory(first) is None:
        return items  # An array further on refuses to be converted.
    return device_memory(first) if items is first else list(map(_only_arrays, items))


def _only_arrays(items: Any) -> Any:
    converted = _nested_on_host(items)
    if converted is items:
        raise TypeError("Implicit conversion to a NumPy array is not allowed: a sequence has both")
    return converted


def array(
    obj: Any,
    dtype: Any = None,
    copy: bool | None = True,
    order: str | None = "K",
    subok: bool = False,
    ndmin: int = 0,
    *,
    blocking: bool = False,
) -> ndarray:
    if subok:
        raise NotImplementedError("CuPy does not support `subok`")
    order = order or "K"
    if hasattr(type(obj), "__cupy_get_ndarray__"):
        obj = obj.__cupy_get_ndarray__()
    shared = obj._host if type(obj) is ndarray else device_memory(obj)
    if isinstance(obj, Wrapper) and isinstance(obj._host, np.poly1d):
        shared = obj._host.coeffs
    if shared is None:
        return _from_host(obj, dtype, copy, order, ndmin)
    wanted = shared.dtype if dtype is None else supported(dtype)
    host = quiet().run(differences.cast, shared, wanted, order, bool(copy))
    if copy is False and host is not shared:
        raise ValueError("Unable to avoid copy while creating an array as requested.")
    is_same = host is shared and isinstance(obj, ndarray)
    result: ndarray = obj if is_same else wrap(host)
    if ndmin > host.ndim:
        return view_of(result, host[(None,) * (ndmin - host.ndim)])
    return result


def _from_host(obj: Any, dtype: Any, copy: bool | None, order: Any, ndmin: int) -> ndarray:
    if isinstance(obj, (list, tuple)):
        obj = _nested_on_host(obj)
    elif copy is False:
        raise ValueError("Unable to avoid copy while creating an array as requested.")
    if order.upper() in ("K", "A"):
        order = "F" if isinstance(obj, np.ndarray) and obj.flags.fnc else "C"
    host = quiet().run(np.asarray, obj, dtype)
    is_new = isinstance(obj, (list, tuple))
    host = host.astype(supported(host.dtype.newbyteorder("=")), order, copy=not is_new)
    pools.check_limit(host.nbytes)
    return wrap(host[(None,) * (ndmin - host.ndim)] if ndmin > host.ndim else host)


def asarray(
    a: Any,
    dtype: Any = None,
    order: str | None = None,
    *,
    copy: bool | None = None,
    blocking: bool = False,
) -> ndarray:
    if type(a) is ndarray and dtype is None and order is None and not copy:
        return a
    return array(a, dtype, copy, order)


def ascontiguousarray(a: Any, dtype: Any = None) -> ndarray:
    return array(_only_of_device(a), dtype, None, "C", ndmin=1)


def asfortranarray(a: Any, dtype: Any = None) -> ndarray:
    return array(_only_of_device(a), dtype, None, "F", ndmin=1)


def _only_of_device(a: Any) -> Any:
    if not isinstance(a, ndarray):
        raise TypeError(f"Argument 'a' has incorrect type (expected cupy.ndarray, got {type(a)})")
    return a


def asfarray(a: Any, dtype: Any = np.float64) -> ndarray:
    return asarray(a, dtype if np.issubdtype(dtype, np.inexact) else np.float64)


def require(a: Any, dtype: Any = None, requirements: Any = None) -> ndarray:
    given = asarray(a)
    wanted = {name.upper()[0] for name in requirements or ()}
    if unknown := wanted - set("CFO"):
        raise ValueError(f"CuPy knows no requirement {unknown.pop()!r}")
    if wanted >= {"C", "F"}:
        raise ValueError('Cannot specify both "C" and "F" order')
    order = "C" if "C" in wanted else "F" if "F" in wanted else "A"
    return array(given, dtype, ("O" in wanted and not given.flags.owndata) or None, order)


def asnumpy(
    a: Any, stream: object = None, order: Any = "C", out: Any = None, *, blocking: bool = True
) -> Any:
    if (host := device_memory(a)) is not None:
        return wrap(host).get(stream, order, out)
    if out is None:
        return np.asarray(a, order=order)
    out[...] = a
    return out


def from_dlpack(array: Any, *, device: None = None, copy: bool | None = None) -> ndarray:
    if device is not None:
        raise NotImplementedError("CuPy's from_dlpack does not support `device`")
    host = device_memory(array)
    if host is None:
        capsule = array.__dlpack__() if hasattr(array, "__dlpack__") else array
        if not capsules.is_of_device(capsule):
            raise TypeError("CPU arrays cannot be directly imported to CuPy; use cupy.asarray")
        host = from_producer(capsule, None, None)._host
    return wrap(host.copy() if copy else host.view())


def get_array_module(*args: Any) -> Any:
    is_ours = any(isinstance(arg, (ndarray, Wrapper)) for arg in args)
    return sys.modules["cupy"] if is_ours else np
