"""`cupy.cuda.cufft`. A plan only remembers its layout. As in cuFFT, nothing is normalised."""

from __future__ import annotations

import math
import threading
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from lanewise.stand_ins.cupy.arrays.array import ndarray, wrap
from lanewise.stand_ins.cupy.arrays.crossing import operand, quiet

CUFFT_C2C, CUFFT_R2C, CUFFT_C2R = 0x29, 0x2A, 0x2C
CUFFT_Z2Z, CUFFT_D2Z, CUFFT_Z2D = 0x69, 0x6A, 0x6C
CUFFT_FORWARD, CUFFT_INVERSE = -1, 1
# The dtypes of the input and the output.
DTYPES = {
    CUFFT_C2C: "FF",
    CUFFT_R2C: "fF",
    CUFFT_C2R: "Ff",
    CUFFT_Z2Z: "DD",
    CUFFT_D2Z: "dD",
    CUFFT_Z2D: "Dd",
}
_INVALID_VALUE, _INVALID_SIZE = 4, 8

__all__ = [
    *(name for name in list(globals()) if name.startswith("CUFFT_")),
    *"CuFFTError Plan1d PlanNd get_current_plan getVersion".split(),
]


class CuFFTError(RuntimeError):
    def __init__(self, result: int) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        names = {_INVALID_VALUE: "CUFFT_INVALID_VALUE", _INVALID_SIZE: "CUFFT_INVALID_SIZE"}
        return names.get(self.result, f"cuFFT error {self.result}")


def getVersion() -> int:
    return 11400


class _OfThread(threading.local):
    plan: Plan | None = None


_of_thread = _OfThread()


def get_current_plan() -> Plan | None:
    return _of_thread.plan


Layout = tuple[Sequence[int] | None, int, int]  # cuFFT's embedding, stride and distance.
_COMPACT: Layout = (None, 1, 0)


class Plan:
    gpus = work_area = None

    def __init__(
        self, shape: Sequence[int], fft_type: int, batch: int, source: Layout, target: Layout
    ) -> None:
        if fft_type not in DTYPES:
            raise CuFFTError(_INVALID_VALUE)
        if min(shape) < 1 or batch < 0:
            raise CuFFTError(_INVALID_SIZE)
        self.shape, self.fft_type, self.batch = tuple(shape), fft_type, batch
        self._layouts = source, target

    def __enter__(self) -> Self:
        _of_thread.plan = self
        return self

    def __exit__(self, *error: object) -> None:
        _of_thread.plan = None

    def _shape_of(self, side: int) -> tuple[int, ...]:
        """The complex side of a real transform has only half of the last axis."""
        codes = DTYPES[self.fft_type]
        is_half = codes[side].isupper() and codes[1 - side].islower()
        return (*self.shape[:-1], self.shape[-1] // 2 + 1) if is_half else self.shape

    def _signals(self, array: Any, side: int) -> Any:
        """The array's memory as cuFFT would see it: a batch of signals."""
        shape, dtype = self._shape_of(side), np.dtype(DTYPES[self.fft_type][side])
        embedding, stride, distance = self._layouts[side]
        if embedding is None:
            embedding, stride, distance = shape, 1, math.prod(shape)
        steps = [distance, *(stride * math.prod(embedding[n + 1 :]) for n in range(len(shape)))]
        host = operand(array)
        if not host.flags.forc:
            raise ValueError("cuFFT would read this array as if it were contiguous")
        strides = [step * dtype.itemsize for step in steps]
        return np.ndarray((self.batch, *shape), dtype, host.ravel("K"), 0, strides)

    def fft(self, a: Any, out: Any, direction: int) -> None:
        source, target = self._signals(a, 0), self._signals(out, 1)
        options: Any = {"s": self.shape, "axes": range(1, source.ndim)}
        transform: Any
        if source.dtype.kind == "f":
            transform = np.fft.rfftn
        elif target.dtype.kind == "f":
            transform, options["norm"] = np.fft.irfftn, "forward"
        elif direction == CUFFT_FORWARD:
            transform = np.fft.fftn
        else:
            transform, options["norm"] = np.fft.ifftn, "forward"
        target[...] = quiet().run(transform, source, **options)

    def _output_shape(self, a: ndarray, axis: int) -> tuple[int, ...]:
        shape = list(a.shape)
        if len(set(DTYPES[self.fft_type])) > 1:
            shape[axis] = self._shape_of(1)[-1]
        return tuple(shape)

    last_axis = -1

    def get_output_array(self, a: ndarray, order: Any = "C") -> ndarray:
        shape = self._output_shape(a, self.last_axis)
        return wrap(np.empty(shape, DTYPES[self.fft_type][1], order))

    def check_output_array(self, a: ndarray, out: ndarray) -> None:
        if out.shape != self._output_shape(a, self.last_axis):
            raise ValueError(f"out must have shape {self._output_shape(a, self.last_axis)}")
        if out._host.dtype != DTYPES[self.fft_type][1]:
            raise ValueError(f"out must have dtype {np.dtype(DTYPES[self.fft_type][1])}")


class Plan1d(Plan):
    def __init__(
        self, nx: int, fft_type: int, batch: int, *, devices: None = None, out: object = None
    ) -> None:
        super().__init__((nx,), fft_type, batch, _COMPACT, _COMPACT)
        self.nx = nx


class PlanNd(Plan):
    def __init__(
        self,
        shape: Sequence[int],
        inembed: Sequence[int] | None,
        istride: int,
        idist: int,
        onembed: Sequence[int] | None,
        ostride: int,
        odist: int,
        fft_type: int,
        batch: int,
        order: str,
        last_axis: int,
        last_size: int | None,
    ) -> None:
        layouts = (inembed, istride, idist), (onembed, ostride, odist)
        super().__init__(shape, fft_type, batch, *layouts)
        self.order, self.last_axis, self.last_size = order, last_axis, last_size
