"""`cupyx.scipy.sparse`: where its matrices and operators differ from other proxies."""

from __future__ import annotations

import warnings
from functools import partial, wraps
from typing import Any

import numpy as np
import scipy.sparse
import scipy.sparse.linalg

from lanewise.stand_ins.cupy.arrays import proxies
from lanewise.stand_ins.cupy.arrays.crossing import Function, Wrapper, refuse, to_device, to_host
from lanewise.stand_ins.cupy.cuda.device import Device
from lanewise.stand_ins.cupy.scipy.tables import Members, members_of

_TAKING_OPERANDS = "dot multiply maximum minimum".split()
_HOOKS = "_matvec _rmatvec _matmat _rmatmat _adjoint _transpose".split()
_BROADCASTING = "maximum minimum __eq__ __ne__ __lt__ __le__ __gt__ __ge__".split()
_UNSUPPORTED = ("tobsr", "todok", "tolil")


def _check_dtype(dtype: Any) -> None:
    if np.dtype(dtype).char not in "?fdFD":
        raise ValueError("Only bool, float32, float64, complex64 and complex128 are supported")


def _broadcast(matrix: Matrix, shape: tuple[int, ...]) -> Any:
    """CuPy repeats a row or a column to compare it with a matrix."""
    host = matrix._host
    if host.shape == shape or host.ndim != 2 or np.broadcast_shapes(host.shape, shape) != shape:
        return matrix
    rows, columns = (np.arange(new) % old for new, old in zip(shape, host.shape, strict=True))
    return to_device(host.tocsr()[rows][:, columns])


class Matrix(proxies.Proxy):
    device = Device(0)

    def __init__(self, arg1: Any, *args: Any, **kwargs: Any) -> None:
        if isinstance(arg1, (np.ndarray, list)):
            raise ValueError(f"Unsupported initializer format: {type(arg1)} is not on the device")
        _check_dtype(kwargs.get("dtype"))
        super().__init__(arg1.copy() if scipy.sparse.issparse(arg1) else arg1, *args, **kwargs)
        _check_dtype(self._host.dtype)

    @property
    def A(self) -> Any:
        warnings.warn("`spmatrix.A` is deprecated; use `toarray()`", DeprecationWarning, 2)
        return self.toarray()

    @property
    def H(self) -> Any:
        warnings.warn("`spmatrix.H` is deprecated; use `.conj().T`", DeprecationWarning, 2)
        return self.conj().T

    @property
    def mT(self) -> Any:
        return self.T

    def get(self, stream: object = None) -> Any:
        """A copy on the host."""
        return self._host.copy()

    def _call(self, name: str, *args: Any, **kwargs: Any) -> Any:
        if name in _UNSUPPORTED:
            raise NotImplementedError(f"CuPy's sparse matrices do not support {name}")
        if args and (name in _TAKING_OPERANDS or name in proxies.OPERATORS):
            is_dense_on_host = isinstance(args[0], np.ndarray) and args[0].ndim
            if is_dense_on_host or scipy.sparse.issparse(args[0]):
                refuse(args[0])
        if args and name in _BROADCASTING and isinstance(args[0], Matrix):
            args = _broadcast(args[0], self.shape), *args[1:]
        if name in ("sum", "mean") and (out := kwargs.pop("out", None)) is not None:
            result = super()._call(name, *args, **kwargs)
            if result.shape != out.shape:
                raise ValueError("dimensions do not match")
            out[...] = result
            return out
        if name in ("toarray", "todense") and not args and kwargs.get("order") is None:
            kwargs["order"] = "C" if kwargs.get("out") is None else None
        return super()._call(name, *args, **kwargs)


class Operator(proxies.Proxy):
    """A program's subclass defines `_matvec` and its kin, which SciPy's operator then calls."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if "_real_class" in vars(type(self)):
            super().__init__(*args, **kwargs)
        else:
            self._make_host(*args, **kwargs)

    def _make_host(self, *args: Any, **kwargs: Any) -> None:
        defined = (name for name in _HOOKS if hasattr(type(self), name))
        members = {name: staticmethod(to_host(getattr(self, name), [])) for name in defined}
        kind = type(type(self).__name__, (scipy.sparse.linalg.LinearOperator,), members)
        vars(self)["_host"] = kind(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if "_host" not in vars(self) and "shape" in vars(self):  # It only set its attributes.
            self._make_host(vars(self).get("dtype"), self.shape)
            return getattr(self, name)
        return super().__getattr__(name)


proxies.special_bases[scipy.sparse._base._spbase] = Matrix
proxies.special_bases[scipy.sparse.linalg.LinearOperator] = Operator
proxies.special_bases[scipy.sparse.linalg.SuperLU] = proxies.Proxy


def _of_our_matrices(question: Function) -> Function:
    return lambda x: isinstance(x, Wrapper) and question(x._host)


def _kron(A: Any, B: Any, format: str | None = None) -> Any:
    """SciPy may pick a format that CuPy lacks."""
    return scipy.sparse.kron(A, B, format or "coo")


def members() -> Members:
    found = members_of("sparse", {"kron": _kron}) | {"matrix_transpose": lambda A: A.mT}
    found["_spbase"] = proxies.proxy_class(scipy.sparse._base._spbase)
    questions = (name for name in found if name.startswith("issp"))
    return found | {name: _of_our_matrices(getattr(scipy.sparse, name)) for name in questions}


def _factorized(A: Any) -> Any:
    return scipy.sparse.linalg.splu(A.tocsc())


def _lsqr(A: Any, b: Any) -> tuple[Any, ...]:
    """CuPy's solves a square system directly, and reports nothing else."""
    if A.shape[0] != A.shape[1]:
        raise np.linalg.LinAlgError("Last 2 dimensions of the array must be square")
    if b.shape != A.shape[:1]:
        raise ValueError("b must be 1-d array whose size is same as A")
    solution = scipy.sparse.linalg.spsolve(scipy.sparse.csr_array(A, dtype=float), b)
    return solution, *(None,) * 9


def _lsmr(A: Any, b: Any, x0: Any = None, *args: Any, **options: Any) -> Any:
    options.setdefault("maxiter", 5 * min(A.shape))
    return scipy.sparse.linalg.lsmr(A, b, *args, x0=x0, **options)


def _as_operator(value: Any) -> Any:
    """A program's object with `matvec`, such as PyLops makes, works on the device's arrays."""
    if not hasattr(value, "matvec") or isinstance(value, scipy.sparse.linalg.LinearOperator):
        return value
    names = (name for name in ("matvec", "rmatvec", "matmat", "rmatmat") if hasattr(value, name))
    hooks = {name: to_host(partial(getattr(value, name)), []) for name in names}
    dtype = getattr(value, "dtype", None)
    return scipy.sparse.linalg.LinearOperator(value.shape, dtype=dtype, **hooks)


def _taking_any_operator(solve: Function) -> Function:
    @wraps(solve)
    def call(*args: Any, **options: Any) -> Any:
        options = {name: _as_operator(value) for name, value in options.items()}
        return solve(*map(_as_operator, args), **options)

    return call


def linalg() -> Members:
    own = {"factorized": _factorized, "lsqr": _lsqr, "lsmr": _lsmr}
    hosts = vars(scipy.sparse.linalg) | own
    iterative = "aslinearoperator bicgstab cg cgs eigsh gmres lobpcg lsmr minres svds".split()
    own |= {name: _taking_any_operator(hosts[name]) for name in iterative}
    found = members_of("sparse.linalg", own)
    factorise = found["factorized"]
    return found | {"factorized": lambda A: factorise(A).solve}


csgraph = partial(members_of, "sparse.csgraph")
