"""These tests need `tools/without_gpu --gpus 90,80`, whose driver runs only what is waited for."""

import re

import pytest
from cuda.bindings import driver as api

import lanewise as lw
from lanewise.runtime.devices import devices_of


@pytest.fixture(autouse=True)
def gpu():
    if [each.name for each in devices_of("cuda")] != ["Stand-in GPU sm_90", "Stand-in GPU sm_80"]:
        pytest.skip("needs `tools/without_gpu --gpus 90,80`")
    with lw.use_device("cuda:0") as device:
        yield device
    device.synchronize()


class Calls(list):
    """Each call of the driver, as its name and its arguments."""

    def names(self):
        return [name for name, *_ in self]

    def arguments(self, wanted):
        return [args for name, *args in self if name == wanted]


@pytest.fixture
def calls(monkeypatch):
    seen = Calls()

    def logged(name, real):
        return lambda *args: (seen.append((name, *args)), real(*args))[1]

    for name in dir(api):
        if re.match("cu(?!CtxP(ush|op))[A-Z]", name):
            monkeypatch.setattr(api, name, logged(name, getattr(api, name)))
    return seen


@pytest.fixture
def fail(monkeypatch):
    """Makes a function of the driver give an error."""

    def plant(name, error):
        monkeypatch.setattr(api, name, lambda *args: (getattr(api.CUresult, error), None))

    return plant
