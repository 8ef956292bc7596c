"""Aliases, views, unwritten memory and stray indices."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lanewise as lw
from lanewise import cuda
from lanewise.sanitizer import shadow, unwritten


def findings(launcher, *args):
    try:
        with lw.sanitize():
            launcher(*args)
    except lw.SanitizerError as error:
        return [(finding.kind, finding.array, finding.element) for finding in error.findings]
    return []


@cuda.jit
def copy(source, target):
    i = cuda.grid(1)
    if i < target.size:
        target[i] = source[i]


def test_overlapping_arguments_race_exactly_if_they_share_a_byte_among_threads():
    rng = np.random.default_rng(2)
    verdicts = []
    for _ in range(150):
        memory, views, owners = np.zeros(400, np.uint8), [], []
        for dtype in rng.choice(["u1", "u4"], 2):
            size = np.dtype(dtype).itemsize
            start, step = 200 + 4 * rng.integers(-4, 5), size * rng.choice([1, 2, 3, -1, -3])
            views.append(np.ndarray(6, dtype, memory, start, (step,)))
            owners.append({start + n * step + k: n for n in range(6) for k in range(size)})
        races = any(owners[1].get(byte, n) != n for byte, n in owners[0].items())
        assert bool(findings(copy[2, 3], *views)) == races
        verdicts.append(races)
    assert 30 < sum(verdicts) < 120


def test_a_report_names_both_aliases():
    data = np.arange(9.0)
    with pytest.raises(lw.SanitizerError) as caught, lw.sanitize():
        copy[8, 1](data[1:], data[:-1])
    actions = [step.action for step in caught.value.findings[0].steps]
    assert actions == ["reads `source[0]`", "writes `target[1]`"]


def test_a_broadcast_target_races():
    target = np.lib.stride_tricks.as_strided(np.zeros(1), (4,), (0,))
    assert findings(copy[1, 4], np.arange(4.0), target) == [("race", "target", (0,))]


@pytest.mark.parametrize("view", [lambda a: a, lambda a: a.T, lambda a: a[::-1, ::2]])
def test_the_index_is_the_arguments_own(view):
    @cuda.jit
    def kernel(arrays):
        row = arrays[1][2]
        row[3] = cuda.threadIdx.x

    arrays = np.zeros(1), view(np.zeros((8, 8)))
    assert findings(kernel[1, 2], arrays) == [("race", "arrays[1]", (2, 3))]


def test_pointers_are_followed_through_choices_loops_and_recursion():
    @cuda.jit(device=True)
    def poke(array, depth):
        if depth == 0:
            array[0] = cuda.threadIdx.x
            return
        poke(array, depth - 1)

    @cuda.jit
    def kernel(swaps, left, right):
        tile, own = cuda.shared.array(1, np.float64), cuda.local.array(1, np.float64)
        for _ in range(swaps):
            left, right = right, left
        poke(own if swaps == 3 else tile if swaps == 2 else left, 2)

    names = [findings(kernel[1, 2], swaps, np.zeros(1), np.zeros(1)) for swaps in range(4)]
    assert names == [[("race", name, (0,))] for name in ("left", "right", "tile")] + [[]]


def test_fields_of_a_packed_record_are_apart():
    @cuda.jit
    def kernel(clash, records):
        i, field = cuda.threadIdx.x, cuda.threadIdx.y
        if field == 0:
            records[i].small = 1
        elif field == 1:
            records[i].large = 2
        else:
            records[i].wave = records[i].large if clash else 3j

    records = np.zeros(4, [("small", "u2"), ("large", "f4"), ("wave", "c16")])
    assert findings(kernel[1, (4, 3)], False, records) == []
    assert findings(kernel[1, (4, 3)], True, records) == [("race", "records", (0,))]


def test_dynamic_shared_arrays_are_one_buffer():
    @cuda.jit
    def kernel(start):
        words, octets = cuda.shared.array(0, np.int32), cuda.shared.array(0, np.uint8)
        t = cuda.threadIdx.x
        words[t] = t + 1
        octets[start + t] = 9

    assert findings(kernel[2, 4, 0, 20], 16) == []
    assert [kind for kind, *_ in findings(kernel[2, 4, 0, 20], 15)] == ["race"]


def test_each_block_starts_with_unwritten_shared_and_local_memory():
    @cuda.jit
    def kernel(lazy, out):
        tile, own = cuda.shared.array((2, 4), np.int32), cuda.local.array((3, 2), np.int16)
        t, is_late = cuda.threadIdx.x, cuda.grid(1) == 6
        if not (lazy == 1 and is_late):
            tile[1, t] = 1
        if not (lazy == 2 and is_late):
            own[2, 1] = 1
        cuda.syncthreads()
        cuda.atomic.add(tile, (1, t), own[2, 1])
        out[cuda.grid(1)] = tile[1, t]

    results = [findings(kernel[2, 4], lazy, np.zeros(8)) for lazy in range(3)]
    kind = "uninitialised-read"
    assert results == [[], [(kind, "tile", (1, 2))], [(kind, "own", (2, 1))]]


@pytest.mark.parametrize(
    "make",
    [
        lambda: lw.empty(40, np.float32),
        lambda: cuda.device_array(40, np.uint8),
        lambda: cuda.device_array_like(np.zeros(40)),
    ],
)
def test_device_arrays_are_followed_across_launches(make):
    with lw.sanitize():
        array = make()
    ones, out = np.ones(40, array.dtype), np.zeros(40, array.dtype)
    assert findings(copy[1, 64], array, out) == [("uninitialised-read", "source", (0,))]
    assert findings(copy[1, 64], ones, array[:33]) == []
    assert findings(copy[1, 64], array[:33], out[:33]) == []
    assert findings(copy[1, 64], array[::-1], out) == [("uninitialised-read", "source", (0,))]
    assert findings(copy[1, 64], array, out) == [("uninitialised-read", "source", (33,))]
    array[33:] = 1
    assert findings(copy[1, 64], array, out) == []
    assert_array_equal(out, ones)


@pytest.mark.parametrize("count", [3, 257, 70001])
@pytest.mark.parametrize(
    "fill",
    [
        lambda array, data: array.copy_to_device(data),
        lambda array, data: np.copyto(np.asarray(array), data),
        lambda array, data: copy[300, 256](data, array),
    ],
    ids=["copy", "view", "unchecked launch"],
)
def test_writes_that_the_sanitizer_does_not_see_count(fill, count):
    data = np.random.default_rng(3).integers(0, 256, count, np.uint8)
    with lw.sanitize():
        array = cuda.device_array(count, np.uint8)
    fill(array, data)
    assert findings(copy[300, 256], array, np.zeros_like(data)) == []


def test_filled_arrays_are_clean_and_freed_ones_are_forgotten():
    before = set(unwritten._tracked)
    with lw.sanitize():
        array = lw.empty(8)[2:]
        for filled in (lw.zeros(8), cuda.to_device(np.ones(8))):
            copy[1, 8](filled, np.zeros(8))
    assert len(set(unwritten._tracked) - before) == 1
    del array
    assert set(unwritten._tracked) <= before


@pytest.mark.parametrize("bounds", ["raise", "skip", "unchecked"])
def test_stray_indices_in_every_bounds_mode(bounds):
    @cuda.jit(device=True, bounds=bounds)
    def put(array, i):
        array[i] = 1

    @cuda.jit(bounds=bounds)
    def kernel(out):
        put(out, cuda.grid(1))

    memory = np.zeros(8)
    with pytest.raises(IndexError) as caught, lw.sanitize():
        kernel[2, 3](memory[:5])
    (finding,) = caught.value.findings
    assert isinstance(caught.value, lw.SanitizerError)
    assert finding[:3] == ("stray-index", "array", (5,))
    assert finding.steps[0][3:] == ((2, 0, 0), (1, 0, 0))
    assert not memory[5:].any()


@pytest.mark.parametrize("step", [1, 3])
def test_shadow_is_24_bytes_an_element_of_written_arrays_only(step, monkeypatch):
    sizes, zeros = [], shadow.Shadow._zeros
    monkeypatch.setattr(shadow.Shadow, "_zeros", lambda self, n: sizes.append(n) or zeros(self, n))
    assert findings(copy[4, 256], np.zeros(5000), np.zeros(1000 * step)[::step]) == []
    assert sizes == [24 * 1000]
