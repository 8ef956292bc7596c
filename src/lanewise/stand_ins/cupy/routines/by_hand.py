"""The functions of `cupy` that differ from NumPy's by more than where their arrays are.

Unless one says otherwise, it takes and gives NumPy's arrays, and `table.py` wraps it.
"""

from __future__ import annotations

import functools
import warnings
from typing import Any

import numpy as np

from lanewise.stand_ins.cupy.arrays import differences
from lanewise.stand_ins.cupy.arrays.array import ndarray, wrap
from lanewise.stand_ins.cupy.arrays.crossing import ALL, Function, on_device, to_device, to_host

_WORTH_A_PLAN = 10_000  # Items in the operands of an einsum.

argmax, argmin, argsort, sort = (
    getattr(differences, name) for name in ("argmax", "argmin", "argsort", "sort")
)
put, take = differences.put, differences.take
nanargmax, nanargmin = differences.searching(np.nanargmax), differences.searching(np.nanargmin)


def _giving_an_array(function: Any) -> Function:
    return functools.wraps(function)(lambda *args, **kwargs: np.asarray(function(*args, **kwargs)))


allclose, array_equal, array_equiv, count_nonzero = map(
    _giving_an_array, (np.allclose, np.array_equal, np.array_equiv, np.count_nonzero)
)


def in1d(ar1: Any, ar2: Any, assume_unique: bool = False, invert: bool = False) -> Any:
    return np.isin(ar1, ar2, assume_unique, invert).ravel()


def msort(a: Any) -> Any:
    return np.sort(a, 0)


def reshape(
    a: Any, shape: Any = None, order: Any = "C", *, newshape: Any = None, **how: Any
) -> Any:
    return a.reshape(shape if newshape is None else newshape, order=order, **how)


def copy(a: Any, order: Any = "K") -> Any:
    return a.copy(order)


def einsum(*operands: Any, dtype: Any = None, optimize: Any = False, **options: Any) -> Any:
    """CuPy turns a product of two into a matrix product, where NumPy by default loops."""
    if options:
        raise TypeError(f"CuPy's einsum takes no {', '.join(options)}")
    if isinstance(operands[0], str) and len(operands) > 2:
        # All get the result's type first, or else a sum over one of them might overflow.
        dtype = np.result_type(*operands[1:]) if dtype is None else dtype
        operands = operands[0], *(np.asarray(each, dtype) for each in operands[1:])
        optimize = optimize or sum(map(np.size, operands[1:])) > _WORTH_A_PLAN
    return np.einsum(*operands, dtype=dtype, casting="unsafe", optimize=optimize)


def meshgrid(*xi: Any, **options: Any) -> Any:
    return tuple(np.meshgrid(*xi, **options))


def row_stack(tup: Any, **options: Any) -> Any:
    warnings.warn("`row_stack` is deprecated; use `vstack`", DeprecationWarning, 3)
    return np.vstack(tup, **options)


def cross(a: Any, b: Any, *args: Any, **options: Any) -> Any:
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        return np.cross(a, b, *args, **options)


def corrcoef(
    a: Any, y: Any = None, rowvar: bool = True, bias: Any = None, ddof: Any = None, **options: Any
) -> Any:
    if bias is not None or ddof is not None:
        warnings.warn("bias and ddof have no effect and are deprecated", DeprecationWarning, 3)
    return np.corrcoef(a, y, rowvar, **options)


def histogram(
    x: Any, bins: Any = 10, range: Any = None, density: bool = False, weights: Any = None
) -> Any:
    if isinstance(bins, str):
        raise NotImplementedError("CuPy supports only integer and array bins")
    if x.dtype.kind == "c":
        raise NotImplementedError("CuPy does not support complex numbers here")
    return np.histogram(x.view(np.uint8) if x.dtype == bool else x, bins, range, density, weights)


# These take and give CuPy's arrays.


def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = None) -> None:
    if isinstance(src, np.ndarray) and src.size != 1:
        raise ValueError("non-scalar numpy.ndarray cannot be used for copyto; use cupy.asarray")
    _copy_to(dst, src, casting, True if where is None else where)


_copy_to = on_device(np.copyto)


def load(file: Any, mmap_mode: Any = None, allow_pickle: bool | None = None) -> Any:
    loaded = np.load(file, mmap_mode, bool(allow_pickle))
    if isinstance(loaded, np.lib.npyio.NpzFile):
        return NpzFile(loaded)
    return wrap(np.array(loaded)) if isinstance(loaded, np.ndarray) else loaded


class NpzFile:
    def __init__(self, npz_file: Any) -> None:
        self.npz_file = npz_file

    def __getitem__(self, key: str) -> Any:
        return to_device(self.npz_file[key], keeps_order=True)

    def __enter__(self) -> NpzFile:
        return self

    def close(self, *error: object) -> None:
        self.npz_file.close()

    __exit__ = close


class broadcast:
    __module__ = "cupy"

    def __init__(self, *arrays: Any) -> None:
        self.values = tuple(on_device(np.broadcast_arrays, ALL)(*arrays))
        self.shape = np.broadcast_shapes(*(each.shape for each in self.values))
        self.size, self.nd = int(np.prod(self.shape)), len(self.shape)


class Indexed:
    """`mgrid`, `r_` and their kin, which are called with square brackets."""

    def __init__(self, host: Any) -> None:
        self._item, self._joins = on_device(host.__getitem__, 0), host in (np.r_, np.c_)

    def __getitem__(self, key: Any) -> Any:
        items = key if isinstance(key, tuple) else (key,)
        if self._joins and any(isinstance(item, (str, slice)) for item in items):
            raise NotImplementedError("CuPy's r_ and c_ take neither slices nor strings")
        return self._item(key)


class vectorize:
    """The function sees NumPy's scalars, so that its arithmetic keeps the arrays' types."""

    __module__ = "cupy"

    def __init__(
        self,
        pyfunc: Function,
        otypes: Any = None,
        doc: str | None = None,
        excluded: Any = None,
        cache: bool = False,
        signature: Any = None,
    ) -> None:
        if excluded is not None or signature is not None:
            raise NotImplementedError("cupy.vectorize supports neither `excluded` nor `signature`")
        self.pyfunc, self.__doc__ = pyfunc, doc or pyfunc.__doc__
        self.otypes = otypes and [np.dtype(each) for each in otypes]

    def __call__(self, *args: Any) -> Any:
        return on_device(self._on_host, ALL)(*args)

    def _on_host(self, *args: Any) -> Any:
        together = np.broadcast(*args)
        if not together.size and not self.otypes:
            raise ValueError("cannot call `vectorize` on size 0 inputs unless `otypes` is set")
        results = [to_host(self.pyfunc(*items), []) for items in together]
        is_tuple = isinstance(results[0], tuple) if results else len(self.otypes) > 1
        columns = list(zip(*results, strict=True)) if is_tuple else [results]
        examples = ({type(item): item for item in column}.values() for column in columns)
        dtypes = self.otypes or [np.result_type(*each) for each in examples]
        outputs = tuple(
            np.array(column).astype(dtype).reshape(together.shape)
            for column, dtype in zip(columns or [()] * len(dtypes), dtypes, strict=True)
        )
        return outputs if is_tuple else outputs[0]


def piecewise(x: ndarray, condlist: Any, funclist: Any) -> Any:
    if any(callable(each) for each in to_host(list(funclist), [])):
        raise NotImplementedError("CuPy's piecewise does not support functions")
    return on_device(np.piecewise)(x, condlist, funclist)


def memoize(for_each_device: bool = False) -> Function:
    def decorate(function: Function) -> Function:
        remembering = functools.cache(function)
        _memos.append(remembering)
        return remembering

    return decorate


def clear_memo() -> None:
    for remembering in _memos:
        remembering.cache_clear()


_memos: list[Any] = []
