"""Assignment of tuples, through index arrays, over its own source, and at the highest rank."""

import numpy as np
import pytest
from numpy_oracle import check_statements, launch

from lanewise import cuda


def samples():
    records = np.array([(1, 1.5), (2, 2.5), (3, 3.5)], [("id", "i4"), ("mass", "f4")])
    return {
        "m": np.arange(12.0).reshape(3, 4),
        "cube": np.arange(24.0).reshape(2, 3, 4)[::-1],
        "x": np.arange(4.0) - 9,
        "rows": np.array([2, -3], "i1"),
        "mask": np.array([True, False, True, True]),
        "spots": np.arange(12).reshape(3, 4) % 5 == 0,
        "records": records,
    }


def test_tuples_line_up_with_the_last_axes(device):
    source = """
        cube[:, :2] = (m[0], m[2])
        cube[:, 2] = (1, 2, 3, 4)
        m[:2] = (m[2], m[1])
        m[1:, :2] = ((1, 2), (m[0, 3], 4))
        records[:2] = (7, 0.5)
        x[:] = m[None, :1]
    """
    check_statements(source, samples)


@pytest.mark.parametrize(
    "source",
    [
        "x[rows] = 4; m[rows] = x; m[rows, rows] = (1, 2); cube[0, :, rows] = m[:2, :3]",
        "m[:, mask] = x[:3]; m[spots] = -1; cube[..., rows[:, None], rows] = x[:2]; x[mask] = 5",
    ],
    ids=["integers", "masks"],
)
@pytest.mark.slow_on_drivers
def test_stores_through_arrays(device, source):
    check_statements(source, samples)


@pytest.mark.parametrize(
    "source",
    [
        "m[:2] = (m[1], m[0])",
        "m[:, :2] = ((x[:2], m[0, 1:3], x[2:]),)",
        "cube[:, 0] = (cube[1, 1], cube[0, 0])",
        "m[:, 1:] = (m[0, :-1],)",
        "records[:2] = (records[1], records[0])",
        "x[:2] = (x[1, ...], x[0, ...])",
        "x[rows] = x[1:3]",
        "rows[rows[1:]] = 1",
    ],
)
def test_a_store_over_what_is_still_to_be_read_is_refused(device, source):
    with pytest.raises(ValueError, match="overlap"):
        launch(source, **samples())


@pytest.mark.parametrize(
    ("rank", "source"),
    [
        (64, "b[...] = a"),
        (7, "np.add(a, a[1], b); a.T.fill(2); out[0], out[1] = b.sum(), b.T.argmax()"),
    ],
)
@pytest.mark.slow_on_drivers
def test_loops_over_many_axes(device, rank, source):
    def arrays():
        a = np.arange(24.0).reshape((2, 1, 3) + (1,) * (rank - 4) + (4,))
        return {"a": a, "b": np.zeros_like(a), "out": np.zeros(2)}

    check_statements(source, arrays)


def test_a_shifted_copy_of_many_axes(device):
    def arrays():
        return {"a": np.arange(96.0).reshape(2, 3, 2, 2, 4)}

    source = """
        a[:, 1:] = a[:, :-1]
        b = a[:, ::-1, :, ::-1]
        b[:, 1:, :, :, 1:] = b[:, :-1, :, :, :-1]
    """
    check_statements(source, arrays)


def test_a_local_array_viewed_as_another_size(device):
    @cuda.jit(device=True)
    def as_bytes(array):
        return array.view(np.uint8)

    @cuda.jit
    def reverse_bytes(words):
        i = cuda.grid(1)
        own = cuda.local.array(2, np.uint32)
        own[:] = words[i]
        parts = as_bytes(own)
        for j in range(4):
            parts[j], parts[7 - j] = parts[7 - j], parts[j]
        words.view(np.uint64)[i, 0] = own.view(np.uint64)[0]

    words = np.random.default_rng(0).integers(0, 2**32, (70, 2), np.uint32)
    expected = words.view(np.uint64).byteswap()
    reverse_bytes[1, 70](words)
    np.testing.assert_array_equal(words.view(np.uint64), expected)


def test_accesses_with_cache_hints(device):
    @cuda.jit
    def kernel(a, out):
        i = cuda.grid(1)
        cuda.stcs(out, (0, i), cuda.ldcs(a, i) + cuda.ldca(a, -1))
        cuda.stcg(out, (1, i), cuda.ldcg(a, i))
        cuda.stwb(out, (2, i), cuda.ldlu(a, i))
        cuda.stwt(out, (3, i), cuda.ldcv(a, i))

    a, out = np.arange(5, dtype="i2"), np.zeros((4, 5))
    kernel[1, 5](a, out)
    np.testing.assert_array_equal(out, [a + 4, a, a, a])
