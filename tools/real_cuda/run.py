"""Runs CUDA C++ kernels of other projects, from their files as they are, against NumPy.

    git clone https://github.com/NVIDIA/cuda-samples  # At c94ff366.
    git clone https://github.com/yuhc/gpu-rodinia     # At 9c10d3ea.
    git clone https://github.com/karpathy/llm.c       # At f1e2ace6.
    python tools/real_cuda/run.py FOLDER_OF_THE_CLONES [WORD...]

With words, it runs only the cases whose file or kernels have one of them. LANEWISE_DEVICE chooses
the device. It fails if under 90% of the kernels give their reference's result.
"""

from __future__ import annotations

import argparse
import sys
from functools import cache
from pathlib import Path

import llm_c  # noqa: F401
import numpy as np
import nvidia_samples  # noqa: F401
import rodinia  # noqa: F401
from cases import CASES, Case

import lanewise as lw

LEAST_SHARE = 0.9


@cache
def module_of(file: Path, includes: tuple[Path, ...]) -> lw.CudaModule:
    return lw.CudaModule(file, [f"-I{folder}" for folder in includes])


def failure_of(case: Case, root: Path) -> str | None:
    try:
        module = module_of(root / case.file, tuple(root / folder for folder in case.includes))
        case.check(np.random.default_rng(0), module, *map(module.kernel, case.names))
    except Exception as error:
        return f"{type(error).__name__}: {' '.join(str(error).split())[:500]}"
    return None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("root", type=Path, help="the folder that holds the three checkouts")
    parser.add_argument("words", nargs="*")
    given = parser.parse_args()
    right = total = 0
    for case in CASES:
        title = f"{case.file}: {', '.join(case.names)}"
        if given.words and not any(word in title for word in given.words):
            continue
        failure = failure_of(case, given.root)
        print(f"FAIL  {title}\n      {failure}" if failure else f"right {title}", flush=True)
        total += len(case.names)
        right += 0 if failure else len(case.names)
    print(f"{right} of {total} kernels give their reference's result")
    return 0 if total and right >= LEAST_SHARE * total else 1


if __name__ == "__main__":
    sys.exit(main())
