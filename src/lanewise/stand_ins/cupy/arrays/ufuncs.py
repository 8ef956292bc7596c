"""`cupy.ufunc`: NumPy's, with CuPy's fewer options."""

from __future__ import annotations

import sys
from functools import cache
from typing import Any

import numpy as np

from lanewise.stand_ins.cupy.arrays import indexing
from lanewise.stand_ins.cupy.arrays.array import blank, like, ndarray
from lanewise.stand_ins.cupy.arrays.crossing import (
    SCALARS,
    Wrapper,
    on_device,
    operand,
    quiet,
    refuse,
    to_device,
    to_host,
)

_SCATTERING = "add subtract maximum minimum bitwise_and bitwise_or bitwise_xor".split()
_REDUCING = ("add", "multiply")


class ufunc(Wrapper):
    __module__ = "cupy"

    def __init__(self, host: Any, module: str = "cupy") -> None:
        self._host, self._module = host, module
        self.__name__, self.name, self.__doc__ = (
            host.__name__,
            f"cupy_{host.__name__}",
            host.__doc__,
        )
        self.nin, self.nout, self.nargs = host.nin, host.nout, host.nargs

    @property
    def types(self) -> list[str]:
        return [loop for loop in self._host.types if not set(loop) & set("gGmMO")]

    def __call__(self, *args: Any, **options: Any) -> Any:
        hosts: list[Any] = []
        for arg in args:
            if type(arg) is ndarray:
                arg = arg._host
            elif type(arg) not in SCALARS:
                return self._call_generally(args, options)
            hosts.append(arg)
        if self.nout == 1 and len(args) == self.nin:
            if not options:
                result = blank(ndarray)
                result._host = np.asarray(quiet().run(self._host, *hosts, order="C"))
                return result
            if type(out := options.get("out")) is ndarray and len(options) == 1:
                quiet().run(self._host, *hosts, out=out._host)
                return out
        elif self.nout == 1 and len(args) == self.nargs and not options:
            quiet().run(self._host, *hosts)
            return args[-1]
        return self._call_generally(args, options)

    def _call_generally(self, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
        for arg in args:
            if hasattr(type(arg), "__cupy_override_elementwise_kernel__"):
                return arg.__cupy_override_elementwise_kernel__(self, *args, **options)
        if unknown := options.keys() - {"out", "dtype", "casting", "_where"}:
            raise TypeError(f"Wrong arguments {sorted(unknown)} for CuPy's {self.__name__}")
        if not self.nin <= len(args) <= self.nargs:
            raise TypeError(f"Wrong number of arguments for {self.name!r}: {len(args)}")
        outs, out = args[self.nin :], options.pop("out", None)
        if out is not None:
            if outs:
                raise ValueError("Cannot specify 'out' as both a positional and keyword argument")
            if not isinstance(out, tuple) and self.nout > 1:
                raise ValueError("'out' must be a tuple of arrays")
            outs = out if isinstance(out, tuple) else (out,)
        else:
            outs += (None,) * (self.nout - len(outs))
        if (where := options.pop("_where", None)) is not None:
            options["where"] = operand(where)
        inputs = [operand(arg) for arg in args[: self.nin]]
        targets = tuple(None if each is None else operand(each) for each in outs)
        hosts = quiet().run(self._host, *inputs, out=targets, order="C", **options)
        template = next(
            (x for x in args if isinstance(x, ndarray) and type(x) is not ndarray), None
        )
        results = [
            _result(host, template) if given is None else given
            for host, given in zip(hosts if self.nout > 1 else [hosts], outs, strict=True)
        ]
        return tuple(results) if self.nout > 1 else results[0]

    def outer(self, A: Any, B: Any, **options: Any) -> Any:
        first, second = (np.asarray(to_host(each, [])) for each in (A, B))
        columns = first.reshape(first.shape + (1,) * second.ndim)
        return self(to_device(columns), to_device(second), **options)

    def at(self, a: Any, indices: Any, b: Any = None) -> None:
        self._require("at", _SCATTERING)
        if not isinstance(a, ndarray):
            refuse(a)
        values = np.asarray(to_host(b, [])).astype(a._host.dtype, copy=False)
        indexing.with_wrapping(a._host, indices, lambda key: self._host.at(a._host, key, values))

    def reduce(self, array: Any, *args: Any, **options: Any) -> Any:
        self._require("reduce", _REDUCING)
        return on_device(self._host.reduce)(array, *args, **options)

    def accumulate(self, array: Any, *args: Any, **options: Any) -> Any:
        self._require("accumulate", _REDUCING)
        return on_device(self._host.accumulate)(array, *args, **options)

    def reduceat(self, array: Any, *args: Any, **options: Any) -> Any:
        self._require("reduceat", ["add"])
        return on_device(self._host.reduceat)(array, *args, **options)

    def _require(self, method: str, names: Any) -> None:
        if self.__name__ not in names:
            raise NotImplementedError(f"CuPy does not support `{self.name}.{method}`")

    def __reduce__(self) -> tuple[Any, ...]:
        return _published, (self._module, self.__name__)

    def __repr__(self) -> str:
        return f"<ufunc {self.name!r}>"


def _published(module: str, name: str) -> Any:
    __import__(module)
    return getattr(sys.modules[module], name)


def _result(host: Any, template: ndarray | None) -> Any:
    host = np.asarray(host)
    return to_device(host) if template is None else like(template, host)


@cache
def ufunc_for(host: Any, module: str = "cupy") -> ufunc:
    """The same one for each of a ufunc's names."""
    return ufunc(host, module)
