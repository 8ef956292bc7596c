"""The xoroshiro128+ generator of Blackman and Vigna (2016), with the same streams as Numba's.

Each thread draws from a state of its own, and neighbouring states are 2**64 draws apart. An array
of states has the NumPy dtype `xoroshiro128p_dtype`, which a signature calls `xoroshiro128p_type`.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lanewise.cuda.device_arrays.constructors import to_device
from lanewise.language.registry import overload
from lanewise.language.types import element_type

__all__ = [
    "create_xoroshiro128p_states",
    "init_xoroshiro128p_state",
    "init_xoroshiro128p_states",
    "uint64_to_unit_float32",
    "uint64_to_unit_float64",
    "xoroshiro128p_dtype",
    "xoroshiro128p_jump",
    "xoroshiro128p_next",
    "xoroshiro128p_normal_float32",
    "xoroshiro128p_normal_float64",
    "xoroshiro128p_type",
    "xoroshiro128p_uniform_float32",
    "xoroshiro128p_uniform_float64",
]

xoroshiro128p_dtype = np.dtype([("s0", np.uint64), ("s1", np.uint64)], align=True)
xoroshiro128p_type = element_type(xoroshiro128p_dtype)

_JUMP = (np.uint64(0xBEAC0467EBA5FACB), np.uint64(0xD86B048B86AA9922))  # A polynomial's bits.
_Words = NDArray[np.uint64]


def _portable(function: Callable[..., Any]) -> Callable[..., Any]:
    """Makes a function of our library that also runs on the host, on NumPy's values."""
    on_host = np.errstate(over="ignore", divide="ignore")(function)
    overload(on_host)(lambda ctx, *args, **kwargs: ctx.call(function, *args, **kwargs))
    return on_host


@_portable
def _split_mix(seed: Any) -> Any:
    z = seed + np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ z >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ z >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return z ^ z >> np.uint64(31)


@_portable
def _stepped(s0: Any, s1: Any) -> Any:
    mixed = s0 ^ s1
    turned = s0 << np.uint64(55) | s0 >> np.uint64(9)
    return turned ^ mixed ^ mixed << np.uint64(14), mixed << np.uint64(36) | mixed >> np.uint64(28)


@_portable
def _jumped(s0: Any, s1: Any) -> Any:
    sum0, sum1 = s0 ^ s0, s1 ^ s1
    for word in _JUMP:
        for bit in range(64):
            if word >> np.uint64(bit) & np.uint64(1):
                sum0, sum1 = sum0 ^ s0, sum1 ^ s1
            s0, s1 = _stepped(s0, s1)
    return sum0, sum1


@_portable
def init_xoroshiro128p_state(states: Any, index: Any, seed: Any) -> None:
    """Seeds `states[index]`."""
    state = states[np.int64(index)]
    state["s0"] = state["s1"] = _split_mix(np.uint64(seed))


@_portable
def xoroshiro128p_next(states: Any, index: Any) -> Any:
    """Draws a uint64 from `states[index]`."""
    state = states[np.int64(index)]
    s0, s1 = state["s0"], state["s1"]
    state["s0"], state["s1"] = _stepped(s0, s1)
    return s0 + s1


@_portable
def xoroshiro128p_jump(states: Any, index: Any) -> None:
    """Skips 2**64 draws of `states[index]`."""
    state = states[np.int64(index)]
    state["s0"], state["s1"] = _jumped(state["s0"], state["s1"])


@_portable
def uint64_to_unit_float64(x: Any) -> Any:
    """The top 53 bits, as a fraction in [0, 1)."""
    return np.int64(np.uint64(x) >> np.uint64(11)) * 2.0**-53


@_portable
def uint64_to_unit_float32(x: Any) -> Any:
    """`uint64_to_unit_float64(x)` rounded to a float32, which makes it 1 once in 2**25 times."""
    return np.float32(uint64_to_unit_float64(x))


@_portable
def xoroshiro128p_uniform_float64(states: Any, index: Any) -> Any:
    """Draws a float64 in [0, 1)."""
    return uint64_to_unit_float64(xoroshiro128p_next(states, index))


@_portable
def xoroshiro128p_uniform_float32(states: Any, index: Any) -> Any:
    """Draws a float32 in [0, 1]."""
    return uint64_to_unit_float32(xoroshiro128p_next(states, index))


@_portable
def _box_muller(real: Any, states: Any, index: Any) -> Any:
    """Numba draws float32 numbers for both precisions."""
    first = xoroshiro128p_uniform_float32(states, index)
    second = xoroshiro128p_uniform_float32(states, index)
    return np.sqrt(real(-2) * np.log(first)) * np.cos(real(math.tau) * second)


@_portable
def xoroshiro128p_normal_float64(states: Any, index: Any) -> Any:
    """A standard normal float64, from two draws."""
    return _box_muller(np.float64, states, index)


@_portable
def xoroshiro128p_normal_float32(states: Any, index: Any) -> Any:
    """A standard normal float32, from two draws."""
    return _box_muller(np.float32, states, index)


def _advanced(states: _Words, table: _Words) -> _Words:
    """A jump is linear in a state's bits, so it is the xor of the jumps of its 16 bytes."""
    columns = states.view(np.uint8).T
    result = np.zeros_like(states)
    for column, images in zip(columns, table, strict=True):
        result ^= images.take(column, axis=0)
    return result


@cache
def _jump_table(power: int) -> _Words:
    """Where 2**power jumps take each state that has one byte set, by position and value."""
    single_bits = np.packbits(np.eye(128, dtype=np.uint8), axis=1, bitorder="little")
    bits = single_bits.view(np.uint64)
    if power:
        half = _jump_table(power - 1)
        images = _advanced(_advanced(bits, half), half)
    else:
        images = np.stack(_jumped(bits[:, 0], bits[:, 1]), axis=1)
    table = np.zeros((16, 1, 2), np.uint64)
    for bit in range(8):
        table = np.concatenate([table, table ^ images[bit::8, None]], axis=1)
    return table


def _host_states(count: int, seed: int, start: int) -> NDArray[np.void]:
    count, seed, start = operator.index(count), int(seed), operator.index(start)
    if count < 0 or not 0 <= start < 2**64:
        raise ValueError(f"cannot make {count} states from subsequence {start}")
    states = np.empty((count, 2), np.uint64)
    states[:1] = _split_mix(np.uint64(seed % 2**64))
    for power in range(start.bit_length()):
        if start >> power & 1:
            states[:1] = _advanced(states[:1], _jump_table(power))
    for power in range(max(count - 1, 0).bit_length()):
        following = states[2**power : 2 ** (power + 1)]
        following[:] = _advanced(states[: len(following)], _jump_table(power))
    return states.view(xoroshiro128p_dtype).reshape(count)


def create_xoroshiro128p_states(
    n: int, seed: int, subsequence_start: int = 0, stream: Any = 0
) -> Any:
    """A device array of `n` states. The first is `subsequence_start` jumps on from the seed."""
    return to_device(_host_states(n, seed, subsequence_start), stream=stream)


def init_xoroshiro128p_states(
    states: Any, seed: int, subsequence_start: int = 0, stream: Any = 0
) -> None:
    """Seeds an existing array as `create_xoroshiro128p_states` would."""
    if states.dtype != xoroshiro128p_dtype or states.ndim != 1:
        raise TypeError("the states must be a one-dimensional array of xoroshiro128p_dtype")
    states[:] = _host_states(len(states), seed, subsequence_start)
