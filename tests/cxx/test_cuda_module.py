"""`lw.CudaModule`: names, arguments, variables, errors, and the tools that work on any kernel."""

import ctypes
import pickle
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lanewise as lw
from lanewise import cuda
from lanewise.runtime.launch import dispatch

SOURCE = Path(__file__).with_name("launches.cu").read_text()
OPTIONS = ["-DMARK=42"]
MODULE = lw.CudaModule(SOURCE, OPTIONS)
SETTINGS = np.dtype([("tag", "i1"), ("scale", "f4"), ("steps", "i2", 2)], align=True)
SCALARS = [True, -5, 65535, 2**32 - 1, 2**40, -3, 0.5, 1.5, 2.5, 3 + 4j, 0]


def line_of(text):
    return SOURCE[: SOURCE.index(text)].count("\n") + 1


def result_of(kernel, dtype=np.int32):
    out = np.zeros(1, dtype)
    kernel[1, 1](out)
    return out[0]


def test_a_kernel_takes_host_and_device_arrays_and_keywords(device):
    x, y = np.arange(100, dtype=np.float32), lw.zeros((10, 10), np.float32)
    MODULE.kernel("axpy")[2, 64](2, x, y, 100)
    MODULE.kernel("axpy").forall(100)(np.float64(1), x, n=np.uint8(99), y=y)
    assert_array_equal(y.copy_to_host().ravel(), [*(3 * x[:99]), 198])


def test_a_template_reads_vectors_from_rows(device):
    pixels, out = np.arange(12, dtype=np.uint8).reshape(3, 4), np.zeros(3, np.uint32)
    MODULE.kernel("image::tint<true>")[1, 3](pixels, out, (0, 10, 0, 255))
    expected = [[255 - r, g + 10, b, 255] for r, g, b, _ in pixels]
    assert_array_equal(out.view(np.uint8).reshape(3, 4), expected)


def test_names_may_have_namespaces_and_spaces():
    assert result_of(MODULE.kernel("mark")) == result_of(MODULE.kernel(" ::image :: mark ")) == 42
    assert MODULE.kernel("axpy") is MODULE.kernel("axpy")


def test_a_cast_chooses_among_overloads():
    with pytest.raises(lw.CompileError, match="2 kernels are called `twin`"):
        MODULE.kernel("twin")
    assert result_of(MODULE.kernel("(void (*)(float *))twin"), np.float32) == 2


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("saxpy", "has no kernel `saxpy`; it has `axpy`, `image::mark`"),
        ("helper", "has no kernel `helper`"),
        ("count", 'needs its arguments, as in "count<float>"'),
        ("count<float>", "does not define `count<float>`"),
        ("axpy; int x", "is not the name of a kernel"),
        ("", "is not the name of a kernel"),
    ],
)
def test_an_unknown_name_is_refused(name, message):
    with pytest.raises(lw.CompileError, match=message):
        MODULE.kernel(name)


def test_scalars_convert_to_the_declared_types(device):
    whole, real = np.zeros(6, np.int64), np.zeros(5, np.float32)
    MODULE.kernel("scalars")[1, 1](whole, real, *SCALARS)
    assert whole.tolist() == SCALARS[:6]
    assert real.tolist() == [0.5, 1.5, 2.5, 3, 4]


def test_a_repeated_launch_still_converts_its_numbers():
    whole, real = np.zeros(6, np.int64), np.zeros(5, np.float32)
    for x in 1.0, 2.0, np.float16(3), ml_dtypes.bfloat16(4):
        MODULE.kernel("scalars")[1, 1](whole, real, *SCALARS[:6], x, x, x, float(x), 0)
        assert real.tolist() == [x, x, x, x, 0]


def test_none_is_the_null_pointer(device):
    out = np.zeros(2, np.int32)
    MODULE.kernel("optional")[1, 1](out, None)
    MODULE.kernel("optional")[1, 1](out[1:], np.array(5, np.int32))
    assert out.tolist() == [-1, 5]


def test_structs_are_passed_by_value(device):
    settings, out = np.array((1, 0.5, (2, 4)), SETTINGS), np.zeros(2, np.float32)
    flags = np.array((0x1005,), [("bits", "u4")])[()]
    table = np.array([(np.arange(100) + 1000,)], [("items", "f4", 100)])
    for given in settings[()], (1, 0.5, [2, 4]):
        MODULE.kernel("structs")[1, 2](out, given, flags, table)
        assert out.tolist() == [1258, 1358]
    assert (settings["scale"], table["items"][0, 0]) == (0.5, 1000)


def test_an_array_in_a_struct_keeps_its_bounds(device):
    out = np.zeros(3, np.float32)
    MODULE.kernel("fill")[1, 1]((out, 3))
    assert out.tolist() == [0, 1, 2]
    with pytest.raises(IndexError, match=r"view\.data"):
        MODULE.kernel("fill")[1, 1]((out, 4))


X = np.zeros(4, np.float32)


@pytest.mark.parametrize(
    ("name", "args", "error", "message"),
    [
        ("axpy", (1, X, X), TypeError, r"axpy\(float a, const float\* x.*takes 4 arguments, not 3"),
        ("axpy", (1, X, X, 4, 4), TypeError, "takes 4 arguments, not 5"),
        ("axpy", (1, 4096, X, 4), TypeError, "`x` of `axpy` is const float., so it takes an array"),
        ("axpy", (1, [1.0], X, 4), TypeError, "cannot take a list"),
        ("axpy", (1, X[::2], X, 2), TypeError, "`x` .* must be contiguous"),
        ("axpy", (X, X, X, 4), TypeError, "`a` of `axpy` is float, so it takes a real number"),
        ("axpy", (None, X, X, 4), TypeError, "takes a real number"),
        ("axpy", (1j, X, X, 4), TypeError, "takes a real number"),
        ("axpy", ("1", X, X, 4), TypeError, "`a` of `axpy`: a kernel cannot take a str"),
        ("axpy", (1, X, X, 2.5), TypeError, "`n` of `axpy` is int, so it takes a whole number"),
        ("axpy", (1, X, X, 2**31), OverflowError, "`n` of `axpy`: 2147483648 does not fit"),
        ("fill", (X,), TypeError, "structured scalar of 16 bytes or a tuple"),
        ("fill", ((X,),), TypeError, "has 2 members, not 1"),
        ("fill", ((1, 1),), TypeError, r"`view\.data` of `fill` is float\*"),
        ("fill", (np.zeros((), "u8,i4,i8"),), TypeError, "has 16 bytes, but its dtype has 20"),
        (
            "fill",
            (np.zeros((), "u8,f4"),),
            TypeError,
            "has int at byte 8, but its dtype has float32",
        ),
        ("structs", (X, (0, 0, (0, 0)), (1, 2), None), TypeError, "members share bytes"),
    ],
)
def test_wrong_arguments_are_refused(name, args, error, message):
    MODULE.kernel("axpy")[1, 4](1, X, X, 4)  # The fast path must not take them either.
    with pytest.raises(error, match=message):
        MODULE.kernel(name)[1, 4](*args)


def test_a_read_only_array_is_not_written():
    frozen = np.frombuffer(bytes(16), np.float32)
    MODULE.kernel("axpy")[1, 4](1, frozen, X, 4)
    with pytest.raises(ValueError, match="read-only"):
        MODULE.kernel("axpy")[1, 4](1, X, frozen, 4)


def test_a_launch_has_a_stream_and_dynamic_shared_memory(device):
    stream = cuda.stream()
    data = cuda.to_device(np.arange(5, dtype=np.int32), stream)
    MODULE.kernel("rotate")[1, 5, stream, 20](data)
    stream.synchronize()
    assert data.copy_to_host().tolist() == [1, 2, 3, 4, 0]


def test_the_host_writes_constants(device):
    module, out = lw.CudaModule(SOURCE, OPTIONS), np.zeros(4, np.float32)
    for last in 0, 5, 6:
        module.variable("weights")[1, 1] = last
        module.kernel("weigh")[1, 4](out)
        assert out.tolist() == [1, 2, 0, last]


def test_instances_of_a_template_share_the_variables(device):
    module = lw.CudaModule(SOURCE, OPTIONS)
    for name in "count<1>", "count<100>", "count<1>":
        module.kernel(name)[2, 3]()
    assert module.variable("calls") == 622
    assert module.variable("last")["size"] == 1
    assert MODULE.variable("calls") == 10


def test_a_variable_that_no_kernel_uses_is_found():
    assert MODULE.variable("unused").tolist() == [7, 0, 0]
    with pytest.raises(lw.CompileError, match="`axpy` is not a __device__ or __constant__"):
        MODULE.variable("axpy")


def test_a_repeated_launch_runs_no_python(monkeypatch):
    out, launch = np.zeros(4, np.float32), MODULE.kernel("weigh")[1, 4]
    launch(out)
    MODULE.kernel("axpy")[1, 4](1.0, out, out, 4)
    monkeypatch.delattr(dispatch, "launch")
    launch(out)
    MODULE.kernel("axpy")[1, 4](2.0, out, out, 1)
    assert out.tolist() == [3, 2, 0, 0]


def test_a_stray_access_shows_its_line(device):
    with pytest.raises(IndexError, match=rf"(?s)line {line_of('if (i < n)')}.*y\[i\] \+= a"):
        MODULE.kernel("axpy")[1, 8](1, np.zeros(8, np.float32), X, 8)


def test_stray_accesses_may_be_skipped(device):
    y = np.zeros(8, np.float32)
    lw.CudaModule(SOURCE, OPTIONS, bounds="skip").kernel("axpy")[1, 8](1, y + 1, y[:4], 8)
    assert y.tolist() == [1] * 4 + [0] * 4


def test_the_sanitizer_shows_both_lines_of_a_race():
    with lw.sanitize(), pytest.raises(lw.SanitizerError, match="Data race on `tile") as caught:
        MODULE.kernel("reverse")[1, 64](np.zeros(64, np.int32))
    for text in "tile[threadIdx.x] = data", "data[threadIdx.x] = tile":
        assert f"line {line_of(text)}, in reverse" in str(caught.value)


def test_the_sanitizer_accepts_variables_and_structs():
    with lw.sanitize():
        MODULE.kernel("weigh")[1, 4](np.zeros(4, np.float32))
        MODULE.kernel("fill")[1, 1]((X.copy(), 4))


def test_explain_names_lines_of_the_source():
    told = str(MODULE.kernel("reverse").explain(np.zeros(64, np.int32), block=64))
    assert "reverse" in told
    assert "lanes" in told


@pytest.mark.parametrize(
    ("name", "message", "text"),
    [
        ("with_ptx", "inline PTX", "asm("),
        ("with_texture", "tex1Dfetch", "tex1Dfetch<"),
        ("with_tensor_cores", "fill_fragment", "::fill_fragment"),
    ],
)
def test_what_needs_a_gpu_is_refused_by_name_and_line(name, message, text):
    with pytest.raises(lw.CompileError, match=rf"(?si){message}.*line {line_of(text)},"):
        result_of(MODULE.kernel(name))


def test_a_pickle_has_the_source_and_the_variables():
    module = lw.CudaModule(SOURCE, OPTIONS)
    module.variable("weights")[0, 0] = 9
    assert result_of(pickle.loads(pickle.dumps(module.kernel("weigh"))), np.float32) == 9
    assert result_of(pickle.loads(pickle.dumps(module)).kernel("mark")) == 42


def test_an_exported_entry_launches_kernels(tmp_path):
    weigh, axpy = MODULE.kernel("weigh"), MODULE.kernel("axpy")

    @lw.entry("float32(int64)")
    def scaled_weight(factor):
        x = lw.zeros(4, np.float32)
        weigh[1, 4](x)
        axpy[1, 4](factor, x, x, x.size)
        return x[1]

    lw.export(tmp_path / "libweights.so", [scaled_weight])
    call, result = ctypes.CDLL(tmp_path / "libweights.so").scaled_weight_call, ctypes.c_float()
    assert call(None, ctypes.c_int64(5), ctypes.byref(result)) == 0
    assert result.value == 12


def test_an_export_refuses_a_kernel_that_writes_a_variable(tmp_path):
    count = MODULE.kernel("count<1>")

    @lw.entry("void()")
    def counting():
        count[1, 1]()

    with pytest.raises(lw.CompileError, match="may write to the variable `calls`"):
        lw.export(tmp_path / "libcount.so", [counting])
