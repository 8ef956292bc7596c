"""What orders two accesses, and what does not."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lanewise as lw
from lanewise import cuda

FULL = 0xFFFFFFFF


def found(launcher, *args, **options):
    try:
        with lw.sanitize(**options):
            launcher(*args)
    except lw.SanitizerError as error:
        return sorted({finding.kind for finding in error.findings})
    return []


def zeros(count, dtype=np.int32):
    return np.zeros(count, dtype)


@cuda.jit
def two_accesses(first, second, kinds, cell, sink):
    """Thread `first` of the grid makes one kind of access, and thread `second` another."""
    i = cuda.grid(1)
    if i == first or i == second:
        kind = kinds[0] if i == first else kinds[1]
        if kind == 0:
            sink[i] = cell[0]
        elif kind == 1:
            cell[0] = i + 1
        else:
            cuda.atomic.add(cell, 0, 1)


@pytest.mark.parametrize("threads", [(0, 1), (1, 0), (3, 40), (40, 3), (5, 69), (69, 5)])
def test_each_pair_of_kinds_in_either_order(threads):
    for a in range(3):
        for b in range(3):
            races = a != b or a == 1
            kinds = found(two_accesses[2, 64], *threads, (a, b), zeros(1), zeros(128))
            assert kinds == ["race"] * races, (a, b)


@cuda.jit
def many_read_then_one_writes(readers, writer, cell, sink):
    i = cuda.grid(1)
    if readers[i]:
        sink[i] = cell[0]
    cuda.syncthreads()
    if readers[i] == 2:
        sink[i] = cell[0]
    cuda.syncwarp()
    if i == writer:
        cell[0] = 1


def test_two_readers_stand_for_any_number():
    rng = np.random.default_rng(1)
    for _ in range(200):
        readers, writer = zeros(192), int(rng.integers(192))
        near = rng.choice([32, 96, 192])
        chosen = (writer // near * near + rng.integers(near, size=4)) % 192
        readers[chosen] = rng.integers(1, 3, 4)
        races = any(
            r // 96 != writer // 96 or (readers[r] == 2 and r // 32 != writer // 32) for r in chosen
        )
        kinds = found(many_read_then_one_writes[2, 96], readers, writer, zeros(1), zeros(192))
        assert kinds == ["race"] * races, (chosen, writer)


@cuda.jit
def locked_count(after_taking, before_releasing, locks, counts):
    for turn in range(3):
        n = (cuda.grid(1) + turn) % locks.size
        while cuda.atomic.cas(locks, n, 0, 1) != 0:
            pass
        if after_taking == 2:
            cuda.threadfence()
        elif after_taking == 1:
            cuda.threadfence_block()
        counts[n] += 1
        if before_releasing == 2:
            cuda.threadfence()
        elif before_releasing == 1:
            cuda.threadfence_block()
        cuda.atomic.exch(locks, n, 0)


@pytest.mark.parametrize("blocks", [1, 4])
@pytest.mark.parametrize("locks", [1, 7])
def test_a_lock_needs_a_wide_enough_fence_on_both_sides(blocks, locks):
    for after in range(3):
        for before in range(3):
            counts = zeros(locks)
            kinds = found(locked_count[blocks, 40], after, before, zeros(locks), counts)
            assert kinds == ["race"] * (min(after, before) < 1 + (blocks > 1)), (after, before)
            assert counts.sum() == blocks * 120


def test_a_long_history_of_one_lock_is_followed():
    @cuda.jit
    def kernel(lock, cells):
        while cuda.atomic.cas(lock, 0, 0, 1) != 0:
            pass
        cuda.threadfence()
        cells[cuda.grid(1) % cells.size] += 1
        cuda.threadfence()
        cuda.atomic.exch(lock, 0, 0)

    cells = zeros(2**15)
    assert found(kernel[512, 256], zeros(1), cells) == []
    assert (cells == 4).all()


def test_different_locks_do_not_protect_one_cell():
    @cuda.jit
    def kernel(locks, total):
        n = cuda.blockIdx.x % locks.size
        while cuda.atomic.cas(locks, n, 0, 1) != 0:
            pass
        cuda.threadfence()
        total[0] += 1
        cuda.threadfence()
        cuda.atomic.exch(locks, n, 0)

    assert found(kernel[4, 3], zeros(1), zeros(1)) == []
    assert found(kernel[4, 3], zeros(2), zeros(1)) == ["race"]


@cuda.jit
def last_block_sums(style, partial, tickets, out):
    is_last = cuda.shared.array(1, np.int32)
    t = cuda.threadIdx.x
    partial[cuda.grid(1)] = 1
    if style == 0:
        cuda.threadfence()
    if style != 3:
        cuda.syncthreads()
    if t == 0:
        if style == 1 or style == 3:
            cuda.threadfence()
        is_last[0] = cuda.atomic.add(tickets, 0, 1) == cuda.gridDim.x - 1
    cuda.syncthreads()
    if is_last[0]:
        cuda.threadfence()
        for k in range(t, partial.size, cuda.blockDim.x):
            out[t] += partial[partial.size - 1 - k]


@pytest.mark.parametrize(("style", "races"), [(0, False), (1, False), (2, True), (3, True)])
def test_a_whole_block_hands_over_through_one_ticket(style, races):
    out = zeros(48)
    assert found(last_block_sums[50, 48], style, zeros(2400), zeros(1), out) == ["race"] * races
    assert (out == 50).all()


def test_a_hand_over_passes_along_a_chain_of_flags():
    @cuda.jit
    def kernel(late, flags, values):
        b = cuda.blockIdx.x
        if b:
            while cuda.atomic.add(flags, b - 1, 0) == 0:
                pass
            cuda.threadfence()
        values[b] = values[0] + 1 if b else 1
        cuda.threadfence()
        cuda.atomic.exch(flags, b, 1)
        if late and b == 0:
            values[0] = 5

    assert found(kernel[300, 1], False, zeros(300), zeros(300)) == []
    assert found(kernel[300, 1], True, zeros(300), zeros(300)) == ["race"]


def test_grid_sync_orders_blocks_and_keeps_their_own_memory():
    @cuda.jit
    def kernel(skipped, data):
        tile, own = cuda.shared.array(8, np.int32), cuda.local.array(1, np.int32)
        grid, i, t = cuda.cg.this_grid(), cuda.grid(1), cuda.threadIdx.x
        if skipped != -2 or cuda.blockIdx.x != 1:
            own[0] = 1
        tile[t] = 1
        for turn in range(3):
            data[i] += 1
            if skipped != 2 * turn:
                grid.sync()
            seen = data[(i + 8) % data.size] * own[0] * tile[7 - t]
            if skipped != 2 * turn + 1:
                grid.sync()
            data[i] = seen

    data = zeros(24)
    assert found(kernel[3, 8], -1, data) == []
    assert (data == 3).all()
    for skipped in range(6):
        assert "race" in found(kernel[3, 8], skipped, data)
    assert found(kernel[3, 8], -2, data) == ["uninitialised-read"]


def test_syncwarp_orders_only_the_lanes_that_it_names():
    @cuda.jit
    def kernel(partner, out):
        tile = cuda.shared.array(64, np.int32)
        t = cuda.threadIdx.x
        tile[t] = t
        cuda.syncwarp(0xFFFF if t % 32 < 16 else 0xFFFF0000)
        out[t] = tile[t ^ partner]

    assert found(kernel[1, 64], 15, zeros(64)) == []
    assert "race" in found(kernel[1, 64], 16, zeros(64))
    assert "race" in found(kernel[1, 64], 32, zeros(64))


def test_syncwarps_order_transitively():
    @cuda.jit
    def kernel(relay, cell):
        t = cuda.threadIdx.x
        if t == 0:
            cell[0] = 1
        if t < 2 and relay:
            cuda.syncwarp(0b011)
        if t > 0:
            cuda.syncwarp(0b110)
        if t == 2:
            cell[1] = cell[0]

    assert found(kernel[1, 3], True, zeros(2)) == []
    assert found(kernel[1, 3], False, zeros(2)) == ["race"]


def test_a_shuffle_orders_no_memory():
    @cuda.jit
    def kernel(data):
        t = cuda.threadIdx.x
        data[t] = t
        data[32 + t] = data[cuda.shfl_xor_sync(FULL, t, 1)]

    assert found(kernel[1, 32], zeros(64)) == ["race"]


@cuda.jit
def warp_call(which, callers, mask, out):
    t = cuda.threadIdx.x
    if t < callers:
        if which == 0:
            out[t] = cuda.shfl_down_sync(mask, t, 1)
        elif which == 1:
            out[t] = cuda.ballot_sync(mask, True)
        elif which == 2:
            cuda.syncwarp(mask)
        else:
            cuda.syncwarp()
    if out.size > 32:
        cuda.syncthreads()


@pytest.mark.parametrize("which", range(3))
@pytest.mark.parametrize("size", [32, 33], ids=["the rest return", "the rest wait"])
def test_a_mask_must_name_the_lanes_that_come(which, size):
    assert found(warp_call[1, 32], which, 32, FULL, zeros(size)) == []
    assert found(warp_call[1, 32], which, 16, 0xFFFF, zeros(size)) == []
    assert found(warp_call[1, 32], which, 16, FULL, zeros(size)) == ["warp-mask"]
    assert found(warp_call[1, 32], which, 16, 0xFF, zeros(size)) == ["warp-mask"]


def test_lanes_past_the_block_matter_only_to_a_shuffle_that_reads_them():
    kinds = [found(warp_call[1, 20], which, 20, FULL, zeros(32)) for which in range(4)]
    assert kinds == [["warp-mask"], [], [], []]


def test_returning_before_a_barrier_is_reported_on_request():
    @cuda.jit
    def kernel(out):
        tile = cuda.shared.array(64, np.int32)
        t = cuda.threadIdx.x
        tile[t] = t
        if t < 64 - out.size:
            return
        cuda.syncthreads()
        out[63 - t] = tile[63 - t]

    for launch in ((kernel[1, 64], zeros(40)), (warp_call[1, 32], 3, 16, 0, zeros(32))):
        assert found(*launch) == []
        assert found(*launch, early_returns=True) == ["early-return"]
    assert found(kernel[1, 64], zeros(64), early_returns=True) == []


def test_storing_one_value_is_reported_on_request():
    @cuda.jit
    def kernel(values, flag):
        if values[cuda.grid(1)]:
            flag[0] = values[cuda.grid(1)]

    values = np.tile(np.int32([0, 7]), 64)
    assert found(kernel[2, 64], values, zeros(1)) == []
    assert found(kernel[2, 64], values, zeros(1), same_value_stores=True) == ["same-value-store"]
    for odd_one in (0, 6, 127):
        assert found(kernel[2, 64], values + (np.arange(128) == odd_one), zeros(1)) == ["race"]


def test_one_barrier_called_from_two_branches_is_two_barriers():
    @cuda.jit(device=True)
    def wait():
        cuda.syncthreads()

    @cuda.jit
    def kernel(split, out):
        t = cuda.threadIdx.x
        if t < split:
            wait()
            out[t] = 1
        else:
            out[t] = 2
            wait()
            out[t] += 1

    assert found(kernel[1, 40], 40, zeros(40)) == []
    assert found(kernel[1, 40], 39, zeros(40)) == ["divergent-barrier"]


def test_a_block_barrier_against_a_grid_barrier():
    @cuda.jit
    def kernel():
        if cuda.threadIdx.x:
            cuda.cg.this_grid().sync()
        else:
            cuda.syncthreads()

    assert found(kernel[2, 4]) == ["divergent-barrier"]


def test_counting_barriers_order_and_count():
    @cuda.jit
    def kernel(out):
        t = cuda.threadIdx.x
        out[0, t] = t
        odd = cuda.syncthreads_count(t % 2)
        out[1, t] = out[0, 49 - t] + odd

    out = zeros((2, 50))
    assert found(kernel[1, 50], out) == []
    assert_array_equal(out[1], 74 - np.arange(50))


@pytest.mark.parametrize(("fences", "resetter"), [(True, 0), (True, 63), (False, 0)])
def test_the_last_block_may_reset_the_counter_once_it_has_fenced(fences, resetter):
    @cuda.jit
    def count_and_reset(count):
        is_last = False
        if cuda.threadIdx.x == 0:
            cuda.threadfence()
            is_last = cuda.atomic.inc(count, 0, cuda.gridDim.x) == cuda.gridDim.x - 1
            if fences:
                cuda.threadfence()
        if cuda.syncthreads_or(is_last) and cuda.threadIdx.x == resetter:
            count[0] = 0

    assert bool(found(count_and_reset[8, 64], zeros(1, np.uint32))) != fences
