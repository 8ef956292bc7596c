"""What is particular to OpenCL, and finding devices."""

import os

import numpy as np
import pytest

import lanewise as lw
from lanewise import cuda


@pytest.fixture
def opencl(request):
    if "opencl" not in request.config.getoption("devices"):
        pytest.skip("needs --devices opencl")
    with lw.use_device("OpenCL: 0") as device:
        yield device


def shuffles(out):
    out[0] = cuda.shfl_sync(-1, out[0], 1)


def meets(out):
    cuda.cg.this_grid().sync()


def scales(out):
    out[0] *= 0.1


def counts(out):
    cuda.atomic.add(out.view(np.int64), 0, 1)


@pytest.mark.parametrize(
    "function, feature",
    [
        (shuffles, "warp operations"),
        (meets, "grid barriers"),
        (scales, "float64"),
        (counts, "64-bit atomics"),
    ],
)
def test_a_missing_feature_is_named(opencl, monkeypatch, function, feature):
    monkeypatch.setattr(opencl, "_extensions", frozenset())
    with pytest.raises(
        lw.CompileError, match=rf"opencl:0 \(.+\) does not support {feature}"
    ) as caught:
        cuda.jit(function)[1, 2](np.zeros(2, "f4"))
    assert f"line {function.__code__.co_firstlineno + 1}" in str(caught.value)


def test_a_float32_kernel_needs_no_doubles(opencl, monkeypatch, capsys):
    @cuda.jit
    def kernel(out):
        if cuda.grid(1) < out.size:
            out[cuda.grid(1)] *= np.float32(0.5)

    monkeypatch.setattr(opencl, "_extensions", frozenset())
    monkeypatch.setenv("LANEWISE_DUMP", "c")
    out = np.ones(2, "f4")
    kernel[1, 4](out)
    assert out.tolist() == [0.5, 0.5]
    source = capsys.readouterr().err
    assert "#line" in source and "if (" in source
    assert "double" not in source.split("#line")[0] and "goto" not in source


def test_float64_arithmetic_is_done_in_float32_only_where_that_is_exact(opencl, monkeypatch):
    def kernel(xs, fill, out):
        i = cuda.grid(1)
        x, peak = xs[i], 0
        for earlier in xs[:i]:
            peak = max(peak, abs(earlier))
        out[i, 0], out[i, 1], out[i, 2], out[i, 3] = x + 1, x * 0.5, 2 * x + 1, max(x, 0.1)
        out[i, 4], out[i, 5], out[i, 6], out[i, 7] = x < 0.1, x >= 0.1, x == 0.1, x > 0.7
        out[i, 8], out[i, 9], out[i, 10] = peak, fill, x * cuda.threadIdx.x if x > 0 else 0.3

    near = [np.nextafter(np.float32(x), to) for x in (0.1, 0.7) for to in np.float32([0, x, 1])]
    xs = np.array([*near, *np.random.default_rng(0).normal(size=57), 2**24], "f4")
    found, wanted = np.zeros((2, 64, 11), "f4")
    with lw.use_device("cpu"):
        cuda.jit(kernel)[1, 64](xs, 0.1, wanted)
    monkeypatch.setattr(opencl, "_extensions", frozenset())
    cuda.jit(kernel)[1, 64](xs, 0.1, found)
    assert found.tobytes() == wanted.tobytes()

    def twice_rounded(out):
        out[0] = (out[0] + 1) - 1

    def compares_a_sum(out):
        out[0] = out[0] + 1 > 1

    def accumulates(out):
        total = 0.0
        for x in out:
            total += x
        out[0] = total

    for function in (twice_rounded, compares_a_sum, accumulates):
        with pytest.raises(lw.CompileError, match=r'support float64.*literals="float32"'):
            cuda.jit(function)[1, 1](xs)
    out = np.array([1, 2**-24, 2**-24], "f4")
    cuda.jit(accumulates, literals="float32")[1, 1](out)
    assert out[0] == 1


def test_a_small_device_with_a_cache_that_cannot_be_written(opencl, run_script, tmp_path):
    if "Portable" not in opencl.name:
        pytest.skip("only PoCL can pretend to be small")
    printed = run_script(
        """
        print(cuda.get_current_device().MAX_THREADS_PER_BLOCK)
        try:
            cuda.jit(lambda: None)[1, 16]()
        except lw.LaunchError as error:
            print(str(error).split()[-1])
        print(lw.asarray(np.arange(100))[::2].copy_to_host().sum())
        """,
        LANEWISE_DEVICE="opencl",
        POCL_MAX_WORK_GROUP_SIZE="12",
        POCL_CACHE_DIR=str(tmp_path),
        XDG_CACHE_HOME=os.path.join(os.devnull, "cache"),
    )
    assert printed == ["12", "12", "2450"]


def test_limits_are_refused(opencl):
    @cuda.jit
    def kernel(out):
        scratch = cuda.local.array(10000, np.float64)
        scratch[out[0]] = 1
        out[1] = scratch[out[1]]

    if "Portable" in opencl.name:
        with pytest.raises(lw.LaunchError, match="bytes of local arrays a block"):
            kernel[1, 1024](np.zeros(2, "i8"))
    with pytest.raises(MemoryError, match="on opencl:0"):
        lw.empty(2**50, "u1")
    with pytest.raises(lw.LaunchError, match="opencl:0 and cpu"):
        cuda.jit(lambda a, b: None)[1, 1](lw.zeros(1), lw.zeros(1, device="cpu"))


def test_a_forked_child_is_refused_and_does_not_hang(opencl, run_script):
    printed = run_script(
        """
        import os, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        array = lw.zeros(2)
        if not os.fork():
            try:
                array.copy_to_host()
            except RuntimeError as error:
                print("spawn" in str(error), flush=True)
            os._exit(0)
        os.wait()
        print(array.device, array.copy_to_host().sum())
        """,
        LANEWISE_DEVICE="opencl",
    )
    assert printed == ["True", "opencl:0", "0.0"]


def test_without_drivers_nothing_is_loaded_and_the_reasons_are_given(run_script, tmp_path):
    if os.path.exists("/dev/nvidiactl"):
        pytest.skip("an NVIDIA driver is installed")
    printed = run_script(
        """
        import sys
        print(lw.zeros(1).device, any(name in sys.modules for name in ("cuda", "pyopencl")))
        sys.modules["pyopencl"] = None
        try:
            lw.use_device("cuda:0")
        except RuntimeError as error:
            print(error)
        from lanewise.cli import main
        main(["devices"])
        """,
        LANEWISE_DEVICE="",
    )
    text = " ".join(printed)
    assert text.startswith("cpu False cuda:0 is unavailable: no NVIDIA driver is installed")
    assert "* cpu" in text and "opencl unavailable" in text and "lanewise[opencl]" in text
