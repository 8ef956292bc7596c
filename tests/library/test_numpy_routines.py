"""NumPy's and `math`'s functions in kernels, against themselves."""

import numpy as np
import pytest
from numpy_oracle import check_expressions, check_statements, launch

import lanewise as lw


def samples():
    return {
        "x": np.array([3.5, -1.25, 8.0, 0.5, -6.0, 2.0, 7.25, 2.0]),
        "n": np.array([5, -3, 12, 7, 0, 9, -8, 2]),
        "small": np.array([100, -128, 77, 90, 1], "i1"),
        "gaps": np.array([1, np.nan, 3, np.inf, -2, np.nan], "f4"),
        "z": np.array([1 + 2j, 1 - 3j, -2 + 0.5j]),
        "half": np.array([1.5, 2.25, -2], "f2"),
        "m": np.arange(12.0).reshape(3, 4) * 1.5 - 4,
        "cube": np.arange(24.0).reshape(2, 3, 4)[:, ::-1],
        "out": np.zeros(8),
        "square": np.zeros((3, 3)),
    }


EXPRESSIONS = {
    "numbers": """
        x[0].item() + n[0].item(); np.max(x[0]); np.sum(x[1]); x[0].astype(np.int32); z[0].conj()
        np.isclose(x[5], x[7] + 1e-9); np.isclose(gaps[3], gaps[3]); np.isclose(x[0], gaps[3])
        np.isclose(gaps[1], gaps[1], equal_nan=True); np.isclose(small[0], small[1], atol=30)
        np.nan_to_num(gaps[1]); np.nan_to_num(gaps[3]); np.nan_to_num(-gaps[3], neginf=-5)
        np.nan_to_num(n[0]); np.nan_to_num(z[0]); np.nan_to_num(half[0] / half.dtype.type(0))
        np.sinc(x[3]); np.sinc(n[4]); np.isposinf(gaps[3]); np.isneginf(gaps[3]); np.fix(x[1])
        np.isscalar(x[0]); np.isscalar(x); np.iscomplexobj(z); np.isrealobj(x[0]); np.isreal(z[0])
        np.where(x[0] > 0, 1, 2.5); np.angle(z[0], deg=True); np.round(z[2]); x[1].round(1)
        np.clip(x[0], None, 1); np.clip(x[1], min=0); np.bitwise_count(small[1]); x[0].itemsize
        np.spacing(x[1]); np.spacing(gaps[0]); np.spacing(half[2]); np.nextafter(half[0], half[1])
    """,
    "reductions": """
        n.sum(dtype=np.float64); small.sum(); small.sum(dtype=np.int8); x.sum(axis=0); z.max()
        m.sum(axis=(0, 1)); np.sum(cube); small.prod(); z.argmin(); half.max(); np.ptp(small)
        np.average(x); np.average(x, weights=n); np.var(x, ddof=1); cube.std(); z.var()
        np.mean((n[2] << 59, n[2] << 59)); np.max((1, x[0], 2)); x[:0].max(initial=3)
        np.count_nonzero(m); np.allclose(m, m[0]); np.array_equal(x, x); np.array_equal(x, m)
        np.array_equal(gaps, gaps, True); 7 in n; 5 in n[2:]; 99 not in cube
    """,
    "products": """
        np.dot(x[:4], m[1]); x[:4] @ m[1]; np.dot(small, small); np.vdot(z, z); np.vdot(m.T, m)
        np.inner(n, x); np.dot(2, x[0]); np.dot((1, 2), (x[0], 3)); half @ half; x[:0] @ x[:0]
        np.trace(m); m.trace(-1); np.linalg.norm(m, "fro"); np.linalg.norm(z); np.polyval(x, 0.5)
        np.linalg.norm(small, 1); np.linalg.norm(x, np.inf); np.trapezoid(x, n)
    """,
    "searching": """
        np.digitize(x[3], m[0]); np.digitize(x[3], m[0, ::-1]); np.digitize(x[3], m[0], right=True)
        np.searchsorted(m[0], 0.5); m[0].searchsorted(0.5, side="right"); np.isin(7, n)
        np.searchsorted(m[0], gaps[1]); np.searchsorted(x[:0], 1); np.interp(-2, m[0], x[:4])
        np.interp(9, m[0], x[:4], right=4); x.take(2); np.take(m.T, n[0]); m.T.item(3)
        np.take(x, 11, mode="wrap")
    """,
    "views": """
        np.asarray(x)[2]; np.ascontiguousarray(x)[1]; np.asfortranarray(m.T)[1, 2]; np.flip(x)[1]
        np.fliplr(m)[0, 0]; np.flipud(m)[0, 0]; np.flip(cube, (0, 2))[0, 1, 1]; m.mT[3, 1]
        np.flip(cube, n[7])[0, 1, 1]; np.expand_dims(m, (0, -1))[0, 1, 2, 0]; np.diag(m, -1)[1]
        np.expand_dims(m, n[7])[1, 2, 0]; np.atleast_2d(x).shape[1]; np.atleast_3d(x)[0, 3, 0]
        np.broadcast_to(x, (3, 8))[2, 2]; cube.swapaxes(n[4], -1)[3, 1, 0]; m.diagonal(9).size
        np.moveaxis(cube, 0, -1)[2, 3, 1]; np.squeeze(m[:1], 0)[2]; np.rot90(m)[0, 1]
        np.diagonal(cube, 0, 1, 2)[1, 2]; np.rot90(m, 2)[0, 1]; np.rot90(m, n[3])[0, 1]
        cube.transpose(n[7], 0, 1)[3, 1, 0]; np.transpose(m, axes=(1, 0))[3, 0]
        np.trim_zeros(n[4:], "f")[0]; tricks.sliding_window_view(x, 3)[2, 1]; cube.flat[-7]
        tricks.as_strided(x, (2, 3), (16, 8))[1, 1]; np.broadcast_shapes((3, 1), (4,))[1]
        np.unravel_index(7, m.shape)[1]; np.ravel_multi_index((1, 2), m.shape); len(cube.flat)
        np.frombuffer(x, np.uint8)[7]; np.hsplit(m, 2)[1][1, 0]; np.array_split(x, 3)[2][0]
        np.split(x, (1, n[0]))[1].size; x.conj()[1]; sum(m.T.flat); max(cube.flat)
    """,
    "questions": """
        x is x; x is out; x is n; 1 if n[3:4] else 2; not n[4:5]; np.shape(m)[1]; np.ndim(3)
        np.size(m, 1); np.finfo(gaps.dtype).eps; np.iinfo(small.dtype).max; m.flags.c_contiguous
        np.issubdtype(small.dtype, np.integer); np.result_type(small, gaps).itemsize
        m.T.flags.f_contiguous; cube.flags.contiguous; m[:1, :2].flags.f_contiguous
        x[3:].ctypes.data - x.ctypes.data; np.finfo(gaps[0]).eps
    """,
    "rounded": """
        x[math.ceil(x[0])]; x[: math.ceil(x.size / 3)].size; x[math.floor(x[0]) + 1]
        (1, 2, 3, 4)[math.trunc(x[0])]; m[math.ceil(x[3]), math.floor(7 / 2)]
        x.reshape(math.ceil(x[0]), -1)[1, 1]; x[min(math.ceil(x[2]), x.size - 1)]
        x[math.floor(x[4]) % x.size]; x[math.floor(x[0]) if x[1] < 0 else math.ceil(x[0])]
    """,
    "math": """
        math.gcd(n[2], n[5]); math.gcd(small[1], n[2], 6); math.lcm(n[2], n[1]); math.lcm(0, n[4])
        math.isqrt(n[2]); math.isqrt((n[5] << 27) ** 2 - 1) % 1000; math.factorial(n[2])
        math.comb(n[2] * 5, 30) % 1000; math.perm(n[2], 3); math.prod(m.shape); math.prod(x)
        math.dist((1, 2), (x[0], x[1])); math.hypot(1, x[0], x[1]); math.ulp(x[0]); math.ulp(0.0)
        math.isclose(x[0], 3.5 + 1e-10); cmath.isclose(z[0], z[1], abs_tol=9)
    """,
}


@pytest.mark.parametrize("topic", EXPRESSIONS)
def test_expressions(device, topic):
    check_expressions(EXPRESSIONS[topic], samples, dtype="c16")


def test_reductions_of_nan_and_of_nothing(device):
    rows = [[1, np.nan, 3, -2], [np.nan] * 2, [], [4, 4, -0.5, 9, 4], [np.inf, 1, -np.inf]]
    check_expressions(
        """
        np.nansum(x); np.nanprod(x); np.nanmean(x); np.nanvar(x); np.nanstd(x, ddof=1); x.mean()
        np.median(x); np.nanmedian(x[::-1]); np.nanpercentile(x[:2], 30)
        np.nanargmax(x) if x.size > 2 else 0; np.nanmin(x) if x.size else 0
        """,
        *(lambda row=row: {"x": np.array(row, "f8")} for row in rows),
    )


@pytest.mark.parametrize(
    "source",
    [
        """
        np.clip(x, 0.0, 3.0, out); np.round(x, 1, out=x); np.nan_to_num(gaps, copy=False)
        np.sum(m, axis=1, out=square[0]); np.take(x, (1, 2, 3), out=square[1])
        np.dot(m, m[0], square[2]); np.cumsum(n, out=n); np.put(small, (1, 2), 7)
        """,
        """
        x.sort(); gaps.sort(); out[:0].sort(); cube.sort(axis=1); cube.T.flat[3] = 4
        np.matmul(m, m.T, out=square); np.fill_diagonal(square, (1, 2))
        for item in cube.flat:
            out[0] = out[0] / 2 + item
        """,
    ],
    ids=["outputs", "in place"],
)
def test_statements(device, source):
    check_statements(source, samples)


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        ("m.sum(axis=0)", lw.CompileError, "pass `out=`"),
        ("np.searchsorted(x, x)", lw.CompileError, "takes a number as `v`"),
        ("np.searchsorted(x, 1, 'up')", lw.CompileError, '"left" or "right"'),
        ("m @ m.T", lw.CompileError, "cannot allocate"),
        ("x[n]", lw.CompileError, "index array"),
        ("x[x[0] / 2]", lw.CompileError, "must be an integer"),
        ("np.swapaxes(m, 0, 2)", lw.CompileError, "axis 2 is out of bounds"),
        ("np.broadcast_to(x, (2, 8))[0] = 1", lw.CompileError, "read-only"),
        ("out[0] = 1 if x else 2", ValueError, "8 elements is ambiguous"),
        ("x @ x[1:]", ValueError, "differ in length"),
        ("np.ascontiguousarray(cube)", ValueError, "not C-contiguous"),
        ("np.broadcast_to(x, (n[0] << 60, 8))", ValueError, "too many elements"),
        ("x.reshape((n[7] << 60) + 1, 8)", ValueError, "cannot reshape"),
        ("x[:0].reshape(n[4], -1)", ValueError, "cannot reshape"),
        ("x[math.floor(gaps[1])]", IndexError, "out of bounds"),
        ("x.copy()", lw.CompileError, "cannot allocate"),
        ("cube.flat[24]", IndexError, "index 24"),
        ("math.factorial(n[2] + 9)", OverflowError, "64 bits"),
    ],
)
def test_misuse_is_named(device, source, error, message):
    with pytest.raises(error, match=message):
        launch(source, **samples())


def test_times_that_are_missing(device):
    check_expressions(
        """
        np.fmax(t[0], t[1]) == t[0]; np.nanmin(t) == t[2]; np.isfinite(t[1]); np.isinf(t[0])
        np.sign(t[2]) < np.sign(t[0]); np.divmod(t[0], t[2])[0]
        """,
        lambda: {"t": np.array([7, "NaT", -2], "m8[s]")},
    )


def test_a_field_goes_before_an_attribute_of_its_name(device):
    records = np.zeros(2, [("flags", "i4"), ("trace", "f4")])
    launch("records.flags[1] = 3; records.trace[0] = 2", records=records)
    assert records.tolist() == [(0, 2), (3, 0)]
