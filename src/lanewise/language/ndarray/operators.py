"""Operators on whole arrays. They work in place, and on shape (), such as `np.nditer` gives."""

from __future__ import annotations

import operator
from functools import partial
from typing import Any

from lanewise.errors import CompileError
from lanewise.language.context import Context
from lanewise.language.ndarray.arrays import ARRAY
from lanewise.language.operator_tables import COMPARISONS, IN_PLACE, UFUNCS
from lanewise.language.registry import Priority, deferred, overload
from lanewise.language.types import ArrayType, ElementType, Type
from lanewise.language.values import Value, make_tuple


def _on_arrays(target: object, ctx: Context, *args: Value) -> Any:
    arrays = [arg.type for arg in args if isinstance(arg.type, ArrayType)]
    if isinstance(args[0].type, (ArrayType, ElementType)) and not any(a.ndim for a in arrays):
        nothing = make_tuple([])
        loaded = (ctx.apply(operator.getitem, a, nothing) if a.type in arrays else a for a in args)
        return ctx.apply(target, *loaded)
    if target in IN_PLACE and len(args) == 2:
        raise CompileError(
            "a kernel cannot allocate the result of arithmetic on whole arrays; "
            f"write a loop, or np.{UFUNCS[target].__name__}(a, b, out)"
        )
    return NotImplemented


for _target in (*UFUNCS, int, float):
    _rule = partial(_on_arrays, _target)
    overload(_target, on=ARRAY, priority=Priority.HIGH)(_rule)
    if _target in IN_PLACE or _target in COMPARISONS:
        overload(_target, on=(Type, ArrayType), priority=Priority.HIGH)(_rule)
    if _target in IN_PLACE:
        overload(IN_PLACE[_target], on=ARRAY)(deferred("ndarray.ufuncs.in_place", UFUNCS[_target]))
