"""`lw.entry`: host code that can be exported, and what a call from Python does."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from lanewise.export.tensor_view import TensorView
from lanewise.language import types as t
from lanewise.language.functions import JitFunction
from lanewise.language.signatures import Fit, Signature, as_signature, fit
from lanewise.runtime.arrays.array import Array, viewed
from lanewise.runtime.interop.pytorch import tensor_of, untraced
from lanewise.runtime.launch import arguments

_DLPACK_KINDS = {"i": 0, "u": 1, "f": 2, "c": 5, "b": 6}
_DLPACK_BFLOAT = 4
_SCALARS = frozenset(t.NUMBERS.values())


def dlpack_code(element: t.ElementType) -> int | None:
    dtype = element.dtype
    return _DLPACK_BFLOAT if dtype.name == "bfloat16" else _DLPACK_KINDS.get(dtype.kind)


def check_result_type(name: str, result: t.Type) -> None:
    if result != t.none and result not in _SCALARS:
        raise TypeError(
            f"`{name}` cannot return {result}: an entry returns a bool, an integer, a float32, a "
            "float64 or nothing; write other results into an array argument"
        )


class Entry(JitFunction):
    """Host code that `lw.export` can compile, from `lw.entry`.

    Called from Python, it checks its arguments against `signature` and runs `py_func`. `name` is
    its name in the library, and `overloads` maps argument types to what was compiled for them.
    """

    def __init__(self, function: Any, signature: Signature, name: str | None) -> None:
        super().__init__(function, [signature])
        self.name = self.__name__ if name is None else name
        self.signature = signature
        self._python_signature = inspect.signature(self.py_func, follow_wrapped=False)
        parameters = self._python_signature.parameters
        if self.py_func.__code__.co_argcount != len(parameters):
            raise TypeError(f"entry `{self.name}` can have only positional parameters")
        if len(parameters) != len(signature.args):
            raise TypeError(
                f"entry `{self.name}` has {len(parameters)} parameters, "
                f"but its signature {signature} has {len(signature.args)}"
            )
        self._parameters = dict(zip(parameters, signature.args, strict=True))
        for parameter, type in self._parameters.items():
            is_tensor = isinstance(type, t.ArrayType) and dlpack_code(type.dtype) is not None
            if not is_tensor and type not in _SCALARS:
                raise TypeError(
                    f"parameter `{parameter}` of `{self.name}` cannot be {type}: an entry takes "
                    "bools, integers, float32, float64, and arrays of numbers"
                )
        check_result_type(self.name, signature.return_type or t.none)

    @untraced
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        try:
            bound = self._python_signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"cannot call `{self.name}`: {error}") from None
        bound.apply_defaults()
        result = self.py_func(*map(self._take, self._parameters, bound.args))
        wanted = self.signature.return_type
        if not isinstance(wanted, t.NumberType):
            return result
        if result is None:
            raise TypeError(f"`{self.name}` must return {wanted}, not None")
        return _as_result(result, wanted)

    def _take(self, parameter: str, given: Any) -> Any:
        """The argument as the library would take it, so that kernels see the same types."""
        wanted = self._parameters[parameter]
        subject = f"argument `{parameter}` of `{self.name}`"
        if isinstance(wanted, t.ArrayType):
            try:
                found = arguments.describe(given).type
            except TypeError as error:
                raise TypeError(f"{subject}: {error}") from None
            if not _fits(given, found, wanted):
                raise TypeError(f"{subject} must be {wanted}, not {found}")
            if isinstance(given, (np.ndarray, Array)):
                return given
            array = viewed(given)  # The entry expects NumPy's attributes, which torch's are not.
            if array._host is None:
                return array
            return array._host if tensor_of(array._host) is None else array._host.view(TensorView)
        assert isinstance(wanted, t.NumberType)
        given = given.item() if isinstance(given, np.generic) else given
        if not isinstance(given, (int, float) if wanted.scalar.is_float else int):
            raise TypeError(f"{subject} must be {wanted}, not {type(given).__name__}")
        if not wanted.scalar.is_float and not (wanted.scalar.min <= given <= wanted.scalar.max):
            raise OverflowError(f"{subject} must fit in {wanted}, and {given} does not")
        value = wanted.dtype.type(given)
        return value.item() if wanted in (t.boolean, t.int64, t.float64) else value


def _as_result(result: Any, wanted: t.NumberType) -> Any:
    """As the library converts it: an integer wraps, and a float saturates, with NaN giving 0."""
    number, scalar = np.asarray(result).item(), wanted.scalar
    if not scalar.is_integer:
        return wanted.dtype.type(number).item()
    if isinstance(number, float):
        return 0 if math.isnan(number) else int(max(scalar.min, min(scalar.max, number)))
    return scalar.wrap(int(number))


def _fits(array: Any, found: t.Type, wanted: t.ArrayType) -> bool:
    if isinstance(found, t.ArrayType) and (found.layout, wanted.layout) == ("C", "F"):
        is_both = 0 in array.shape or sum(extent > 1 for extent in array.shape) <= 1
        return is_both and (found.dtype, found.ndim) == (wanted.dtype, wanted.ndim)
    return fit(found, wanted) is not Fit.NONE


def entry(signature: Any, *, name: str | None = None) -> Callable[[Any], Entry]:
    """Marks host code that launches kernels, so that `lw.export` can compile it.

    `name` is its name in the library, if that is not to be the function's.
    """
    if inspect.isfunction(signature):
        raise TypeError('an entry needs a signature, as in @lw.entry("void(float32[:], int64)")')
    if not isinstance(name, str | None):
        raise TypeError(f"`name` must be a string, not {name!r}")
    parsed = as_signature(signature)
    return lambda function: Entry(function, parsed, name)
