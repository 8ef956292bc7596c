import numpy as np
import pytest

import lanewise as lw
from lanewise import cuda

POINT = np.dtype([("x", "f4"), ("y", "f4")])
PARTICLE = np.dtype(
    [("id", "i2"), ("at", POINT), ("spin", "c16"), ("grid", "i4", (2, 3)), ("name", "U4")],
    align=True,
)
DEFAULT = np.array((1.5, 2.5), POINT)[()]


def particles(count):
    result = np.zeros(count, PARTICLE)
    result["id"] = np.arange(count)
    result["grid"] = np.arange(6 * count).reshape(-1, 2, 3)
    return result


def test_fields_by_name_attribute_and_position(device):
    def update(p, i):
        record = p[i]
        record["at"]["x"] = record[0] * 2
        record.at.y = record.grid[1, -1]
        record[2] = 1j * len(record)
        record["grid"][0] = record["grid"][1]
        p["id"][i] += 100
        record[-1] = "truncated"

    on_device = cuda.jit(update, device=True)
    got, expected = particles(40), particles(40).view(np.recarray)
    cuda.jit(lambda p: on_device(p, cuda.grid(1)))[1, 40](got)
    for i in range(40):
        update(expected, i)
    np.testing.assert_array_equal(got, np.asarray(expected))


def test_records_are_copied_through_local_and_shared_arrays(device):
    @cuda.jit
    def reverse(p):
        own, shared = cuda.local.array(2, PARTICLE), cuda.shared.array(40, p.dtype)
        i = cuda.threadIdx.x
        own[i % 2] = p[i]
        own[i % 2].at = DEFAULT
        shared[39 - i] = own[i % 2]
        cuda.syncthreads()
        p[i] = shared[i]

    got, expected = particles(40), particles(40)[::-1]
    expected["at"] = DEFAULT
    reverse[1, 40](got)
    np.testing.assert_array_equal(got, expected)


def test_a_record_argument_is_written_in_place(device):
    @cuda.jit
    def kernel(record, others):
        record.y = others.x.sum()
        others[0] = (7, 8)

    points, others = np.zeros(3, POINT), np.ones(4, POINT)
    kernel[1, 1](points[1], others)
    assert points.tolist() == [(0, 0), (0, 4), (0, 0)]
    assert others[0].tolist() == (7, 8)


def test_packed_records(device):
    @cuda.jit
    def kernel(p):
        i = cuda.grid(1)
        p[i].b += p[i].a

    p = np.ones(40, [("a", "u1"), ("b", "f8")])
    kernel[1, 40](p)
    assert p.tolist() == [(1, 2.0)] * 40


def test_a_stray_record_is_skipped_or_reported(device):
    def kernel(p, out):
        i = cuda.grid(1)
        record = p[i]
        record.id = 9
        record.grid[1, 1] = -1
        out[i] = record.grid[0, 1]

    p, out = particles(4), np.ones(4, int)
    cuda.jit(kernel, bounds="skip")[1, 4](p[:2], out)
    assert p["id"].tolist() == [9, 9, 2, 3]
    assert p["grid"][:, 1, 1].tolist() == [-1, -1, 16, 22]
    assert out.tolist() == [1, 7, 0, 0]
    with pytest.raises(IndexError, match="`p`"):
        cuda.jit(kernel, bounds="raise")[1, 4](p[:2], out)


def test_misuse_is_named():
    @cuda.jit
    def misspelt(p):
        p[0].z = 1

    @cuda.jit
    def writes(p):
        p[0].x = 1

    points = np.zeros(1, POINT)
    with pytest.raises(lw.CompileError, match=r"record\(x, y\) has no field 'z'"):
        misspelt[1, 1](points)
    points.flags.writeable = False
    with pytest.raises(lw.CompileError, match="read-only"):
        writes[1, 1](points)
    with pytest.raises(TypeError, match="field `x`"):
        writes[1, 1](np.zeros(1, [("x", object)]))


@pytest.mark.parametrize(("kind", "word"), [("U", "né"), ("S", b"no")])
def test_strings(device, kind, word):
    @cuda.jit
    def kernel(words, short, out):
        i = cuda.grid(1)
        short[i] = words[i]
        out[i] = len(words[i]), words[i] == word, short[i] != words[i]

    words = np.array([word, word * 2, word[:0]], f"{kind}5")
    short, out = np.zeros(3, f"{kind}3"), np.zeros((3, 3), int)
    kernel[1, 3](words, short, out)
    assert short.tolist() == [word, (word * 2)[:3], word[:0]]
    assert out.tolist() == [[2, 1, 0], [4, 0, 1], [0, 0, 0]]


def test_fields_that_overwrite_their_source_raise():
    @cuda.jit
    def swap(records):
        records[0] = (records[0].b, records[0].a)

    with pytest.raises(ValueError, match="overlap"):
        swap[1, 1](np.ones(1, [("a", "f4", 2), ("b", "f4", 2)]))
