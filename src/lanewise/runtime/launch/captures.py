"""Device arrays as globals or captured values. Their layout is compiled in, but not their items."""

from __future__ import annotations

from abc import ABC
from typing import Any

import numpy as np

from lanewise import ir
from lanewise.errors import LaunchError, excerpt
from lanewise.language.context import Context
from lanewise.language.launch_time import LEEWAY, Captured
from lanewise.language.registry import as_constant
from lanewise.language.values import Value, static
from lanewise.runtime.launch.arguments import Argument, describe
from lanewise.runtime.storage.view import DeviceView


class _OtherLibrarysArray(ABC):  # noqa: B024
    @classmethod
    def __subclasshook__(cls, kind: type) -> bool:
        has_protocol = hasattr(kind, "__dlpack__") or hasattr(kind, "__cuda_array_interface__")
        return has_protocol and not issubclass(kind, (np.ndarray, np.generic, DeviceView))


@as_constant.register(DeviceView)
@as_constant.register(_OtherLibrarysArray)
def _captured(array: Any, ctx: Context) -> Value:
    """Where there will be no launch from Python, it is an object whose attributes can be read."""
    if LEEWAY.get() is None:
        return static(array)
    try:
        argument = describe(array)
    except TypeError:
        return static(array)
    captured = Captured(array, argument.type, tuple(argument.words[1:]), ctx.user_location)
    words = iter(argument.words)

    def declare(type: ir.Type, role: ir.Role) -> ir.Value:
        word = next(words)
        if role is ir.Role.POINTER:
            return ctx.b.emit("extern", (), (type,), captured)[0]
        return ir.const(type, word)

    return Value(argument.type, argument.type.receive(declare))


def as_argument(captured: Captured) -> Argument:
    """The array as it is now."""
    argument = describe(captured.array)
    if (argument.type, tuple(argument.words[1:])) != (captured.type, captured.sizes):
        raise LaunchError(
            "a captured array has changed its dtype, shape or strides since the kernel was "
            "compiled; call `recompile()`, or pass it as an argument"
            + (f"\n{excerpt(captured.loc)}" if captured.loc else "")
        )
    return argument
