"""Matches a launch's arguments to the kernel's parameters, and converts them for its signatures."""

from __future__ import annotations

import inspect
import struct
import sys
import warnings
from typing import Any

import numpy as np

from lanewise import ir
from lanewise.errors import LossyCastWarning
from lanewise.language import types as t
from lanewise.language.functions import JitFunction
from lanewise.language.signatures import Fit, choose, fit, passed_as
from lanewise.runtime import stand_in
from lanewise.runtime.arguments import Argument, describe, joined

_CONVERSION = struct.Struct("iiqq")  # `Conversion` in native/dispatch.c.
_EXACT_IN_A_DOUBLE = -(2**53), 2**53


def bind(kernel: JitFunction, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Argument]:
    """The arguments as they were given, in the order of the parameters and with the defaults."""
    if kwargs or len(args) != kernel.py_func.__code__.co_argcount:
        try:
            bound = inspect.signature(kernel.py_func, follow_wrapped=False).bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"cannot launch `{kernel.__name__}`: {error}") from None
        bound.apply_defaults()
        if not bound.kwargs.keys().isdisjoint(kwargs):
            raise TypeError(f"cannot launch `{kernel.__name__}` with keyword-only arguments")
        args = bound.args
    given = []
    for position, arg in enumerate(args):
        try:
            given.append(describe(arg))
        except (TypeError, OverflowError) as error:
            raise type(error)(f"{_label(kernel, position)}: {error}") from None
    return given


def convert(kernel: JitFunction, given: list[Argument]) -> list[Argument]:
    """The arguments as the best of the kernel's signatures wants them, if it has any."""
    if not kernel._declared:
        return given
    signature = choose(kernel.__name__, kernel._declared, [argument.type for argument in given])
    return [
        _converted(argument, wanted, _label(kernel, position))
        for position, (argument, wanted) in enumerate(zip(given, signature.args, strict=True))
    ]


def _label(kernel: JitFunction, position: int) -> str:
    return f"argument `{kernel._parameter_name(position)}` of `{kernel.__name__}`"


def _converted(argument: Argument, wanted: t.Type, name: str) -> Argument:
    type = passed_as(argument.type, wanted)
    if type == argument.type:
        return argument
    if isinstance(type, t.TupleType):
        return joined(
            [_converted(*pair, name) for pair in zip(argument.items, type.items, strict=True)],
            type.fields,
        )
    assert isinstance(type, t.ElementType)
    value = argument.source
    if fit(argument.type, type) is Fit.DROPS_FRACTION and not float(value).is_integer():
        warnings.warn(
            f"{name} takes {type}, so {value} loses its fraction",
            LossyCastWarning,
            stacklevel=_user_depth(),
        )
    if isinstance(type, t.NumberType) and type.scalar.is_integer:
        scalar = type.scalar
        is_mask = isinstance(value, (int, np.integer)) and scalar.max < value < 1 << scalar.bits
        if is_mask and stand_in.is_replacing():  # Numba's programs pass 0xFFFFFFFF for an int32.
            value, mask = scalar.wrap(int(value)), value
            message = f"{name} takes {type}, so {mask} becomes {value}"
            warnings.warn(message, LossyCastWarning, stacklevel=_user_depth())
        if not type.scalar.min - 1 < np.asarray(value).item() < type.scalar.max + 1:
            raise OverflowError(f"{name}: {value} does not fit in {type}")
        value = int(value)
    return describe(np.asarray(value).astype(type.dtype)[()])


def _user_depth() -> int:
    """The `stacklevel`, for this function's caller, of the nearest frame that is not ours."""
    depth = 1
    while sys._getframe(depth).f_globals.get("__name__", "").startswith("lanewise."):
        depth += 1
    return depth


def native_conversions(given: list[Argument], passed: list[Argument]) -> bytes | None:
    """How the fast path is to convert these arguments, or None if it cannot."""
    steps = b""
    for position, (before, after) in enumerate(zip(given, passed, strict=True)):
        if before.type == after.type:
            continue
        if not isinstance(before.type, t.NumberType) or not isinstance(after.type, t.NumberType):
            return None
        source, target = before.type.scalar, after.type.scalar
        if source.is_float and target.is_float:
            continue  # Floats travel as doubles.
        if source.is_float or target is ir.BOOL:
            return None
        low, high = _EXACT_IN_A_DOUBLE if target.is_float else (target.min, target.max)
        low, high = max(low, source.min), min(high, ir.I64.max)
        steps += _CONVERSION.pack(position, target.is_float, low, high)
    return steps
