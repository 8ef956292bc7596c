import enum
import math
import operator
from collections import namedtuple

import numba
import numpy as np
import pytest
from numba import types
from numba.cpython.unsafe.numbers import leading_zeros, trailing_zeros
from numba.cpython.unsafe.tuple import build_full_slice_tuple, tuple_setitem
from numba.experimental import jitclass
from numba.extending import (
    intrinsic,
    overload,
    overload_attribute,
    overload_classmethod,
    overload_method,
    register_jitable,
    type_callable,
)
from numba.np.unsafe.ndarray import to_fixed_tuple

import lanewise as lw
from lanewise import cuda


@register_jitable
def doubled(x, extra=0):
    return 2 * x + extra


@numba.njit
def quadrupled(x):
    return doubled(doubled(x), extra=1)


def weight(x):
    raise NotImplementedError


@overload(weight)
def _weight(x):
    if isinstance(x, types.Array):
        ndim = x.ndim
        return lambda x: 100 * ndim
    if isinstance(x, types.Number):
        return lambda x: 1
    return None


@overload(weight, target="cuda")
def _weight_of_float(x):
    return (lambda x: 2) if isinstance(x, types.Float) else None


def test_functions_made_for_numba(device):
    @cuda.jit
    def kernel(out):
        out[:] = quadrupled(5), weight(out), weight(1), weight(1.0)

    out = np.zeros(4, int)
    kernel[1, 1](out)
    assert out.tolist() == [21, 100, 1, 2]
    assert not quadrupled.signatures


def test_what_has_no_overload_is_refused():
    with pytest.raises(lw.CompileError, match="no overload of `weight` takes"):
        cuda.jit(lambda: weight((1, 2)))[1, 1]()
    with pytest.raises(lw.CompileError, match="cannot be called in a kernel"):
        cuda.jit(lambda: np.ones(3))[1, 1]()


def results_of(body, *args):
    """The numbers that `body` returns in a kernel."""
    on_device, out = cuda.jit(body, device=True), np.full(40, np.nan)

    @cuda.jit
    def kernel(out, *args):
        results = on_device(*args)
        out[: len(results)] = results

    kernel[1, 1](out, *args)
    return out[~np.isnan(out)].tolist()


Force = namedtuple("Force", "x y")
Place = namedtuple("Place", "x y")


class Edge(enum.Enum):
    CLAMP = 3


class Level(enum.IntEnum):
    LOW = 1


def test_overloads_are_shown_the_types_that_numba_shows():
    shown = []

    def look(thing): ...

    @overload(look)
    def _(thing):
        shown.append(thing)
        return lambda thing: None

    def body(table, records, n):
        look(Force(n, 1.5))
        look((Force(n, n), None))
        look(np.int16)
        look(numba.float32)
        look(table.dtype)
        look(table.dtype.type)
        look(Edge.CLAMP)
        look(Level.LOW)
        look(Edge)
        look(Force)
        look(records[0])
        look(table[:, 0])
        look(quadrupled)
        look(math.sin)
        look(slice(n))
        look(slice(0, n, 2))
        look(range(n))
        look(1.5 if n else None)
        look("text")
        look(n > 0)
        look(2j)
        look(...)

    arguments = np.ones((2, 2), np.uint8), np.ones(1, [("a", "i4"), ("b", "f8", 2)]), 3
    cuda.jit(body)[1, 1](*arguments)
    ours = set(shown)
    shown.clear()
    numba.njit(body).compile(tuple(map(numba.typeof, arguments)))
    assert ours == set(shown)
    with pytest.raises(lw.CompileError, match="cannot be shown float32x2"):
        cuda.jit(lambda: look(cuda.float2(1, 2)))[1, 1]()


def pick(*args): ...


@overload(pick)
def _pick_of_array(x):
    return lambda x: x.shape[0]  # For a number this does not type, so the search goes on.


@overload(pick)
def _pick_of_integer(x):
    return (lambda x: 10) if isinstance(x, types.Integer) else None


@overload(pick)
def _pick_of_the_rest(x):
    return lambda x: 20


@overload(pick, target="cpu")
def _pick_on_the_host(x, y):
    return lambda x, y: -1


@overload(pick)
def _pick_of_two(x, y, z=None):
    return types.int8(types.int8, types.int8), lambda x, y: x


def constant(n): ...


def eager(n): ...


def asking(n): ...


def _value_if_known(n):
    value = n.literal_value if isinstance(n, types.Literal) else -1
    return lambda n: value


overload(constant)(_value_if_known)
overload(eager, prefer_literal=True)(_value_if_known)


@overload(asking)
def _asking(n):
    if isinstance(n, types.StringLiteral):
        size = len(n.literal_value)
        return lambda n: size
    return lambda n: numba.literally(n)


def test_choice_among_overloads():
    def body(x, n):
        return (
            pick(x),
            pick(n),
            pick(0.5),
            pick(n + 254, n),
            constant(4),
            eager(4),
            eager(n),
            asking("abc"),
        )

    assert results_of(body, np.ones(3), 5) == [3, 10, 20, 3, -1, 4, -1, 3]


def _are_forces(*given):
    return all(getattr(each, "instance_class", None) is Force for each in given)


@overload(operator.add)
def _add(a, b):
    return (lambda a, b: Force(a.x + b.x, a.y + b.y)) if _are_forces(a, b) else None


@overload(operator.mul)
def _scale(a, b):
    return (lambda a, b: Force(a * b.x, a * b.y)) if _are_forces(b) else None


@overload(len)
@overload(np.linalg.norm)
@overload(math.sqrt)
def _size(a):
    return (lambda a: a.x + a.y) if _are_forces(a) else None


@overload_attribute(types.BaseNamedTuple, "slope")
def _slope(a):
    return (lambda a: a.y / a.x) if _are_forces(a) else None


@overload_method(types.Array, "from_the_end")
def _from_the_end(array, n=0):
    return lambda array, n=0: array[-1 - n]


@overload_method(types.EnumMember, "tripled", target="cuda")
def _tripled(member):
    return lambda member: 3 * member.value


@overload_classmethod(types.Array, "tallest")
def _tallest(cls, a, b):
    return lambda cls, a, b: max(len(a), len(b))


def test_overloads_of_operators_functions_and_attributes(device):
    def body(x, a):
        total = a
        total += 2 * a
        return (
            *(*total, *sum((a, a), a), len(a), np.linalg.norm(a), math.sqrt(a), a.slope),
            *(len(Place(1, 2) + Place(3, 4)), len(x), x.from_the_end(), x.from_the_end(n=1)),
            *(Edge.CLAMP.tripled(), types.Array.tallest(x, x[1:])),
        )

    want = [3, 12, 3, 12, 5, 5, 5, 4, 4, 3, 2, 1, 9, 3]
    assert results_of(body, np.arange(3.0), Force(1, 4)) == want
    with pytest.raises(lw.CompileError, match="no attribute `slope`"):
        cuda.jit(lambda: Place(1, 2).slope)[1, 1]()


@numba.njit(["int8(int32)", "float32(float64)"])
def narrowed(x):
    return x * 3


@numba.njit("float64(float64[::1], unicode_type)")
def first(row, why):
    return row[0]


@numba.njit(locals={"total": numba.uint8, "n": numba.int16})
def wrapped_total(n):
    total = 0
    for _ in range(3):
        total += n
    return total + n


@numba.vectorize(["int16(int16, int16)", "float32(float32, float32)"])
def product(a, b):
    return a * b


@numba.vectorize
def halved(a):
    return a / 2


@cuda.vectorize(["int8(int8)"])
def squared(a):
    return a * a


def test_declared_types_change_results_as_in_numba(device):
    def body(x, small, n):
        return (
            *(narrowed(np.int32(100)), narrowed(x[1]), first(x[1::2], "any layout")),
            *(product(small, small), product(np.float32(0.1), small), halved(n), squared(small)),
            wrapped_total(n),
        )

    x, small = np.array([0.0, 0.1]), np.int16(300)
    want = [44, narrowed(0.1), 0.1, product(small, small), np.float32(0.1) * np.float32(300)]
    want += [32818, -112, wrapped_total(65636)]
    assert results_of(body, x, small, 65636) == want


def test_helpers_for_any_rank(device):
    def body(table, n):
        index = table.shape
        for axis in range(table.ndim):
            index = tuple_setitem(index, axis, axis + 0.5)
        whole = table[build_full_slice_tuple(2)]
        bits = leading_zeros(np.int8(n)), trailing_zeros(n), trailing_zeros(np.uint16(n - 12))
        return table[index], whole.size, *to_fixed_tuple(table[1], 2), *bits

    assert results_of(body, np.arange(6).reshape(2, 3), 12) == [1, 6, 3, 4, 4, 2, 16]


@intrinsic
def lowered(context, x): ...


def typed(x): ...


type_callable(typed)(lambda context: lambda x: x)


@jitclass([])
class Counter:
    def __init__(self):
        pass


@pytest.mark.parametrize(
    "body, reason",
    [
        (lambda x: lowered(1), "numba.extending.intrinsic"),
        (lambda x: typed(1), "type_callable"),
        (lambda x: Counter(), "jitclass"),
        (lambda x: product(x, x), "takes 2 numbers"),
        (lambda x: product(1j, 1j), "no signature of `product`"),
        (lambda x: narrowed(x), "no signature of `narrowed`"),
    ],
)
def test_what_is_left_out_is_refused_by_name(body, reason):
    with pytest.raises(lw.CompileError, match=reason):
        cuda.jit(body)[1, 1](np.ones(2))
