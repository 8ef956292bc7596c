"""Times `lw.algorithms` against NumPy, with results checked and their allocation included."""

import argparse
import time

import numpy as np

import lanewise as lw
from lanewise import algorithms as la


def cases(size):
    """Each case's name, its target, our call and NumPy's."""
    rng = np.random.default_rng(0)
    x = rng.random(size, np.float32)
    keys = rng.integers(-(2**31), 2**31, size, np.int32)
    few = np.sort(x[:4096])
    table = x[: size // 4096 * 4096].reshape(-1, 4096)
    points = x[: size // 3 * 3].reshape(-1, 3)
    ours, our_keys, our_few, our_table, our_points = map(lw.asarray, (x, keys, few, table, points))

    def sort_by_key():
        order = np.argsort(keys, kind="stable")
        return keys[order], x[order]

    def along(ours, numpy, our_array, array, axis):
        return 1, lambda: ours(our_array, axis=axis), lambda: numpy(array, axis=axis)

    def least_and_greatest():
        return la.transform_reduce(
            ours, lambda v: (v, v), op=lambda a, b: (min(a[0], b[0]), max(a[1], b[1]))
        )

    return {
        "sum": (1.5, lambda: la.reduce(ours), x.sum),
        "scan": (2, lambda: la.inclusive_scan(ours), x.cumsum),
        "copy_if": (4, lambda: la.copy_if(ours, lambda v: v > 0.5), lambda: x[x > 0.5]),
        "sort_by_key": (5, lambda: la.sort_by_key(our_keys, ours), sort_by_key),
        "sort": (1, lambda: la.sort(our_keys), lambda: np.sort(keys)),
        "sort_floats": (1, lambda: la.sort(ours), lambda: np.sort(x)),
        "argmax": (1, lambda: la.argmax(ours), x.argmax),
        "histogram": (None, lambda: la.histogram(ours, 256), lambda: np.histogram(x, 256)),
        "lower_bound": (None, lambda: la.lower_bound(our_few, ours), lambda: few.searchsorted(x)),
        "sum_rows": along(la.reduce, np.sum, our_table, table, 1),
        "sum_columns": along(la.reduce, np.sum, our_table, table, 0),
        "sum_rows_of_3": along(la.reduce, np.sum, our_points, points, 1),
        "sum_3_columns": along(la.reduce, np.sum, our_points, points, 0),
        "sum_transposed": along(la.reduce, np.sum, our_table.T, table.T, 0),
        "scan_rows": along(la.inclusive_scan, np.cumsum, our_table, table, 1),
        "scan_columns": along(la.inclusive_scan, np.cumsum, our_table, table, 0),
        "argmax_rows": along(la.argmax, np.argmax, our_table, table, 1),
        "argmax_columns": along(la.argmax, np.argmax, our_table, table, 0),
        "min_and_max": (None, least_and_greatest, lambda: (x.min(), x.max())),
    }


def best_time(call, budget=0.7):
    times = []
    while sum(times) < budget and len(times) < 20:
        start = time.perf_counter()
        result = call()
        lw.current_device().synchronize()
        times.append(time.perf_counter() - start)
    return min(times), result if isinstance(result, tuple) else (result,)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="the cases to run; all by default")
    parser.add_argument("--size", type=int, default=2**24)
    options = parser.parse_args()
    known = cases(options.size)
    if unknown := set(options.names) - known.keys():
        parser.error(f"no case {', '.join(unknown)}; there are {', '.join(known)}")
    print(f"{options.size} items on {lw.current_device().name}")
    print(f"{'ms':16}{'lanewise':>10}{'NumPy':>10}{'ratio':>8}{'target':>8}")
    for name in options.names or known:
        target, ours, numpy = known[name]
        ours()  # Compiles.
        (our_time, got), (numpy_time, wanted) = best_time(ours), best_time(numpy)
        # NumPy's own float32 running sums drift.
        tolerance = 1e-6 if name == "sum" else 1e-2 if name.startswith(("sum", "scan")) else 0
        for actual, expected in zip(got, wanted, strict=True):
            np.testing.assert_allclose(np.asarray(actual), expected, rtol=tolerance)
        row = (
            f"{name:16}{our_time * 1e3:10.1f}{numpy_time * 1e3:10.1f}{numpy_time / our_time:7.2f}x"
        )
        print(row + (f"{target:7}x" if target else ""), flush=True)


if __name__ == "__main__":
    main()
