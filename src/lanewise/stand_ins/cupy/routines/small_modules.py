"""The members of `cupy.linalg`, and of the other small modules that follow NumPy's."""

from __future__ import annotations

import importlib
from typing import Any

import numpy as np

from lanewise.stand_ins.cupy.arrays.crossing import Function, keyword_table, on_device, published

Members = dict[str, Any]

_LINALG = {
    0: "cond",
    1: "cholesky det eig eigh eigvals eigvalsh inv matrix_power matrix_rank matrix_transpose norm "
    "pinv qr slogdet svd tensorinv",
    2: "cross lstsq matmul solve tensorsolve",
}
_LINALG_KEYWORDS = keyword_table("""
    cholesky: -upper
    svd matrix_rank pinv: -hermitian -rtol
""")
# `cupyx.seterr` changes this. CuPy checks cuSOLVER's status only if it is asked to.
errors = {"linalg": "ignore"}


def _of_halves_too(function: Function) -> Function:
    """CuPy computes on half precision as single."""

    def call(a: Any, *args: Any, **kwargs: Any) -> Any:
        if a.dtype != np.float16:
            return function(a, *args, **kwargs)
        found = function(a.astype(np.float32), *args, **kwargs)
        if isinstance(found, np.ndarray):
            return found.astype(a.dtype)
        return type(found)(*(part.astype(a.dtype) for part in found))

    return call


def _failing_quietly(name: str) -> Function:
    """A singular matrix gives NaNs, and so does Cholesky's of one that is not positive."""
    function = getattr(np.linalg, name)
    kernel = {"inv": "inv", "cholesky": "cholesky_lo", "solve": "solve"}[name]

    def call(a: Any, *others: Any, **options: Any) -> Any:
        try:
            return function(a, *others, **options)
        except np.linalg.LinAlgError:
            if errors["linalg"] == "raise" or a.ndim < 2 or a.shape[-1] != a.shape[-2]:
                raise
        is_vector = bool(others) and others[0].ndim == 1
        unchecked = getattr(np.linalg._umath_linalg, "solve1" if is_vector else kernel)
        return unchecked(a, *others)

    call.__name__, call.__doc__ = name, function.__doc__
    return call


def _lstsq(a: Any, b: Any, rcond: float | None = None) -> Any:
    """The default cutoff follows the matrix's precision, where NumPy's is always a double's."""
    if a.dtype.char in "fF" and a.ndim == 2:
        epsilon = float(np.finfo(a.dtype).eps)
        if rcond is None:
            rcond = epsilon * max(a.shape)
        elif not 0 < rcond < 1:
            rcond = epsilon
    return np.linalg.lstsq(a, b, rcond)


def linalg() -> Members:
    hosts = {name: _failing_quietly(name) for name in ("cholesky", "inv", "solve")}
    hosts |= {name: _of_halves_too(getattr(np.linalg, name)) for name in ("eigh", "eigvalsh")}
    hosts["lstsq"] = _lstsq
    hosts["matrix_rank"] = lambda M, tol=None: np.asarray(np.linalg.matrix_rank(M, tol))
    found = {
        name: on_device(
            hosts.get(name) or getattr(np.linalg, name), arrays, False, _LINALG_KEYWORDS.get(name)
        )
        for arrays, names in _LINALG.items()
        for name in names.split()
    }
    return published("cupy.linalg", found) | {"LinAlgError": np.linalg.LinAlgError}


def _of(module: str, names: str, arrays: int) -> Members:
    host = importlib.import_module(f"numpy.{module}")
    found = {name: on_device(getattr(host, name), arrays, True) for name in names.split()}
    return published(f"cupy.{module}", found)


def stride_tricks() -> Members:
    return _of("lib.stride_tricks", "as_strided sliding_window_view", 0)


def polynomial() -> Members:
    return _of("polynomial.polynomial", "polyvander polycompanion polyval polyvalfromroots", 0)


def polyutils() -> Members:
    return _of("polynomial.polyutils", "as_series trimseq trimcoef", 0)


def exceptions() -> Members:
    names = "AxisError ComplexWarning ModuleDeprecationWarning RankWarning TooHardError"
    return {n: getattr(np.exceptions, n) for n in [*names.split(), "VisibleDeprecationWarning"]}


def typing() -> Members:
    from numpy.typing import ArrayLike, DTypeLike

    return {"ArrayLike": ArrayLike, "DTypeLike": DTypeLike, "NDArray": _array_class()}


def _array_class() -> Any:
    return importlib.import_module("cupy").ndarray


def nothing() -> Members:
    """For a package that only holds others."""
    return {}
