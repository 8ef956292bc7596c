"""The arguments on which the vector maths is measured, and its error on them."""

import math
from functools import cache

import mpmath
import numpy as np

from lanewise import cuda

BINARY = ("pow", "atan2", "hypot", "fmod")
REFERENCES = {
    "exp2": lambda x: mpmath.power(2, x),
    "log2": lambda x: mpmath.log(x, 2),
    "pow": mpmath.power,
    "cbrt": lambda x: mpmath.sign(x) * mpmath.cbrt(abs(x)),
    "lgamma": lambda x: mpmath.inf if x < 0 and x == int(x) else mpmath.loggamma(x).real,
    "fmod": lambda x, y: mpmath.sign(x) * mpmath.fmod(abs(x), abs(y)),
}


def run(name, *args, fastmath=False):
    out = np.empty_like(args[0])
    kernel_for(name, fastmath)[-(-out.size // 128), 128](out, *args)
    return out


@cache
def kernel_for(name, fastmath):
    function = getattr(math, name)

    def unary(out, x):
        i = cuda.grid(1)
        if i < out.size:
            out[i] = function(x[i])

    def binary(out, x, y):
        i = cuda.grid(1)
        if i < out.size:
            out[i] = function(x[i], y[i])

    return cuda.jit(binary if name in BINARY else unary, fastmath=fastmath)


def arguments(name, dtype, count, seed=0):
    """Five kinds of argument, `count` of each: any float at all, and those that are hard."""
    rng, info = np.random.default_rng(seed), np.finfo(dtype)
    reach = math.log(info.max)

    def between(low, high):
        return rng.uniform(low, high, count)

    def anything():
        return np.exp2(between(info.minexp - info.nmant, info.maxexp)) * rng.choice([-1, 1], count)

    def small():
        return np.exp2(between(-info.nmant - 2, 0)) * rng.choice([-1, 1], count)

    columns = [[anything(), between(-1, 1), between(-6, 6)]]
    if name in ("sin", "cos", "tan"):
        turns = np.rint(np.exp2(between(0, 18 if dtype == np.float32 else 41)))
        columns[0] += [turns * (np.pi / 2), turns * between(1, 2)]
    elif name in ("exp", "exp2", "expm1", "sinh", "cosh"):
        columns[0] += [small(), between(-1.2, 1.01) * (info.maxexp if name == "exp2" else reach)]
    elif name in ("erf", "erfc", "tanh"):
        columns[0] += [small(), between(0, 1.1 * math.sqrt(reach))]
    elif name == "lgamma":
        columns[0] += [between(0, 12), rng.choice([1, 2], count) + small()]
    elif name == "pow":
        bases = [abs(anything()), between(0.5, 2), (1 + small() / 2).astype(dtype)]
        powers = [between(-1.1, 1) * reach / (np.log(base) + 1e-30) for base in bases]
        columns = [
            [*bases, between(0, 10), between(-10, 10)],
            [*powers, between(-5, 5), np.rint(between(-20, 20))],
        ]
    elif name in BINARY:
        same, steps = anything() / 4, between(0.1, 3).astype(dtype)
        columns[0] += [same, steps * np.rint(np.exp2(between(0, info.nmant + 3)))]
        columns += [[anything(), between(-1, 1), small(), same * between(-3, 3), steps]]
    else:
        columns[0] += [small(), (1 + small()) * rng.choice([-1, 1], count)]
    with np.errstate(over="ignore"):
        return [np.concatenate(column).astype(dtype) for column in columns]


def exact(name, *args):
    """The true value for finite, non-zero arguments; NaN outside the function's domain."""
    x, *rest = map(mpmath.mpf, args)
    if name in ("exp", "exp2", "expm1", "sinh", "cosh", "tanh", "erf", "erfc"):
        x = max(min(x, 2000), -2000)  # Far past any float, and quick.
    value = (REFERENCES.get(name) or getattr(mpmath, name))(x, *rest)
    return mpmath.nan if isinstance(value, mpmath.mpc) else value


@mpmath.workprec(100)
def ulp_errors(name, args, results):
    info = np.finfo(results.dtype)
    beyond = mpmath.ldexp(1, info.maxexp)  # Stands for infinity.
    errors = np.zeros(results.size)
    for n, (got, *given) in enumerate(zip(*(a.tolist() for a in (results, *args)), strict=True)):
        if not all(math.isfinite(x) and x for x in given):
            continue
        true = exact(name, *given)
        if mpmath.isnan(true) or math.isnan(got):
            errors[n] = 0 if mpmath.isnan(true) and math.isnan(got) else math.inf
            continue
        true, got = (max(min(value, beyond), -beyond) for value in (true, got))
        exponent = max(mpmath.frexp(true)[1] - 1, info.minexp) if true else info.minexp
        errors[n] = abs(mpmath.ldexp(mpmath.mpf(got) - true, info.nmant - exponent))
    return errors
