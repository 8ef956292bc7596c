"""Operators on whole arrays. They work in place, and on shape (), such as `np.nditer` gives."""

from __future__ import annotations

import operator
from functools import partial
from typing import Any

import numpy as np

from lanewise.errors import CompileError
from lanewise.language.context import Context
from lanewise.language.ndarray.arrays import ARRAY
from lanewise.language.registry import Priority, deferred, overload
from lanewise.language.types import ArrayType, ElementType, Type
from lanewise.language.values import Value, make_tuple

_UFUNCS: dict[Any, np.ufunc] = {
    operator.add: np.add,
    operator.sub: np.subtract,
    operator.mul: np.multiply,
    operator.truediv: np.divide,
    operator.floordiv: np.floor_divide,
    operator.mod: np.remainder,
    operator.pow: np.power,
    operator.and_: np.bitwise_and,
    operator.or_: np.bitwise_or,
    operator.xor: np.bitwise_xor,
    operator.lshift: np.left_shift,
    operator.rshift: np.right_shift,
}
_COMPARISONS = (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge)


def _on_arrays(target: object, ctx: Context, *args: Value) -> Any:
    arrays = [arg.type for arg in args if isinstance(arg.type, ArrayType)]
    if isinstance(args[0].type, (ArrayType, ElementType)) and not any(a.ndim for a in arrays):
        nothing = make_tuple([])
        loaded = (ctx.apply(operator.getitem, a, nothing) if a.type in arrays else a for a in args)
        return ctx.apply(target, *loaded)
    if target in _UFUNCS and len(args) == 2:
        raise CompileError(
            "a kernel cannot allocate the result of arithmetic on whole arrays; "
            f"write a loop, or np.{_UFUNCS[target].__name__}(a, b, out)"
        )
    return NotImplemented


for _target in (*_UFUNCS, *_COMPARISONS):
    _rule = partial(_on_arrays, _target)
    for _pattern in (ARRAY, (Type, ArrayType)):
        overload(_target, on=_pattern, priority=Priority.HIGH)(_rule)
for _target in (operator.neg, operator.pos, operator.invert, abs, int, float):
    overload(_target, on=ARRAY)(partial(_on_arrays, _target))
for _target, _ufunc in _UFUNCS.items():
    _in_place = getattr(operator, f"i{_target.__name__.rstrip('_')}")
    overload(_in_place, on=ARRAY)(deferred("ndarray.ufuncs.in_place", _ufunc))
