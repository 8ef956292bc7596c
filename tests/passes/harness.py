"""Compiles a function as far as the IR, and makes a test show that it needs its optimisation."""

import os
import textwrap
from functools import wraps
from unittest import mock

import numpy as np
import pytest

import lanewise as lw
from lanewise import cuda, ir
from lanewise.backends.cpu import lowering
from lanewise.backends.cpu.overrides import Overrides
from lanewise.backends.cpu.target import Target
from lanewise.ir.walk import all_operations, walk
from lanewise.language.functions import Options
from lanewise.passes import driver
from lanewise.passes.assumptions import Assumptions
from lanewise.passes.pipeline import optimise
from lanewise.runtime.launch.arguments import describe

# A fixed processor, so that plans do not depend on the one at hand.
AVX2 = Target("x86_64-unknown-linux-gnu", "haswell", "+avx,+avx2,+fma")


def optimisation(which):
    """The test must pass with the optimisation counted, and fail an assertion without it."""

    def decorate(test):
        @wraps(test)
        def with_and_without(*args, **kwargs):
            with mock.patch.dict(os.environ, LANEWISE_VERIFY="1"):
                with driver.counting() as counts:
                    test(*args, **kwargs)
                assert counts[which], f"{which} was not counted"
                os.environ["LANEWISE_SKIP"] = str(which)
                with pytest.raises(AssertionError) as failure:
                    test(*args, **kwargs)
            assert failure.type is AssertionError, failure.value

        with_and_without.optimisation = which
        return with_and_without

    return decorate


def written(source, **names):
    """The function named `kernel` in the source, for tests that try several spellings."""
    scope = {"cuda": cuda, "lw": lw, "np": np} | names
    exec(textwrap.dedent(source), scope)
    return scope["kernel"]


def translated(function, *args):
    return cuda.jit(function)._translate(tuple(describe(arg).type for arg in args), Options())


def assumed(block):
    """A block of None stands for every shape."""
    return Assumptions(block and (*block, 1, 1)[:3], small_sizes=True, small_integers=True)


def optimised(function, *args, block=(64,)):
    """After the shared passes."""
    return optimise(translated(function, *args), assumed(block))


def lowered(function, *args, block=(64,), **overrides):
    """After the CPU's passes, with its plan."""
    return lowering.lower(translated(function, *args), assumed(block), AVX2, Overrides(**overrides))


def names(function):
    return [op.name for op in all_operations(function)]


def loops(function):
    return [s for s in walk(function.body) if isinstance(s, ir.Loop)]


def regions(function):
    return [s for s in walk(function.body) if isinstance(s, ir.Threads)]
