import os
import subprocess
import sys
import textwrap

import pytest

import lanewise as lw

SCRIPT_HEAD = "import numpy as np\nimport lanewise as lw\nfrom lanewise import cuda\n"


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    os.environ["LANEWISE_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(params=[str(device) for device in lw.devices()])
def device(request):
    """Runs a test once on each device that is here, as the current one."""
    with lw.use_device(request.param) as chosen:
        yield chosen


@pytest.fixture
def run_script(tmp_path):
    """Runs code in a new interpreter, requires a quiet exit, and gives the words it printed."""

    def run(body, **environment):
        script = tmp_path / "case.py"
        script.write_text(SCRIPT_HEAD + textwrap.dedent(body))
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
