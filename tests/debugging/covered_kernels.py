"""Kernels that are plain Python too, so that CPython can say what covering them should give."""

import math

from lanewise import cuda

VERBOSE = False


@cuda.jit(device=True)
def sign(value):
    """A docstring is no statement."""
    if value < 0:
        return -1
    elif value == 0:
        pass
    else:
        return 1
    return 0


@cuda.jit(device=True)
def never_called(value):
    return value


@cuda.jit
def branches(x, out):
    for n in range(x.size):
        out[n] = sign(x[n])
    if VERBOSE:
        print("never compiled")
    if x[0] > 100:
        out[0] = never_called(x[0])


@cuda.jit
def jumps(x, out):
    for value in x:
        if value == 0:
            continue
        if value > 4:
            break
        if value < 0:
            out[0] += 1
    else:
        out[1] = 1
    n = 0
    while n < 3 and x[n] > 0:
        n += 1
    while True:
        n += 1
        if n > 2:
            break
    for item in (1, 2.5):
        out[2] += item


@cuda.jit
def expressions(x, out):
    def twice(value):
        if value > 1:
            return 2 * value
        return value

    out[0] = (
        math.sqrt(abs(x[0]))
        if 0 < x[0] < 4 or x[1] == 0
        else twice(x[1])  # A statement of several lines.
    )
    if x[2] < 0:
        return
    if x[1] > 0:
        pass


@cuda.jit(device=True)
def item(x, at):
    at += 1
    found = x[at]
    return found


@cuda.jit
def failures(x, out):
    out[0] = 1
    if x[0] == 0:
        raise ValueError("zero")
    out[1] = item(x, int(x[0]))
    out[2] = 3
