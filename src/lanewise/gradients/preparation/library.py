"""Gradients of the library's functions whose own code would give wrong ones.

Those work on a float's bits, or take a short cut on an axis that loses the slope across it.
"""

from __future__ import annotations

import cmath
import math
from collections.abc import Callable
from typing import Any

from lanewise.language.dtypes import complexes
from lanewise.language.math import complex_maths, real_maths

_LN10 = math.log(10)


def _holomorphic(derivative: Callable[[Any], Any]) -> Callable[..., Any]:
    return lambda z, seed: seed * derivative(z).conjugate()


def _power(z: Any, w: Any, seed: Any) -> Any:
    by_base = 0j if w == 0 else w * z ** (w - 1)
    by_exponent = 0j if z == 0 else z**w * cmath.log(z)
    return seed * by_base.conjugate(), seed * by_exponent.conjugate()


LIBRARY_GRADIENTS: dict[object, Callable[..., Any]] = {
    real_maths._split_double: lambda x, seed: math.ldexp(seed[0], -math.frexp(x)[1]),
    real_maths._scale_double: lambda x, count, seed: (math.ldexp(seed, count), None),
    real_maths._next_float: lambda x, target, seed: (seed, None),
    complexes._complex_power: _power,
    complex_maths._sqrt: _holomorphic(lambda z: 0.5 / cmath.sqrt(z)),
    complex_maths._log: _holomorphic(lambda z: 1 / z),
    complex_maths._log10: _holomorphic(lambda z: 1 / (z * _LN10)),
    complex_maths._cosh: _holomorphic(lambda z: cmath.sinh(z)),
    complex_maths._sinh: _holomorphic(lambda z: cmath.cosh(z)),
    complex_maths._tanh: _holomorphic(lambda z: 1 - cmath.tanh(z) ** 2),
    complex_maths._acos: _holomorphic(
        lambda z: -1 / (cmath.sqrt(complex(1 - z.real, -z.imag)) * cmath.sqrt(z + 1))
    ),
    complex_maths._acosh: _holomorphic(lambda z: 1 / (cmath.sqrt(z - 1) * cmath.sqrt(z + 1))),
    complex_maths._asinh: _holomorphic(lambda z: 1 / cmath.cosh(cmath.asinh(z))),
    complex_maths._atanh: _holomorphic(lambda z: 1 / ((1 - z) * (1 + z))),
}
