import numba
import numpy as np
import pytest
from numba.extending import overload, register_jitable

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
    if isinstance(x, numba.types.Array):
        ndim = x.ndim
        return lambda x: 100 * ndim
    if isinstance(x, numba.types.Number):
        return lambda x: 1
    return None


@overload(weight, target="cuda")
def _weight_of_float(x):
    return (lambda x: 2) if isinstance(x, numba.types.Float) else None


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
