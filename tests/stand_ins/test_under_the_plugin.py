"""A stand-in cannot be undone, so the cases run in a process of their own, and all in one."""

import os
import subprocess
import sys
from pathlib import Path


def test_the_cases_pass():
    cases = sorted(Path(__file__).parent.glob("*_cases.py"))
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "--lanewise", "--tb=short", *cases],
        capture_output=True,
        text=True,
        env=os.environ | {"CUDA_VISIBLE_DEVICES": "-1", "OMP_NUM_THREADS": "1"},
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count('lanewise stands in for CuPy, PyTorch\'s "cuda" and dpnp') == 1
