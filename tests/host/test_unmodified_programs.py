import os
import subprocess
import sys
import textwrap

import pytest

PROGRAM = """
import multiprocessing
import sys

import numba as nb
import numba.cuda
import numba_dpex as dpex
import numpy as np
from numba import cuda, float32, njit, vectorize
from numba.core.errors import NumbaPerformanceWarning
from numba.cuda.cudadrv.devicearray import DeviceNDArray
from numba.cuda.cudadrv.driver import CudaAPIError
from numba.cuda.types import int32
from numba_dpex import kernel_api as kapi

assert (cuda.float32, cuda.types.uint8, int32) == (float32, nb.uint8, nb.int32)
assert (nb.byte, nb.short, nb.int_, nb.size_t) == (nb.uint8, nb.int16, nb.int64, nb.uint64)

@njit
def cube(x):
    return x**3

@nb.cuda.jit(nb.void(float32[:]))
def fill(x):
    x[cuda.grid(1)] = cube(cuda.grid(1))

@dpex.kernel
def negate(item: kapi.Item, x):
    x[item.get_id(0)] *= -1

@vectorize(["float32(float32)"], target="cuda")
def halve(x):
    return x / 2

def work(threads):
    x = cuda.device_array(4, np.float32)
    assert isinstance(x, DeviceNDArray) and cuda.cudadrv.devices.gpus.current
    fill[1, threads](x)
    dpex.call_kernel(negate, dpex.Range(4), x)
    return float(halve(x).copy_to_host().sum())

if __name__ == "__main__":
    print(work(int(sys.argv[1])), *sys.argv[2:], type(cube).__name__)
    if "--spawn" in sys.argv:
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            print(*pool.map(work, [4]))
"""
HIDE_NUMBA = """
import sys
from importlib.machinery import PathFinder

class Hiding(PathFinder):
    @classmethod
    def find_spec(cls, name, path=None, target=None):
        return None if name == "numba" else super().find_spec(name, path, target)

sys.meta_path[sys.meta_path.index(PathFinder)] = Hiding
"""


@pytest.fixture
def python(tmp_path):
    folder = tmp_path / "my programs é"
    (folder / "site").mkdir(parents=True)

    def run(*args, files):
        for name, text in files.items():
            (folder / name).write_text(textwrap.dedent(text))
        paths = filter(None, [str(folder / "site"), os.environ.get("PYTHONPATH")])
        settings = {"LANEWISE_DEVICE": "cpu", "PYTHONPATH": os.pathsep.join(paths)}
        return subprocess.run(
            [sys.executable, *args],
            cwd=folder,
            capture_output=True,
            text=True,
            env=os.environ | settings,
        )

    return run


def test_run_reaches_spawned_workers_and_leaves_the_rest_of_numba_real(python):
    command = "-m lanewise run --bounds SKIP job.py 32 --spawn -m".split()
    done = python(*command, files={"job.py": PROGRAM})
    assert done.stdout.split() == ["-18.0", "--spawn", "-m", "CPUDispatcher", "-18.0"], done.stderr


def test_run_a_module_without_numba_and_with_the_users_own_sitecustomize(python):
    files = {"job.py": PROGRAM, "site/sitecustomize.py": HIDE_NUMBA}
    done = python("-m", "lanewise", "run", "-m", "job", "4", files=files)
    assert done.stdout.split() == ["-18.0", "_HostFunction"], done.stderr
    done = python("-m", "lanewise", "run", "job.py", "5", files=files)
    assert done.returncode == 1 and "IndexError: index 4" in done.stderr


def test_a_bad_call_is_a_compile_error_without_numba(python):
    program = """
        from numba import cuda

        def helper():
            pass

        cuda.jit(lambda: helper())[1, 1]()
    """
    files = {"job.py": program, "site/sitecustomize.py": HIDE_NUMBA}
    done = python("-m", "lanewise", "run", "job.py", files=files)
    assert "CompileError: `helper` cannot be called in a kernel; if it is yours" in done.stderr


def test_run_is_python_until_the_program_imports_something(python):
    files = {"quit.py": "import sys; print('numpy' in sys.modules, __name__); sys.exit(7)"}
    done = python("-m", "lanewise", "run", "quit.py", files=files)
    assert (done.returncode, done.stdout, done.stderr) == (7, "False __main__\n", "")
    done = python("-m", "lanewise", "run", "absent.py", files={})
    assert done.returncode == 2 and "there is no file 'absent.py'" in done.stderr


def test_nothing_is_patched_until_install_is_called(run_script):
    words = run_script("""
        import sys
        print("numba" in sys.modules)
        import numba.cuda.cudadrv.driver
        print(numba.cuda is cuda)
        lw.compat.install()
        lw.compat.install()
        from numba.cuda.cudadrv import driver
        print(numba.cuda is cuda, isinstance(cuda.stream(), driver.Stream))
        try:
            import numba.cuda.decorators
        except ModuleNotFoundError as error:
            print(error)
    """)
    assert (
        " ".join(words) == "False False True True lanewise does not provide numba.cuda.decorators"
    )


def test_pytest_option_takes_effect_before_conftest(python):
    files = {
        "site/sitecustomize.py": HIDE_NUMBA,
        "conftest.py": "from numba import cuda",
        "test_gpu.py": """
            import numpy as np
            from conftest import cuda

            def test_kernel():
                x = np.zeros(1)
                cuda.jit(lambda x: x.fill(2))[1, 1](x)
                assert x[0] == 2
        """,
    }
    pytest_alone = "-m pytest --disable-plugin-autoload -p pytest_lanewise".split()
    done = python(*pytest_alone, "--lanewise", files=files)
    assert "runs numba.cuda on cpu" in done.stdout and "1 passed" in done.stdout, done
    assert "No module named 'numba'" in python(*pytest_alone, files=files).stderr
