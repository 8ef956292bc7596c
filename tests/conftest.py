import os
import subprocess
import sys
import textwrap
import zlib

import pytest

import lanewise as lw
from lanewise import ir
from lanewise.backends.device import UnsupportedOnDevice
from lanewise.environment import BOUNDS_MODES
from lanewise.runtime.devices import CPU, as_device
from lanewise.system import NotOnThisSystem

SCRIPT_HEAD = "import numpy as np\nimport lanewise as lw\nfrom lanewise import cuda\n"


def pytest_addoption(parser):
    parser.addoption("--devices", default="cpu", help="for the `device` fixture: cpu,opencl,cuda:1")
    parser.addoption("--bounds", choices=BOUNDS_MODES, default="raise", help="for that fixture")
    parser.addoption("--cubins", action="store_true", help="also compile each kernel for sm_90")
    parser.addoption("--quick", action="store_true", help="skip what drivers are slow to compile")


def pytest_configure(config):
    config.addinivalue_line("markers", "cpu_only(reason): it relies on what only the CPU promises")
    config.addinivalue_line("markers", "slow_on_drivers: with --quick, it runs only on the CPU")
    os.environ.setdefault("LANEWISE_DEVICE", "cpu")  # Other devices come only from the fixture.


def pytest_generate_tests(metafunc):
    if "device" in metafunc.fixturenames and not hasattr(metafunc.module, "device"):
        names = metafunc.config.getoption("devices").replace(",", " ").split()
        metafunc.parametrize("device", [str(as_device(name)) for name in names], indirect=True)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    try:
        return (yield)
    except UnsupportedOnDevice as error:
        if "device" not in item.fixturenames:
            raise
        pytest.skip(str(error).partition("\n")[0])
    except NotOnThisSystem as error:
        if sys.platform == "linux":
            raise
        pytest.skip(str(error))


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    os.environ["LANEWISE_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


def _is_run_when_quick(test, device):
    """The GPU back ends share an emitter, so each gets its own tests and a sample of the others."""
    if device != "cpu" and test.get_closest_marker("slow_on_drivers"):
        return False
    folder, draw = test.path.parent.name, zlib.crc32(test.name.encode())
    if device == "cpu" or folder == "gpu" or test.path.stem == "test_cooperation":
        return True
    if device.startswith("cuda"):
        return folder in ("cuda_driver", "differential") or draw % 2 == 0
    return draw % 3 == 0


@pytest.fixture
def device(request, monkeypatch):
    """Runs a test once on each of `--devices`, as the current one, and with `--bounds`.

    A kernel that needs what the device lacks skips the test.
    """
    with lw.use_device(request.param) as chosen:
        if str(chosen) != "cpu" and (marker := request.node.get_closest_marker("cpu_only")):
            pytest.skip(*marker.args)
        if request.config.getoption("quick") and not _is_run_when_quick(request.node, str(chosen)):
            pytest.skip("`make test-drivers` runs it")
        monkeypatch.setattr(chosen, "_default_bounds", request.config.getoption("bounds"))
        yield chosen


@pytest.fixture(params=BOUNDS_MODES)
def every_bounds_mode(request, device, monkeypatch):
    """Checks change how barriers are compiled, and a GPU's default is to have none."""
    monkeypatch.setattr(device, "_default_bounds", request.param)


@pytest.fixture(autouse=True, scope="session")
def cubins(request):
    """With `--cubins`, whatever the tests compile for the plain CPU goes through NVRTC too."""
    if not request.config.getoption("cubins"):
        yield
        return
    from lanewise.backends.cuda.offline import kernel_code

    compile_for_cpu, seen = CPU._compile, set()

    def compile_for_both(kernel, assumptions, cache):
        executable = compile_for_cpu(kernel, assumptions, cache)
        if (text := ir.to_text(kernel.function)) not in seen:
            seen.add(text)
            assert kernel_code(kernel, assumptions, 90, "CUBIN").startswith(b"\x7fELF")
        return executable

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(CPU, "_compile", compile_for_both)
        yield


@pytest.fixture
def run_script(tmp_path):
    """Runs code in a new interpreter, requires a quiet exit, and gives the words it printed."""

    def run(body, **environment):
        script = tmp_path / "case.py"
        script.write_text(SCRIPT_HEAD + textwrap.dedent(body), "utf-8")
        done = subprocess.run(
            [sys.executable, "-B", str(script)],
            capture_output=True,
            text=True,
            timeout=200,
            env=os.environ | {"LANEWISE_DEVICE": "cpu"} | environment,
        )
        assert done.returncode == 0, done.stderr
        for sign in ("Traceback", "Exception ignored", "Fatal Python error"):
            assert sign not in done.stderr, done.stderr
        return done.stdout.split()

    return run
