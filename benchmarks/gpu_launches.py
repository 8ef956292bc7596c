"""The host's time for a launch on `cuda:0`, with our own arrays and with another library's.

Under `tools/without_gpu` the driver's own part of it is not a real driver's.
"""

import time

import numpy as np

import lanewise as lw
from lanewise import cuda

BATCH, NON_BLOCKING = 200, 1


@cuda.jit
def axpy(a, x, y):
    i = cuda.grid(1)
    if i < y.size:
        y[i] += a * x[i]


class Foreign:
    def __init__(self, stream):
        self._array = lw.zeros(4, "f4")
        self._interface = self._array.__cuda_array_interface__ | {"stream": stream}

    @property
    def __cuda_array_interface__(self):
        return dict(self._interface)


def microseconds(*arrays):
    times, a = [], np.float32(1)
    for _ in range(20):
        cuda.synchronize()
        start = time.perf_counter()
        for _ in range(BATCH):
            axpy[1, 4](a, *arrays)
        times.append(time.perf_counter() - start)
    return min(times) / BATCH * 1e6


def main():
    with lw.use_device("cuda:0") as gpu:
        stream = int(gpu._context.call("cuStreamCreate", NON_BLOCKING))
        cases = {
            "our own arrays": (lw.zeros(4, "f4"), lw.zeros(4, "f4")),
            "foreign, with no stream": (Foreign(None), Foreign(None)),
            "foreign, on their stream": (Foreign(stream), Foreign(stream)),
            "one of each": (lw.zeros(4, "f4"), Foreign(stream)),
        }
        times = {name: microseconds(*arrays) for name, arrays in cases.items()}
        print(f"on {gpu.name}")
    ours = times["our own arrays"]
    for name, each in times.items():
        print(f"{name:26}{each:6.1f} us{each / ours:6.2f}x")


if __name__ == "__main__":
    main()
