"""Indexing. Unlike NumPy's, it gives 0-d views for items, and arrays of indices wrap around."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from lanewise.stand_ins.cupy.arrays.array import ndarray, view_of, wrap
from lanewise.stand_ins.cupy.arrays.crossing import SCALARS, device_memory, quiet, to_host


def get_item(self: ndarray, key: Any) -> ndarray:
    host = self._host
    if type(key) is int:
        return view_of(self, host[key, ...])
    try:
        result = host[_quick_key(key)]
    except (IndexError, TypeError):
        result = with_wrapping(host, key, host.__getitem__)
    if type(result) is not np.ndarray:
        items = _items(key)
        if _has_arrays(items):
            return wrap(np.array(result))
        result = host[(*items, ...)]
    base = result.base
    if base is host or (base is not None and base is host.base):
        return view_of(self, result)
    return wrap(result if result.flags.c_contiguous else result.copy())


def set_item(self: ndarray, key: Any, value: Any) -> None:
    host = self._host
    if type(value) is ndarray:
        value = value._host
        if value.size == 1:  # NumPy refuses to put an array with any axes in one item.
            value = value.reshape(())
    elif type(value) not in SCALARS:
        value = _host_value(value, key)
    try:
        quiet().run(host.__setitem__, (key, ...) if type(key) is int else _quick_key(key), value)
    except (IndexError, TypeError):
        with_wrapping(host, key, lambda indices: host.__setitem__(indices, value))


def _host_value(value: Any, key: Any) -> Any:
    """CuPy copies the host's arrays to the device only if it scatters them."""
    if (memory := device_memory(value)) is not None:
        return memory
    value = to_host(value, [])
    if np.ndim(value) and not _has_arrays(_items(key)):
        raise ValueError("non-scalar numpy.ndarray cannot be used for fill; use cupy.asarray")
    return value


def _quick_key(key: Any) -> Any:
    """Right for the usual keys. With any other, NumPy raises and `with_wrapping` takes over."""
    if type(key) is tuple:
        return tuple([item._host if type(item) is ndarray else item for item in key])
    return key._host if type(key) is ndarray else key


def _items(key: Any) -> tuple[Any, ...]:
    key = _host_key(key)
    return key if isinstance(key, tuple) else (key,)


def _host_key(key: Any) -> Any:
    """The ends of CuPy's slices may be anything that `int` takes, floats too."""
    if isinstance(key, tuple):
        return tuple(map(_host_key, key))
    if isinstance(key, slice):
        return slice(*(end if end is None else int(end) for end in (key.start, key.stop, key.step)))
    return to_host(key, [])


def _has_arrays(items: tuple[Any, ...]) -> bool:
    return any(isinstance(item, (np.ndarray, list, tuple, bool)) for item in items)


def with_wrapping(host: Any, key: Any, access: Callable[[Any], Any]) -> Any:
    """Calls `access` with NumPy's form of the key. NumPy checks every index before it writes."""
    try:
        return quiet().run(access, _host_key(key))
    except IndexError:
        items = _items(key)
        if not _has_arrays(items):
            raise
    items = tuple(np.asarray(item) if isinstance(item, (list, tuple)) else item for item in items)
    spare, axis, wrapped = host.ndim - sum(map(_axes_taken, items)), 0, []
    for item in items:
        is_indices = isinstance(item, np.ndarray) and item.dtype.kind in "iu"
        if is_indices and axis < host.ndim and host.shape[axis]:
            item = item.astype(np.intp) % host.shape[axis]
        wrapped.append(item)
        axis += spare if item is ... else _axes_taken(item)
    return quiet().run(access, tuple(wrapped))


def _axes_taken(item: Any) -> int:
    if isinstance(item, np.ndarray) and item.dtype == bool:
        return item.ndim
    return 0 if item is None or item is ... or isinstance(item, (bool, np.bool_)) else 1
