"""Writes the samples of types and small objects that are missing. Old ones must stay.

Run it with the release that first wrote the format, as `write_samples.py` says.
"""

import enum
import pickle
import sys
from pathlib import Path
from typing import NamedTuple

import ml_dtypes
import numba
import numpy as np

import lanewise as lw
from lanewise import cuda, sycl
from lanewise.runtime import pickling

POINT = np.dtype([("x", "f4"), ("tags", "u1", 2), ("name", "S3")], align=True)
PAIR = cuda.float32x2


class Turn(enum.Enum):
    LEFT = "left"
    RIGHT = "right"


class Level(enum.IntEnum):
    LOW = 1
    HIGH = 7


class Span(NamedTuple):
    low: int
    high: int


def move(points, point, span):
    points[0].x += point.x + span.high - span.low
    points[0].tags[1] = len(point.name)


def steer(out, turn, level):
    out[0] = level if turn == Turn.RIGHT else -Level.HIGH


@cuda.jit(lw.float32(PAIR), device=True)
def area(sides):
    return sides.x * sides.y


def measure(out, half, brain, z, day, wait, text, nothing, kind):
    out[0] = area(PAIR(half, brain[0])) + z.imag + (day + wait > day) + len(text[0]) + kind(2.5)


def race(x):
    x[0] = cuda.threadIdx.x


def strided(x):
    x[cuda.grid(1) * 9] = 0


def caught(action):
    try:
        action()
    except Exception as error:
        return error
    raise AssertionError("it raised nothing")


points = np.zeros(1, POINT)
record = numba.from_dtype(POINT)
measured = (
    np.zeros(1), np.float16(3), np.ones(1, ml_dtypes.bfloat16), np.complex64(2j),
    np.datetime64("2000-01-01"), np.timedelta64(1, "h"), np.array(["abc"]), None, np.int16,
)  # fmt: skip
specialised = {
    "steer": cuda.jit(steer).specialize(np.zeros(1), Turn.LEFT, Level.LOW),
    "measure": cuda.jit(measure).specialize(*measured),
}
kernels = specialised | {
    "move": cuda.jit((record[::1], record, numba.typeof(Span(0, 0))))(move),
}
with lw.sanitize():
    report = caught(lambda: cuda.jit(race)[1, 2](np.zeros(1)))
things = {
    "types": [lw.boolean, lw.int8, lw.float16, lw.complex64, lw.none, lw.float32[:, ::1], PAIR],
    "signature": lw.void(lw.int32, lw.float64[:]),
    "overload": cuda.jit(race).compile("(float64[::1],)"),
    "explanation": cuda.jit(strided).explain(np.zeros(9)),
    "sycl": [
        sycl.Range(2, 3),
        sycl.NdRange((4, 6), (2, 3)),
        sycl.LocalAccessor(5, "f4"),
        sycl.ItemType(2),
        sycl.NdItemType(1),
        sycl.MemoryOrder.ACQ_REL,
        sycl.MemoryScope.DEVICE,
        sycl.AddressSpace.LOCAL,
    ],
    "hint": cuda.In(np.arange(2)),
    "device": lw.devices()[0],
    "memory": cuda.current_context().get_memory_info(),
    "compile error": caught(lambda: cuda.jit(lambda x: {})[1, 1](1)),
    "launch error": caught(lambda: cuda.jit(race)[1, 2000]),
    "report": report,
}
python = f"{sys.version_info.major}.{sys.version_info.minor}"
for path, sample in [
    (Path(f"objects-{pickling.FORMAT}.pickle"), things),
    (Path(f"signatures-{pickling.FORMAT}-python{python}.pickle"), kernels),
]:
    if not path.exists():
        path.write_bytes(pickle.dumps(sample))
