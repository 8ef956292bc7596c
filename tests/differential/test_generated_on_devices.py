import pytest

from differential.compare import assert_same
from differential.generator import generate


@pytest.mark.parametrize("seed", range(300, 312))
def test_each_device_agrees_with_the_oracle(device, seed):
    program = generate(seed)
    if program.has_divergent_barriers and str(device).startswith("cuda"):
        pytest.skip("CUDA does not say which threads meet at a barrier that they reach apart")
    assert_same(program.run(program.kernel()), program.expected(), program.source)
