"""What a profile counts. How well it shares out time is for benchmarks/profiler.py to say."""

import math
import os
import re
import signal
import sys
import threading
from html.parser import HTMLParser

import numpy as np
import pytest

import lanewise as lw
from lanewise import cuda
from lanewise.backends.cpu.device import CpuDevice, Overrides
from lanewise.profiler import native, page

pytestmark = pytest.mark.usefixtures("untuned")


@pytest.fixture
def untuned(monkeypatch):
    monkeypatch.setenv("LANEWISE_TUNE", "0")


@cuda.jit
def increment(x):
    x[cuda.grid(1)] += 1


@cuda.jit
def branching(x, order, out):
    i = cuda.grid(1)
    out[i] = x[order[i]]  # <script>alert("&amp;")</script>
    if order[i] % 4 == 0:
        x[i + 256] = 7


def line_with(kernel, text):
    (line,) = (line for line in kernel.lines if text in line.source)
    return line


def profile_of_branching():
    x, out = np.arange(512.0), np.zeros(256)
    with lw.use_device(CpuDevice(Overrides(width=8))), lw.profile() as taken:
        branching[2, 128](x, np.arange(256), out)
    assert (out == np.arange(256)).all() and (x[256::4] == 7).all()
    return taken


def sampled(launch):
    """Launches until there are samples enough, however fast or busy the machine is."""
    for repeats in (4**n for n in range(1, 9)):
        with lw.profile() as taken:
            for _ in range(repeats):
                launch()
        if taken.kernels[0].samples >= 30:
            return taken.kernels[0]
    pytest.fail("no samples arrive")


def hottest(kernel):
    return max(kernel.lines, key=lambda line: line.share)


def test_exactly_the_launches_inside_the_block_are_counted():
    x = np.zeros(64)
    for count in (3, 5):
        for _ in range(2):  # The fast path knows the kernel by now.
            increment[2, 32](x)
        with lw.profile() as taken:
            for _ in range(count):
                increment[2, 32](x)
        increment[2, 32](x)
        (kernel,) = taken.kernels
        assert (kernel.name, kernel.launches) == ("increment", count)
        assert kernel.seconds > 0
    assert kernel.compile_seconds == 0  # The second profile has the first one's code.
    assert (x == 14).all()


def test_kernels_are_listed_by_time_and_those_of_one_factory_are_one():
    def make():
        @cuda.jit
        def made(x):
            x[0] = 1

        return made

    with lw.profile() as taken:
        for _ in range(2):
            make()[1, 1](np.zeros(1))
        increment[1, 32](lw.zeros(32))
    launches = {kernel.name: kernel.launches for kernel in taken.kernels}
    assert (launches["made"], launches["increment"]) == (2, 1)
    times = [kernel.seconds for kernel in taken.kernels]
    assert times == sorted(times, reverse=True)
    assert next(k for k in taken.kernels if k.name == "made").compile_seconds > 0


def test_launches_of_all_threads_are_counted_and_a_full_log_loses_none(monkeypatch):
    def work():
        for _ in range(10):
            increment[1, 32](np.zeros(32))

    native._log()
    monkeypatch.setattr(native, "MAX_LOGGED_LAUNCHES", 7)
    with lw.profile() as taken:
        threads = [threading.Thread(target=work) for _ in range(3)]
        for step in (threading.Thread.start, threading.Thread.join):
            for thread in threads:
                step(thread)
    assert taken.kernels[0].launches == 30
    assert "The timeline has only the first 7 launches" in str(taken)


def test_active_lanes_and_findings_stand_beside_their_lines():
    taken = profile_of_branching()
    gather, branch, rare = (line_with(taken.kernels[0], t) for t in ("x[order", "if order", "= 7"))
    assert (gather.active_lanes, branch.active_lanes, rare.active_lanes) == (1, 1, 0.25)
    assert [[f.kind for f in each.findings] for each in (gather, branch)] == [
        ["gather"],
        ["divergence"],
    ]
    assert re.search(r"x\[order.*\n +\^ gather: the load of `x`", str(taken))
    assert re.search(rf" 25% +{rare.line} +x\[i \+ 256\] = 7", str(taken))


def test_a_variable_that_a_loop_widens_is_a_finding():
    @cuda.jit
    def halving(x):
        v = x[cuda.grid(1)]
        for _ in range(20):
            v = 0.5 * v
        x[cuda.grid(1)] = v

    (finding,) = halving.explain(np.ones(1, np.float32)).findings
    assert (finding.kind, finding.line) == ("float64", halving.py_func.__code__.co_firstlineno + 3)
    assert not halving.explain(np.ones(1)).findings


def test_lanes_in_a_ragged_loop_a_partial_gang_and_a_branch_not_taken():
    @cuda.jit
    def ragged(turns, out):
        i = cuda.grid(1)
        if i < turns.size:
            for k in range(turns[i]):
                out[k, i] = 1
            out[8, i] = 2
            if turns.size > 1000:
                out[9, i] = 3

    turns = np.arange(12) % 8 + 1  # Gangs of 1 to 8 turns, and of 1 to 4.
    with lw.use_device(CpuDevice(Overrides(width=8))), lw.profile() as taken:
        ragged[1, 16](turns, np.zeros((10, 12)))
    lanes = [line_with(taken.kernels[0], f"] = {n}").active_lanes for n in (1, 2, 3)]
    assert lanes == [turns.sum() / (8 * (8 + 4)), 12 / 16, None]


@pytest.mark.parametrize(
    "overrides", [Overrides(), Overrides(general=True)], ids=["gangs", "alone"]
)
def test_time_in_the_c_library_goes_to_the_line_that_called_it(overrides):
    @cuda.jit(device=True)
    def costly(a):
        return math.lgamma(math.lgamma(math.lgamma(math.lgamma(a) + 3) + 3) + 3)

    @cuda.jit
    def calling(x, out):
        i = cuda.grid(1)
        a = x[i] + 3
        out[i] = costly(a)

    x, out = np.random.default_rng(0).random((2, 1 << 14))
    with lw.use_device(CpuDevice(overrides)):
        kernel = sampled(lambda: calling[64, 256](x, out))
    assert "lgamma" in hottest(kernel).source
    assert sum(line.share for line in kernel.lines) == pytest.approx(1)


def test_a_cuda_cxx_kernel_shows_its_own_source():
    source = """
    __global__ void roots(float *x) {
        __shared__ float tile[64];
        tile[threadIdx.x] = x[threadIdx.x];
        __syncthreads();
        float a = tile[63 - threadIdx.x];
        for (int k = 0; k < 500; k++)
            a = sqrtf(a);
        if (threadIdx.x % 2)
            x[64 + blockIdx.x * 64 + threadIdx.x] = a;
    }"""
    roots, x = lw.CudaModule(source).kernel("roots"), np.full(64 * 65, 2, np.float32)
    with lw.use_device(CpuDevice(Overrides(width=8))):
        kernel = sampled(lambda: roots[64, 64](x))
    assert (hottest(kernel).line, hottest(kernel).source.strip()) == (8, "a = sqrtf(a);")
    assert line_with(kernel, "= a;").active_lanes == 0.5


def test_cached_code_follows_an_edit_that_only_moves_lines():
    for gap in (0, 3):
        text = "def moved(x):\n    i = cuda.grid(1)\n" + "\n" * gap + "    x[i] = x[i] * 3\n"
        exec(compile(text, "moved.py", "exec"), names := {"cuda": cuda})
        with lw.profile() as taken:
            cuda.jit(names["moved"])[1, 64](np.zeros(64))
        assert max(line.line for line in taken.kernels[0].lines if line.active_lanes) == 3 + gap


def test_an_error_is_as_without_the_profiler_and_ends_the_profile():
    with pytest.raises(IndexError, match="index 5"), lw.profile() as taken:
        increment[1, 32](np.zeros(5))
    assert taken.kernels[0].launches == 1
    with lw.profile() as empty:
        pass
    assert empty.kernels == [] and "No kernel was launched" in empty._repr_html_()


def test_misuse_is_named():
    with lw.profile() as taken:
        with pytest.raises(RuntimeError, match="cannot overlap"), lw.profile():
            pass
        with pytest.raises(RuntimeError, match="only after"):
            taken.kernels


def test_what_is_not_profiled_is_named(device):
    with lw.profile() as taken:
        increment[1, 32](np.zeros(32))
        with lw.use_device("cpu"), lw.sanitize():
            increment[1, 32](np.zeros(32))
    assert "increment under the sanitizer" in str(taken)
    assert (f"increment on {device}" in str(taken)) == (str(device) != "cpu")
    assert sum(kernel.launches for kernel in taken.kernels) == (str(device) == "cpu")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux is sampled by signals")
def test_the_programs_own_handler_gets_its_signals_and_no_samples():
    received, x = [], np.zeros(1 << 16)
    before = signal.signal(signal.SIGURG, lambda *_: received.append(1))
    try:
        sampled(lambda: increment[256, 256](x))
        with lw.profile():
            signal.raise_signal(signal.SIGURG)
        signal.raise_signal(signal.SIGURG)
    finally:
        signal.signal(signal.SIGURG, before)
    assert received == [1, 1]


class Parsed(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes).get("class")))
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.text += data


def test_the_page_stands_alone_and_users_text_stays_text(tmp_path):
    taken, hostile = profile_of_branching(), '"><img src=x onerror=alert(1)>'
    (entry,) = taken._results.entries
    lines = [line._replace(file=hostile + "file") for line in entry.kernel.lines]
    kernel = entry.kernel._replace(name=hostile + "name", lines=lines)
    taken._results.entries[0], taken._title = entry._replace(kernel=kernel), hostile + "title"
    taken.write_html(file := tmp_path / "é page.html")
    parsed = Parsed(content := file.read_text("utf-8"))
    assert not {"script", "img", "link"} & {tag for tag, _ in parsed.tags}
    assert not {"src", "href", "onerror"} & parsed.attributes and "url(" not in content
    for text in (hostile + "file", hostile + "name", hostile + "title", 'alert("&amp;")</script>'):
        assert text in parsed.text
    assert parsed.tags.count(("rect", "launch")) == 1


def test_the_timeline_stays_small_and_accounts_for_every_launch():
    starts = np.sort(np.random.default_rng(0).integers(0, 10**9, 3000))
    bars = page._bars(np.column_stack([starts, starts + 100]), "launch", 1.0)
    counts = [int(count) for count in re.findall(r"<title>(\d+) launch", bars)]
    assert sum(counts) == 3000 and 50 < len(counts) <= 1000


@pytest.mark.skipif(sys.platform != "linux", reason="perf is Linux's")
@pytest.mark.parametrize(
    ("variable", "is_named"),
    [("LANEWISE_PERF", True), ("PERF_BUILDID_DIR", True), ("OTHER", False)],
)
def test_perf_is_told_where_a_kernel_is(monkeypatch, variable, is_named):
    monkeypatch.setenv(variable, "1")
    kernel, path = cuda.jit(increment.py_func), f"/tmp/perf-{os.getpid()}.map"
    kernel[1, 32](np.zeros(32))
    assert os.path.exists(path) == is_named
    if is_named:
        with open(path) as file:
            start, size, name = file.read().split()
        os.unlink(path)
        (variants,) = kernel._variants.executables.values()
        (executable,) = variants.values()
        entry = native.c_int64.from_address(executable.code.address).value
        assert name == "lanewise::increment" and 0 <= entry - int(start, 16) < int(size, 16)
