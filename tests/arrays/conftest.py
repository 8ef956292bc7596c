import pytest
from remote_device import REMOTE

import lanewise as lw
from lanewise.runtime.devices import as_device


def pytest_generate_tests(metafunc):
    if "anywhere" in metafunc.fixturenames:
        names = metafunc.config.getoption("devices").replace(",", " ").split()
        metafunc.parametrize("anywhere", [*map(as_device, names), REMOTE], indirect=True, ids=str)


@pytest.fixture
def anywhere(request):
    """As the `device` fixture, and also on a fake device that checks the ranges it is given."""
    with lw.use_device(request.param) as chosen:
        yield chosen
