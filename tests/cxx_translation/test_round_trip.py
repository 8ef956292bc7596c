"""The front end reads the CUDA C++ that the back end prints, and the results stay the same."""

import numpy as np
import pytest

import lanewise as lw
from cxx_translation.round_trip import ROUND_TRIP
from differential.compare import assert_same
from differential.generator import generate
from differential.idioms import compose
from lanewise import cuda


@pytest.mark.parametrize(
    ("make", "seed"), [(generate, 3), (compose, 1), (compose, 2), (compose, 3)]
)
def test_a_generated_program(make, seed):
    program = make(seed)
    with lw.use_device(ROUND_TRIP):
        assert_same(program.run(program.kernel()), program.expected(), str(program))


def test_the_ptx_that_the_back_end_prints():
    """It has some for the size of shared memory, for halves and for a grid barrier."""

    @cuda.jit
    def kernel(halves, out):
        i = cuda.grid(1)
        out[i] = halves[i] * halves[i] + np.float16(cuda.shared.array(0, np.int32).size)
        cuda.cg.this_grid().sync()
        halves[i] = out[7 - i]

    halves, out = np.arange(8, dtype=np.float16), np.zeros(8, np.float32)
    with lw.use_device(ROUND_TRIP):
        kernel[2, 4, 0, 20](halves, out)
    assert halves.tolist() == [n * n + 5 for n in reversed(range(8))]
