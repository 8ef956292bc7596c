"""Wide loads and stores stay inside the memory that exists, and variants follow the layout."""

import mmap

import numpy as np
import pytest
from page_protection import forbid_page

import lanewise as lw
from lanewise import cuda
from lanewise.runtime.launch.layouts import MAX_LAYOUTS


def fenced(values, at_end):
    """A copy that starts, or ends, at a page which may not be touched."""
    page = mmap.PAGESIZE
    room = -(-values.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    for fence in (memory.ctypes.data, memory.ctypes.data + page + room):
        forbid_page(fence)
    start = page + (room - values.nbytes) * at_end
    copy = memory[start : start + values.nbytes].view(values.dtype).reshape(values.shape)
    copy[...] = values
    return copy


@cuda.jit
def reads_widely(rows, flat, table, at, out):
    i = cuda.grid(1)
    if i < out.shape[0]:
        j = at[i]
        out[i, 0] = rows[i, 1] + rows[i, 2]
        out[i, 1] = rows[j, 2] + rows[j, 0] + rows[j, 1]
        out[i, 2] = flat[i] + flat[i // 2] + flat[flat.size - 1 - i] + table[j & 15]


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_no_load_touches_the_pages_next_to_an_array(dtype):
    for n in (5, 77):
        rows = np.arange(3 * n).reshape(n, 3).astype(dtype) % 50
        flat, table, at = rows[:, 1].copy(), np.arange(5, dtype=dtype), np.arange(n) % 5
        at[-1] = n - 1 if (n - 1) & 15 < 5 else 64
        last = flat + flat[np.arange(n) // 2] + flat[::-1] + table[at & 15]
        expected = np.stack([rows[:, 1:].sum(1), rows[at].sum(1), last], 1)
        for at_end in (False, True):
            arrays = [fenced(each, at_end) for each in (rows, flat, table, at, 0 * rows)]
            with lw.use_device("cpu"):
                reads_widely[2, 64](*arrays)
            np.testing.assert_array_equal(arrays[-1], expected)


def test_each_count_of_channels_is_right_and_only_a_few_are_compiled():
    @cuda.jit
    def brighten(image, out):
        x, y = cuda.grid(2)
        if y < image.shape[0] and x < image.shape[1]:
            for c in range(image.shape[2]):
                out[y, x, c] = image[y, x, c] + c

    for channels in (3, 4, 3, 2, 5, 6, 4, 3):
        image = np.arange(120 * channels, dtype=np.int16).reshape(3, 40, channels)
        out = np.zeros_like(image)
        with lw.use_device("cpu"):
            brighten[(3, 1), (16, 4)](image, out)
        np.testing.assert_array_equal(out, image + np.arange(channels))
    assert sum(map(len, brighten._variants.executables.values())) == MAX_LAYOUTS + 1


def test_stores_that_precede_a_failed_check_are_made():
    @cuda.jit
    def fill(out, at):
        i = cuda.grid(1)
        out[3 * i] = 1
        out[3 * i + 1] = 2
        out[3 * i + 2] = at[i]

    out = np.zeros(3 * 32, np.float32)
    with lw.use_device("cpu"), pytest.raises(IndexError):
        fill[1, 32](out, np.zeros(0, np.float32))
    assert list(out[:3]) == [1, 2, 0]


def test_fields_of_different_types_share_a_load(device):
    @cuda.jit
    def weigh(items, at, out):
        i = cuda.grid(1)
        own, other = items[i], items[at[i]]
        out[i].count, out[i].mass = own.count + other.count, own.mass * other.mass

    items = np.rec.fromarrays([np.arange(64) / 4, np.arange(64)], [("mass", "f4"), ("count", "i4")])
    items, at = np.asarray(items), np.arange(64) * 7 % 64
    out = np.zeros_like(items)
    weigh[1, 64](items, at, out)
    np.testing.assert_array_equal(out["count"], items["count"] + items["count"][at])
    np.testing.assert_array_equal(out["mass"], items["mass"] * items["mass"][at])


def test_floats_become_pixels_with_or_without_known_bounds(device):
    @cuda.jit
    def convert(x, pixels, table, out):
        i = cuda.grid(1)
        out[0, i], out[1, i] = np.uint8(x[i]), np.int16(x[i])
        out[2, i] = np.int32(np.float32(pixels[i]) * np.float32(-1.5) + np.float32(0.25))
        out[3, i] = table[int(min(max(x[i], 0), 15.99))]
        out[4, i] = np.int32(min(x[i], 7))

    edges = [np.nan, np.inf, -np.inf, 3e9, -3e9, 255.5, 256, -0.9, -1, 32767.5, -32768.5, 15.5]
    x, pixels = np.resize(np.float32(edges), 64), np.arange(192, 256, dtype=np.uint8)
    out, table = np.zeros((5, 64), np.int64), np.arange(100, 116)
    convert[1, 64](x, pixels, table, out)
    number = np.nan_to_num(x.astype(float))
    expected = [
        number.clip(0, 255),
        number.clip(-32768, 32767),
        pixels * -1.5 + 0.25,
        100 + number.clip(0, 15),
        np.fmin(x.astype(float), 7).clip(-(2**31)),
    ]
    np.testing.assert_array_equal(out, np.trunc(expected))


def test_a_short_period_is_a_constant_of_its_variant():
    @cuda.jit
    def add_bias(x, bias):
        i = cuda.grid(1)
        x[i] += bias[i % bias.size]

    for channels in (3, 5, 3, 40):
        x, bias = np.zeros(128, np.float32), np.arange(channels, dtype=np.float32)
        with lw.use_device("cpu"):
            add_bias[2, 64](x, bias)
        np.testing.assert_array_equal(x, np.arange(128) % channels)
    assert sum(map(len, add_bias._variants.executables.values())) == 3
