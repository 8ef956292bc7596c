import os
import signal

import pytest

from differential.campaign import supervise
from differential.compare import WITHOUT, check, ways_for
from differential.idioms import IDIOMS, compose
from differential.optimisations import REACHED_BY
from lanewise.passes import driver
from lanewise.passes.catalogue import Pass

_NAMES = [idiom.name for idiom in IDIOMS]


def led_by(name, turns):
    return (compose(_NAMES.index(name) + turn * len(IDIOMS)) for turn in turns)


@pytest.mark.parametrize("name", _NAMES)
def test_each_idiom_agrees_with_the_simulator(name):
    for program in led_by(name, range(2)):
        check(program, ways_for(program.seed, 1))


@pytest.mark.parametrize("name", _NAMES)
def test_each_device_agrees_with_the_simulator(device, name):
    (program,) = led_by(name, [6])
    if str(device).startswith("cuda") and program.relies_on_warps:
        pytest.skip("CUDA promises neither lock step nor a value from a lane that has returned")
    check(program, [device])


@pytest.mark.parametrize("way", WITHOUT)
def test_a_program_reaches_each_optimisation_and_agrees_without_it(way):
    optimisation = WITHOUT[way]
    with driver.counting() as counts:
        for program in led_by(REACHED_BY[optimisation], range(7, 40)):
            check(program, ["planned"])
            if counts[optimisation]:
                break
    assert counts[optimisation]
    with driver.counting() as counts:
        check(program, [way])
    # Some passes remove the dead code that they leave, whatever is skipped.
    assert not counts[optimisation] or optimisation is Pass.DEAD_CODE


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
