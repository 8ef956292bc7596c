"""Each part of C++ gives what the host's own compiler gives."""

import pytest

from cxx_translation import generator
from cxx_translation.host_oracle import HERE, Cases, names_in

LANGUAGE = HERE / "language.cu"
SEEDS = range(4)


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    return Cases(LANGUAGE, tmp_path_factory.mktemp("written"))


@pytest.fixture(scope="module")
def generated(tmp_path_factory):
    folder = tmp_path_factory.mktemp("generated")
    return Cases(generator.write(folder, SEEDS), folder)


@pytest.mark.slow_on_drivers
@pytest.mark.parametrize("name", names_in(LANGUAGE))
def test_a_part_of_the_language(device, written, name):
    written.check(name)


@pytest.mark.slow_on_drivers
@pytest.mark.parametrize("seed", SEEDS)
def test_a_generated_function(device, generated, seed):
    generated.check(f"seed_{seed}")
