"""The members of `cupyx` and of `cupyx.profiler`."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from lanewise.stand_ins.cupy.arrays.crossing import Function, on_device, published
from lanewise.stand_ins.cupy.arrays.ufuncs import ufunc_for
from lanewise.stand_ins.cupy.cuda import pools, streams
from lanewise.stand_ins.cupy.routines import creation, small_modules, table

_PINNED = "empty zeros empty_like zeros_like".split()


def seterr(*, linalg: str | None = None, **others: str | None) -> dict[str, Any]:
    if linalg not in (None, "ignore", "raise") or any(others.values()):
        raise NotImplementedError("CuPy can only ignore or raise the errors of `linalg`")
    before = geterr()
    small_modules.errors["linalg"] = linalg or before["linalg"]
    return before


def geterr() -> dict[str, Any]:
    return dict.fromkeys(("divide", "over", "under", "invalid")) | small_modules.errors


@contextlib.contextmanager
def errstate(**settings: str | None) -> Iterator[None]:
    before = seterr(**settings)
    try:
        yield
    finally:
        seterr(**before)


def _pinned(make: Function) -> Function:
    """The same array as `make` would give, on the host and in pinned memory."""

    def pinned(*args: Any, **options: Any) -> Any:
        model = make(*args, **options)._host
        block = pools.alloc_pinned_memory(model.nbytes)
        array = np.ndarray(model.shape, model.dtype, block, 0, model.strides)
        if make in (creation.zeros, creation.zeros_like):
            array[...] = model
        return array

    return pinned


def members() -> dict[str, Any]:
    scatters = {"add": np.add, "max": np.maximum, "min": np.minimum}
    found = {
        **{f"scatter_{name}": _scatter(host) for name, host in scatters.items()},
        **{each.__name__: each for each in (seterr, geterr, errstate)},
        "rsqrt": on_device(lambda x, out=None: np.divide(1, np.sqrt(x), out=out)),
        **{f"{name}_pinned": _pinned(getattr(creation, name)) for name in _PINNED},
        "allow_synchronize": streams.allow_synchronize,
        "DeviceSynchronized": streams.DeviceSynchronized,
        "get_runtime_info": lambda full=False: table.description(),
    }
    return published("cupyx", found)


def _scatter(host: Any) -> Function:
    return lambda a, slices, value: ufunc_for(host).at(a, slices, value)


def _inverse_of_hermitian(a: Any) -> Any:
    inverse_factor = np.linalg.inv(np.linalg.cholesky(a))
    return inverse_factor.mT.conj() @ inverse_factor


def _cho_solve(
    c_and_lower: Any, b: Any, overwrite_b: bool = False, check_finite: bool = True
) -> Any:
    factor, is_lower = c_and_lower
    lower = np.tril(factor if is_lower else factor.mT.conj())
    is_vectors = b.ndim == lower.ndim - 1
    halfway = np.linalg.solve(lower, b[..., None] if is_vectors else b)
    solution = np.linalg.solve(lower.mT.conj(), halfway)
    return solution[..., 0] if is_vectors else solution


def linalg_members() -> dict[str, Any]:
    found = {"invh": on_device(_inverse_of_hermitian), "cho_solve": on_device(_cho_solve, 2)}
    return published("cupyx.linalg", found)


@dataclass
class Timings:
    """In seconds. The device's work is the CPU's, so both rows hold the same times."""

    name: str
    cpu_times: Any

    @property
    def gpu_times(self) -> Any:
        return self.cpu_times[None]

    def to_str(self, show_gpu: bool = False) -> str:
        times = 1e6 * self.cpu_times
        figures = f"{times.mean():9.03f} us   +/- {times.std():6.03f}"
        return f"{self.name:<20}:    CPU: {figures}" + show_gpu * f"     GPU-0: {figures}"

    def __str__(self) -> str:
        return self.to_str(show_gpu=True)


def benchmark(
    func: Function,
    args: tuple[Any, ...] = (),
    kwargs: dict[str, Any] | None = None,
    n_repeat: int = 10_000,
    *,
    name: str | None = None,
    n_warmup: int = 10,
    max_duration: float = float("inf"),
    devices: object = None,
) -> Timings:
    for _ in range(n_warmup):
        func(*args, **(kwargs or {}))
    times: list[float] = []
    total = 0.0
    while len(times) < n_repeat and total <= max_duration:
        start = time.perf_counter()
        func(*args, **(kwargs or {}))
        times.append(time.perf_counter() - start)
        total += times[-1]
    return Timings(name or func.__name__, np.array(times))


@contextlib.contextmanager
def _unobserved(*args: object, **options: object) -> Iterator[None]:
    """There is no profiler to tell."""
    yield


def profiler_members() -> dict[str, Any]:
    return {"benchmark": benchmark, "profile": _unobserved, "time_range": _unobserved}
