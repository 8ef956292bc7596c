"""dpbench's programs for numba-dpex, dpnp, numba.cuda and CuPy, against its programs for the CPU.

The inputs are those of its smallest preset, and the comparison is that of its own runner.
"""

import copy
import runpy
import tomllib
from functools import cache
from pathlib import Path

import cupy
import dpnp
import numpy as np
import pytest
from numba import cuda

ROOT = Path("dpbench")
# How each kind of program gets an array, and gives it back.
KINDS = {
    "numba_dpex_k": (dpnp.asarray, dpnp.asnumpy),
    "numba_dpex_p": (dpnp.asarray, dpnp.asnumpy),
    "dpnp": (dpnp.asarray, dpnp.asnumpy),
    "numba_cuda": (cuda.to_device, np.asarray),
    "cupy": (cupy.asarray, cupy.asnumpy),
}
REFERENCES = ("numpy", "python")
FOLDERS = {path.parent.name: path.parent for path in ROOT.glob("benchmarks/*/*/*_numba_dpex_k.py")}


def file_of(name, kind):
    return FOLDERS[name] / f"{name}_{kind}.py"


@cache
def inputs_of(name):
    (path,) = ROOT.glob(f"configs/bench_info/**/{name}.toml")
    about = tomllib.loads(path.read_text())["benchmark"]
    types = {"float": np.dtype(np.float64), "int": np.dtype(np.int64)}
    values, start = about["parameters"]["S"] | {"types_dict": types}, about["init"]
    initialise = runpy.run_path(str(file_of(name, "initialize")))[start["func_name"]]
    made = initialise(*(values[each] for each in start["input_args"]))
    made = made if isinstance(made, tuple) else [made]
    return about, values | dict(zip(start["output_args"], made, strict=True))


@cache
def results_of(name, kind):
    about, values = copy.deepcopy(inputs_of(name))
    to_device, to_host = KINDS.get(kind, (np.asarray, np.asarray))
    values |= {each: to_device(values[each]) for each in about["array_args"]}
    function = runpy.run_path(str(file_of(name, kind)))[about["func_name"]]
    returned = function(*(values[each] for each in about["input_args"]))
    outputs = [values[each] for each in about.get("output_args", [])] or [returned]
    return [to_host(each) for each in outputs]


PROGRAMS = [(name, kind) for name in sorted(FOLDERS) for kind in KINDS]


@pytest.mark.parametrize("name, kind", [each for each in PROGRAMS if file_of(*each).exists()])
def test_program(name, kind):
    reference = next(each for each in REFERENCES if file_of(name, each).exists())
    for found, expected in zip(results_of(name, kind), results_of(name, reference), strict=True):
        assert np.linalg.norm(expected) > 0
        assert np.linalg.norm(found - expected) <= 1e-5 * np.linalg.norm(expected)
