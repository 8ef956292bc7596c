"""`breakpoint()` in kernels, with real pdb at its prompt."""

import bdb
import enum
import inspect
import io
import os
import pdb
import signal
import subprocess
import sys
import textwrap
import threading
from os.path import normcase
from typing import NamedTuple

import coverage
import numpy as np
import pytest
import stopping_kernels
from numpy.testing import assert_array_equal
from stopping_kernels import factorials, reverse

import lanewise as lw
from lanewise import cuda

LINES = inspect.getsource(stopping_kernels).splitlines()
REVERSED = 10 * np.arange(32).reshape(4, 8)[:, ::-1].ravel() + 1
# From 3.13, pdb stops at the call itself, and before that at the next line.
PAST_THE_CALL = ["next"] if sys.version_info >= (3, 13) else []


def at(comment, function):
    (number,) = (n for n, line in enumerate(LINES, 1) if line.endswith(f"# {comment}"))
    return f"{normcase(stopping_kernels.__file__)}({number}){function}()"  # As pdb spells it.


class Prompt:
    """Types commands into pdb, and holds its answers."""

    def __init__(self, monkeypatch):
        self.monkeypatch, self.output = monkeypatch, io.StringIO()

    def type(self, *commands):
        typed = io.StringIO("\n".join([*PAST_THE_CALL, *commands, ""]))
        debugger = pdb.Pdb(stdin=typed, stdout=self.output, nosigint=True, readrc=False)
        self.monkeypatch.setattr(sys, "breakpointhook", debugger.set_trace)

    @property
    def answers(self):
        """What it said on stopping, and then to each command."""
        return [text.strip() for text in self.output.getvalue().split("(Pdb) ")][
            len(PAST_THE_CALL) :
        ]


@pytest.fixture
def prompt(monkeypatch):
    tracer = sys.gettrace()
    yield Prompt(monkeypatch)
    sys.settrace(tracer)


@pytest.fixture
def stops(monkeypatch):
    """The locals at each stop."""
    seen = []
    monkeypatch.setattr(sys, "breakpointhook", lambda: seen.append(dict(sys._getframe(1).f_locals)))
    return seen


def launch_reverse():
    data, out = np.arange(32, dtype=np.float32), np.zeros(32)
    reverse[4, 8](data, out)
    return out


def test_the_first_thread_stops_with_its_variables(prompt):
    prompt.type(
        "p t, i, own.tolist(), data.shape, tile[:4].tolist(), SCALE",
        "p cuda.threadIdx.x, cuda.blockIdx.x, cuda.gridDim.x, cuda.grid(1), cuda.laneid",
        "p value",
        "list",
        "where",
        "continue",
    )
    assert_array_equal(launch_reverse(), REVERSED)
    stop, variables, place, unassigned, listing, stack, rest = prompt.answers
    assert at("waits", "reverse") in stop
    assert variables == "(3, 19, [3, 19], (32,), [16.0, 17.0, 18.0, 19.0], 10)"
    assert place == "(3, 2, 4, 19, 3)"
    assert "NameError" in unassigned
    assert "->\t    cuda.syncthreads()" in listing
    assert stack.index("reverse[4, 8](data, out)") < stack.index(at("waits", "reverse"))
    assert not rest


def test_next_and_step_follow_the_thread(prompt):
    commands = "next;p tile.sum();step;step;next;p product;where;next;next;next;next;p value, turn"
    prompt.type(*commands.split(";"), "until", "until", "continue")
    assert_array_equal(launch_reverse(), REVERSED)
    answers = iter(prompt.answers[1:])
    assert at("calls", "reverse") in next(answers)
    assert "156.0" in next(answers)  # The others have reached the barrier meanwhile.
    assert "--Call--" in next(answers)
    assert at("multiplies", "scaled") in next(answers)
    assert at("returns", "scaled") in next(answers)
    assert next(answers) == "200.0"
    assert at("calls", "reverse") in next(answers)
    assert at("returns", "scaled") + "->200.0" in next(answers)
    for comment in ("loops", "adds", "loops"):
        assert at(comment, "reverse") in next(answers)
    assert next(answers) == "(200.0, 0)"
    assert at("adds", "reverse") in next(answers)
    assert at("stores", "reverse") in next(answers)


def test_writes_to_arrays_reach_the_kernel(prompt):
    prompt.type("!tile[0] = 100; data[31] = 200", "continue")
    expected = REVERSED.copy()
    expected[[23, 24]] = 1001, 2001
    assert_array_equal(launch_reverse(), expected)


def test_quit_ends_the_launch(prompt):
    prompt.type("quit")
    data, out, threads = np.arange(32, dtype=np.float32), np.zeros(32), threading.active_count()
    with pytest.raises(bdb.BdbQuit):
        reverse[4, 8](data, out)
    assert_array_equal(out, [*REVERSED[:16], *[0] * 16])
    assert threading.active_count() == threads


def test_a_stop_in_a_device_function_has_its_callers(prompt):
    prompt.type("p n", "up", "p n", "up", "p n", "up", "continue")
    out = np.zeros(4, np.int64)
    factorials[2, 2](out)
    stop, first, caller, second, _, third, kernel, _ = prompt.answers
    assert (first, second, third) == ("1", "2", "3")
    assert at("ends", "factorial") in stop
    assert at("recurses", "factorial") in caller
    assert at("starts", "factorials") in kernel
    assert out.tolist() == [6] * 4


def test_each_breakpoint_belongs_to_the_first_thread_that_reaches_it(stops):
    @cuda.jit
    def kernel():
        x, y = cuda.grid(2)
        for turn in range(2):
            if y == 3 and x > 4:
                breakpoint()
        if y == 5:
            breakpoint()

    for _ in range(2):
        kernel[(2, 3), (4, 2)]()
    places = [(each["x"], each["y"], each["turn"]) for each in stops]
    assert places == [(5, 3, 0), (5, 3, 1), (0, 5, 1)] * 2


class Point(NamedTuple):
    x: float
    y: int


class Colour(enum.Enum):
    RED = "r"
    BLUE = "b"


def test_variables_of_each_kind(stops):
    captured = 7

    @cuda.jit
    def kernel(table, records, halves, flag):
        column, empty, record = table[::-1, 1], table[:0], records[1]
        point, colour, name = Point(1.5, captured), Colour.BLUE, "text"
        small, half, wave = np.uint8(200), halves[0], np.complex64(1 + 2j)
        some, nothing = (3 if flag else None), (None if flag else 3)
        sized = cuda.shared.array(table.shape[0], np.int16)
        sized[:] = 4
        changing = 1
        changing = (2.5, flag)
        breakpoint()

    table = np.arange(6.0).reshape(3, 2)
    records = np.array([(1, 2), (3, 4)], [("a", "i2"), ("b", "f8")])
    kernel[1, 1](table, records, np.array([0.5], np.float16), True)
    (seen,) = stops
    assert np.shares_memory(seen["table"], table)
    assert (seen["column"].tolist(), seen["empty"].shape) == ([5, 3, 1], (0, 2))
    assert (seen["record"]["b"], seen["sized"].tolist()) == (4, [4, 4, 4])
    expected = {"point": Point(1.5, 7), "colour": Colour.BLUE, "name": "text", "captured": 7}
    expected |= {"small": 200, "half": 0.5, "wave": 1 + 2j, "some": 3, "nothing": None}
    assert {name: seen[name] for name in expected} == expected
    assert (seen["changing"], seen["point"].y) == ((2.5, True), 7)


def test_threads_that_work_together_still_do(stops):
    @cuda.jit
    def kernel(sums):
        total = cuda.grid(1)
        for distance in (16, 8, 4, 2, 1):
            total += cuda.shfl_xor_sync(0xFFFFFFFF, total, distance)
        sums[cuda.blockIdx.x] = total
        cuda.cg.this_grid().sync()
        other = sums[1 - cuda.blockIdx.x]
        breakpoint()

    kernel[2, 32](np.zeros(2, np.int64))
    assert [(each["total"], each["other"]) for each in stops] == [(496, 1520)]


def test_an_error_after_a_stop_comes_from_the_thread_that_failed(prompt):
    prompt.type("continue")
    with pytest.raises(IndexError) as caught:
        reverse[4, 8](np.arange(32, dtype=np.float32), np.zeros(30))
    innermost = caught.traceback[-1]
    assert LINES[innermost.lineno].endswith("# stores")
    assert (innermost.locals["i"], innermost.locals["tile"].tolist()) == (30, [*range(24, 32)])


def test_a_kernel_that_stops_is_covered(stops):
    measurement = coverage.Coverage(None, include=[stopping_kernels.__file__], config_file=False)
    with measurement.collect():
        assert_array_equal(launch_reverse(), REVERSED)
    covered = "".join(LINES[n - 1] for n in measurement.get_data().lines(stopping_kernels.__file__))
    assert "# multiplies" in covered and "# recurses" not in covered
    assert [each["i"] for each in stops] == [19]


def test_ctrl_c_ends_a_kernel_that_has_gone_on(monkeypatch, request):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # Background jobs ignore it.
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))

    @cuda.jit
    def spin(flag):
        breakpoint()
        while not flag[0]: pass  # fmt: skip  # noqa: E701

    timer = threading.Timer(0.05, signal.raise_signal, [signal.SIGINT])
    monkeypatch.setattr(sys, "breakpointhook", timer.start)
    with pytest.raises(KeyboardInterrupt):
        spin[1, 1](np.zeros(1))


def test_only_a_launch_on_the_cpu_can_stop(device, stops):
    if str(device) == "cpu":
        with pytest.raises(lw.CompileError, match=r"(?s)can only be launched.*# stops"):
            reverse.explain(np.zeros(8, np.float32), np.zeros(8))
        return
    with pytest.raises(lw.CompileError, match=rf"(?s)not on {str(device)[:4]}.*# stops"):
        launch_reverse()


def test_pytest_pdb_shows_the_thread_that_failed(tmp_path):
    test = """\
        import numpy as np
        from lanewise import cuda

        @cuda.jit(device=True)
        def load(row, at):
            return row[at]

        @cuda.jit
        def shift(x, out):
            tile = cuda.shared.array(4, np.int64)
            i = cuda.grid(1)
            tile[cuda.threadIdx.x] = i
            cuda.syncthreads()
            ahead = i + 2
            out[i] = load(x, ahead)

        def test_shift():
            shift[3, 4](np.zeros(12), np.zeros(12))
        """
    (tmp_path / "test_shift.py").write_text(textwrap.dedent(test))
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-p", "pytest_lanewise", "--pdb"],
        input="p at, row.shape\nup\np i, ahead, tile.tolist(), cuda.blockIdx.x\ncontinue\n",
        cwd=tmp_path,
        env=os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        capture_output=True,
        text=True,
    )
    report, in_load, caller, in_kernel, _ = done.stdout.split("(Pdb) ")
    assert "IndexError" in report and f"{normcase(tmp_path / 'test_shift.py')}(6)load()" in report
    assert "test_shift.py(15)shift()" in caller
    assert (in_load, in_kernel) == ("(12, (12,))\n", "(10, 12, [8, 9, 10, 11], 2)\n")
