"""Classes that stand for SciPy's and NumPy's, such as a sparse matrix or a spline.

An instance holds the real object. Its attributes, and the arguments and results of its methods,
cross as those of a function do. The classes inherit from each other as the real ones do.
"""

from __future__ import annotations

import copy
import inspect
from functools import cache
from types import GenericAlias, MethodType
from typing import Any, ClassVar

import numpy as np

from lanewise.stand_ins.cupy.arrays import crossing
from lanewise.stand_ins.cupy.arrays.crossing import Wrapper, on_device, quiet, to_device, to_host

_ARITHMETIC = "add sub mul truediv floordiv matmul pow".split()
OPERATORS = {
    *(f"__{side}{name}__" for name in _ARITHMETIC for side in ("", "r", "i")),
    *(f"__{name}__" for name in "eq ne lt le gt ge".split()),
}
_SPECIAL_METHODS = OPERATORS | {
    f"__{name}__"
    for name in "neg pos abs round bool len call getitem setitem next repr str".split()
}
_OF_NUMPY = (np.poly1d, np.flatiter)

# What a real class's proxy derives from, if that is more than `Proxy`.
special_bases: dict[type, type[Proxy]] = {}


class Proxy(Wrapper):
    _real_class: ClassVar[Any]
    __class_getitem__ = classmethod(GenericAlias)  # type: ignore[var-annotated]
    __array_priority__ = 101  # An array leaves an operator to the proxy.

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        options = {name: to_host(value, []) for name, value in kwargs.items()}
        host = quiet().run(self._real_class, *to_host(args, []), **options)
        vars(self)["_host"] = host
        if type(self) is proxy_class(self._real_class):  # Some constructors pick a subclass.
            object.__setattr__(self, "__class__", proxy_class(type(host)))

    def _call(self, name: str, *args: Any, **kwargs: Any) -> Any:
        method = getattr(self._host, name)

        def call(*args: Any, **kwargs: Any) -> Any:
            result = method(*args, **kwargs)
            return self if result is self._host else result

        return on_device(call, 0, keeps_order=True)(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name == "_host" or name.startswith("__"):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        value = getattr(self._host, name)
        if inspect.isroutine(value):
            return MethodType(_forwarding(name), self)
        return self if value is self._host else to_device(value, (), True)

    def __setattr__(self, name: str, value: Any) -> None:
        if hasattr(vars(self).get("_host"), name):
            setattr(self._host, name, to_host(value, []))
        else:
            object.__setattr__(self, name, value)

    def __dir__(self) -> list[str]:
        return [*object.__dir__(self), *dir(self._host)]

    def __reduce_ex__(self, protocol: Any) -> Any:
        if type(self) is proxy_class(type(self._host)):
            return _wrapped, (self._host,)
        return object.__reduce_ex__(self, protocol)

    def __copy__(self) -> Any:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _host=copy.copy(self._host))
        return twin


@cache
def _forwarding(name: str) -> Any:
    def method(self: Proxy, *args: Any, **kwargs: Any) -> Any:
        return self._call(name, *args, **kwargs)

    method.__name__ = name
    return method


def _iterate(self: Proxy) -> Any:
    return (to_device(item) for item in self._host)


def _is_of_library(kind: type) -> bool:
    return kind.__module__.startswith("scipy.") or kind in _OF_NUMPY or kind in special_bases


_classes: dict[type, type[Proxy]] = {}


def proxy_class(real: type) -> type[Proxy]:
    return _classes.get(real) or _classes.setdefault(real, _new_class(real))


def _new_class(real: type) -> type[Proxy]:
    bases = tuple(proxy_class(base) for base in real.__bases__ if _is_of_library(base))
    if real in special_bases:
        bases = (special_bases[real], *bases)
    module = f"cupyx.{real.__module__}" if real not in _OF_NUMPY else "cupy"
    members = {
        "_real_class": real,
        "__module__": module.partition("._")[0],
        "__doc__": real.__doc__,
    }
    special = vars(special_bases[real]) if real in special_bases else {}
    for name, member in vars(real).items():
        is_public_method = inspect.isfunction(member) and not name.startswith("_")
        if name in special:
            continue
        if name in _SPECIAL_METHODS or is_public_method:
            members[name] = _forwarding(name)
        elif name == "__iter__":
            members[name] = _iterate
        elif isinstance(member, (classmethod, staticmethod)) and not name.startswith("_"):
            members[name] = classmethod(_class_forwarding(name))
    return type(real.__name__, bases or (Proxy,), members)


def _class_forwarding(name: str) -> Any:
    def method(cls: type[Proxy], *args: Any, **kwargs: Any) -> Any:
        return on_device(getattr(cls._real_class, name), 0)(*args, **kwargs)

    return method


def _wrapped(value: Any) -> Any:
    if not _is_of_library(type(value)):
        return value
    proxy = object.__new__(proxy_class(type(value)))
    vars(proxy)["_host"] = value
    return proxy


class _Polynomial(Proxy):
    def get(self, stream: object = None) -> Any:
        return np.poly1d(self._host.coeffs.copy(), variable=self._host.variable)

    def set(self, polyin: Any, stream: object = None) -> None:
        vars(self)["_host"] = np.poly1d(polyin.coeffs.copy(), variable=polyin.variable)


special_bases[np.poly1d] = _Polynomial
crossing.object_wrappers.append(_wrapped)
