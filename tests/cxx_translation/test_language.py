"""Each part of C++ gives what the host's own compiler gives."""

import ctypes
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

SOURCE = Path(__file__).with_name("language.cu")
CASES = re.findall(r"^CASE\((\w+)\)", SOURCE.read_text(), re.MULTILINE)
EDGES = [0, 1, -1, 2, 7, -8, 255, 2**31 - 1, -(2**31)]


@pytest.fixture(scope="module")
def on_the_host(tmp_path_factory):
    library = tmp_path_factory.mktemp("host") / "language.so"
    flags = "-xc++ -std=c++17 -w -fwrapv -ffp-contract=off -shared -fPIC -o".split()
    subprocess.run(["c++", *flags, library, SOURCE], check=True)
    return ctypes.CDLL(library)


@pytest.mark.slow_on_drivers
@pytest.mark.parametrize("case", CASES)
def test_as_the_hosts_compiler(device, module, on_the_host, case):
    random = np.random.default_rng(16).integers(-(2**31), 2**31, (2, 300))
    a, b = np.hstack([np.reshape(np.meshgrid(EDGES, EDGES), (2, -1)), random]).astype(np.int32)
    reference = on_the_host[case]
    reference.restype = ctypes.c_longlong
    out = np.zeros(len(a), np.int64)
    module.kernel(case)[4, 96](a, b, out, len(a))
    assert out.tolist() == list(map(reference, a.tolist(), b.tolist()))
