"""Compares the cases of a source (see cases.h) with what the host's compiler makes of them."""

import ctypes
import re
import subprocess
from pathlib import Path

import numpy as np

import lanewise as lw

HERE = Path(__file__).parent
EDGES = [0, 1, -1, 2, 7, -8, 255, 2**31 - 1, -(2**31)]
FLAGS = "-xc++ -std=c++17 -w -fwrapv -ffp-contract=off -shared -fPIC".split()


def names_in(source):
    return re.findall(r"^CASE\((\w+)\)", source.read_text(), re.MULTILINE)


class Cases:
    def __init__(self, source, folder):
        library = folder / f"{source.stem}.so"
        subprocess.run(["c++", *FLAGS, "-I", HERE, "-o", library, source], check=True)
        self.on_the_host = ctypes.CDLL(library)
        self.module = lw.CudaModule(source, ["--fmad=false", f"-I{HERE}"], bounds="raise")

    def check(self, name):
        pairs = np.reshape(np.meshgrid(EDGES, EDGES), (2, -1))
        random = np.random.default_rng(16).integers(-(2**31), 2**31, (2, 300))
        a, b = np.hstack([pairs, random]).astype(np.int32)
        reference = self.on_the_host[name]
        reference.restype = ctypes.c_longlong
        out = np.zeros(len(a), np.int64)
        self.module.kernel(name)[4, 96](a, b, out, len(a))
        assert out.tolist() == list(map(reference, a.tolist(), b.tolist()))
