"""When a stand-in is there, and when it is not. None of these imports PyTorch, which is slow."""

import os
import subprocess
import sys

import pytest

from lanewise.stand_ins import entry
from lanewise.stand_ins.importer import CHOSEN

FOUND = """
import importlib.util
print(*(name for name in ("cupy", "cupyx", "dpnp", "dpctl") if importlib.util.find_spec(name)))
"""


@pytest.fixture
def python(tmp_path):
    def run(*args, program):
        (tmp_path / "test_job.py").write_text(program)
        return subprocess.run(
            [sys.executable, *args, "test_job.py"],
            cwd=tmp_path,
            capture_output=True,
            text=True,
            env=os.environ | {"CUDA_VISIBLE_DEVICES": "-1"},
        )

    return run


@pytest.fixture
def prepare(monkeypatch):
    """`entry.prepare`, on a machine without a GPU, whose changes to the environment are undone."""
    monkeypatch.setenv(CHOSEN, "")
    monkeypatch.setenv("PYTHONPATH", "")
    monkeypatch.setattr(entry, "may_reach_a_gpu", lambda: False)
    return entry.prepare


@pytest.mark.parametrize(
    "turned_off, left",
    [
        ([], ["cupy", "torch", "dpnp"]),
        (["CuPy"], ["torch", "dpnp"]),
        ([" PyTorch, dpctl"], ["cupy"]),
        (["torch", "all"], []),
    ],
)
def test_each_can_be_turned_off_for_children_too(prepare, turned_off, left):
    assert prepare(turned_off) == left == prepare([])


def test_an_unknown_name_is_refused(prepare):
    with pytest.raises(ValueError, match=r"one of cupy, torch, dpnp.*not 'jax'"):
        prepare(["jax"])


@pytest.mark.parametrize("name, answer", [("may_reach_a_gpu", True), ("current_device", "other")])
def test_nothing_stands_in_beside_a_gpu(prepare, monkeypatch, name, answer):
    monkeypatch.setattr(entry, name, lambda: answer)
    assert prepare([]) == []


def test_install_alone_brings_none(python):
    program = f"import lanewise.compat, sys\nlanewise.compat.install()\n{FOUND}"
    done = python(program=program + "print([m for m in sys.modules if 'stand_ins' in m])")
    assert done.stdout.split() == ["[]"], done.stderr


def test_a_child_inherits_them_and_one_line_says_so(python):
    program = f"""{FOUND}
import importlib.metadata, subprocess, sys
import cupy
print(int(cupy.arange(4).sum()), importlib.metadata.version("cupy") == cupy.__version__, flush=True)
if sys.argv[1:] != ["child"]:
    subprocess.run([sys.executable, __file__, "child"])
"""
    done = python("-m", "lanewise", "run", "--no-stand-in", "dpnp", program=program)
    assert done.stdout.split() == ["cupy", "cupyx", "6", "True"] * 2, done.stderr
    assert done.stderr == 'lanewise stands in for CuPy and PyTorch\'s "cuda" on the CPU\n'


def test_the_plugin_has_the_option_too(python):
    options = "-m pytest -qs --lanewise --lanewise-no-stand-in cupy,torch".split()
    done = python(*options, program=FOUND + "def test_nothing(): pass")
    assert done.stdout.splitlines()[:2] == ["lanewise stands in for dpnp on the CPU", "dpnp dpctl"]
