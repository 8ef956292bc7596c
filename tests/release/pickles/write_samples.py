"""Writes the samples that are missing, for a new format or a new Python. Old ones must stay.

Run it in this folder as `python - < write_samples.py`, which keeps paths out of the samples.
"""

import math
import pickle
import sys
from pathlib import Path

import numpy as np

import lanewise as lw
from lanewise import cuda, float32, sycl
from lanewise.cuda import atomic, float32x2, grid, shared
from lanewise.cuda.libdevice import fabsf
from lanewise.cuda.random import xoroshiro128p_next
from lanewise.runtime import array, pickling

TABLE = np.arange(4, dtype="f4") * -10
POINT = np.dtype([("x", "f4"), ("tag", "u1")])


@cuda.jit("int64(int64)", device=True)
def triangle(n):
    return 0 if n == 0 else n + triangle(n - 1)


@cuda.jit("void(float32[::1], UniTuple(int32, 2), complex64)", bounds="skip", fma=False)
def reverse(x, pair, z):
    tile, t = shared.array(4, float32), cuda.threadIdx.x
    tile[t] = fabsf(TABLE[grid(1)]) + triangle(t) + float32x2(pair[1], z.imag).x
    cuda.syncthreads()
    atomic.add(x, t, tile[3 - t] + math.floor(z.imag))


@cuda.jit
def draw(states, out):
    out[0] = xoroshiro128p_next(states, 0)


@sycl.kernel(lw.void(sycl.ItemType(1), lw.int64[:]))
def square(item, x):
    i = item.get_id(0)
    sycl.AtomicRef(x, i, sycl.MemoryOrder.RELAXED).fetch_add(i * i)


@cuda.guvectorize(["void(float64[:], float64[:])"], "(n)->()")
def last(row, out):
    out[0] = row[-1]


kernels = {
    "launch": reverse[1, 4],
    "draw": draw,
    "square": square,
    "double": cuda.vectorize(["float32(float32)"], fastmath=True)(lambda x: 2 * x),
    "last": last,
    "total": cuda.reduce(lambda a, b: a + b),
}
points = lw.asarray(np.array([(1.5, 7), (2.5, 8)], POINT), device="cpu")
arrays = {
    "matrix": lw.asarray(np.arange(6, dtype="i2").reshape(2, 3), device="cpu").T,
    "scalar": lw.asarray(2.5, device="cpu"),
    "points": points,
    "point": points[1],
}
python = f"{sys.version_info.major}.{sys.version_info.minor}"
for path, things in [
    (Path(f"arrays-{array._PICKLE_FORMAT}.pickle"), arrays),
    (Path(f"kernels-{pickling.FORMAT}-python{python}.pickle"), kernels),
]:
    if not path.exists():
        path.write_bytes(pickle.dumps(things))
