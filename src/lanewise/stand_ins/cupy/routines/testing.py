"""The part of `cupy.testing` that other packages' tests use. Its checks take both sides' arrays."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lanewise.stand_ins.cupy.arrays.crossing import Function, to_host
from lanewise.stand_ins.cupy.routines import creation

_CHECKS = """
    assert_allclose assert_array_almost_equal assert_array_almost_equal_nulp assert_array_equal
    assert_array_less assert_array_max_ulp
""".split()


def _of_either_side(check: Function) -> Function:
    def call(*args: Any, strides_check: bool = False, **options: Any) -> Any:
        hosts = to_host(args, [])
        if strides_check and args[0].strides != args[1].strides:
            raise AssertionError(f"Strides differ: {args[0].strides} and {args[1].strides}")
        return check(*hosts, **{name: to_host(value, []) for name, value in options.items()})

    return call


def assert_array_list_equal(
    xlist: Any, ylist: Any, err_msg: str = "", verbose: bool = True
) -> None:
    if type(xlist) is not type(ylist) or len(xlist) != len(ylist):
        raise AssertionError("the sequences differ in type or length")
    for x, y in zip(xlist, ylist, strict=True):
        np.testing.assert_array_equal(to_host(x, []), to_host(y, []), err_msg, verbose)


def _on(xp: Any, host: Any, dtype: Any, order: Any) -> Any:
    return (creation if xp is None else xp).array(host.astype(dtype), order=order)


def shaped_arange(shape: Any, xp: Any = None, dtype: Any = np.float32, order: str = "C") -> Any:
    """The numbers from 1 up. As booleans, whether each is even."""
    numbers = np.arange(1, math.prod(shape) + 1).reshape(shape)
    by_kind = {"b": numbers % 2 == 0, "c": numbers * (1 + 1j)}
    return _on(xp, by_kind.get(np.dtype(dtype).kind, numbers), dtype, order)


def shaped_random(
    shape: Any,
    xp: Any = None,
    dtype: Any = np.float32,
    scale: float = 10,
    seed: int = 0,
    order: str = "C",
) -> Any:
    state, kind = np.random.RandomState(seed), np.dtype(dtype).kind
    if kind == "b":
        return _on(xp, state.randint(2, size=shape), dtype, order)
    numbers: Any = state.random_sample(shape)
    if kind == "c":
        numbers = numbers + 1j * state.random_sample(shape)
    return _on(xp, np.asarray(numbers * scale), dtype, order)


def members() -> dict[str, Any]:
    return {
        **{name: _of_either_side(getattr(np.testing, name)) for name in _CHECKS},
        **{f.__name__: f for f in (assert_array_list_equal, shaped_arange, shaped_random)},
    }
