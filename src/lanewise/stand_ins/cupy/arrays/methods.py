"""Gives the array its operators, its methods and NumPy's protocols, which need the ufuncs."""

from __future__ import annotations

import importlib
import operator
from typing import Any

import numpy as np

from lanewise.language.registry import as_constant
from lanewise.language.values import Value
from lanewise.runtime.devices import CPU
from lanewise.runtime.launch.arguments import Argument, describe, device_array
from lanewise.runtime.storage.view import DeviceView
from lanewise.stand_ins.cupy.arrays import differences, indexing
from lanewise.stand_ins.cupy.arrays.array import blank, like, ndarray, supported, view_of, wrap
from lanewise.stand_ins.cupy.arrays.crossing import (
    SCALARS,
    Function,
    device_memory,
    on_device,
    quiet,
    to_device,
    to_host,
)
from lanewise.stand_ins.cupy.arrays.ufuncs import ufunc, ufunc_for

_OPERATORS = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "pow": np.power,
    "lshift": np.left_shift,
    "rshift": np.right_shift,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}
_COMPARISONS = {
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "eq": np.equal,
    "ne": np.not_equal,
}
_UNARY = {"neg": np.negative, "pos": np.positive, "abs": np.absolute, "invert": np.invert}
_PLAIN_ATTRIBUTES = "dtype ndim size itemsize nbytes strides".split()
_TO_PYTHON = """
    __len__ __bool__ __int__ __float__ __complex__ __repr__ __str__ __format__ tolist tobytes
    tofile
""".split()
_USUAL_OPTIONS = frozenset(("axis", "keepdims"))
_REDUCTIONS = "all any max mean min prod std sum var".split()
# The count of leading arguments, the array itself included, that must be on the device.
_SHARED_METHODS = {
    1: "compress cumprod cumsum diagonal nonzero repeat round squeeze swapaxes trace "
    "transpose argpartition choose",
    2: "dot searchsorted",
    3: "clip",
}


def _defers_to(other: Any) -> bool:
    """Whether the other operand's reflected method should have its turn."""
    if hasattr(type(other), "__array_ufunc__"):
        return other.__array_ufunc__ is None
    return bool(getattr(other, "__array_priority__", 0) > ndarray.__array_priority__)


def _binary(host_ufunc: Any, is_reflected: bool = False) -> Function:
    def method(self: ndarray, other: Any) -> Any:
        kind = type(other)
        if type(self) is not ndarray or not (kind is ndarray or kind in SCALARS):
            if _defers_to(other):
                return NotImplemented
            return host_ufunc(other, self) if is_reflected else host_ufunc(self, other)
        second = other._host if kind is ndarray else other
        if is_reflected:
            host = quiet().run(host_ufunc, second, self._host, order="C")
        else:
            host = quiet().run(host_ufunc, self._host, second, order="C")
        result = blank(ndarray)
        result._host = host if type(host) is np.ndarray else np.asarray(host)
        return result

    return method


def _unary(host_ufunc: Any) -> Function:
    ours = ufunc_for(host_ufunc)
    return lambda self: ours(self)


def _in_place(host_ufunc: Any) -> Function:
    general = ufunc_for(host_ufunc)

    def method(self: ndarray, other: Any) -> Any:
        kind = type(other)
        if kind is not ndarray and kind not in SCALARS:
            return general(self, other, self)
        quiet().run(host_ufunc, self._host, other._host if kind is ndarray else other, self._host)
        return self

    return method


def _equality(host_ufunc: Any) -> Function:
    compare = _binary(host_ufunc)
    of_records = on_device(operator.eq if host_ufunc is np.equal else operator.ne, 2)

    def method(self: ndarray, other: Any) -> Any:
        if type(other) in SCALARS or (type(other) is ndarray and other._host.dtype.kind != "V"):
            return compare(self, other)
        if self._host.dtype.type is np.void:
            return of_records(self, other)
        tests = ("__eq__",) if host_ufunc is np.equal else ("__eq__", "__ne__")
        is_only_itself = other is None or all(
            getattr(type(other), name) is getattr(object, name) for name in tests
        )
        if is_only_itself and not _defers_to(other):
            return wrap(np.full(self.shape, host_ufunc is np.not_equal))
        return compare(self, other)

    return method


def _power(self: ndarray, other: Any, modulo: object = None) -> Any:
    """NumPy's operator has short cuts for exponents such as 2 and 0.5, as CuPy's has."""
    if type(other) in (int, float) and type(self) is ndarray:
        return to_device(quiet().run(differences.power, self._host, other))
    return _general_power(self, other)


_general_power = _binary(np.power)


def _through_numpy(host_ufunc: Any, is_reflected: bool = False) -> Function:
    def method(self: ndarray, other: Any) -> Any:
        if _defers_to(other):
            return NotImplemented
        return host_ufunc(other, self) if is_reflected else host_ufunc(self, other)

    return method


def _matmul(self: ndarray, other: Any) -> Any:
    if type(other) is ndarray:
        return wrap(np.asarray(quiet().run(np.matmul, self._host, other._host, order="C")))
    return NotImplemented if _defers_to(other) else np.matmul(self, other)


def _array_ufunc(self: ndarray, host_ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
    outs = options.get("out", ())
    operands = (inputs[:1] if method in ("at", "reduceat") else inputs) + outs
    for each in operands:
        is_known = type(each) in SCALARS or isinstance(each, (np.ndarray, np.generic))
        if not is_known and each is not None and device_memory(each) is None:
            return NotImplemented
    name = host_ufunc.__name__
    module = "cupy" if getattr(np, name, None) is host_ufunc else "cupyx.scipy.special"
    ours = getattr(importlib.import_module(module), name, None)
    if ours is None or not hasattr(ours, method):
        return NotImplemented
    if len(outs) == 1:
        options["out"] = outs[0]
    if host_ufunc in _COMPARISONS.values():  # NumPy turns its scalars into 0-d arrays for these.
        inputs = tuple(x[()] if type(x) is np.ndarray and not x.ndim else x for x in inputs)
    return getattr(ours, method)(*inputs, **options)


def _array_function(self: ndarray, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
    ours: Any = importlib.import_module("cupy")
    for name in (*function.__module__.split(".")[1:], function.__name__):
        ours = getattr(ours, name, None)
    is_handled = all(issubclass(kind, (ndarray, np.ndarray)) for kind in types)
    return ours(*args, **kwargs) if ours and ours is not function and is_handled else NotImplemented


def _reduction(name: str) -> Function:
    host_method = getattr(np.ndarray, name)
    general = on_device(differences.reduction(host_method))

    def method(self: ndarray, *args: Any, **options: Any) -> Any:
        host = self._host
        is_usual = type(options.get("axis", 0)) is int and options.keys() <= _USUAL_OPTIONS
        if args[1:] or not is_usual or host.itemsize == 2 or (args and type(args[0]) is not int):
            return general(self, *args, **options)
        result = np.asarray(quiet().run(host_method, host, *args, **options))
        return wrap(result if result.flags.c_contiguous else result.copy())

    return method


def _to_python(name: str) -> Function:
    host_method = getattr(np.ndarray, name)
    return lambda self, *args, **kwargs: host_method(self._host, *args, **kwargs)


def _part(name: str) -> property:
    def get(self: ndarray) -> Any:
        return to_device(getattr(self._host, name), (self,))

    def set(self: ndarray, value: Any) -> None:
        setattr(self._host, name, to_host(value, [], is_strict=True))

    return property(get, set)


def _transposed(self: ndarray) -> ndarray:
    return self if self._host.ndim < 2 else view_of(self, self._host.T)


def _is_array_class(thing: Any) -> bool:
    return isinstance(thing, type) and issubclass(thing, ndarray)


def _view(self: ndarray, dtype: Any = None, type: Any = None) -> ndarray:
    if _is_array_class(dtype):
        if type is not None:
            raise ValueError("Cannot specify output type twice.")
        dtype, type = None, dtype
    if type is not None and not _is_array_class(type):
        raise ValueError("Type must be a sub-type of ndarray type")
    return view_of(self, self._host.view() if dtype is None else self._host.view(dtype), type)


def astype(
    self: ndarray,
    dtype: Any,
    order: str | None = "K",
    casting: object = None,
    subok: object = None,
    copy: bool | None = True,
) -> ndarray:
    if casting is not None or subok is not None:
        raise TypeError("CuPy's astype supports neither `casting` nor `subok`")
    host = quiet().run(differences.cast, self._host, supported(dtype), order or "K", bool(copy))
    return self if host is self._host else wrap(host)


def _copy(self: ndarray, order: str | None = "C") -> ndarray:
    return wrap(self._host.copy(order or "K"))


def _fill(self: ndarray, value: Any) -> None:
    value = to_host(value, [])
    if np.ndim(value):
        raise ValueError("a non-scalar array cannot be used for fill")
    quiet().run(self._host.__setitem__, ..., value)


def _conjugate(self: ndarray) -> ndarray:
    if self._host.dtype.kind != "c":
        return self
    return like(self, np.asarray(np.conjugate(self._host, order="C")))


def _scatter(host_ufunc: Any) -> Function:
    return lambda self, slices, value: ufunc_for(host_ufunc).at(self, slices, value)


def _members() -> dict[str, Any]:
    members: dict[str, Any] = {}
    for name, host_ufunc in _OPERATORS.items():
        members[f"__{name}__"] = _binary(host_ufunc)
        members[f"__r{name}__"] = _binary(host_ufunc, is_reflected=True)
        members[f"__i{name}__"] = _in_place(host_ufunc)
    for name, host_ufunc in _COMPARISONS.items():
        members[f"__{name}__"] = (_equality if name in ("eq", "ne") else _binary)(host_ufunc)
    members |= {f"__{name}__": _unary(each) for name, each in _UNARY.items()}
    for count, names in _SHARED_METHODS.items():
        members |= {name: on_device(getattr(np.ndarray, name), count) for name in names.split()}
    for name in ("reshape", "ravel", "flatten", "byteswap"):
        members[name] = on_device(getattr(np.ndarray, name), keeps_order=True)
    for name in ("argmax", "argmin", "argsort", "ptp", "put", "take"):
        members[name] = on_device(getattr(differences, name))
    return members | {
        **{name: property(operator.attrgetter(f"_host.{name}")) for name in _PLAIN_ATTRIBUTES},
        **{name: _to_python(name) for name in _TO_PYTHON},
        **{name: _reduction(name) for name in _REDUCTIONS},
        **{name: _part(name) for name in ("real", "imag")},
        **{name: property(_part(name).fget) for name in ("mT", "flat")},
        "T": property(_transposed),
        "__pow__": _power,
        "__matmul__": _matmul,
        "__rmatmul__": _through_numpy(np.matmul, is_reflected=True),
        "__divmod__": _through_numpy(np.divmod),
        "__rdivmod__": _through_numpy(np.divmod, is_reflected=True),
        "__getitem__": indexing.get_item,
        "__setitem__": indexing.set_item,
        "__bytes__": lambda self: bytes(self._host.copy()),
        "__array_ufunc__": _array_ufunc,
        "__array_function__": _array_function,
        "item": lambda self: self._host.item(),
        "toDlpack": lambda self: self.__dlpack__(),
        "sort": on_device(differences.sort_in_place),
        "partition": on_device(differences.partition_in_place),
        "view": _view,
        "astype": astype,
        "copy": _copy,
        "fill": _fill,
        "conj": _conjugate,
        "conjugate": _conjugate,
        "scatter_add": _scatter(np.add),
        "scatter_max": _scatter(np.maximum),
        "scatter_min": _scatter(np.minimum),
    }


for _name, _member in _members().items():
    setattr(ndarray, _name, _member)


@describe.register(ndarray)
def _as_argument(array: ndarray) -> Argument:
    return device_array(DeviceView(array._host, CPU))


@as_constant.register(ufunc)
def _in_a_kernel(ours: ufunc, ctx: object) -> Value:
    return as_constant(ours._host, ctx)
