"""The members of `dpnp` and `dpctl.tensor`: those of CuPy's stand-in, and the few that differ."""

from __future__ import annotations

import importlib
import math
from functools import cache, partial
from typing import Any

import numpy as np

from lanewise.stand_ins.cupy.arrays.crossing import Function, on_device
from lanewise.stand_ins.cupy.routines import fft as cupy_fft
from lanewise.stand_ins.cupy.routines import random as cupy_random
from lanewise.stand_ins.cupy.routines import small_modules, table
from lanewise.stand_ins.dpnp import dpjit
from lanewise.stand_ins.dpnp.arrays import Device, Routine, UsmArray, ndarray, usm_ndarray

Members = dict[str, Any]

# They take the host's data, and arrays of any queue.
_CREATING = frozenset(
    """
    array asarray asanyarray ascontiguousarray asfortranarray copy diag diagflat full linspace
    logspace from_numpy from_dlpack
    """.split()
)
_NOT_IN_CUPY = "geomspace insert unstack vecdot nanpercentile nanquantile".split()
_QUESTIONS = "can_cast result_type shape ndim size iscomplexobj isrealobj finfo iinfo".split()


def _asnumpy(a: Any, order: str = "K") -> Any:
    return np.array(a._host if isinstance(a, UsmArray) else a, order=order)  # type: ignore[call-overload]


def _get_usm_ndarray(a: Any) -> usm_ndarray:
    if not isinstance(a, UsmArray):
        raise TypeError(f"An array must be any of supported type, but got {type(a)}")
    return a.get_array() if isinstance(a, ndarray) else a  # type: ignore[return-value]


def _erf(x: Any) -> Any:
    return importlib.import_module("scipy.special").erf(x)


def _rsqrt(x: Any) -> Any:
    return 1 / np.sqrt(x)


def _question(host: Function, /, *args: Any, **kwargs: Any) -> Any:
    """`finfo` and `iinfo` take an array for its dtype."""
    part: Function = (
        (lambda array: array.dtype) if isinstance(host, type) else (lambda array: array._host)
    )
    return host(*(part(arg) if isinstance(arg, UsmArray) else arg for arg in args), **kwargs)


def _converted(functions: Members, host_module: Any, kind: type[UsmArray] = ndarray) -> Members:
    """What NumPy's module has too. Its types and constants stay as they are."""
    members = {}
    for name, member in functions.items():
        of_host = getattr(host_module, name, None)
        if member is of_host or not callable(member):
            members[name] = member
        elif of_host is not None and not isinstance(member, type):
            members[name] = Routine(name, member, kind, of_host, name in _CREATING)
    return {name: members[name] for name in members if hasattr(host_module, name)}


@cache
def _shared(kind: type[UsmArray]) -> Members:
    functions = table.members() | {name: on_device(getattr(np, name)) for name in _NOT_IN_CUPY}
    functions["from_dlpack"] = lambda x, **options: functions["asarray"](np.from_dlpack(x))
    functions["copy"] = lambda a, order="K": functions["array"](a, order=order)
    return {
        **_converted(functions, np, kind),
        **{name: partial(_question, getattr(np, name)) for name in _QUESTIONS},
        "erf": Routine("erf", on_device(_erf), kind, math.erf, False),
        "rsqrt": Routine("rsqrt", on_device(_rsqrt), kind, None, False),
        "from_numpy": Routine("from_numpy", functions["array"], kind, None, True),
        "asnumpy": _asnumpy,
    }


def dpnp() -> Members:
    return {name: member for name, member in _shared(ndarray).items() if name != "from_numpy"} | {
        "ndarray": ndarray,
        "get_usm_ndarray": _get_usm_ndarray,
        "is_supported_array_type": lambda a: isinstance(a, UsmArray),
        "default_float_type": lambda device=None, sycl_queue=None: np.dtype(np.float64),
        "float": np.float64,
        "int": np.int64,
        "_dpjit": dpjit.dpjit,  # `numba_dpex` looks for it here.
    }


def dpnp_array() -> Members:
    return {"dpnp_array": ndarray}


def tensor() -> Members:
    """As the array API has it, a type such as `float32` is a dtype."""
    members = _shared(usm_ndarray)
    dtypes = {np.dtype(code).name: np.dtype(code) for code in "?bhilBHILefdFD"}
    own = {"usm_ndarray": usm_ndarray, "Device": Device, "to_numpy": _asnumpy}
    return (
        {name: members[name] for name in members if name not in ("mgrid", "ogrid")} | dtypes | own
    )


def fft() -> Members:
    return _converted(cupy_fft.members(), np.fft)


def linalg() -> Members:
    return _converted(small_modules.linalg(), np.linalg)


def random() -> Members:
    return _converted(cupy_random.members(), np.random)
