"""cuBLAS: `cupy.cuda.cublas`, which takes addresses, and `cupy.cublas`, which takes arrays."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from lanewise.runtime.storage import layout as layouts
from lanewise.stand_ins.cupy.arrays.crossing import Function, on_device, published
from lanewise.stand_ins.cupy.cuda.device import get_cublas_handle

_PRECISIONS = {"s": "f", "d": "d", "c": "F", "z": "D"}
_CONSTANTS = {
    "OP": "N T C",
    "POINTER_MODE": "HOST DEVICE",
    "SIDE": "LEFT RIGHT",
    "FILL_MODE": "LOWER UPPER",
}
Dtype = np.dtype[Any]


class CUBLASError(RuntimeError):
    status = 7


def _vector(dtype: Dtype, address: int, count: int = 1, step: int = 1) -> Any:
    if count < 0 or (count and not address):
        raise CUBLASError("CUBLAS_STATUS_INVALID_VALUE")
    items = layouts.at(int(address), (count,), (abs(step) * dtype.itemsize,), dtype, None)
    return items if step > 0 else items[::-1]


def _matrix(dtype: Dtype, address: int, rows: int, columns: int, leading: int, op: int = 0) -> Any:
    """A column-major matrix, which has this shape after its operation."""
    stored = (columns, rows) if op else (rows, columns)
    if min(stored) < 0 or leading < max(stored[0], 1) or (rows * columns and not address):
        raise CUBLASError("CUBLAS_STATUS_INVALID_VALUE")
    strides = dtype.itemsize, leading * dtype.itemsize
    return _operated(op, layouts.at(int(address), stored, strides, dtype, None))


def _operated(op: int | str, matrix: Any) -> Any:
    if op in (0, "N"):
        return matrix
    if op not in (1, 2, "T", "H"):
        raise TypeError(f"invalid trans (actual: {op})")
    return matrix.T if op in (1, "T") else matrix.T.conj()


def _update(target: Any, product: Any, alpha: Any, beta: Any) -> Any:
    """With a `beta` of 0, the target's old values are not read."""
    target[...] = alpha * product + beta * target if beta else alpha * product
    return target


def _raw_gemm(
    t: Dtype, handle: int, op_a: int, op_b: int, m: int, n: int, k: int, *rest: int
) -> None:
    alpha, a, lda, b, ldb, beta, c, ldc = rest
    product = _matrix(t, a, m, k, lda, op_a) @ _matrix(t, b, k, n, ldb, op_b)
    _update(_matrix(t, c, m, n, ldc), product, _vector(t, alpha)[0], _vector(t, beta)[0])


def _raw_batched_gemm(t: Dtype, *args: int) -> None:
    *first, a, lda, step_a, b, ldb, step_b, beta, c, ldc, step_c, count = args
    for offset in range(0, count * t.itemsize, t.itemsize):
        inputs = a + offset * step_a, lda, b + offset * step_b, ldb
        _raw_gemm(t, *first, *inputs, beta, c + offset * step_c, ldc)


def _raw_gemv(t: Dtype, handle: int, op: int, m: int, n: int, *rest: int) -> None:
    alpha, a, lda, x, step_x, beta, y, step_y = rest
    rows, columns = (n, m) if op else (m, n)
    product = _matrix(t, a, rows, columns, lda, op) @ _vector(t, x, columns, step_x)
    _update(_vector(t, y, rows, step_y), product, _vector(t, alpha)[0], _vector(t, beta)[0])


def _raw_axpy(t: Dtype, handle: int, n: int, alpha: int, x: int, dx: int, y: int, dy: int) -> None:
    _update(_vector(t, y, n, dy), _vector(t, x, n, dx), _vector(t, alpha)[0], 1)


def _raw_scal(t: Dtype, handle: int, n: int, alpha: int, x: int, step: int) -> None:
    _vector(t, x, n, step)[...] *= _vector(t, alpha)[0]


def _raw_dot(t: Dtype, handle: int, n: int, x: int, dx: int, y: int, dy: int, result: int) -> None:
    _vector(t, result)[0] = _vector(t, x, n, dx) @ _vector(t, y, n, dy)


def _raw_nrm2(t: Dtype, handle: int, n: int, x: int, step: int, result: int) -> None:
    _vector(t, result)[0] = np.linalg.norm(_vector(t, x, n, step))


def raw_members() -> dict[str, Any]:
    of_all: dict[str, Any] = {"gemm": _raw_gemm, "gemmStridedBatched": _raw_batched_gemm}
    of_all |= {"gemv": _raw_gemv, "axpy": _raw_axpy, "scal": _raw_scal}
    of_reals: dict[str, Any] = {"dot": _raw_dot, "nrm2": _raw_nrm2}
    return {
        **{
            letter + name: partial(call, np.dtype(code))
            for letter, code in _PRECISIONS.items()
            for name, call in (of_all | of_reals if letter in "sd" else of_all).items()
        },
        **{
            f"CUBLAS_{group}_{name}": number
            for group, names in _CONSTANTS.items()
            for number, name in enumerate(names.split())
        },
        **dict.fromkeys("destroy setStream setPointerMode".split(), lambda *args: None),
        "create": get_cublas_handle,
        "getPointerMode": lambda handle: 0,
        "getVersion": lambda handle: 120900,
        "CUBLASError": CUBLASError,
    }


def _magnitudes(x: Any) -> Any:
    return abs(x.real) + abs(x.imag)


def _giving_a_number(function: Function, arrays: int) -> Function:
    """Its `out` may be on either side."""
    of_device = on_device(function, arrays)

    def call(*args: Any, out: Any = None) -> Any:
        result = of_device(*args[:arrays])
        if (out := args[arrays] if len(args) > arrays else out) is None:
            return result
        out[...] = result.get() if isinstance(out, np.ndarray) else result
        return out

    return call


def _real(x: Any) -> Any:
    if x.dtype.kind == "c":
        raise TypeError("for complex numbers, use the function whose name ends in u or c")
    return x


def _into(out: Any, product: Any, alpha: Any, beta: Any) -> Any:
    if out is None:
        out, beta = np.empty(product.shape, product.dtype, "F"), 0
    return _update(out, product, alpha, beta)


def _gemm(
    transa: Any, transb: Any, a: Any, b: Any, out: Any = None, alpha: Any = 1.0, beta: Any = 0.0
) -> Any:
    return _into(out, _operated(transa, a) @ _operated(transb, b), alpha, beta)


def _geam(transa: Any, transb: Any, alpha: Any, a: Any, beta: Any, b: Any, out: Any = None) -> Any:
    total = alpha * _operated(transa, a) + beta * _operated(transb, b)
    return _into(out, total.astype(a.dtype), 1, 0)


def _dgmm(side: Any, a: Any, x: Any, out: Any = None, incx: int = 1) -> Any:
    is_left = side in ("L", 0)
    positions = abs(incx) * np.arange(a.shape[0 if is_left else 1])
    diagonal = x.ravel("K")[positions if incx >= 0 else positions[::-1]]
    return _into(out, a * (diagonal[:, None] if is_left else diagonal), 1, 0)


def _syrk(
    trans: Any, a: Any, out: Any = None, alpha: Any = 1.0, beta: Any = 0.0, lower: bool = False
) -> Any:
    product = _operated(trans, a) @ _operated(trans, a).T
    out = np.zeros_like(product, order="F") if out is None else out
    triangle = np.tri(len(product), dtype=bool)
    np.copyto(
        out, _update(out.copy(), product, alpha, beta), where=triangle if lower else triangle.T
    )
    return out


def _sbmv(k: int, alpha: Any, a: Any, x: Any, beta: Any, y: Any, lower: bool = False) -> Any:
    product = a[0 if lower else k] * x
    for distance in range(1, k + 1):
        band = a[distance, :-distance] if lower else a[k - distance, distance:]
        product[distance:] += band * x[:-distance]
        product[:-distance] += band * x[distance:]
    return _update(y, product, alpha, beta)


def _batched_gesv(a: Any, b: Any) -> Any:
    is_vectors = b.ndim == a.ndim - 1
    return np.linalg.solve(a, b[..., None])[..., 0] if is_vectors else np.linalg.solve(a, b)


def members() -> dict[str, Any]:
    of_one: dict[str, Function] = {
        "iamax": lambda x: np.int32(_magnitudes(x).argmax() + 1),
        "iamin": lambda x: np.int32(_magnitudes(x).argmin() + 1),
        "asum": lambda x: _magnitudes(x).sum(),
        "nrm2": np.linalg.norm,
    }
    of_two: dict[str, Function] = {"dotu": np.dot, "dotc": np.vdot}
    of_two["dot"] = lambda x, y: _real(x) @ y
    updates: dict[str, Function] = {
        "gemm": _gemm,
        "geam": _geam,
        "dgmm": _dgmm,
        "syrk": _syrk,
        "sbmv": _sbmv,
        "axpy": lambda a, x, y: _update(y, x, a, 1),
        "scal": lambda a, x: _update(x, x, a, 0),
        "gemv": lambda op, alpha, a, x, beta, y: _update(y, _operated(op, a) @ x, alpha, beta),
        "ger": lambda alpha, x, y, a: _update(a, np.outer(_real(x), y), alpha, 1),
        "geru": lambda alpha, x, y, a: _update(a, np.outer(x, y), alpha, 1),
        "gerc": lambda alpha, x, y, a: _update(a, np.outer(x, y.conj()), alpha, 1),
    }
    found = {
        **{name: _giving_a_number(call, 1) for name, call in of_one.items()},
        **{name: _giving_a_number(call, 2) for name, call in of_two.items()},
        **{name: on_device(call, 0, keeps_order=True) for name, call in updates.items()},
        "batched_gesv": on_device(_batched_gesv, 2),
        "get_batched_gesv_limit": lambda: _limits["gesv"],
        "set_batched_gesv_limit": lambda limit: _limits.update(gesv=limit),
    }
    return published("cupy.cublas", found)


_limits = {"gesv": 256}  # It only picks among CuPy's algorithms.
