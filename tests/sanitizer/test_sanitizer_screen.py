"""The screen clears a launch exactly if it has no bug, and leaves no trace when it does not."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lanewise as lw
from lanewise import cuda
from lanewise.sanitizer import screen

BLOCKS, THREADS = 32, 128
COUNT = BLOCKS * THREADS
CELLS = 320
READ, WRITE, ADD = range(3)


@pytest.fixture
def verdicts(monkeypatch):
    """Whether each screened launch was cleared."""
    seen, clears = [], screen.Screen.clears

    def spy(self, *args):
        seen.append(clears(self, *args))
        return seen[-1]

    monkeypatch.setattr(screen.Screen, "clears", spy)
    return seen


def findings(launch, *args, **options):
    try:
        with lw.sanitize(**options):
            launch(*args)
    except lw.SanitizerError as error:
        return error.findings
    return []


def kinds(launch, *args, **options):
    return {finding.kind for finding in findings(launch, *args, **options)}


@cuda.jit(device=True)
def touch(array, index, kind):
    if kind == READ:
        return array[index]
    if kind == WRITE:
        array[index] = cuda.threadIdx.y + 1
    else:
        cuda.atomic.add(array, index, 1)
    return 0


@cuda.jit(device=True)
def touch_by_pattern(array, kind, pattern, start, rank):
    if pattern == 0:
        return touch(array, start + rank, kind)
    if pattern == 1:
        return touch(array, start, kind)
    if pattern == 2:
        return touch(array, start + 2 * rank, kind)
    return touch(array, start + rank * rank % 61, kind)


@cuda.jit
def follow_script(script, data, totals):
    tile = cuda.shared.array(CELLS, np.int32)
    rank = cuda.threadIdx.y * cuda.blockDim.x + cuda.threadIdx.x
    block, total = cuda.blockIdx.x, 0
    for cell in range(rank, CELLS - 100, cuda.blockDim.x * cuda.blockDim.y):
        tile[cell] = 0
    for phase in range(script.shape[1]):
        cuda.syncthreads()
        for step in range(script.shape[2]):
            is_shared, kind, pattern, start, low, high = script[block, phase, step]
            if low <= rank < high:
                if is_shared:
                    total += touch_by_pattern(tile, kind, pattern, start, rank)
                else:
                    total += touch_by_pattern(data, kind, pattern, start, rank)
    totals[block, rank] = total


def random_script(rng, threads):
    script = np.zeros((3, 2, 3, 6), np.int64)
    steps = script.reshape(-1, 6)
    is_shared, start, low = rng.integers(2), rng.integers(150), rng.integers(threads)
    for step in rng.choice(rng.choice([3, 6, len(steps)]), rng.integers(1, 4), replace=False):
        # Steps resemble each other, so that many clash by one cell, or just fail to.
        start = np.clip(start + rng.choice([0, 0, 0, 1, -1, 9, 40]), 0, 190)
        low = rng.choice([low, low, 0, rng.integers(threads)])
        high = min(low + rng.choice([1, 2, 9, 33, threads]), threads)
        steps[step] = is_shared, rng.integers(3), rng.choice([0, 0, 0, 1, 2, 3]), start, low, high
    return script


@pytest.mark.parametrize("block", [(64, 1), (4, 16)])
def test_it_agrees_with_the_exact_check(block, verdicts, monkeypatch):
    rng, launch = np.random.default_rng(block[0]), follow_script[3, block]
    for _ in range(600):
        script, outcomes = random_script(rng, 64), []
        for is_screened in (True, False):
            monkeypatch.setattr(screen.Screen, "suits", lambda *_, suits=is_screened: suits)
            data, totals = np.arange(CELLS, dtype=np.int32), np.zeros((3, 64), np.int64)
            found = findings(launch, script, data, totals, same_value_stores=True)
            outcomes.append((found, data.tolist(), [] if found else totals.tolist()))
        assert outcomes[0] == outcomes[1], script
        assert verdicts[-1] == (not found), script
    assert 150 < sum(verdicts) < 450


@cuda.jit
def add_one(data, indices):
    data[indices[cuda.grid(1)]] += 1


def test_one_clash_between_far_blocks_gives_the_same_report_each_time(verdicts):
    indices = np.random.default_rng(0).permutation(64 * COUNT)
    launch = add_one[64 * BLOCKS, THREADS]
    assert findings(launch, np.zeros(indices.size), indices) == []
    indices[-1] = indices[0]
    reports = [findings(launch, np.zeros(indices.size), indices) for _ in range(3)]
    assert verdicts == [True, False, False, False]
    assert reports[0] == reports[1] == reports[2]
    assert [step.block[0] for step in reports[0][0].steps] == [0, 64 * BLOCKS - 1]


def test_the_first_stray_index_is_reported_and_later_threads_have_not_run():
    data, indices = np.zeros(COUNT), np.arange(COUNT)
    indices[[THREADS, -1]] = COUNT
    (finding,) = findings(add_one[BLOCKS, THREADS], data, indices)
    assert finding.steps[0].block == (1, 0, 0)
    assert_array_equal(data, np.arange(COUNT) < THREADS)


@pytest.mark.parametrize(("dtype", "step"), [(np.float32, 1), (np.int16, -3), (np.complex128, 2)])
def test_a_groundless_doubt_changes_no_result_and_is_not_repeated(dtype, step, verdicts):
    @cuda.jit
    def kernel(source, target, count, found):
        i = cuda.grid(1)
        target[i] = source[i] + 1
        cuda.atomic.add(count, 0, 1)
        found[0] = 1

    whole, count, found = np.zeros(COUNT * abs(step), dtype), np.zeros(1), np.zeros(1)
    for _ in range(2):
        assert findings(kernel[BLOCKS, THREADS], whole[::step], whole[::step], count, found) == []
    assert verdicts == [False]
    assert (whole[::step] == 2).all() and whole.sum() == count[0] == 2 * COUNT


def test_it_follows_which_elements_have_been_written(verdicts):
    @cuda.jit
    def fill(out, skipped):
        if cuda.grid(1) != skipped:
            out[cuda.grid(1)] = 1

    everywhere = np.arange(COUNT)
    for skipped in (-1, 777):
        with lw.sanitize():
            out = cuda.device_array(COUNT)
            fill[BLOCKS, THREADS](out, skipped)
        found = findings(add_one[BLOCKS, THREADS], out, everywhere)
        assert [finding.element for finding in found] == [(777,)] * (skipped > 0)
    assert verdicts == [True, True, True, False]


def test_it_sees_local_arrays_barriers_and_warp_masks(verdicts):
    @cuda.jit
    def kernel(bug, out):
        own = cuda.local.array(4, np.int32)
        i = cuda.grid(1)
        is_culprit = i == COUNT - 3
        for n in range(4 - (is_culprit and bug == 1)):
            own[n] = n
        out[i] = own[3] + own[i % 3]
        if not (is_culprit and bug == 2):
            cuda.shfl_sync(0xFFFFFFFF, i, 0)
            if is_culprit and bug == 3:
                return
            if is_culprit and bug == 4:
                cuda.syncthreads()
                out[i] = 0
            else:
                cuda.syncthreads()

    launch, out = kernel[BLOCKS, THREADS], np.zeros(COUNT, np.int32)
    assert kinds(launch, 0, out, early_returns=True) == set()
    bugs = ["uninitialised-read", "warp-mask", "early-return", "divergent-barrier"]
    for number, bug in enumerate(bugs, 1):
        assert bug in kinds(launch, number, out, early_returns=True)
    assert verdicts == [True, False, False, False, False]


def test_it_sees_an_early_return_from_a_gang(verdicts):
    @cuda.jit
    def kernel(leaver, out):
        if cuda.grid(1) == leaver:
            return
        cuda.syncthreads()
        out[cuda.grid(1)] = 1

    launch, out = kernel[BLOCKS, THREADS], np.zeros(COUNT)
    assert kinds(launch, -1, out, early_returns=True) == set()
    assert kinds(launch, 77, out, early_returns=True) == {"early-return"}
    assert verdicts == [True, False]


def test_tickets_go_out_in_the_same_order_each_time(verdicts):
    @cuda.jit
    def kernel(counter, out):
        out[cuda.atomic.add(counter, 0, 1)] = cuda.blockIdx.x

    out = np.zeros(64 * COUNT, np.int32)
    assert findings(kernel[64 * BLOCKS, THREADS], np.zeros(1, np.int32), out) == []
    assert verdicts == [True]
    assert_array_equal(out, np.arange(out.size) // THREADS)


def test_a_kernel_that_prints_runs_once(capfd):
    @cuda.jit
    def kernel(found):
        found[0] = 1
        if cuda.grid(1) == 0:
            print("once")

    assert findings(kernel[BLOCKS, THREADS], np.zeros(1)) == []
    assert capfd.readouterr().out == "once\n"


def test_it_does_not_hide_a_nan():
    @cuda.jit
    def kernel(data):
        i = cuda.grid(1)
        data[i] = (data[i] - 1) / (data[i] - 1)

    data = np.full(COUNT, 3.0)
    data[[300, -1]] = 1
    (finding,) = findings(kernel[BLOCKS, THREADS], data, nans=True)
    assert (finding.kind, finding.steps[0].block) == ("not-finite", (2, 0, 0))
