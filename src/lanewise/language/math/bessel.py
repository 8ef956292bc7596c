"""Bessel functions of integer order, as device functions. The error is absolute, about 1e-15."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

_ASYMPTOTIC = 25.0  # From here on, Hankel's expansion reaches full precision.
_TINY = 1e-9  # Below it, the first term of each series is enough.
_RESCALE = 2.0**-400
_EULER = np.euler_gamma


def _hankel(order: Any, x: Any) -> Any:
    """J and Y of order 0 or 1 (DLMF 10.17.3 and 10.17.4)."""
    if x == math.inf:
        return 0.0, 0.0
    total = term = 1 + 0j
    for k in range(1, 22):
        term *= complex(0.0, (4 * order - (2 * k - 1) ** 2) / (8 * k * x))
        total += term
    wave = total * complex(math.cos(x), math.sin(x)) * (-1 - 1j if order else 1 - 1j)
    scale = math.sqrt(math.pi) * math.sqrt(x)
    return wave.real / scale, wave.imag / scale


def _miller(n: Any, x: Any) -> Any:
    """J(n), Y(0) and Y(1), by recurrence down from a negligible order and Neumann's series."""
    size = max(n, x)
    above, here, wanted, norm, even, odd = 0.0, 1.0, 0.0, 0.0, 0.0, 0.0
    for k in range(int(size + 20 + 12 * math.cbrt(size)), 0, -1):
        wanted = here if k == n else wanted
        signed = -here if k & 2 else here
        if not k & 1:
            norm, even = norm + 2 * here, even + signed / k
        elif k > 1:
            odd += signed * k / (k * k - 1)
        above, here = here, 2 * k / x * here - above
        if abs(here) * _RESCALE > 1:
            above, here, wanted = above * _RESCALE, here * _RESCALE, wanted * _RESCALE
            norm, even, odd = norm * _RESCALE, even * _RESCALE, odd * _RESCALE
    norm += here
    log, factor = math.log(x / 2) + _EULER, 2 / math.pi / norm
    y0, y1 = log * here - 4 * even, (log - 1) * above - here / x - 4 * odd
    return (wanted if n else here) / norm, y0 * factor, y1 * factor


def _upwards(n: Any, x: Any, lower: Any, higher: Any) -> Any:
    for k in range(1, n + 1):
        lower, higher = higher, higher if math.isinf(higher) else 2 * k / x * higher - lower
    return lower


def first_kind(n: Any, x: Any) -> Any:
    size = abs(np.float64(x))
    if n < 0 or math.isnan(x):
        return math.nan
    if size >= _ASYMPTOTIC and size > n:
        value = _upwards(n, size, _hankel(0, size)[0], _hankel(1, size)[0])
    elif size < _TINY:
        value = (size / 2) ** n / math.gamma(n + 1.0)
    else:
        value = _miller(n, size)[0]
    return -value if n & 1 and x < 0 else value


def second_kind(n: Any, x: Any) -> Any:
    x = np.float64(x)
    if n < 0 or not x > 0:
        return -math.inf if x == 0 and n >= 0 else math.nan
    if x >= _ASYMPTOTIC:
        y0, y1 = _hankel(0, x)[1], _hankel(1, x)[1]
    elif x < _TINY:
        y0, y1 = 2 / math.pi * (math.log(x) - math.log(2) + _EULER), -2 / math.pi / x
    else:
        _, y0, y1 = _miller(0, x)
    return _upwards(n, x, y0, y1)
