"""Python's operators: their forms in place, their ufuncs, and their names in messages."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

_BINARY = "add sub mul truediv floordiv mod pow matmul lshift rshift and or xor concat".split()
IN_PLACE: dict[Any, Any] = {
    getattr(operator, f"__{n}__"): getattr(operator, f"i{n}") for n in _BINARY
}
OUT_OF_PLACE = {in_place: plain for plain, in_place in IN_PLACE.items()}
ORDERS = (operator.lt, operator.le, operator.gt, operator.ge)
COMPARISONS = (operator.eq, operator.ne, *ORDERS)

UFUNCS: dict[Any, np.ufunc] = {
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
    operator.eq: np.equal,
    operator.ne: np.not_equal,
    operator.lt: np.less,
    operator.le: np.less_equal,
    operator.gt: np.greater,
    operator.ge: np.greater_equal,
    operator.neg: np.negative,
    operator.pos: np.positive,
    operator.invert: np.invert,
    abs: np.absolute,
}

SPOKEN = {
    "add": "`+`", "sub": "`-`", "mul": "`*`", "truediv": "`/`", "floordiv": "`//`", "mod": "`%`",
    "pow": "`**`", "matmul": "`@`", "lshift": "`<<`", "rshift": "`>>`", "and_": "`&`", "or_": "`|`",
    "xor": "`^`", "lt": "`<`", "le": "`<=`", "eq": "`==`", "ne": "`!=`", "gt": "`>`", "ge": "`>=`",
    "neg": "`-`", "pos": "`+`", "invert": "`~`", "is_": "`is`", "contains": "`in`",
    "getitem": "indexing", "setitem": "assignment to an item", "iter": "iteration",
    "bool": "a truth test", "setattr": "assignment to an attribute",
}  # fmt: skip
