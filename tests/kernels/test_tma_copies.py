import sys

import numpy as np
import pytest
from scipy.ndimage import laplace

import lanewise as lw
from lanewise import cuda, float32

TILE, HALO = 32, 4  # The unit needs a box to start on 16 bytes.


@cuda.jit
def transpose(source, target):
    tile = cuda.shared.array((TILE, TILE), float32)
    turned = cuda.shared.array(target.box_shape, target.dtype)
    row, col = cuda.blockIdx.y * TILE, cuda.blockIdx.x * TILE
    lw.tma.load(tile, source, (row, col))
    for y in range(cuda.threadIdx.y, TILE, cuda.blockDim.y):
        turned[cuda.threadIdx.x, y] = tile[y, cuda.threadIdx.x]
    lw.tma.store(target, (col, row), turned)


@cuda.jit
def stencil(source, out):
    """Each block walks down a strip, and loads its next tile while it works on this one."""
    tiles = cuda.shared.array((2, 4, TILE + 2 * HALO), float32)
    x, y, left = cuda.threadIdx.x + HALO, cuda.threadIdx.y + 1, cuda.blockIdx.x * TILE - HALO
    pending = lw.tma.start_load(tiles[0], source, (-1, left))
    for step in range((source.shape[0] + 1) // 2):
        pending.wait()
        pending = lw.tma.start_load(tiles[(step + 1) % 2], source, (2 * step + 1, left))
        tile, row = tiles[step % 2], 2 * step + y - 1
        if row < out.shape[0] and left + x < out.shape[1]:
            around = tile[y - 1, x] + tile[y + 1, x] + tile[y, x - 1] + tile[y, x + 1]
            out[row, left + x] = around - float32(4) * tile[y, x]


def numbers(*shape, dtype="f4"):
    return np.random.default_rng(3).integers(1, 100, shape).astype(dtype)


def bulk_copies(kernel):
    return {
        kind
        for ptx in kernel.inspect_asm().values()
        for kind in ("2d.shared", "2d.global")
        if f"cp.async.bulk.tensor.{kind}" in ptx
    }


@pytest.mark.parametrize("swizzle", [None, "128B"])
def test_a_tiled_transpose(device, swizzle):
    host = numbers(44, 72)
    source, target = lw.asarray(host), lw.zeros((72, 44), "f4")
    plans = [lw.tma_descriptor(array, (TILE, TILE), swizzle=swizzle) for array in (source, target)]
    transpose[(3, 2), (TILE, 4)](*plans)
    np.testing.assert_array_equal(target.copy_to_host(), host.T)


def test_a_stencil_with_two_buffers(device):
    host = numbers(45, 72)
    out = lw.zeros(host.shape, "f4")
    stencil[3, (TILE, 2)](lw.tma_descriptor(lw.asarray(host), (4, TILE + 2 * HALO)), out)
    np.testing.assert_array_equal(out.copy_to_host(), laplace(host, mode="constant"))


@pytest.mark.skipif(sys.platform == "darwin", reason="NVIDIA has no NVRTC for macOS")
def test_their_ptx_has_the_bulk_copies(monkeypatch):
    monkeypatch.setattr("lanewise.runtime.ptx.architecture", lambda: 90)
    array = lw.zeros((64, 64), "f4")
    transpose[1, (TILE, 4)](*[lw.tma_descriptor(array, (TILE, TILE))] * 2)
    stencil[1, (TILE, 2)](lw.tma_descriptor(array, (4, TILE + 2 * HALO)), lw.zeros((64, 64), "f4"))
    assert bulk_copies(transpose) == {"2d.shared", "2d.global"}
    assert bulk_copies(stencil) == {"2d.shared"}


@cuda.jit
def move_box(source, start, seen, target, end):
    tile = cuda.shared.array(source.box_shape, source.dtype)
    lw.tma.load(tile, source, start)
    for i in range(cuda.threadIdx.x, seen.size, cuda.blockDim.x):
        seen[i] = tile.reshape(-1)[i]
    lw.tma.store(target, end, tile)


@pytest.mark.parametrize(
    "dtype, shape, box, options, stored_as",
    [
        ("u1", (100,), (32,), {"swizzle": "32B"}, {"swizzle": "32B"}),
        ("f2", (9, 40), (8, 32), {"swizzle": 64, "oob_fill": "nan"}, {"swizzle": 64}),
        ("f4", (9, 40), (8, 32), {"swizzle": 128}, {}),
        (
            "i8",
            (5, 7, 6),
            (4, 3, 2),
            {"element_strides": (2, 2, 1)},
            {"element_strides": (2, 2, 1)},
        ),
    ],
)
def test_boxes_anywhere_agree_with_numpy(device, dtype, shape, box, options, stored_as):
    host, random = numbers(*shape, dtype=dtype), np.random.default_rng(4)
    source = lw.tma_descriptor(lw.asarray(host), box, **options)
    fill, steps = np.nan if "oob_fill" in options else 0, source.element_strides[::-1]

    def window(padded, corner):
        return padded[tuple(slice(40 + c, 40 + c + n, s) for c, n, s in zip(corner, box, steps))]

    for turn in range(12):
        start, end = (random.integers(-np.array(box), np.array(shape) + 1) for _ in range(2))
        if turn % 3:  # As the unit needs them.
            start[-1], end[-1] = (c[-1] // 16 * 16 for c in (start, end))
        target, seen = lw.zeros(shape, dtype), lw.zeros(np.prod(source.box_shape), dtype)
        move_box[1, 24](
            source, tuple(start), seen, lw.tma_descriptor(target, box, **stored_as), tuple(end)
        )
        tile = window(np.pad(host, 40, constant_values=fill), start)
        expected = np.pad(np.zeros_like(host), 40)
        window(expected, end)[...] = tile
        np.testing.assert_array_equal(seen.copy_to_host(), tile.ravel())
        np.testing.assert_array_equal(target.copy_to_host(), expected[(slice(40, -40),) * len(box)])


def test_more_loads_may_be_pending_than_there_are_mbarriers(device):
    @cuda.jit
    def kernel(source, out):
        rows = cuda.shared.array((20, 32), float32)
        first = last = lw.tma.start_load(rows[0], source, 0)
        for n in range(1, 20):
            last = lw.tma.start_load(rows[n], source, 32 * n)
        lw.tma.wait(first)
        last.wait()
        out[cuda.threadIdx.x] = rows[0, cuda.threadIdx.x] + rows[19, cuda.threadIdx.x]

    host = numbers(640)
    kernel[1, 32](lw.tma_descriptor(lw.asarray(host), [32]), out := np.zeros(32, "f4"))
    np.testing.assert_array_equal(out, host[:32] + host[-32:])


def test_the_sanitizer_reports_a_tile_that_is_read_before_its_wait():
    @cuda.jit
    def kernel(source, out, is_early):
        tile = cuda.shared.array(64, float32)
        pending = lw.tma.start_load(tile, source, 0)
        cuda.syncthreads()
        if is_early and cuda.threadIdx.x == 50:
            out[0] = tile[50]
        pending.wait()
        out[cuda.threadIdx.x] = tile[63 - cuda.threadIdx.x]

    array, out = lw.asarray(numbers(64)), np.zeros(64, "f4")
    line = kernel.py_func.__code__.co_firstlineno
    with lw.sanitize():
        kernel[1, 64](lw.tma_descriptor(array, 64), out, False)
        stencil[1, (TILE, 2)](
            lw.tma_descriptor(lw.zeros((9, 64), "f4"), (4, 40)), np.zeros((9, 64), "f4")
        )
        with pytest.raises(lw.SanitizerError, match="used before the wait for its load") as caught:
            kernel[1, 64](lw.tma_descriptor(array, 64), out, True)
    ((*_, steps, _, _),) = caught.value.findings
    assert [(step.line - line, step.thread) for step in steps] == [(3, (50, 0, 0)), (6, (50, 0, 0))]


@pytest.mark.parametrize(
    "shape, dtype, coords, message",
    [
        (
            (8, 4),
            "f4",
            (0, 0),
            r"float32 of shape \(8, 4\), but the box is float32 of shape \(4, 8\)",
        ),
        (
            (4, 8),
            "i4",
            (0, 0),
            r"int32 of shape \(4, 8\), but the box is float32 of shape \(4, 8\)",
        ),
        (32, "f4", (0, 0), r"float32 of shape \(32,\), but"),
        ((4, 8), "f4", 0, "one integer for each of the tensor's 2 axes"),
    ],
)
def test_a_tile_that_is_not_the_box_is_refused(shape, dtype, coords, message):
    dtype = np.dtype(dtype)

    @cuda.jit
    def kernel(source):
        tile = cuda.shared.array(shape, dtype)
        lw.tma.load(tile, source, coords)

    with pytest.raises(lw.CompileError, match=f"(?s){message}.*test_tma_copies.py"):
        kernel[1, 1](lw.tma_descriptor(lw.zeros((8, 8), "f4"), (4, 8)))


def test_what_a_kernel_cannot_do_with_a_descriptor_is_refused():
    frozen = np.asarray(lw.zeros((64, 64), "f4"))
    frozen.flags.writeable = False
    with pytest.raises(lw.CompileError, match="read-only"):
        transpose[1, (TILE, 4)](*[lw.tma_descriptor(frozen, (TILE, TILE))] * 2)
    interleaved = lw.tma_descriptor(lw.zeros((4, 4, 4), "f4"), (4, 4, 4), interleave="16B")
    with pytest.raises(TypeError, match=r"`source` of `transpose`.*interleave"):
        transpose[1, 1](interleaved, interleaved)
