"""Runs each of numba-dpex's examples as a program. Most compare their result with NumPy's."""

import runpy
import sys
from pathlib import Path

import pytest

EXAMPLES = Path("numba_dpex/examples")
ARGUMENTS = {
    "pipelining": "--n 20000 --n_itr 4 --reps 1",
    **dict.fromkeys(("side-by-side", "side-by-side-2"), "--api numba-ndpx-kernel"),
}


@pytest.mark.parametrize("path", sorted(EXAMPLES.rglob("[!_]*.py")), ids=str)
def test_example(path, monkeypatch):
    if path.stem == "vectorize":
        pytest.skip('numba.vectorize has no target="dpex" here')
    monkeypatch.setattr(sys, "argv", [str(path), *ARGUMENTS.get(path.stem, "").split()])
    monkeypatch.syspath_prepend(EXAMPLES)
    runpy.run_path(str(path), run_name="__main__")
