"""Fits the polynomials of the CPU's vector maths, and prints `maths/coefficients.py`.

python tools/fit_maths.py > src/lanewise/backends/cpu/maths/coefficients.py
"""

import textwrap
from collections.abc import Callable
from typing import NamedTuple

import mpmath as mp
import numpy as np

mp.mp.dps = 70
NODES = 120
REWEIGHTINGS = 6


class Problem(NamedTuple):
    """Find the shortest P for which `weight * (P - target)` is within `tolerance` on `interval`.

    The weight turns an error in P into a relative error in the function's result, and the
    tolerance counts half ULPs of 1.
    """

    target: Callable
    weight: Callable
    interval: tuple
    tolerance: float = 0.2
    in_float64: bool = False


def of_root(function):
    return lambda z: function(mp.sqrt(z))


def problems(bits):
    half_ln2, quarter_pi = mp.ln2 / 2 * 1.001, mp.pi / 4 * 1.01
    log_ratio = (0, (3 - mp.sqrt(8)) ** 2)  # The square of (m - 1) / (m + 1).
    erf_end, erfc_end = (4, 10.1) if bits == 32 else (6, 27.3)

    def scaled_erfc(t):
        x = 2 * t / (1 - t)
        return mp.erfc(x) * mp.exp(x * x) * (1 + 2 * x)

    def stirling_tail(inverse):
        x = 1 / inverse
        return (mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2) * x

    found = {
        "exp": Problem(
            lambda r: (mp.expm1(r) - r) / r**2, lambda r: r**2 / mp.exp(r), (-half_ln2, half_ln2)
        ),
        "expm1": Problem(
            lambda r: (mp.expm1(r) - r) / r**2,
            lambda r: r**2 / mp.expm1(r),
            (-half_ln2, half_ln2),
            0.3,
        ),
        "exp2": Problem(lambda r: (2**r - 1) / r, lambda r: r / 2**r, (-0.5, 0.5), 0.3),
        "sin": Problem(
            of_root(lambda r: (mp.sin(r) - r) / r**3),
            of_root(lambda r: r**3 / mp.sin(r)),
            (0, quarter_pi**2),
        ),
        "cos": Problem(
            of_root(lambda r: (mp.cos(r) - 1) / r**2),
            of_root(lambda r: r**2 / mp.cos(r)),
            (0, quarter_pi**2),
        ),
        "atan": Problem(
            of_root(lambda t: (mp.atan(t) - t) / t**3),
            of_root(lambda t: t**3 / mp.atan(t)),
            (0, 0.25),
            0.3,
        ),
        "erf_near": Problem(
            of_root(lambda x: mp.erf(x) / x - 1), of_root(lambda x: x / mp.erf(x)), (0, 1), 0.4
        ),
        "erf_far": Problem(
            lambda t: mp.log(mp.erfc(t + 1), 2),
            lambda t: mp.erfc(t + 1) + 4 * mp.erfc(erf_end),
            (0, erf_end - 1),
            0.3,
        ),
        "erfc": Problem(
            lambda u: (scaled_erfc(u + 0.5) - 1) / (u + 0.5),
            lambda u: (u + 0.5) / scaled_erfc(u + 0.5),
            (-0.5, erfc_end / (erfc_end + 2) - 0.5),
            0.5,
        ),
        "lgamma": Problem(
            lambda t: mp.loggamma(2 + t) / t, lambda t: t / mp.loggamma(2 + t), (-0.76, 0.26), 0.7
        ),
        "stirling": Problem(of_root(stirling_tail), of_root(lambda r: r / 8), (0, 1 / 64)),
    }
    if bits == 32:
        return found | {
            "log": Problem(
                lambda f: (mp.log1p(f) - f) / f**2,
                lambda f: f**2 / mp.log1p(f),
                (mp.sqrt(0.5) - 1, mp.sqrt(2) - 1),
                0.3,
            ),
            "pow_log2": Problem(
                of_root(lambda s: 2 * mp.atanh(s) / s / mp.ln2), lambda z: 32, log_ratio, 0.05, True
            ),
            "pow_exp2": found["exp2"]._replace(tolerance=0.05, in_float64=True),
        }
    return found | {
        "log": Problem(
            of_root(lambda s: (2 * mp.atanh(s) - 2 * s) / s**3), lambda z: z / 2, log_ratio
        ),
        "pow_log": Problem(
            of_root(lambda s: (2 * mp.atanh(s) - 2 * s - 2 * s**3 / 3) / s**5),
            lambda z: 745 * z**2 / 2,
            log_ratio,
        ),
    }


def fit(points, targets, weights, terms, rounded):
    """Lawson's reweighted least squares, which tends to the least greatest error."""

    def solve(emphasis, fixed):
        shares = [e * w * w for e, w in zip(emphasis, weights, strict=True)]
        rests = [y - mp.polyval(fixed[::-1], x) for x, y in zip(points, targets, strict=True)]
        moments, right = [], []
        for _ in range(2 * terms):
            moments.append(mp.fsum(shares))
            right.append(mp.fdot(shares, rests))
            shares = [share * x for share, x in zip(shares, points, strict=True)]
        free = range(len(fixed), terms)
        gram = [[moments[i + j] for j in free] for i in free]
        return [*fixed, *mp.lu_solve(gram, [right[i] for i in free])]

    def errors(coefficients):
        rows = zip(points, targets, weights, strict=True)
        return [abs(w * (mp.polyval(coefficients[::-1], x) - y)) for x, y, w in rows]

    emphasis = [1] * len(points)
    if rounded is None:
        return None, max(errors(solve(emphasis, [])))
    for _ in range(REWEIGHTINGS):
        missed = errors(solve(emphasis, []))
        worst = max(missed)
        emphasis = [e * (m / worst + 0.1) for e, m in zip(emphasis, missed, strict=True)]
    # Round one coefficient at a time, and let the later ones make up for it.
    fixed = []
    while len(fixed) < terms:
        fixed.append(mp.mpf(rounded(solve(emphasis, fixed)[len(fixed)])))
    return fixed, max(errors(fixed))


def shortest(problem, dtype, slack):
    low, high = map(mp.mpf, problem.interval)
    angles = (mp.pi * (n + 0.5) / NODES for n in range(NODES))
    points = [(low + high + (high - low) * mp.cos(angle)) / 2 for angle in angles]
    data = points, [problem.target(x) for x in points], [problem.weight(x) for x in points]
    allowed = problem.tolerance * slack * float(np.finfo(dtype).epsneg)
    stored = np.float64 if problem.in_float64 else dtype
    for terms in range(2, 32):
        if fit(*data, terms, None)[1] < 4 * allowed:
            coefficients, error = fit(*data, terms, lambda c: float(stored(float(c))))
            if error <= allowed:
                return [stored(float(c)) for c in coefficients]
    raise ArithmeticError("no polynomial is close enough")


def parts(number, count, dtype):
    """Floats whose sum is ever closer to `number`."""
    found = []
    for _ in range(count):
        found.append(dtype(float(number)))
        number -= float(found[-1])
    return found


def table(dtype, slack=1):
    constants = {
        "ln2": (+mp.ln2, 2),
        "log2_e": (1 / mp.ln2, 2),
        "log10_2": (mp.log10(2), 2),
        "log10_e": (1 / mp.ln10, 2),
        "half_pi": (mp.pi / 2, 3),
        "two_thirds": (mp.mpf(2) / 3, 2),
    }
    rows = {name: parts(*given, dtype) for name, given in constants.items()} if slack == 1 else {}
    for name, problem in problems(np.finfo(dtype).bits).items():
        if slack == 1 or not problem.in_float64:
            rows[name] = shortest(problem, dtype, slack)
    return rows


def main():
    print('"""Written by tools/fit_maths.py: constants in parts, and polynomials from x**0 up."""')
    print("\n# fmt: off")
    for name, start, rows in (
        ("FLOAT32", "", table(np.float32)),
        ("FAST_FLOAT32", "FLOAT32 | ", table(np.float32, slack=100)),
        ("FLOAT64", "", table(np.float64)),
    ):
        print(f"{name}: dict[str, tuple[float, ...]] = {start}{{")
        for key, numbers in rows.items():
            text = f'"{key}": ({", ".join(map(str, numbers))}),'
            print(textwrap.fill(text, 100, initial_indent=" " * 4, subsequent_indent=" " * 8))
        print("}")


if __name__ == "__main__":
    main()
