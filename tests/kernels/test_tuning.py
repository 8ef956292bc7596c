"""Other plans are timed on the user's launches. The clock here is a script, so nothing is timed."""

import types

import numpy as np
import pytest

import lanewise as lw
from lanewise import cuda
from lanewise.backends.cpu import tuning
from lanewise.backends.cpu.overrides import Overrides
from lanewise.errors import CompileError

MS = 1_000_000


class Scripted:
    """Stands for compiled code, which takes `speed` times the work of each launch."""

    def __init__(self, speed):
        self.speed, self._busy_ns, self.launches = speed, 0, 0

    def _run(self, launcher, words):
        self._busy_ns += int(self.speed * launcher.work)
        self.launches += 1


def play(speeds, works, grids=(1,)):
    """Goes through the launches as the fast path would, and gives the record and the codes."""
    codes = {Overrides(width=n): Scripted(speed) for n, speed in enumerate(speeds)}
    plans = {f"plan {overrides.width}": overrides for overrides in codes}
    archive = tuning.Archive(repr((speeds, works, grids)), 2, uses_disk=False)
    first = codes[Overrides(width=0)]
    tuner = tuning.Tuner(first, tuning.Record(), archive, lambda: plans, codes.__getitem__)
    rest = 0
    for n, work in enumerate(works):
        grid = grids[n % len(grids)], 1, 1
        launcher = types.SimpleNamespace(work=work, griddim=grid, blockdim=(1, 1, 1))
        if rest > 0:
            tuner.champion._run(launcher, b"")
            rest -= work
        else:
            ended = tuner.launch(launcher, b"")
            rest = float("inf") if ended == 0 else ended or 0
    assert sum(code.launches for code in codes.values()) == len(works)
    return archive.read(), list(codes.values())


@pytest.mark.parametrize("work", [MS // 20, 3 * MS, 500 * MS])
def test_the_fastest_wins_and_a_slow_one_gets_few_launches(work):
    record, codes = play([1, 0.85, 6, 0.5], [work] * (400 * MS // work + 60))
    assert record.best == "plan 3" and record.overrides == Overrides(width=3)
    assert list(record.times.values()) == pytest.approx([1, 0.85, 6, 0.5], rel=0.01)
    assert codes[2].launches <= 2 * max(1, MS // work)


def test_a_kernel_that_is_launched_a_few_times_meets_no_rival():
    record, codes = play([1, 0.5], [100 * MS] * 5)
    assert not record.times and not codes[1].launches


@pytest.mark.parametrize(
    "works",
    [
        [40, 10] * 30,
        [10, 40] * 30,
        range(400, 10, -7),
        [10] * 4 + [90] + [10] * 40,
        [10] * 7 + [90] + [10] * 9,
    ],
    ids=["heavy first", "light first", "falling", "slow start", "a disturbance"],
)
def test_changing_work_does_not_crown_an_equal(works):
    record, _ = play([1, 1], [work * MS for work in works])
    assert record.best == "plan 0"


def test_launches_of_unlike_sizes_are_not_compared():
    record, codes = play([1, 2], [10 * MS] * 300, grids=(1, 100))
    assert not record.times and codes[1].launches < 20


def test_a_kernel_without_rivals_is_left_alone_for_good():
    assert play([1], [10 * MS] * 9)[0].rest_ns == 0


def search(table, wanted, calls, found):
    i = cuda.grid(1)
    low, high = 0, table.size
    while low < high:
        middle = (low + high) // 2
        if table[middle] < wanted[i]:
            low = middle + 1
        else:
            high = middle
    found[i] = low
    calls[i] += 1


@pytest.fixture
def narrowest_wins(monkeypatch):
    """Trials start at once, and code takes as long as it is wide. Gives the widths that ran."""
    widths = []

    def run_timed(code, launcher, words):
        code._run(launcher, words)
        widths.append(code.descriptor.width)
        return widths[-1] * tuning.LEAST_TURN_NS

    monkeypatch.setattr(tuning, "_run_timed", run_timed)
    monkeypatch.setattr(tuning, "_records", {})
    monkeypatch.setattr(tuning, "FIRST_REST_NS", 1)
    monkeypatch.setattr(tuning, "FIRST_LAUNCHES", 0)
    monkeypatch.setattr(tuning.Tuner, "_rest_after", lambda *args: 1)
    with lw.use_device("cpu"):
        yield widths


def run_searches(kernel, launches):
    table, wanted = np.arange(0, 3000, 3), np.random.default_rng(0).integers(0, 3000, 1 << 14)
    calls, found = np.zeros((2, wanted.size), np.int32)
    for _ in range(launches):
        found[:] = -1
        kernel[wanted.size // 64, 64](table, wanted, calls, found)
        np.testing.assert_array_equal(found, np.searchsorted(table, wanted))
    assert (calls == launches).all()
    return kernel.explain(table, wanted, calls, found, block=64)


def test_the_winner_is_explained_and_remembered(narrowest_wins, monkeypatch, tmp_path):
    monkeypatch.setenv("LANEWISE_CACHE_DIR", str(tmp_path))
    kernel = cuda.jit(search)
    planned = run_searches(kernel, 1)
    assert not narrowest_wins
    tuned = run_searches(kernel, 20)
    assert tuned.lane_width == min(narrowest_wins) < planned.lane_width
    assert "times as long on your launches" in tuned.summary

    tuning._records.clear()  # As in a new process.
    again = cuda.jit(search)
    assert run_searches(again, 1) == tuned
    (variants,) = again._variants.executables.values()
    assert [each.descriptor.width for each in variants.values()] == [tuned.lane_width]

    monkeypatch.setenv("LANEWISE_TUNE", " Off")
    narrowest_wins.clear()
    assert run_searches(cuda.jit(search), 5) == planned
    assert not narrowest_wins


def test_a_rival_that_fails_to_compile_costs_no_launch(narrowest_wins, monkeypatch):
    kernel = cuda.jit(search, cache=False)
    run_searches(kernel, 1)

    def refuse(*args):
        raise CompileError("no such luck", None)

    monkeypatch.setattr(type(lw.current_device()), "_emit", refuse)
    with pytest.warns(RuntimeWarning, match="no such luck"):
        run_searches(kernel, 4)
    assert len(narrowest_wins) == 1
