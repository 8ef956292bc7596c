"""What the stand-in for CuPy costs over NumPy, and what an ElementwiseKernel gains on it.

    lanewise run benchmarks/cupy_stand_in.py

Each time is the least of several, taken in turns.
"""

import timeit

import cupy
import numpy

OPERATIONS = [
    "a + b",
    "a * 2.0",
    "a.__iadd__(zero)",
    "xp.exp(a)",
    "xp.multiply(a, b, out=c)",
    "a.sum()",
    "xp.sum(a, axis=0)",
    "a.max(axis=1)",
    "a.mean()",
    "xp.argmax(a)",
    "xp.where(mask, a, b)",
    "a[mask]",
    "a[rows]",
    "a[1:, ::2]",
    "c.__setitem__(slice(None), a)",
    "a.reshape(-1)",
    "a.astype(xp.float64)",
    "a.copy()",
    "xp.zeros(a.shape)",
    "xp.ones_like(a)",
    "xp.arange(a.size)",
    "xp.concatenate([a, b])",
    "xp.clip(a, 0.2, 0.8)",
    "xp.cumsum(a, axis=1)",
    "xp.sort(a)",
    "a @ b",
    "xp.dot(a, b)",
    "xp.linalg.norm(a)",
    "xp.fft.fft(a)",
    "xp.random.normal(size=a.shape)",
]
VIEWS = ("a[1:, ::2]", "a.reshape(-1)", "xp.zeros(a.shape)")  # Their cost does not grow.
KERNELS = {
    "(a - b) * (a - b)": ("T a, T b", "c = (a - b) * (a - b)"),
    "2 * a + b[0]": ("T a, T row", "c = 2 * a + row"),
    "xp.where(a > b, a, 0.1 * b)": ("T a, T b", "c = a > b ? a : T(0.1) * b"),
    "xp.exp(-a * a) * xp.sin(b)": ("T a, T b", "c = exp(-a * a) * sin(b)"),
}


def names(xp, side):
    a, b = numpy.random.default_rng(0).random((2, side, side), numpy.float32)
    arrays = {"a": a, "b": b, "c": a, "zero": 0 * a, "mask": a > b, "rows": numpy.arange(side)}
    return {name: xp.array(array) for name, array in arrays.items()} | {"xp": xp}


def microseconds(timers, calls):
    rounds = [[timer.timeit(calls) for timer in timers] for _ in range(9)]
    return 1e6 * numpy.min(rounds, axis=0) / calls


def compare(operation, side, calls):
    timers = [timeit.Timer(operation, globals=names(xp, side)) for xp in (numpy, cupy)]
    return microseconds(timers, calls)


def main():
    print(f"{'':34} {'4 x 4: NumPy, µs':>18} {'more, µs':>9} {'1024 x 1024: NumPy, µs':>24} ratio")
    for operation in OPERATIONS:
        theirs, ours = compare(operation, 4, 300)
        line = f"{operation:34} {theirs:18.2f} {ours - theirs:9.2f}"
        if operation not in VIEWS:
            theirs, ours = compare(operation, 1024, 2)
            line += f" {theirs:24.0f} {ours / theirs:5.2f}"
        print(line)
    sides = (128, 1024)
    print(f"\n{'ElementwiseKernel, times as fast':34}", *(f"{f'{n} x {n}':>12}" for n in sides))
    for expression, (parameters, code) in KERNELS.items():
        kernel, gains = cupy.ElementwiseKernel(parameters, "T c", code), []
        for side in sides:
            on_host, on_device = names(numpy, side), names(cupy, side) | {"kernel": kernel}
            call = "kernel(a, b[0])" if "row" in parameters else "kernel(a, b)"
            expected = eval(expression, on_host)
            numpy.testing.assert_allclose(eval(call, on_device).get(), expected, 1e-5, 1e-6)
            timers = (
                timeit.Timer(expression, globals=on_host),
                timeit.Timer(call, globals=on_device),
            )
            theirs, ours = microseconds(timers, 10)
            gains.append(theirs / ours)
        print(f"{expression:34}", *(f"{gain:12.1f}" for gain in gains))


if __name__ == "__main__":
    main()
