"""`cupy.fft`, and the plans that it shares with `cupyx.scipy.fft`."""

from __future__ import annotations

import math
import warnings
from types import SimpleNamespace
from typing import Any

import numpy as np

from lanewise.stand_ins.cupy.arrays.array import ndarray, wrap
from lanewise.stand_ins.cupy.arrays.crossing import Function, on_device, published, quiet
from lanewise.stand_ins.cupy.libraries import cufft
from lanewise.stand_ins.cupy.routines.creation import model_of

TRANSFORMS = """
    fft ifft fft2 ifft2 fftn ifftn rfft irfft rfft2 irfft2 rfftn irfftn hfft ihfft
""".split()
HELPERS = "fftfreq rfftfreq fftshift ifftshift".split()
_USUAL_OPTIONS = frozenset(("axis", "axes", "norm"))
_PLAN_TYPES = {codes: number for number, codes in cufft.DTYPES.items()}


def get_fft_plan(
    a: Any, shape: Any = None, axes: Any = None, value_type: str = "C2C"
) -> cufft.Plan:
    host = model_of(a)
    if not host.flags.forc:
        raise ValueError("Input array a must be contiguous")
    shape, axes = (None if x is None else np.atleast_1d(x).tolist() for x in (shape, axes))
    if axes is None:
        axes = range(host.ndim - len(shape or host.shape), host.ndim)
    axes = np.lib.array_utils.normalize_axis_tuple(axes, host.ndim)
    if shape is not None and len(shape) != len(axes):
        raise ValueError("Shape and axes have different lengths.")
    if len(axes) > 3:
        raise ValueError("Only up to three axes is supported")
    lengths = shape or [host.shape[axis] for axis in axes]
    if value_type == "C2R" and shape is None:
        lengths[-1] = 2 * (lengths[-1] - 1)
    real = "f" if host.dtype.char in "efF" else "d"
    codes = "".join(real if side == "R" else real.upper() for side in value_type[::2])
    batch = math.prod(extent for axis, extent in enumerate(host.shape) if axis not in axes)
    if len(axes) == 1:
        return cufft.Plan1d(lengths[0], _PLAN_TYPES[codes], batch)
    return _plan_of_several(host, axes, lengths, codes, batch)


def _plan_of_several(
    host: Any, axes: tuple[int, ...], lengths: list[int], codes: str, batch: int
) -> cufft.Plan:
    first, last = min(axes), max(axes)
    if last - first + 1 != len(axes) or (first > 0 and last < host.ndim - 1):
        raise ValueError("The axes must be next to each other, and include the first or the last")
    order = "C" if host.flags.c_contiguous else "F"
    shape = [length for _, length in sorted(zip(axes, lengths, strict=True), reverse=order == "F")]
    if codes[0] != codes[1] and axes[-1] != (last if order == "C" else first):
        raise ValueError("A real transform's last axis must be its innermost")
    is_batch_outside = last == host.ndim - 1 if order == "C" else first == 0
    layouts: list[Any] = []
    for code in codes:
        is_half = code.isupper() and codes[0] != codes[1]
        embedding = [*shape[:-1], shape[-1] // 2 + 1] if is_half else shape
        layouts += [embedding, *((1, math.prod(embedding)) if is_batch_outside else (batch, 1))]
    details: list[Any] = [_PLAN_TYPES[codes], batch, order, axes[-1], lengths[-1]]
    return cufft.PlanNd(shape, *layouts, *details)


def planned(transform: Function, takes_a_plan: bool) -> Function:
    """A plan changes no result, but it must be one for the array."""
    name = transform.__name__
    of_device = on_device(transform, 1, True, {"out": None, "workers": None})

    def call(*args: Any, **options: Any) -> Any:
        current = cufft.get_current_plan()
        is_usual = len(args) == 1 and type(args[0]) is ndarray and options.keys() <= _USUAL_OPTIONS
        if is_usual and current is None:
            host = quiet().run(transform, args[0]._host, **options)
            return args[0] if host is args[0]._host else wrap(host)
        given = options.pop("plan", None) if takes_a_plan else None
        if given is not None and current is not None:
            raise RuntimeError("Use the cuFFT plan either as a context manager or as an argument")
        if given is not None and "hfft" in name:
            raise NotImplementedError(f"a plan for {name} is not yet supported by CuPy")
        result = of_device(*args, **options)
        if (plan := given or current) is not None:
            _check_plan(plan, result._host)
        return result

    call.__name__, call.__doc__ = name, transform.__doc__
    return call


def _check_plan(plan: Any, result: Any) -> None:
    if not isinstance(plan, cufft.Plan):
        raise ValueError(f"expected a cuFFT plan, not {type(plan)}")
    if (result.dtype.char in "dD") != (cufft.DTYPES[plan.fft_type][1] in "dD"):
        raise ValueError("cuFFT plan dtype mismatch.")
    is_packed = result.dtype.kind == "f" and cufft.DTYPES[plan.fft_type][0].islower()  # By fftpack.
    shape = plan.shape if is_packed else plan._shape_of(1)
    if result.size != plan.batch * math.prod(shape):
        if isinstance(plan, cufft.PlanNd):
            raise ValueError("The cuFFT plan and a.shape do not match")
        raise ValueError("Target array size does not match the plan.")


class PlanCache:
    """It stays empty, since a transform here makes no plan."""

    def __init__(self, size: int = 16, memsize: int = -1, dev: int = -1) -> None:
        self._limits = {"size": size, "memsize": memsize}

    def get_size(self) -> int:
        return self._limits["size"]

    def set_size(self, size: int) -> None:
        self._limits["size"] = size

    def get_memsize(self) -> int:
        return self._limits["memsize"]

    def set_memsize(self, memsize: int) -> None:
        self._limits["memsize"] = memsize

    def get_curr_size(self) -> int:
        return 0

    get_curr_memsize = get_curr_size

    def clear(self) -> None:
        """There is nothing in it."""

    def show_info(self) -> None:
        print("The cuFFT plan cache is empty: lanewise makes no plans.")


def _config_members() -> dict[str, Any]:
    plans = PlanCache()
    return {
        "use_multi_gpus": False,
        "get_plan_cache": lambda: plans,
        "clear_plan_cache": plans.clear,
        "show_plan_cache_info": plans.show_info,
        "get_plan_cache_size": plans.get_size,
        "set_plan_cache_size": plans.set_size,
        "get_plan_cache_max_memsize": plans.get_memsize,
        "set_plan_cache_max_memsize": plans.set_memsize,
    }


class Config(SimpleNamespace):
    _plans_nd = True

    @property
    def enable_nd_planning(self) -> bool:
        warnings.warn("enable_nd_planning is deprecated", DeprecationWarning, 2)
        return self._plans_nd

    @enable_nd_planning.setter
    def enable_nd_planning(self, value: bool) -> None:
        warnings.warn("enable_nd_planning is deprecated", DeprecationWarning, 2)
        self._plans_nd = value


def members() -> dict[str, Any]:
    found = {name: planned(getattr(np.fft, name), takes_a_plan=False) for name in TRANSFORMS}
    found |= {name: on_device(getattr(np.fft, name), 0) for name in HELPERS}
    return published("cupy.fft", found) | {"config": Config(**_config_members())}
