"""A launch's first step: its arguments, matched to the parameters and converted for a signature."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from lanewise import ir
from lanewise.errors import LossyCastWarning, warn_user
from lanewise.frontend.source import KernelSource
from lanewise.language import classes
from lanewise.language import types as t
from lanewise.language.declared import PointerType
from lanewise.language.signatures import Fit, Signature, choose, fit, passed_as
from lanewise.runtime.checking import current_checker
from lanewise.runtime.devices import current_device
from lanewise.runtime.interop import composites, stand_in
from lanewise.runtime.launch.arguments import Argument, describe, joined, with_literals

_CONVERSION = struct.Struct("iiqq")  # `Conversion` in native/dispatch.c.
_EXACT_IN_A_DOUBLE = -(2**53), 2**53
_ADDRESS_SPACE = 2**56  # Bytes that a pointer may reach.
_CONVERTERS = {"b": bool, "i": int, "u": int, "f": float, "c": complex}


def prepare(
    extensions: Sequence[Any], stream: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any], list[Callable[[], object]]]:
    """The arguments as the extensions replace them, and what those want called afterwards."""
    retrievals: list[Callable[[], object]] = []
    for extension in reversed(extensions):
        replace = partial(extension.prepare_args, stream=stream or 0, retr=retrievals)
        args = tuple(replace(_type_if_known(arg), arg)[1] for arg in args)
        kwargs = {name: replace(_type_if_known(arg), arg)[1] for name, arg in kwargs.items()}
    return args, kwargs, retrievals


def _type_if_known(arg: object) -> t.Type | None:
    try:
        return describe(arg).type
    except TypeError:
        return None


def bind(source: KernelSource, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Argument]:
    """The arguments as they were given, in the order of the parameters and with the defaults."""
    given = []
    for position, arg in enumerate(source.bind(args, kwargs)):
        try:
            argument = describe(arg)
        except (TypeError, OverflowError) as error:
            raise type(error)(f"{_label(source, position)}: {error}") from None
        if position < len(args) and arg is not args[position]:  # As CUDA C++ adapts its own.
            is_composite = isinstance(arg, tuple) or not _is_number_or_array(args[position])
            argument = argument._replace(needs_python=is_composite)
        given.append(argument)
    if source.options.get("literals") == "float32":
        return [with_literals(argument) for argument in given]
    return given


def _is_number_or_array(arg: object) -> bool:
    return not isinstance(arg, tuple) and composites.taken_apart(arg) is None


def _needs_python(argument: Argument) -> bool:
    return argument.needs_python or any(map(_needs_python, argument.items))


def convert(source: KernelSource, given: list[Argument]) -> list[Argument]:
    """The arguments as the best of the kernel's signatures wants them, if it has any."""
    types = [argument.type for argument in given]
    if not (signatures := source.signatures_for(types)):
        return given
    # As far as the choice goes, a pointer is the integer that stands for it.
    by_address = {
        Signature(each.return_type, tuple(map(_as_address, each.args))): each
        for each in reversed(signatures)
    }
    signature = by_address[choose(source.name, list(reversed(by_address)), types)]
    for position, (argument, wanted) in enumerate(zip(given, signature.args, strict=True)):
        if not _is_laid_out(argument, passed_as(argument.type, _as_address(wanted))):
            raise TypeError(
                f"no signature of `{source.name}` takes {argument.type} for "
                f"`{source.parameter_name(position)}`; it has {signature}"
            )
    return [
        _converted(argument, wanted, _label(source, position))
        for position, (argument, wanted) in enumerate(zip(given, signature.args, strict=True))
    ]


def _as_address(type: t.Type) -> t.Type:
    return t.uint64 if isinstance(type, PointerType) else type


def _is_laid_out(argument: Argument, type: t.Type) -> bool:
    """An array with one long axis is contiguous in both orders."""
    given = argument.type
    if isinstance(given, t.InstanceType):
        return _is_laid_out(argument.items[0], type.bare)
    if isinstance(type.bare, t.TupleType):
        return all(map(_is_laid_out, argument.items, type.bare.items))
    if not isinstance(given, t.ArrayType) or given == type:
        return True
    shape = argument.words[1 : 1 + given.ndim]
    return math.prod(shape) in shape


def _pointer(argument: Argument, wanted: PointerType, name: str) -> Argument:
    address = argument.source
    if not isinstance(address, (int, np.integer)) or isinstance(address, bool) or address < 0:
        raise TypeError(f"{name} takes {wanted}, so it needs an address, not {address!r}")
    if current_checker():
        raise TypeError(f"{name} takes {wanted}, whose bounds the sanitizer cannot know")
    device = current_device()
    if not isinstance(device._pointer(0, 0), int):
        raise TypeError(f"{name} takes {wanted}, but memory on {device} has no addresses")
    itemsize = wanted.dtype.dtype.itemsize
    words = [int(address), _ADDRESS_SPACE // itemsize, itemsize]
    return Argument(wanted, words, address, items=[Argument(wanted.as_array, words)])


def _label(source: KernelSource, position: int) -> str:
    return f"argument `{source.parameter_name(position)}` of `{source.name}`"


def _converted(argument: Argument, wanted: t.Type, name: str) -> Argument:
    if isinstance(wanted, PointerType):
        return _pointer(argument, wanted, name)
    type = passed_as(argument.type, wanted)
    if type == argument.type:
        return argument
    if isinstance(type, t.InstanceType):
        is_wrapped = isinstance(argument.type, t.InstanceType)
        data = _converted(argument.items[0] if is_wrapped else argument, type.base, name)
        return Argument(type, data.words, argument.source, items=[data])
    if isinstance(argument.type, t.InstanceType):
        make = _CONVERTERS.get(type.dtype.kind) if isinstance(type, t.ElementType) else None
        is_own = make and classes.defines(argument.type.cls, f"__{make.__name__}__")
        data = describe(make(argument.source)) if make and is_own else argument.items[0]
        return _converted(data, type, name)
    if isinstance(type, t.TupleType):
        pairs = zip(argument.items, type.items, strict=True)
        return joined([_converted(*pair, name) for pair in pairs])._replace(type=type)
    if not isinstance(type, t.ElementType):  # A function, or an array in its other layout.
        return argument._replace(type=type)
    value = argument.source
    if fit(argument.type, type) is Fit.DROPS_FRACTION and not float(value).is_integer():
        warn_user(f"{name} takes {type}, so {value} loses its fraction", LossyCastWarning)
    if isinstance(type, t.NumberType) and type.scalar.is_integer:
        scalar = type.scalar
        is_mask = isinstance(value, (int, np.integer)) and scalar.max < value < 1 << scalar.bits
        if is_mask and stand_in.is_replacing():  # Numba's programs pass 0xFFFFFFFF for an int32.
            value, mask = scalar.wrap(int(value)), value
            message = f"{name} takes {type}, so {mask} becomes {value}"
            warn_user(message, LossyCastWarning)
        if not type.scalar.min - 1 < np.asarray(value).item() < type.scalar.max + 1:
            raise OverflowError(f"{name}: {value} does not fit in {type}")
        value = int(value)
    return describe(np.asarray(value).astype(type.dtype)[()])


def native_conversions(given: list[Argument], passed: list[Argument]) -> bytes | None:
    """How the fast path is to convert these arguments, or None if it cannot."""
    steps = b""
    for position, (before, after) in enumerate(zip(given, passed, strict=True)):
        if _needs_python(before):
            return None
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
