import copy
import pickle
import pickletools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from lanewise import CompileError, cuda, float32, sycl
from lanewise.cuda import grid, shared, syncthreads, threadIdx
from lanewise.cuda.libdevice import fabsf
from lanewise.language.registry import Intrinsic
from lanewise.sycl import PrivateArray

OFFSET = 1
TABLE = np.arange(8, dtype="f4") * 10


@cuda.jit(device=True)
def triangle(n):
    return 0 if n == 0 else n + triangle(n - 1)


@cuda.jit("void(float32[::1])")
def reverse(x):
    tile = shared.array(8, float32)
    tile[threadIdx.x] = fabsf(TABLE[grid(1)]) + triangle(threadIdx.x)
    syncthreads()
    cuda.atomic.add(x, grid(1), tile[7 - threadIdx.x])


@sycl.kernel
def square(item, x):
    scratch = PrivateArray(2, np.int64, fill_zeros=True)
    x[item.get_id(0)] = item.get_id(0) ** 2 + scratch[1]


def round_trip(thing):
    return pickle.loads(pickle.dumps(thing))


def test_everything_that_compiles_runs_in_a_process_without_its_module(run_script, tmp_path):
    double = cuda.vectorize(["float64(float64)"])(lambda x: 2 * x)

    @cuda.guvectorize(["void(float64[:], float64[:])"], "(n)->()")
    def last(row, out):
        out[0] = row[-1]

    things = reverse[1, 8], square, double, last, cuda.reduce(lambda a, b: a + b)
    (tmp_path / "things").write_bytes(pickle.dumps(things))
    words = run_script(f"""
        import pickle
        from lanewise import sycl
        launch, square, double, last, total = pickle.load(open({str(tmp_path / "things")!r}, "rb"))
        x, y = np.zeros(8, "f4"), np.zeros(3, int)
        launch(x)
        sycl.call_kernel(square, sycl.Range(3), y)
        print(*x[:2], *y, double(4.0), *last(np.eye(2)), total(np.arange(100)))
    """)
    assert words == "98.0 81.0 0 1 4 8.0 0.0 1.0 4950".split()


def test_a_pickle_holds_the_values_that_the_kernel_was_compiled_with(device, monkeypatch):
    scale = 10

    @cuda.jit
    def fill(x):
        x[0] = OFFSET + scale

    x = np.zeros(1)
    fill[1, 1](x)
    scaled = cuda.vectorize(["f8(f8)"], target="cuda")(lambda x: x * scale)
    scale = 20
    assert round_trip(scaled)(1.0) == 10
    monkeypatch.setitem(globals(), "OFFSET", 2)
    round_trip(fill)[1, 1](x)
    assert x[0] == 11
    fill.recompile()
    round_trip(fill)[1, 1](x)
    assert x[0] == 22


def test_the_same_pickle_gives_the_same_kernel_and_keeps_its_signatures():
    clone = round_trip(reverse)
    assert clone is round_trip(reverse)
    assert clone.signatures == reverse.signatures
    with pytest.raises(TypeError, match="no signature"):
        clone[1, 8](np.zeros(8, "f8"))
    assert copy.deepcopy([reverse])[0] is reverse


def test_intrinsics_travel_by_their_public_names():
    """A private module may stop importing one, and a stored pickle must not depend on that."""
    _, (*_, payload) = reverse.__reduce__()
    texts = {text for _, text, _ in pickletools.genops(payload) if isinstance(text, str)}
    names = {text for text in texts if text.startswith("lanewise") and ":" in text}
    wanted = "grid libdevice.fabsf shared syncthreads threadIdx".split()
    assert names == {f"lanewise.cuda:{name}" for name in wanted}
    assert "leaves" not in texts


def test_every_intrinsic_keeps_its_identity():
    owners = cuda, cuda.atomic, cuda.shared, cuda.local, cuda.const, cuda.cg, cuda.fp16, sycl
    members = [member for owner in owners for member in vars(owner).values()]
    intrinsics = [member for member in members if isinstance(member, Intrinsic)]
    clone = round_trip(cuda.jit(lambda: intrinsics))
    assert len(intrinsics) > 50 and clone.py_func() == intrinsics


def test_errors_still_name_the_file():
    with pytest.raises(CompileError, match=r'test_kernel_pickles\.py", line'):
        round_trip(cuda.jit(lambda x: x.nothing))[1, 1](1)


def test_options_travel():
    @cuda.jit(bounds="skip")
    def stray(x):
        x[cuda.grid(1)] = 1

    x = np.zeros(2)
    round_trip(stray)[1, 32](x)
    assert_array_equal(x, 1)


def test_other_formats_and_other_pythons_are_refused():
    load, (version, _, _, payload) = reverse.__reduce__()
    with pytest.raises(pickle.UnpicklingError, match="format 2"):
        load(version + 1, "anything")
    with pytest.raises(pickle.UnpicklingError, match=r"Python 3\.9\.1"):
        load(version, "3.9.1", b"a\r\r\n", payload)
    with pytest.raises(TypeError, match="stream"):
        pickle.dumps(cuda.stream())
