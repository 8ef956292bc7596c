import os
import signal

import pytest

from differential import optimisations
from differential.campaign import supervise
from differential.compare import check, ways_for
from differential.idioms import IDIOMS, compose

_REACHED_BY = {
    "combining in one cell": "atomics.unused_results",
    "combining in a table": "atomics.unused_results",
    "stride loops": "loops.stride_loop",
    "interiors": "rows.stencil",
    "paired rows": "barriers.product_of_tiles",
    "idle gangs": "barriers.tree_reduction",
    "lone waiters": "locks.one_thread_of_each_block",
    "loop checks": "loops.checked_at_both_ends",
    "short integers": "numbers.integer_from_a_float",
    "linear indices": "rows.nearly_linear_index",
    "streaming": "rows.shifted_copy",
    "prefetching": "rows.shifted_copy",
    "unrolling": "loops.unrolled",
    "hoisting": "loops.invariant",
    "narrowing": "numbers.across_32_bits",
    "fusing": "numbers.fused",
    "kept calls": "calls.several_returns",
    "warps as gangs": "warps.shuffled",
}
_NAMES = [idiom.name for idiom in IDIOMS]


def led_by(name, turns):
    return (compose(_NAMES.index(name) + turn * len(IDIOMS)) for turn in turns)


@pytest.mark.parametrize("name", _NAMES)
def test_each_idiom_agrees_with_the_simulator(name):
    for program in led_by(name, range(6)):
        check(program, ways_for(program.seed, 1))


@pytest.mark.parametrize("name", _NAMES)
def test_each_device_agrees_with_the_simulator(device, name):
    (program,) = led_by(name, [6])
    if str(device).startswith("cuda") and program.relies_on_warps:
        pytest.skip("CUDA promises neither lock step nor a value from a lane that has returned")
    check(program, [device])


@pytest.mark.parametrize("optimisation", optimisations.SIGNS)
def test_programs_reach_each_optimisation(optimisation):
    with optimisations.watched() as seen:
        for program in led_by(_REACHED_BY[optimisation], range(7, 40)):
            check(program, ["planned"])
            if optimisation in seen:
                break
    assert optimisation in seen


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_long_run_outlives_a_hang_and_a_crash():
    def work(seed):
        while seed == 1:
            pass
        if seed == 2:
            os.kill(os.getpid(), signal.SIGKILL)
        return seed

    assert list(supervise(work, [(0,), (1,), (2,), (3,)], seconds=0.2)) == [
        ((0,), 0, None),
        ((1,), None, "it hangs"),
        ((2,), None, "it crashes with status -9"),
        ((3,), 3, None),
    ]
