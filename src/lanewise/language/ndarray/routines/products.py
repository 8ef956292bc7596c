"""Products of vectors and matrices, norms, and sums of like kind."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lanewise.language.context import Context
from lanewise.language.ndarray.routines.operands import prepare_output, refuse, routine
from lanewise.language.ndarray.routines.reductions import real_zero
from lanewise.language.ndarray.traversal import fold
from lanewise.language.python.statics import boolean, known_element_type
from lanewise.language.registry import Intrinsic
from lanewise.language.types import NumberType
from lanewise.language.values import Value, static


@Intrinsic
def _accumulator(ctx: Context, kind: Value) -> Value:
    """The type in which products are added. Only halves differ from the result's."""
    element = known_element_type(kind)
    return static(element.promoted or element)


@Intrinsic
def _is_number(ctx: Context, value: Value) -> Value:
    return boolean(isinstance(value.type, NumberType))


def _add_product(total: Any, a: Any, b: Any) -> Any:
    kind = type(total)
    return kind(total + kind(a) * kind(b))


def _dot_of_vectors(a: Any, b: Any) -> Any:
    if len(a) != len(b):
        raise ValueError("the vectors of a product differ in length")
    kind = np.result_type(a, b).type
    return kind(fold(_add_product, _accumulator(kind)(0), a, b))


def _product(a: Any, b: Any, out: Any) -> Any:
    if not (1 <= a.ndim <= 2 and 1 <= b.ndim <= 2):
        refuse("a matrix product needs vectors or matrices in kernels")
    if out is None:
        if a.ndim + b.ndim > 2:
            refuse("a kernel cannot allocate a matrix product; write np.matmul(a, b, out)")
        return _dot_of_vectors(a, b)
    prepare_output(out, a.shape[:-1] + b.shape[1:], a, b)
    if a.shape[-1] != len(b):
        raise ValueError("the inner lengths of a matrix product differ")
    rows, columns = np.atleast_2d(a), np.atleast_2d(b.T)
    for i in range(len(rows)):
        for j in range(len(columns)):
            out[(i,)[: a.ndim - 1] + (j,)[: b.ndim - 1]] = _dot_of_vectors(rows[i], columns[j])
    return out


@routine("x1", "x2", "out")
def matmul(x1: Any, x2: Any, out: Any = None) -> Any:
    return _product(x1, x2, out)


@routine("a", "b", "out")
def dot(a: Any, b: Any, out: Any = None) -> Any:
    if a.ndim == 0 or b.ndim == 0:
        return np.multiply(a[()] if a.ndim == 0 else a, b[()] if b.ndim == 0 else b, out=out)
    return _product(a, b, out)


@routine("a", "b")
def inner(a: Any, b: Any) -> Any:
    return np.dot(a, b)  # They differ only where the result is an array.


@routine("a", "b")
def vdot(a: Any, b: Any) -> Any:
    if a.size != b.size:
        raise ValueError("the vectors of a product differ in length")
    kind = np.result_type(a, b).type
    total = _accumulator(kind)(0)
    for i in range(a.size):
        total = _add_product(total, a.flat[i].conjugate(), b.flat[i])
    return kind(total)


@routine("a", "b", "out")
def outer(a: Any, b: Any, out: Any = None) -> Any:
    if out is None:
        refuse("np.outer needs `out=`, because a kernel cannot allocate")
    prepare_output(out, (a.size, b.size), a, b)
    return np.multiply(a.ravel()[:, None], b.ravel(), out)


@routine("a")
def trace(a: Any, offset: Any = 0, *, dtype: Any = None) -> Any:
    if a.ndim != 2:
        refuse("np.trace needs a matrix in kernels")
    return a.diagonal(offset).sum(dtype=dtype)


def _add_square(total: Any, item: Any) -> Any:
    real, imag = type(total)(item.real), type(total)(item.imag)
    return total + real * real + imag * imag if np.iscomplexobj(item) else total + real * real


def _size_of(kind: Any, item: Any) -> Any:
    return abs(item) if np.iscomplexobj(item) else abs(kind(item))


def _vector_norm(x: Any, order: Any, start: Any) -> Any:
    kind = type(start)
    total, least, greatest = start, kind(math.inf), start
    for item in x:
        size = _size_of(kind, item)
        least, greatest = np.minimum(least, size), np.maximum(greatest, size)
        if order == 0:
            total += kind(size != 0)
        elif math.isfinite(order):
            total += size if order == 1 else size * size if order == 2 else size ** kind(order)
    if math.isinf(order):
        return greatest if order > 0 else least
    if order == 2:
        return math.sqrt(total)
    return total if order == 0 or order == 1 else total ** kind(1 / order)


@routine("x")
def norm(x: Any, ord: Any = None) -> Any:
    start = real_zero(x).real
    if ord is None or (x.ndim == 2 and not _is_number(ord) and ord == "fro"):
        return math.sqrt(fold(_add_square, start, x))
    if x.ndim != 1 or not _is_number(ord):
        refuse("kernels have the norms of vectors, and the Frobenius norm of matrices")
    return _vector_norm(x, ord, start)


@routine("p")
def polyval(p: Any, x: Any) -> Any:
    if p.ndim != 1:
        refuse("np.polyval needs a vector of coefficients")
    kind = np.result_type(p, x).type
    y = kind(0)
    for coefficient in p:
        y = kind(y * kind(x) + kind(coefficient))
    return y


@routine("y", "x")
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0) -> Any:
    if y.ndim != 1 or (x is not None and x.ndim != 1):
        refuse("np.trapezoid needs vectors in kernels")
    if x is not None and len(x) != len(y):
        raise ValueError("x and y differ in length")
    total = real_zero(y)
    kind = type(total)
    for i in range(1, len(y)):
        width = dx if x is None else np.subtract(x[i], x[i - 1])
        total += width * (kind(y[i]) + kind(y[i - 1])) / kind(2)
    return total
