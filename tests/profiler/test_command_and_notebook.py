"""`lanewise profile` as a process, and what a real Jupyter kernel shows."""

import os
import re
import subprocess
import sys

import pytest
from click.testing import CliRunner
from jupyter_client.manager import KernelManager

from lanewise.cli import main

PROGRAM = """
import os, sys, threading
import numpy as np
from numba import cuda

@cuda.jit
def double(x):
    x[cuda.grid(1)] *= 2

def late():
    threading.main_thread().join()
    double[1, 32](x)

x = np.ones(32)
double[1, 32](x)
if not (child := os.fork()):
    double[1, 32](x)
    sys.exit(int(x[0]))
print(__name__, sys.argv[1:], os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
os.chdir("/")
threading.Thread(target=late).start()
sys.exit(3)
"""


def test_the_command_runs_a_program_as_python_does_and_then_reports_once(tmp_path):
    (tmp_path / "my prögram.py").write_text(PROGRAM)
    arguments = ["profile", "--html", "page.html", "my prögram.py", "-m", "a b"]
    done = subprocess.run(
        [sys.executable, "-m", "lanewise", *arguments], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 3 and "Traceback" not in done.stderr, done.stderr
    assert done.stdout.startswith("__main__ ['-m', 'a b'] 4\n")
    assert re.findall(r"^double +\S+ \S+ +100.0% +(\d+) ", done.stdout, re.MULTILINE) == ["2"]
    for report in (done.stdout, (tmp_path / "page.html").read_text()):
        assert "x[cuda.grid(1)] *= 2" in report and "my prögram.py" in report


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["absent.py"], "there is no file 'absent.py'"),
        (["--html", "absent/page.html", "program.py"], "cannot write in"),
        (["--html", "./program.py", "program.py"], "would overwrite the program"),
    ],
)
def test_bad_arguments_are_refused_before_anything_runs(
    tmp_path, monkeypatch, arguments, complaint
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "program.py").write_text("raise SystemExit(9)")
    result = CliRunner().invoke(main, ["profile", *arguments])
    assert result.exit_code == 2 and complaint in result.output


@pytest.fixture
def run_cell(tmp_path, monkeypatch):
    """Gives what a cell shows, by media type."""
    for variable in ("IPYTHONDIR", "JUPYTER_DATA_DIR"):
        monkeypatch.setenv(variable, str(tmp_path))
    manager = KernelManager(transport="ipc", ip=str(tmp_path / "k"))
    manager.start_kernel(env=dict(os.environ))
    client = manager.client()

    def run(code):
        shown = {}

        def collect(message):
            shown.update(message["content"].get("data", {}))

        reply = client.execute_interactive(code, output_hook=collect, timeout=120)["content"]
        assert reply["status"] == "ok", reply
        return shown

    try:
        client.start_channels()
        client.wait_for_ready(timeout=120)
        yield run
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


DEFINITION = """
import numpy as np
import lanewise as lw
from lanewise import cuda

@cuda.jit
def pick(x, order, out):
    i = cuda.grid(1)
    out[i] = x[order[i]]  # <b>picked</b>

args = np.ones(64), np.arange(64), np.zeros(64)
"""


def test_explanations_and_profiles_render_in_a_notebook(run_cell):
    run_cell(DEFINITION)
    explanation = run_cell("pick.explain(*args)")
    profile = run_cell("with lw.profile() as taken:\n    pick[1, 64](*args)\ntaken")
    for shown in (explanation, profile):
        assert "out[i] = x[order[i]]  # <b>picked</b>" in shown["text/plain"]
        assert "out[i] = x[order[i]]  # &lt;b&gt;picked&lt;/b&gt;" in shown["text/html"]
        assert "<table" in shown["text/html"] and "is scattered" in shown["text/html"]
    assert "<svg" in profile["text/html"]
