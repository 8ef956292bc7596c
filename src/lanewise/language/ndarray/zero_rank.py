"""An array of shape (), such as `np.nditer` gives, computes as its element does."""

from __future__ import annotations

import operator
from functools import partial
from typing import Any

from lanewise.language.context import Context

# Later rules go first, and these must precede the refusal of arithmetic on arrays.
from lanewise.language.ndarray import numpy_functions  # noqa: F401
from lanewise.language.registry import overload
from lanewise.language.types import ArrayType, ElementType
from lanewise.language.values import Value, make_tuple


def _on_elements(target: object, ctx: Context, *args: Value) -> Any:
    arrays = [arg.type for arg in args if isinstance(arg.type, ArrayType)]
    if any(array.ndim for array in arrays):
        return NotImplemented
    nothing = make_tuple([])
    loaded = (ctx.apply(operator.getitem, a, nothing) if a.type in arrays else a for a in args)
    return ctx.apply(target, *loaded)


_OPERATORS = "add sub mul truediv floordiv mod pow and_ or_ xor lshift rshift eq ne lt le gt ge"
for _target in (getattr(operator, name) for name in _OPERATORS.split()):
    for _pattern in ((ArrayType,), (ElementType, ArrayType)):
        overload(_target, on=_pattern)(partial(_on_elements, _target))
for _target in (operator.neg, operator.pos, operator.invert, abs, int, float):
    overload(_target, on=(ArrayType,))(partial(_on_elements, _target))
