"""The public functions. These are their bodies on the host; `algebra.py` has those for kernels."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise.language.linear.host import from_array, small_type
from lanewise.language.types import float32


def vector(length: int, dtype: Any = float32) -> Any:
    """The class of vectors with this many floats or integers: `lw.vec3` is `lw.vector(3)`.

    A kernel may call it too, as in `lw.vector(3, x.dtype)`.
    """
    return small_type((length,), dtype).host_class


def matrix(rows: int, columns: int, dtype: Any = float32) -> Any:
    """The class of matrices of this shape: `lw.mat33` is `lw.matrix(3, 3)`.

    A kernel may call it too, as in `lw.matrix(2, 3, x.dtype)`.
    """
    return small_type((rows, columns), dtype).host_class


def dot(a: Any, b: Any) -> Any:
    """The sum of the products of two vectors' components. With a matrix, it is `a @ b`."""
    return from_array(np.dot(a, b))


def cross(a: Any, b: Any) -> Any:
    """The cross product of two vectors of 3. Of two vectors of 2, it is a number."""
    if len(a) == len(b) == 2:
        return a[0] * b[1] - a[1] * b[0]
    return from_array(np.cross(a, b))


def outer(a: Any, b: Any) -> Any:
    """The matrix that has `a[i] * b[j]` in row `i` and column `j`."""
    return from_array(np.outer(a, b))


def norm(a: Any) -> Any:
    """The root of the sum of the squared components. At zero, its gradient is zero."""
    return np.linalg.norm(a)


def normalize(a: Any) -> Any:
    """`a / norm(a)`. A vector of zeros stays as it is."""
    return from_array(np.asarray(a) / (norm(a) or 1))


def transpose(m: Any) -> Any:
    """The matrix whose rows are the columns of `m`. It is also written `m.T`."""
    return from_array(np.transpose(np.asarray(m)))


def trace(m: Any) -> Any:
    """The sum of a matrix's diagonal."""
    return np.trace(m)


def det(m: Any) -> Any:
    """The determinant of a square matrix."""
    return np.linalg.det(m)


def inverse(m: Any) -> Any:
    """The inverse of a square matrix. In a kernel, a singular one gives infinities or NaN."""
    return from_array(np.linalg.inv(m))


vec2, vec3, vec4 = vector(2), vector(3), vector(4)
mat22, mat33, mat44 = matrix(2, 2), matrix(3, 3), matrix(4, 4)
