"""Turns a function of NumPy's or SciPy's into CuPy's: arguments cross to the host, results back.

Beyond that, such a function differs from the original as CuPy's all do. It refuses the host's
arrays, gives 0-d arrays for scalars, lays new arrays out in C order, and does not warn of
floating-point errors.
"""

from __future__ import annotations

import contextvars
import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from types import FunctionType, MethodType
from typing import Any, NoReturn

import numpy as np

from lanewise import _native
from lanewise.runtime.interop.consumer import from_interface
from lanewise.runtime.storage import layout as layouts
from lanewise.stand_ins.cupy.arrays.array import blank, ndarray, view_of, wrap

Function = Callable[..., Any]

NUMPY_SCALARS = frozenset(np.dtype(code).type for code in "?bhilqBHILQefdFD")
SCALARS = NUMPY_SCALARS | {bool, int, float, complex}
_PLAIN = SCALARS | {str, type, type(None), type(...), np.random.RandomState, np.random.Generator}
_PLAIN |= {type(np.dtype(kind)) for kind in NUMPY_SCALARS}
_are_plain = _PLAIN.issuperset
_DEVICE_KEYWORDS = frozenset(("out", "output"))
_CALLBACKS = (FunctionType, MethodType, functools.partial)
ALL = 1 << 30
# Bits of NumPy's flags. Asking by name warns, for an array that would warn of a write.
_C_CONTIGUOUS, _WRITEABLE, _WRITING = 0x1, 0x400, 0x80000400

# Running in a copy of this is several times cheaper than entering `np.errstate`.
_QUIET = contextvars.Context()
_QUIET.run(np.seterr, all="ignore")
quiet = _QUIET.copy


class Wrapper:
    """The base of what stands for an object of NumPy's or SciPy's, other than an array."""

    _host: Any


# `proxies.py` adds how such objects in results are wrapped.
object_wrappers: list[Callable[[Any], Any]] = []


def refuse(value: object) -> NoReturn:
    raise TypeError(
        f"Unsupported type {type(value)}: CuPy needs an array on the device here, "
        "which cupy.asarray makes"
    )


def device_memory(value: Any) -> Any:
    """A NumPy view of any library's array on the device, or None for anything else."""
    if isinstance(value, _native.ArrayBase):
        return value._host
    if type(value) is np.ndarray or isinstance(value, (type, list, tuple)):
        return None
    if hasattr(type(value), "__cupy_get_ndarray__"):
        return value.__cupy_get_ndarray__()._host
    interface = getattr(value, "__cuda_array_interface__", None)
    if interface is None:
        return None
    if interface.get("mask") is not None or not np.dtype(interface["typestr"]).isnative:
        raise ValueError("CuPy takes neither a mask nor swapped bytes in __cuda_array_interface__")
    return from_interface(interface, value).view._host


def operand(value: Any) -> Any:
    """What a ufunc or a kernel takes: an array on the device, or a number."""
    if type(value) in SCALARS:
        return value
    if (host := device_memory(value)) is not None:
        return host
    return value if isinstance(value, (int, float, complex, np.generic)) else refuse(value)


def to_host(value: Any, seen: list[ndarray], is_strict: bool = False) -> Any:
    """Adds the device's arrays in `value` to `seen`. The host's are refused, or else copied."""
    kind = type(value)
    if kind in _PLAIN:
        return value
    if isinstance(value, ndarray):
        seen.append(value)
        return value._host
    if isinstance(value, (list, tuple)):
        if not is_strict and _are_plain(map(type, value)):
            return value
        count = len(seen)
        items = [to_host(item, seen, is_strict) for item in value]
        if is_strict and items and count == len(seen):
            refuse(value)
        return items if isinstance(value, list) else tuple(items)
    if isinstance(value, np.ndarray):
        return refuse(value) if is_strict else np.array(value)  # No result may be a view of it.
    if isinstance(value, Wrapper):
        if isinstance(value._host, np.poly1d):
            seen.append(wrap(value._host.coeffs))
        return value._host
    if kind is slice:
        return slice(*(to_host(end, []) for end in (value.start, value.stop, value.step)))
    if isinstance(value, _CALLBACKS):
        return _callback(value)
    if (host := device_memory(value)) is not None:
        seen.append(wrap(host))
        return host
    return refuse(value) if is_strict and hasattr(value, "__dlpack__") else value


def _callback(function: Function) -> Function:
    """The program's function, for the host's library to call."""
    context = contextvars.copy_context()

    def call(*args: Any, **kwargs: Any) -> Any:
        args, kwargs = to_device(args, (), True), to_device(kwargs, (), True)
        return to_host(context.copy().run(function, *args, **kwargs), [])

    return call


def to_device(result: Any, seen: Sequence[ndarray] = (), keeps_order: bool = False) -> Any:
    """The result of a call that was given the arrays in `seen`."""
    kind = type(result)
    if kind is np.ndarray:
        return _array_result(result, seen, keeps_order)
    if kind in NUMPY_SCALARS:
        return wrap(np.array(result))
    if kind in _PLAIN:
        return result
    if isinstance(result, (list, tuple)):
        items = [to_device(item, seen, keeps_order) for item in result]
        if kind in (list, tuple):
            return kind(items)
        return kind(*items) if hasattr(kind, "_make") else tuple(items)
    if kind is dict:
        return {key: to_device(item, seen, keeps_order) for key, item in result.items()}
    if isinstance(result, np.ndarray):
        return _array_result(np.asarray(result), seen, keeps_order)
    for wrapper in object_wrappers:
        result = wrapper(result)
    return result


def _array_result(host: Any, seen: Sequence[ndarray], keeps_order: bool) -> Any:
    base, bits = host.base, host.flags.num
    for array in seen:
        given = array._host
        if given is host:
            return array
        if base is not None and (base is given or base is given.base or _overlap(host, given)):
            return view_of(array, host if bits & _WRITING == _WRITEABLE else _writeable(host))
    is_fit = bits & _WRITING == _WRITEABLE and (keeps_order or bits & _C_CONTIGUOUS)
    result: ndarray = blank(ndarray)
    result._host = host if is_fit else host.copy()
    return result


def _writeable(host: Any) -> Any:
    """CuPy has no read-only views."""
    return layouts.at(_native.address_of(host), host.shape, host.strides, host.dtype, host.base)


_overlap = np.may_share_memory


def on_device(
    function: Function,
    arrays: int = 1,
    keeps_order: bool = False,
    keywords: Mapping[str, str | None] | None = None,
) -> Function:
    """CuPy's form of a function whose first `arrays` arguments must be on the device.

    `keywords` gives the host's name for each that CuPy spells otherwise, or None if CuPy lacks it.
    """
    name, renamed = getattr(function, "__name__", "function"), keywords or {}

    def call(*args: Any, **kwargs: Any) -> Any:
        seen: list[ndarray] = []
        hosts: list[Any] = []
        for arg in args:
            if type(arg) is ndarray:
                seen.append(arg)
                arg = arg._host
            elif type(arg) not in _PLAIN:
                arg = to_host(arg, seen, len(hosts) < arrays)
            hosts.append(arg)
        for keyword, arg in kwargs.items():
            is_plain = type(arg) in _PLAIN or (type(arg) is tuple and _are_plain(map(type, arg)))
            if not is_plain or keyword in renamed:
                kwargs = _host_keywords(name, kwargs, renamed, seen)
                break
        result = quiet().run(function, *hosts, **kwargs)
        if type(result) is np.ndarray:
            return _array_result(result, seen, keeps_order)
        return to_device(result, seen, keeps_order)

    call.__name__ = call.__qualname__ = name
    call.__doc__, call.__wrapped__ = function.__doc__, function  # type: ignore[attr-defined]
    return call


def _host_keywords(
    function: str, given: dict[str, Any], names: Mapping[str, str | None], seen: list[ndarray]
) -> dict[str, Any]:
    options = {}
    for name, value in given.items():
        if (host_name := names.get(name, name)) is None:
            raise TypeError(f"CuPy's {function}() takes no argument {name!r}")
        is_plain = type(value) in _PLAIN
        options[host_name] = value if is_plain else to_host(value, seen, name in _DEVICE_KEYWORDS)
    return options


def keyword_table(text: str) -> dict[str, dict[str, str | None]]:
    """Reads lines of `functions: changes`, where a change is `-lacking` or `cupys=hosts`."""
    table: dict[str, dict[str, str | None]] = {}
    for line in text.strip().splitlines():
        names, changes = line.split(":")
        for name, change in itertools.product(names.split(), changes.split()):
            ours, _, hosts = change.removeprefix("-").partition("=")
            table.setdefault(name, {})[ours] = hosts or None
    return table


def published(module: str, members: dict[str, Any]) -> dict[str, Any]:
    """Names our functions as members of `module`, where `pickle` and Dask look for them."""
    for name, member in members.items():
        if isinstance(member, FunctionType) and member.__module__.startswith("lanewise."):
            member.__module__, member.__name__, member.__qualname__ = module, name, name
    return members
