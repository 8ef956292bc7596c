"""A kernel keeps the globals that it was compiled with, and warns once when one has changed."""

import gc
import weakref
from types import SimpleNamespace

import numpy as np
import pytest

from lanewise import cuda

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

PROGRAM = """
hole = None
STEP, TABLE = 1, np.array([10.0])
settings = SimpleNamespace(step=100)

class Limits:
    STEP = 1000

@cuda.jit(device=True)
def step():
    return STEP

def add(x):
    x[0] = step() + TABLE[0] + settings.step + Limits.STEP

kernel = cuda.jit(add)
del hole
"""


@pytest.fixture
def scope(device):
    names = {"cuda": cuda, "np": np, "SimpleNamespace": SimpleNamespace, "__name__": "program"}
    exec(PROGRAM, names)
    assert launch(names["kernel"]) == launch(names["kernel"]) == 1111
    return names


def launch(kernel):
    x = cuda.to_device(np.zeros(1))
    kernel[1, 1](x)
    return x.copy_to_host()[0]


@pytest.mark.parametrize(
    "change, told, result",
    [
        ("STEP = 2", "`STEP` has changed from 1 to 2", 1112),
        ("TABLE = TABLE * 2", "`TABLE` has changed", 1121),
        ("settings.step = 200", "step` has changed from 100 to 200", 1211),
        ("Limits.STEP = 2000", "`Limits.STEP` has changed", 2111),
        ("step = cuda.jit(lambda: 3, device=True)", "`step` has changed", 1113),
    ],
)
def test_a_change_warns_once_until_it_is_compiled_in(scope, change, told, result):
    kernel = scope["kernel"]
    exec(change, scope)
    with pytest.warns(RuntimeWarning, match=told) as caught:
        assert launch(kernel) == 1111
    assert caught[0].filename == __file__
    assert launch(kernel) == 1111
    kernel.recompile()
    assert launch(kernel) == result
    scope["TABLE"] = None
    with pytest.warns(RuntimeWarning, match="TABLE"):
        launch(kernel)


def test_an_equal_value_is_no_change_and_is_watched_without_python(scope, monkeypatch):
    exec("TABLE = TABLE.copy(); Limits.STEP = int('1000'); del STEP; STEP = 1", scope)
    assert launch(scope["kernel"]) == 1111
    scope.update({f"unrelated{n}": n for n in range(3)})
    launch(scope["kernel"])
    monkeypatch.setattr(scope["kernel"], "_review_constants", None)
    assert launch(scope["kernel"]) == 1111


def test_a_new_kernel_warns_of_an_old_device_function(scope):
    scope["STEP"] = 2
    with pytest.warns(RuntimeWarning, match="`STEP` has changed"):
        assert launch(cuda.jit(scope["add"])) == 1111


def test_a_captured_variable_is_watched():
    scale = 1.5

    @cuda.jit
    def kernel(x):
        x[0] = scale

    launch(kernel)
    scale = 2.5
    with pytest.warns(RuntimeWarning, match=r"`scale` has changed from 1\.5 to 2\.5"):
        assert launch(kernel) == 1.5


def test_watching_keeps_no_kernel_alive(scope):
    scope["other"] = cuda.jit(scope["add"])
    launch(scope["other"])
    reference = weakref.ref(scope.pop("other"))
    gc.collect()
    assert reference() is None
