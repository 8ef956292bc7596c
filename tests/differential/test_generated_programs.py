import pytest

import lanewise as lw
from differential.compare import WAYS, WITHOUT, assert_same, check, ways_for
from differential.generator import generate


@pytest.mark.parametrize("seed", range(4))
def test_every_way_agrees_with_the_oracle(seed):
    check(generate(seed), WAYS)


@pytest.mark.parametrize("seed", range(10, 10 + len(WITHOUT)))
def test_more_programs_in_one_way_and_without_one_optimisation(seed):
    check(generate(seed), [*ways_for(seed, 1), list(WITHOUT)[seed % len(WITHOUT)]])


@pytest.mark.parametrize("seed", range(200, 206))
def test_fused_results_do_not_depend_on_the_width(seed):
    program = generate(seed)
    kernel = program.kernel(fma=True)
    results = []
    for way in ("width 1", "width 16", "general"):
        with lw.use_device(WAYS[way]):
            results.append(program.run(kernel))
        assert_same(results[-1], results[0], f"{way}:\n{program.source}")
