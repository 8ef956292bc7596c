"""`numba_dpex.dpjit`. Numba compiles the function for the host, with NumPy in the place of dpnp."""

from __future__ import annotations

import functools
import math
from types import CellType, FunctionType, ModuleType
from typing import Any

import numpy as np

from lanewise.stand_ins.dpnp import arrays
from lanewise.stand_ins.dpnp.arrays import Routine, UsmArray
from lanewise.stand_ins.dpnp.queues import ExecutionPlacementError, queue_for


@functools.cache
def _erf() -> Any:
    import numba

    return numba.vectorize(lambda x: math.erf(x))


def _for_numba(value: Any) -> Any:
    """A global or a captured value."""
    if isinstance(value, _HostFunction):
        return value.compiled
    if isinstance(value, Routine):
        return _erf() if value.of_host is math.erf else value.of_host
    if isinstance(value, ModuleType) and value.__name__.partition(".")[0] == "dpnp":
        twin = ModuleType(value.__name__)
        public = {name: member for name, member in vars(value).items() if name[0] != "_"}
        vars(twin).update({name: _for_numba(member) for name, member in public.items()})
        vars(twin).update(linalg=np.linalg, fft=np.fft, random=np.random)
        return twin
    return value


class _HostFunction:
    def __init__(self, function: FunctionType) -> None:
        functools.update_wrapper(self, function)
        self.py_func = function

    @functools.cached_property
    def compiled(self) -> Any:
        import numba

        function = self.py_func
        names: dict[str, Any] = {}
        cells = tuple(CellType() for _ in function.__closure__ or ())
        twin = FunctionType(function.__code__, names, None, function.__defaults__, cells)
        vars(self)["compiled"] = compiled = numba.njit(twin)  # A function may call itself.
        names.update({name: _for_numba(value) for name, value in function.__globals__.items()})
        for ours, theirs in zip(cells, function.__closure__ or (), strict=True):
            ours.cell_contents = _for_numba(theirs.cell_contents)
        return compiled

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        given = [each for each in (*args, *kwargs.values()) if isinstance(each, UsmArray)]
        queue = given[0].sycl_queue if given else queue_for()
        if any(each.sycl_queue is not queue for each in given):
            raise ExecutionPlacementError("the arrays of a dpjit function must share one queue")

        def inward(value: Any) -> Any:
            if type(value) is tuple:
                return tuple(map(inward, value))
            return value._host if isinstance(value, UsmArray) else value

        def outward(value: Any) -> Any:
            if type(value) is tuple:
                return tuple(map(outward, value))
            return arrays.ndarray.over(value, queue) if isinstance(value, np.ndarray) else value

        keywords = {name: inward(value) for name, value in kwargs.items()}
        return outward(self.compiled(*inward(args), **keywords))


def dpjit(function_or_signature: Any = None, **options: Any) -> Any:
    """Each call's own types are compiled, so a signature and the options change nothing."""
    is_function = isinstance(function_or_signature, FunctionType)
    return _HostFunction(function_or_signature) if is_function else _HostFunction
