"""Small vectors and matrices as values, against NumPy."""

import pickle

import numpy as np
import pytest

import lanewise as lw
from lanewise import cuda

RANDOM = np.random.default_rng(0)
GRAVITY = lw.vec3(0, -9.5, 0.25)


def algebra(a, b, m, vectors, matrices, numbers):
    i = cuda.grid(1)
    vec3, mat33 = lw.vector(3, a.dtype), lw.matrix(3, 3, a.dtype)
    u, v, r = vec3(a[i]), vec3(b[i]), mat33(m[i])
    vectors[i, 0] = 2 * u - v / 3 + u * v + 1 - abs(-u) ** 2
    vectors[i, 1] = lw.cross(u, v) + lw.normalize(u) + GRAVITY
    vectors[i, 2] = r @ u + v @ r + (1, 2, 3)
    vectors[i, 3] = np.minimum(u, v) + np.exp(u) + np.clip(v, -0.5, 0.5) + np.diag(r)
    vectors[i, 4] = vec3(u[1:], v.x) + r[:, 1] + r[2] - b[i] + r @ b[i]
    matrices[i, 0] = r @ r.T + lw.outer(u, v) + 0.5 * mat33.identity() + np.diag(u)
    matrices[i, 1] = lw.inverse(r) + lw.transpose(r) * mat33(u, v, (1, 2, 3))
    numbers[i, 0] = lw.dot(u, v) + lw.norm(u) + lw.det(r) + lw.trace(r) + lw.cross(u[:2], v[:2])
    x, y, z = u
    numbers[i, 1] = x * y * z + sum(v) + max(v) + np.linalg.norm(r) + r[1, -1] + len(u) + (u == v)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_kernel_computes_what_the_host_does(device, dtype, monkeypatch):
    a, b = RANDOM.normal(size=(2, 40, 3)).astype(dtype)
    m = (RANDOM.normal(size=(40, 3, 3)) + 4 * np.eye(3)).astype(dtype)
    found, wanted = (
        [np.zeros((40, *shape), dtype) for shape in ((5, 3), (2, 3, 3), (2,))] for _ in "ab"
    )
    cuda.jit(algebra)[1, 40](a, b, m, *found)
    for i in range(40):
        monkeypatch.setattr(cuda, "grid", lambda _, i=i: i)
        algebra(a, b, m, *wanted)
    for ours, numpys in zip(found, wanted, strict=True):
        np.testing.assert_allclose(ours, numpys, atol=200 * np.finfo(dtype).eps * abs(numpys).max())


@pytest.mark.parametrize("size", [1, 2, 4, 5])
def test_inverses_and_determinants_of_any_size(device, size):
    square = lw.matrix(size, size, np.float64)

    @cuda.jit
    def invert(m, inverses, determinants):
        i = cuda.grid(1)
        inverses[i], determinants[i] = lw.inverse(square(m[i])), lw.det(square(m[i]))

    m = RANDOM.normal(size=(8, size, size))
    m[0], m[1] = np.eye(size)[::-1], 0  # One needs pivots, and one is singular.
    inverses, determinants = np.zeros_like(m), np.ones(8)
    invert[1, 8](m, inverses, determinants)
    np.testing.assert_allclose(determinants, np.linalg.det(m), atol=1e-12)
    assert not np.isfinite(inverses[1]).any()
    regular = np.arange(8) != 1
    np.testing.assert_allclose(inverses[regular], np.linalg.inv(m[regular]), atol=1e-9)


def test_numbers_follow_a_vector_and_floats_win_over_integers(device):
    half, wide, whole = lw.vector(2, "float16"), lw.vector(2, float), lw.vector(2, lw.int32)

    @cuda.jit
    def kernel(step, rows, out):
        v, cell = lw.vec2(1, 2), whole(3.9, -4)
        out[0] = isinstance(v * step + 0.1 + cell + half(1), lw.vec2)
        out[1] = isinstance(v + rows[0], wide) and isinstance(v if step else wide(v), wide)
        out[2] = type(half(3) * step) is half and isinstance(lw.dot(v, v), np.float32)
        out[3] = cell * 2 // 4 == (1, -2) and lw.dot(cell, cell) == 25 and rows[whole(0, 1)] == 1
        out[4] = lw.norm(half(300, 400)) == 500 and lw.normalize(lw.vec2()) == lw.vec2(0)
        out[5] = min(v, lw.vec2(3, 0)) == lw.vec2(1, 0) and lw.norm(lw.vec2()) == 0

    out = np.zeros(6)
    kernel[1, 1](0.1, np.ones((1, 2)), out)
    assert out.all(), out


@cuda.jit(device=True)
def lifted(v, height):
    v.y = height
    return v


def test_assigning_a_component_changes_that_variable_alone(device):
    @cuda.jit
    def kernel(n, out, matrices):
        i = cuda.grid(1)
        v, m = lw.vec3(), lw.mat22()
        before = v
        for k in range(n):
            for j in range(i):
                v[k % 3] += j if k else 10
                m[k % 2, j % 2] += 1
        out[i, 0], out[i, 1], out[i, 2] = before, lifted(v, -1), v
        w = lw.vec3(1, 2, 3)

        def swap():
            w.x, w[-1] = w.z, w[0]

        swap()
        w[1:] *= w[i % 3]
        m[0] = m[1] + m[0]
        out[i, 3], matrices[i] = w, m

    out, matrices = np.zeros((5, 4, 3)), np.zeros((5, 2, 2))
    kernel[1, 5](4, out, matrices)
    for i in range(5):
        total, factor = sum(range(i)), (3, 2, 1)[i % 3]
        v, row = [10 * i + total, total, total], [2 * ((i + 1) // 2), 2 * (i // 2)]
        assert out[i].tolist() == [[0, 0, 0], [v[0], -1, v[2]], v, [3, 2 * factor, factor]]
        assert matrices[i].tolist() == [[2 * each for each in row], row]


@cuda.jit
def scatter(x, cells, shift, turn, totals, everywhere):
    i = cuda.grid(1)
    x[i] += shift
    row = x[i]
    row *= lw.vec3(1, 2, 3)
    cuda.atomic.add(totals, cells[i], turn @ x[i])
    if i == 0:
        everywhere[1:] = turn


@pytest.mark.parametrize("order", "CF")
def test_updates_of_arrays_and_vectors_as_arguments(device, order):
    start, cells = RANDOM.integers(9, size=(64, 3)), RANDOM.integers(4, size=64)
    for shift in (1, 2):  # The second launch may take a fast path.
        x, totals, everywhere = (
            start.astype("f4", order),
            np.zeros((4, 3), "f4"),
            np.zeros((3, 3, 3)),
        )
        turn = lw.mat33(np.arange(9) * shift)
        scatter[2, 32](x, cells, lw.vec3(shift, 0, -1), turn, totals, everywhere)
        assert (x == (start + np.array([shift, 0, -1])) * [1, 2, 3]).all()
        assert (totals == [turn @ x[cells == cell].sum(0) for cell in range(4)]).all()
        assert (everywhere == [lw.mat33(), turn, turn]).all()


def test_threads_exchange_vectors(device):
    @cuda.jit
    def kernel(x, out):
        i = cuda.grid(1)
        tile = cuda.shared.array((32, 2), np.float32)
        tile[i] = lw.vec2(x[i])
        cuda.syncthreads()
        out[0, i] = lw.block.reduce(lw.vec2(tile[31 - i]))
        out[1, i] = cuda.shfl_xor_sync(-1, lw.vec2(x[i]), 1)

    x, out = np.arange(64, dtype="f4").reshape(32, 2), np.zeros((2, 32, 2))
    kernel[1, 32](x, out)
    assert (out[0] == x.sum(0)).all() and (out[1] == x[np.arange(32) ^ 1]).all()


def moved(x, k, out):
    v = lw.vec3(x[k]) + 1
    out[k] = v
    out[0, 0] = v[k]


def test_stray_indices_and_wrong_shapes_at_run_time(device):
    out, kernel = np.zeros((4, 3)), cuda.jit(moved, bounds="raise")
    with pytest.raises(ValueError, match=r"vec3 needs the shape \(3,\).*`x` has \(4,\)"):
        kernel[1, 1](np.ones((4, 4)), 1, out)
    with pytest.raises(ValueError, match=r"`out` has \(2,\)"):
        kernel[1, 1](np.ones((4, 3)), 1, np.zeros((4, 2)))
    with pytest.raises(IndexError, match=r"index 3 is out of bounds for `v` \(vec3\)"):
        kernel[1, 1](np.ones((4, 3)), 3, out)
    out[:] = 7
    for k in (3, 4):
        cuda.jit(moved, bounds="skip")[1, 1](np.ones((2, 3)), k, out)
    assert out.tolist() == [[0, 7, 7], [7, 7, 7], [7, 7, 7], [1, 1, 1]]


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("lw.vec3(1, 2)", "vec3 takes 3 numbers, shorter vectors"),
        ("lw.mat22(v, 1)", "mat22 takes 4 numbers, 2 rows of 2"),
        ("lw.vec3(x)", r"has 2 axes; index it"),
        ("lw.vec3(cuda.local.array(4, 'f4'))", r"needs the shape \(3,\)"),
        ("x[0, 0] = v", "goes into the last axes"),
        ("v + lw.vec2()", "`\\+` needs equal shapes"),
        ("m * v", "`@` is the product"),
        ("m @ lw.vec2()", "3 is not 2"),
        ("lw.det(v)", "takes a square matrix"),
        ("lw.cross(lw.vec4(), lw.vec4())", "two vectors of 2 or of 3"),
        ("lw.norm(x[0])", "make one, as in"),
        ("lw.vector(3, int)(1) * 0.5", "holds integers"),
        ("v[3]", "index 3 is out of bounds"),
        ("v.w", "no attribute `w`"),
        ("v.norm()", "call `lw.norm` with it"),
        ("lw.vec2(x=1, y=2)", "takes no keywords"),
        ("v < v", "have no order"),
        ("not v", "neither true nor false"),
        ("m[0][1] = 2", "only through a local variable"),
        ("GRAVITY.x = 2", "only through a local variable"),
        ("lw.vector(x.shape[1])", "known at compile time"),
    ],
)
def test_misuse_is_named_with_its_line(statement, message):
    scope = {"lw": lw, "cuda": cuda, "GRAVITY": GRAVITY}
    exec(f"def kernel(x, v, m):\n    {statement}", scope)
    with pytest.raises(lw.CompileError, match=f"(?s)(?=.*line 2).*{message}"):
        cuda.jit(scope["kernel"])[1, 1](np.zeros((2, 3)), lw.vec3(), lw.mat33())


def test_on_the_host_they_are_tuples_with_arithmetic():
    v = before = lw.vec3([1, 2, 3])
    v += np.float64(0.5) * v
    assert (type(v), v, before, v.z) == (lw.vec3, (1.5, 3, 4.5), (1, 2, 3), 4.5)
    rows = np.zeros((2, 3))
    rows += v
    assert type(rows + v) is np.ndarray and rows.tolist() == [list(v)] * 2
    assert repr(lw.mat22.identity()) == "mat22(vec2(1.0, 0.0), vec2(0.0, 1.0))"
    odd = lw.matrix(2, 11, "Float64")(range(22))
    assert pickle.loads(pickle.dumps(odd)).T[10] == (10, 21) and lw.vector(np.int8(3)) is lw.vec3
    for make in (lambda: lw.vec3(1, 2), lambda: lw.mat22(lw.vec3(), 1), lambda: lw.vector(0)):
        with pytest.raises(ValueError, match=r"takes \d numbers|from 1 to 1024"):
            make()
    with pytest.raises(TypeError, match="floats or integers"):
        lw.vector(2, complex)


def test_signatures_pickles_and_print(capfd):
    wide = lw.vector(2, np.float64)

    @cuda.jit(lw.void(lw.vec2))
    def show(v):
        print(wide(v) * lw.norm(v))

    pickle.loads(pickle.dumps(show))[1, 1](lw.vec2(3, 4))
    assert capfd.readouterr().out == "(15.000000, 20.000000)\n"
