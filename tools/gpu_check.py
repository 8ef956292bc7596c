"""Builds lanewise, then tests and times it on an NVIDIA GPU, with no network. See docs/gpus.md."""

import argparse
import contextlib
import importlib.util
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SITE = ROOT / "build" / "gpu-check"
# What a machine with CuPy, PyTorch, JAX and numba-cuda may still lack, by module.
WHEELS = {
    "platformdirs": "platformdirs",
    "click": "click",
    "cloudpickle": "cloudpickle",
    "mpmath": "mpmath",
    "hypothesis": "hypothesis",
    "sortedcontainers": "sortedcontainers",
    "execnet": "execnet",
    "xdist": "pytest-xdist",
    "pytest_timeout": "pytest-timeout",
}
SECONDS = 470
EXCHANGE_SECONDS = 120  # From the start, so with the build.
BENCHMARK_SECONDS = 170
IS_STAND_IN = "STAND_IN_GPUS" in os.environ
TITLE = "# lanewise on a GPU\n"
STAND_IN_TITLE = (
    "# lanewise on the stand-in driver\n\nNo GPU ran this, so all timings are meaningless.\n"
)


def run(arguments, seconds):
    """Whether Python succeeded in time, and what it printed."""
    env = os.environ | {
        "PYTHONPATH": os.pathsep.join([str(ROOT / "src"), str(SITE), *sys.path[1:]]),
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    }
    with subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        cwd=ROOT,
        env=env,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        start_new_session=True,
    ) as process:
        try:
            output = process.communicate(timeout=max(seconds, 1))[0]
            return process.returncode == 0, output
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            return False, f"{process.communicate()[0]}\nstopped after {seconds:.0f} s\n"
        finally:
            with contextlib.suppress(ProcessLookupError):  # After Ctrl-C, its workers must end too.
                os.killpg(process.pid, signal.SIGKILL)


def behaviour_tests():
    """The files with a test that uses the `device` fixture; others need more packages."""
    uses = re.compile(r'def test\w+\([^)]*\bdevice\b|usefixtures\("device"\)')
    files = [file for file in ROOT.glob("tests/*/test_*.py") if uses.search(file.read_text())]
    has_clang = importlib.util.find_spec("ziglang")
    return sorted(file for file in files if has_clang or "cxx" not in file.parent.name)


def check(wheels, report):
    # Time on a GPU is dear. The stand-in is slower, and has all the time that it needs.
    seconds = 10 * SECONDS if IS_STAND_IN else SECONDS
    end, sections, failed = time.monotonic() + seconds, [], []

    def step(title, *arguments, spare=0):
        started = time.monotonic()
        passed, output = run(arguments, end - started - spare)
        heading = (
            f"{title}: {'passed' if passed else 'FAILED'} in {time.monotonic() - started:.0f} s"
        )
        print(heading if passed else f"{heading}\n{output[-2000:]}", flush=True)
        sections.append(f"## {heading}\n\n```\n{output.strip()}\n```\n")
        report.write_text("\n".join([STAND_IN_TITLE if IS_STAND_IN else TITLE, *sections]))
        if not passed:
            failed.append(title)
        return passed

    missing = [name for module, name in WHEELS.items() if not importlib.util.find_spec(module)]
    install = ["-m", "pip", "install", "--no-index", "--no-deps", "--upgrade", "--target", SITE]
    probe = (
        "import lanewise as lw\n"
        "try: print(lw.use_device('cuda:0').__enter__())\n"
        "except ValueError as error: raise SystemExit(f'there is no GPU to check: {error}')"
    )
    if (
        step("Build", "setup.py", "-q", "build_ext", "--inplace")
        and step("GPU", "-c", probe)
        and (not missing or step("Wheels", *install, "--find-links", wheels, *missing))
    ):
        pytest = ["-m", "pytest", "-q", "--tb=short", "--devices", "cuda:0", "--timeout", "90"]
        hardware_tests = "tests/gpu/test_on_nvidia_hardware.py"
        step("Exchange and TMA", *pytest, hardware_tests, spare=SECONDS - EXCHANGE_SECONDS)
        workers = ["-n", min(os.cpu_count(), 12), "-k", "cuda:0", *["--quick"] * IS_STAND_IN]
        step("Behaviour", *pytest, *workers, *behaviour_tests(), spare=BENCHMARK_SECONDS)
        # CuPy and numba-cuda need more of a driver than the stand-in has.
        pretence = ["--small", "--engines", "lanewise,c++"] * IS_STAND_IN
        step("Launches", "benchmarks/gpu_launches.py")
        step("Benchmarks", "benchmarks/on_gpu.py", *pretence)
    if IS_STAND_IN:
        print("no GPU ran this, so its timings are meaningless")
    print(f"{'FAILED: ' + ', '.join(failed) if failed else 'all passed'}; the report is {report}")
    return int(bool(failed))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--wheels", type=Path, default=ROOT / "build" / "wheels")
    parser.add_argument("--report", type=Path, default=ROOT / "build" / "gpu-report.md")
    parser.add_argument("--download", action="store_true", help="only fill the folder of wheels")
    options = parser.parse_args()
    if options.download:
        download = ["-m", "pip", "download", "--no-deps", "--dest", options.wheels]
        sys.exit(subprocess.call([sys.executable, *download, *WHEELS.values()]))
    options.report.parent.mkdir(parents=True, exist_ok=True)
    sys.exit(check(options.wheels.resolve(), options.report))
