"""The maths API, the integer intrinsics, and the conversions of halves."""

from __future__ import annotations

from functools import partial

from lanewise import ir
from lanewise.frontend.cxx.translation import integers
from lanewise.frontend.cxx.translation.builtins.call import Call, Results, Rule
from lanewise.frontend.cxx.translation.instructions import HALVES
from lanewise.ir.ops import LIBRARY_MATH
from lanewise.language.dtypes import halves
from lanewise.language.math.libdevice_names import FUNCTIONS

# What the IR has an operation for needs no Python function to be compiled.
_OPERATIONS = {name: name for name in "sqrt floor ceil trunc rint copysign fma".split()}
_OPERATIONS |= {"fabs": "abs", "nearbyint": "rint", "fmin": "min", "fmax": "max"}
_OPERATIONS |= {name: name for name in LIBRARY_MATH}


def _operation(name: str, call: Call) -> Results:
    return [call.b.op(name, *call.words())]


def _extreme(name: str, is_signed: bool, call: Call) -> Results:
    return [integers.extreme(call.b, name, is_signed, *call.integers())]


def _magnitude(call: Call) -> Results:
    return [integers.magnitude(call.b, call.frame.integer(call.operands[0]))]


def _widen(half: halves.HalfType, call: Call) -> Results:
    return [halves.widen(call.b, half, call.b.cast(call.words()[0], ir.U16))]


def _narrow(half: halves.HalfType, call: Call) -> Results:
    return [halves.narrow(call.b, half, call.words()[0])]


def _from_libdevice(name: str, call: Call) -> Results:
    """A tag that is a number picks one of several results."""
    return call.apply(FUNCTIONS[name])[int(call.tag) if call.tag.isdigit() else 0 :]


def find(name: str) -> Rule | None:
    name = f"l{name}" if name.startswith(("lround", "lrint")) else name  # A long has 64 bits too.
    return RULES.get(name) or (partial(_from_libdevice, name) if name in FUNCTIONS else None)


RULES: dict[str, Rule] = {
    **{name + f: partial(_operation, op) for name, op in _OPERATIONS.items() for f in ("", "f")},
    **{
        sign + width + name: partial(_extreme, name, not sign)
        for name in ("min", "max")
        for sign in ("", "u")
        for width in ("", "ll")
    },
    **dict.fromkeys(("abs", "labs", "llabs"), _magnitude),
    **{
        spelling: partial(_widen, half)
        for name, half in HALVES.items()
        for spelling in (f"{name}2float", f"{name}_to_float")
    },
    **{
        spelling: partial(_narrow, half)
        for name, half in HALVES.items()
        for real in ("float", "double")
        for spelling in (f"{real}2{name}", f"{real}_to_{name}")
    },
}
