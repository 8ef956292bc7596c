"""The front end reads the CUDA C++ that the back end prints, and the results stay the same."""

import pytest

import lanewise as lw
from cxx_translation.round_trip import ROUND_TRIP
from differential.compare import assert_same
from differential.generator import generate
from differential.idioms import compose


@pytest.mark.parametrize(
    ("make", "seed"), [(generate, 3), (compose, 1), (compose, 2), (compose, 3)]
)
def test_a_generated_program(make, seed):
    program = make(seed)
    with lw.use_device(ROUND_TRIP):
        assert_same(program.run(program.kernel()), program.expected(), str(program))
