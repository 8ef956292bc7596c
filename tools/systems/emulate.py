"""Builds and installs another system's wheel, and tests it: Windows' under Wine, ARM's under QEMU.

python tools/systems/emulate.py windows|arm [ARGUMENTS OF PYTEST]
"""

import argparse
import os
import shlex
import shutil
import subprocess
import sys

from targets import PROJECT, ROOT, TARGETS, VERSION, provide, run
from wheels import build_wheel

EXTRAS = PROJECT["optional-dependencies"]
FOR_TESTS = ["pytest>=8.4", "pytest-timeout", "hypothesis", "ml_dtypes", "mpmath"]
# pip judges markers by this machine. So it would miss the first two, and give PyTorch CUDA.
FOR_WINDOWS = """colorama tzdata pip scipy coverage numba apache-tvm-ffi dask[array,distributed]
    filelock fsspec jinja2 networkx setuptools sympy typing-extensions""".split()
# These come with conda-forge's Python. Wine's own lack functions, and mishandle C++'s exceptions.
MICROSOFTS_RUNTIME = "ucrtbase,vcruntime140,vcruntime140_1,msvcp140,msvcp140_1,msvcp140_2"
ARM_PROCESSOR = "max,sve=off,pauth=off"  # With all that code for Apple's M1 may use.
ARM_LIBRARIES = "/usr/aarch64-linux-gnu"  # Debian's libc6-arm64-cross and libstdc++6-arm64-cross.

# Dask's clusters hang under Wine, with or without lanewise. mypy's answers are the same everywhere.
WINDOWS_TESTS = """
    tests/kernels tests/arrays tests/host tests/sanitizer
    --ignore=tests/host/test_dask_cluster.py --ignore=tests/host/test_static_types.py
""".split()
# QEMU runs Python some ten times slower, so these are the vector code, the atomics and the pool.
ARM_TESTS = """
    tests/kernels/test_cooperation.py tests/kernels/test_interleaved_data.py
    tests/kernels/test_misaligned_atomics.py tests/kernels/test_process_life.py
    tests/kernels/test_progress.py tests/passes/test_arithmetic.py
    tests/passes/test_worker_copies.py tests/maths
    tests/differential/test_code_for_macos.py
    tests/differential/test_generated_programs.py::test_every_way_agrees_with_the_oracle[3]
""".split()


def set_up_wine(target):
    """Gives the command that runs Python, and its environment."""
    requirements = [*PROJECT["dependencies"], *FOR_TESTS, *FOR_WINDOWS, *EXTRAS["cxx"]]
    torch = [each for each in EXTRAS["test"] if each.startswith("torch")]
    provide(target, [*requirements, *EXTRAS["cuda"]], alone=torch)
    home = target.folder / "wine"
    environment = {
        "WINEPREFIX": str(home),
        "WINEDEBUG": "-all",
        # Wine is not to start .NET, a browser or its debugger.
        "WINEDLLOVERRIDES": f"{MICROSOFTS_RUNTIME}=n,b;mscoree=;mshtml=;winedbg.exe=",
        "KMP_AFFINITY": "disabled",  # PyTorch's OpenMP would ask about NUMA, which Wine lacks.
    }
    if not home.exists():
        run("wine", "winecfg", "-v", "win10", env=os.environ | environment)
    # From Python 3.12 `platform` asks WMI, and Wine's does not answer.
    (target.site_packages / "wine.pth").write_text("import sys; sys.modules['_wmi'] = None\n")
    return ["wine", target.prefix / "python.exe"], environment


def set_up_qemu(target):
    """Tests start `sys.executable`, so that must be a program which this machine can run."""
    provide(target, [*PROJECT["dependencies"], *FOR_TESTS])
    emulator = shlex.join(
        [shutil.which("qemu-aarch64"), "-cpu", ARM_PROCESSOR, "-L", ARM_LIBRARIES]
    )
    real, wrapper = (target.prefix / "bin" / name for name in (f"python{VERSION}", "emulated"))
    wrapper.write_text(f'#!/bin/sh\nexec {emulator} -0 "$0" {shlex.quote(str(real))} "$@"\n')
    wrapper.chmod(0o755)
    return [wrapper], {}


def run_piped(command, environment):
    """Under Wine, Python fails to start if its output is a file. So it always gets a pipe."""
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, env=environment, cwd=ROOT, **streams) as process:
        while piece := process.stdout.read1():
            sys.stdout.buffer.write(piece)
            sys.stdout.flush()
    if process.returncode:
        sys.exit(process.returncode)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("system", choices=["windows", "arm"])
    parser.add_argument("pytest", nargs=argparse.REMAINDER, help="in place of the usual tests")
    given = parser.parse_args()
    target = TARGETS[given.system]
    python, settings = set_up_wine(target) if target.is_windows else set_up_qemu(target)
    # The tests must find the installed wheel, and not the checkout.
    inherited = {name: text for name, text in os.environ.items() if not name.startswith("PYTHON")}
    environment = inherited | settings
    wheel = build_wheel(target).relative_to(ROOT)
    install = "-m pip install -q --no-index --no-deps --no-compile --force-reinstall".split()
    run_piped([*python, *install, "--no-warn-script-location", wheel], environment)
    tests = given.pytest or (WINDOWS_TESTS if target.is_windows else ARM_TESTS)
    run_piped([*python, "-m", "pytest", "-q", "--quick", "--timeout=1200", *tests], environment)


if __name__ == "__main__":
    main()
