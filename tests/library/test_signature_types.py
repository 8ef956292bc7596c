"""What signatures may name besides numbers and arrays."""

import enum
import pickle
from typing import NamedTuple

import numba
import numpy as np
import pytest
from numba import types

import lanewise as lw
from lanewise import cuda


def test_enums_and_named_tuples_survive_a_pickle(device):
    class Turn(enum.Enum):
        LEFT = 1
        RIGHT = 2

    class Gear(enum.IntEnum):
        LOW = 3

    class Span(NamedTuple):
        low: float
        high: float

        def __len__(self):
            return int(self.high - self.low)

    span = types.NamedUniTuple(types.float32, 2, Span)
    record = np.array([(4, 0.5)], [("count", "i4"), ("share", "f8")])[0]

    @cuda.jit((numba.from_dtype(np.dtype([("count", "i4")])),), device=True)
    def count_of(first_fields):
        return first_fields.count

    @cuda.jit((numba.typeof(Turn.LEFT), Gear, span, numba.typeof(record), types.float64[:]))
    def kernel(turn, gear, span, record, out):
        out[:] = turn is Turn.RIGHT, gear.value, len(span), span.low, count_of(record)

    out = np.zeros(5)
    for each, given in [(kernel, Span(0.1, 7)), (pickle.loads(pickle.dumps(kernel)), (0.1, 7))]:
        out[:] = 0
        each[1, 1](Turn.RIGHT, Gear.LOW, given, record, out)
        assert out.tolist() == [1, 3, 6, np.float32(0.1), 4]
    with pytest.raises(TypeError, match="no signature"):
        kernel[1, 1](2, Gear.LOW, (0, 1), record, out)


@cuda.jit("float64(float64, Optional(float32))", device=True)
def capped(x, cap):
    return x if cap is None else min(x, cap)


@cuda.jit(types.Optional(types.int8)(types.int64), device=True)
def if_positive(n):
    return n if n > 0 else None


@cuda.jit(["int64(int64, Omitted(-2))"], device=True)
def shifted(n, by=-2):
    return n + by


@cuda.jit(device=True)
def square(x):
    return x * x


@cuda.jit("float64(FunctionType(int8(int64)), float64)", device=True)
def twice(f, x):
    return f(f(int(x)))


def test_optionals_defaults_literals_and_functions(device):
    function = types.FunctionType(types.float32(types.float32))

    @cuda.jit((types.Optional(types.float64[:]), types.literal(3), function, types.float64[:]))
    def kernel(extra, n, f, out):
        out[:4] = capped(6.5, None), capped(6.5, 0.1), capped(6.5, if_positive(n + 256)), shifted(n)
        out[4:] = capped(6.5, if_positive(-n)), twice(square, 5), f(0.1), extra is None

    out, tenth = np.zeros(8), np.float32(0.1)
    for extra in (None, np.ones(1)):
        kernel[1, 1](extra, 3, square, out)
        assert out.tolist() == [6.5, tenth, 3, 1, 6.5, 113, tenth * tenth, extra is None]


def test_pointers():
    @cuda.jit("int32(CPointer(int32))", device=True)
    def before(items):
        return items[-1]

    @cuda.jit(types.void(types.CPointer(types.int32), types.voidptr))
    def kernel(items, untyped):
        i = cuda.grid(1)
        items[i] *= 3
        numba.carray(items + 4, (2, 2))[i, 1] = before(items + 3)
        numba.farray(untyped, (2, 2), np.float32)[i, 1] = i + 1

    values, reals = np.arange(8, dtype=np.int32), np.zeros(4, np.float32)
    kernel[1, 2](values.ctypes.data, np.uint64(reals.ctypes.data))
    assert values.tolist() == [0, 3, 2, 3, 4, 2, 6, 2]
    assert reals.tolist() == [0, 0, 1, 2]
    with pytest.raises(TypeError, match="needs an address"):
        kernel[1, 1](0.5, 0)
    with pytest.raises(TypeError, match="sanitizer"), lw.sanitize():
        kernel[1, 2](values.ctypes.data, reals.ctypes.data)


def test_array_with_one_long_axis_suits_either_layout(device):
    @cuda.jit("float64(float64[::1, :])", device=True)
    def corner(table):
        return table[-1, -1]

    def copy_corner(table):
        table[0, 0] = corner(table)

    declared, inferred = cuda.jit("void(float64[::1, :])")(copy_corner), cuda.jit(copy_corner)
    for kernel in (declared, inferred):
        for shape in [(6, 1), (1, 6), (6, 1)]:
            table = np.arange(6.0).reshape(shape)
            kernel[1, 1](table)
            assert table[0, 0] == 5
        with pytest.raises(TypeError, match=r"float64\[:, ::1\]"):
            kernel[1, 1](np.zeros((2, 3)))
    with pytest.raises(lw.CompileError, match="one long axis"):
        cuda.jit(lambda: corner(cuda.local.array((2, 3), np.float64)) and None)[1, 1]()
