"""Loads and stores with a hint for the cache. Every device makes them plain accesses."""

from __future__ import annotations

import operator

from lanewise.errors import CompileError
from lanewise.language.context import Context
from lanewise.language.ndarray.arrays import index_keys
from lanewise.language.registry import Intrinsic
from lanewise.language.types import ArrayType, NumberType
from lanewise.language.values import Value


def _require_element(name: str, array: Value, index: Value) -> None:
    keys = index_keys(index)
    ndim = array.type.ndim if isinstance(array.type, ArrayType) else 1
    if len(keys) != ndim or not all(isinstance(key.type, NumberType) for key in keys):
        raise CompileError(f"{name} needs one integer for each of the {ndim} axes of {array}")


def _load(name: str) -> Intrinsic:
    def rule(ctx: Context, array: Value, i: Value) -> Value:
        """Loads `array[i]`. The name is a hint for the cache, which every device ignores."""
        _require_element(name, array, i)
        return ctx.apply(operator.getitem, array, i)

    return Intrinsic(rule, name)


def _store(name: str) -> Intrinsic:
    def rule(ctx: Context, array: Value, i: Value, value: Value) -> None:
        """Does `array[i] = value`. The name is a hint for the cache, which every device ignores."""
        _require_element(name, array, i)
        ctx.apply(operator.setitem, array, i, value)

    return Intrinsic(rule, name)


ldca, ldcg, ldcs, ldlu, ldcv = map(_load, ("ldca", "ldcg", "ldcs", "ldlu", "ldcv"))
stcg, stcs, stwb, stwt = map(_store, ("stcg", "stcs", "stwb", "stwt"))
