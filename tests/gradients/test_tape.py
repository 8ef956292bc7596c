"""Sequences of launches, what the host does between them, the tape's memory, and refusals."""

import math
import pickle

import numpy as np
import pytest
from passes.harness import written

import lanewise as lw
from gradients.differences import check_gradients
from lanewise import cuda

RNG = np.random.default_rng(2)
X, Y = RNG.uniform(0.2, 0.9, (2, 64))
ONES = np.ones(64)


@cuda.jit
def product(x, y, out):
    i = cuda.grid(1)
    if i < out.size:
        out[i] = math.sin(x[i]) * y[i]


def multiplied(x, y, out=None):
    out = np.empty(x.shape) if out is None else out
    product.forall(out.size, 32)(x, y, out)
    return out


@cuda.jit
def advance(history, t, rates):
    i = cuda.grid(1)
    if i < rates.size:
        history[t + 1, i] = history[t, i] + rates[i] * math.cos(history[t, i - 1])


def test_buffers_are_swapped_overwritten_and_aliased(device):
    def program(x, y):
        spare = np.empty_like(x)
        for _ in range(3):
            x, spare = multiplied(x, y, spare), x
            multiplied(y, x, y)
        multiplied(y[::-2], x[1::2], x[::2])
        return x

    check_gradients(program, X, Y)


def test_arrays_on_a_device_with_their_copies_and_fills(device):
    def program(x, y):
        a, b = cuda.to_device(x), lw.asarray(y).copy()
        multiplied(a, b, a)
        b[1:] = b[:-1]
        b[:9].fill(0.5)
        wide = lw.zeros((2, 64))
        wide[...] = b
        return multiplied(a, wide[1], lw.empty(64)).copy_to_host()

    check_gradients(program, X, Y)


def test_gradients_come_as_their_inputs_do_and_can_be_asked_for_again(device):
    x, y = lw.asarray(X), Y.astype(np.float32)
    with lw.Tape() as tape:
        first = multiplied(x, y)
        second = multiplied(x, first)
    for _ in range(2):
        by_x, by_y = tape.gradient([first, second[:1]], (x, y), [ONES, None])
        assert isinstance(by_x, lw.Array) and by_x.device is device
        assert isinstance(by_y, np.ndarray) and by_y.dtype == np.float32
        np.testing.assert_allclose(by_y, np.sin(X) + np.sin(X) ** 2 * (np.arange(64) == 0), 1e-6)


def test_a_gradient_keeps_its_memory_while_later_tapes_recycle_theirs():
    x, kept = np.zeros(1 << 15), []
    for scale in (1, 2, 3):
        with lw.Tape() as tape:
            out = multiplied(x, np.full(x.size, float(scale)))
        kept.append(tape.gradient(out, [x], 1)[0][5:])
    assert [set(gradient) for gradient in kept] == [{1}, {2}, {3}]


def test_fields_of_records_and_parts_of_complex_numbers():
    @cuda.jit
    def kick(bodies, z):
        body = bodies[cuda.grid(1)]
        body.hits += 1
        z[cuda.grid(1)] *= body.mass * body.hits

    bodies, z = np.ones(64, [("hits", "i4"), ("mass", "f8")]), X + 1j * Y
    with lw.Tape() as tape:
        kick[2, 32](bodies, z)
    by_bodies, by_z = tape.gradient(z.imag, [bodies, z], ONES)
    assert np.array_equal(by_bodies["mass"], 2 * Y) and np.array_equal(by_z, 2j * ONES)


def test_algorithms_are_differentiated_too():
    check_gradients(lambda x: lw.algorithms.inclusive_scan(x, lambda a, b: a * b + 0 * a), X[:9])


def test_memory_grows_with_what_was_overwritten():
    def sizes(steps):
        table, state = np.full(1 << 16, 0.9), X.copy()
        history, rates = np.ones((1024, steps + 1)).T, np.full(1024, 0.1)
        with lw.Tape() as in_place:
            for _ in range(steps):
                multiplied(state, table, state)
        with lw.Tape() as by_rows:
            for t in range(steps):
                advance[8, 128](history, t, rates)
        return np.array([in_place.nbytes, by_rows.nbytes]) / steps

    assert (sizes(20) <= [X.nbytes, 4 * 8192]).all() and (sizes(200) <= [X.nbytes, 4 * 8192]).all()


@pytest.mark.parametrize("order", "CF")
def test_a_history_in_one_array(order):
    def program(start, rates):
        history = np.zeros((20, 300), order=order)
        lw.asarray(history)[0] = start
        for t in range(19):
            advance[3, 128](history, t, rates)
        return history[10::9]

    check_gradients(program, *RNG.uniform(0, 0.3, (2, 300)))


def test_a_launch_past_the_limit_is_refused_and_nothing_is_lost():
    x = X.copy()
    with lw.Tape(max_bytes=np.int64(2 * x.nbytes)) as tape:
        multiplied(x, Y, multiplied(x, Y, x))
        before = x.copy()
        with pytest.raises(MemoryError, match=r"limit is 1024.*max_bytes"):
            multiplied(x, Y, x)
    assert np.array_equal(x, before) and tape.nbytes == 1024
    expected = np.cos(np.sin(X) * Y) * Y * np.cos(X) * Y
    np.testing.assert_allclose(tape.gradient(x, [x], ONES)[0], expected)


def test_loops_too_long_for_local_memory_run_in_batches_within_the_limit(device):
    @cuda.jit
    def iterate(x, turns):
        value = x[cuda.grid(1)]
        for _ in range(turns + cuda.blockIdx.x * cuda.gridDim.x):
            value = math.sin(value)
        x[cuda.grid(1)] = value

    expected, value = np.ones(12), X[:12].copy()
    for turn in range(9006):
        is_running = turn < 9000 + np.arange(12) // 4 * 3
        expected *= np.where(is_running, np.cos(value), 1)
        value = np.where(is_running, np.sin(value), value)
    for limit in (1 << 20, 1 << 10):
        x = X[:12].copy()
        with lw.Tape(limit) as tape:
            iterate[3, 4](x, 9000)
        if limit > 1 << 10:
            np.testing.assert_allclose(tape.gradient(x, [x], ONES[:12])[0], expected, 1e-9)
    with pytest.raises(MemoryError, match="for the loops of `iterate`"):
        tape.gradient(x, [x], ONES[:12])


@pytest.mark.parametrize("size", [64, 5000])
@pytest.mark.parametrize("when", ["between", "there and back", "after", "the output"])
def test_a_change_by_the_host_gives_the_right_gradient_or_an_error(size, when):
    x, y = RNG.random((2, size))
    twice = np.where(np.arange(size) == 3, 2, 1) if when == "there and back" else 1
    expected = np.cos(np.sin(x) * y) * y * twice * np.cos(x) * y
    with lw.Tape() as tape:
        middle = multiplied(x, y)
        middle[7] *= 1 + (when == "between")
        y[3] *= 1 + (when == "there and back")
        out = multiplied(middle, y)
        y[3] /= 1 + (when == "there and back")
        multiplied(x, y)
    x[5] *= 1 + (when == "after")
    out *= 1 + (when == "the output")
    if size == 64 and when in ("there and back", "after"):  # So small an array is kept whole.
        np.testing.assert_allclose(tape.gradient(out, [x], 1)[0], expected)
        return
    with pytest.raises(RuntimeError, match=r"(?s)behind the tape's back.*`product`.*line"):
        tape.gradient(out, [x], 1)


def test_an_array_that_is_compiled_in_must_not_depend_on_the_inputs():
    with lw.Tape() as tape:
        table, out = multiplied(X, Y), np.zeros(64)
        source = "def kernel(x, out): i = cuda.grid(1); out[i] = x[i] * table[i]"
        cuda.jit(written(source, table=table))[2, 32](X, out)
    with pytest.raises(RuntimeError, match="pass it as an argument"):
        tape.gradient(out, iter([X]), 1)


@pytest.mark.parametrize("changed", [None, 77, 78])
def test_a_large_table_is_watched_where_launches_read_it(device, changed):
    look_up = cuda.jit(written("def kernel(x, table, at): x[cuda.grid(1)] *= table[at[0]]"))
    x, table, at = X.copy(), np.full(1 << 17, 2.0), np.array([77])
    with lw.Tape() as tape:
        for step in range(9):
            table[changed or 0] += (step == 6) - (step == 7) if changed else 0
            look_up[2, 32](x, table, at)
    if changed == 77:
        with pytest.raises(RuntimeError, match="behind the tape's back"):
            tape.gradient(x, [x], ONES)
    else:
        assert (tape.gradient(x, [x], ONES)[0] == 512).all()
        assert tape.nbytes == table.nbytes + 9 * X.nbytes


def test_a_change_by_the_host_that_does_not_matter_is_none():
    x, scratch, other = X.copy(), np.empty(64), Y.copy()
    with lw.Tape() as tape:
        multiplied(Y, x, scratch), multiplied(other, x)
        scratch[:], other[:] = 0, 7
        multiplied(x, Y, scratch)
    np.testing.assert_allclose(tape.gradient(scratch, x, ONES)[0], np.cos(X) * Y)


def test_a_number_that_went_through_the_host_is_warned_of():
    scale = cuda.jit(written("def kernel(x, factor): x[cuda.grid(1)] *= factor"))
    x = X.copy()
    with lw.Tape() as tape:
        scale[2, 32](x, 0.5)
        scale[2, 32](x, 3.0)
        total = lw.algorithms.reduce(x)
        scale[2, 32](x, 0.5)
        assert (tape.gradient(x, [x], ONES)[0] == 0.75).all()
        scale[2, 32](x, 1 / total)
    with pytest.warns(RuntimeWarning, match="misses that path"):
        tape.gradient(x, [x], ONES)


def test_nested_tapes_both_record_but_give_no_second_derivative():
    with lw.Tape() as outer:
        with lw.Tape() as inner:
            out = multiplied(X, Y)
        (slope,) = inner.gradient(out, [X], ONES)
    assert np.array_equal(outer.gradient(out, [X], ONES)[0], slope)
    with pytest.raises(NotImplementedError, match="once more"):
        outer.gradient(slope, [Y], ONES)


def test_a_launch_that_fails_leaves_the_earlier_ones_usable():
    with lw.Tape() as tape:
        out = multiplied(X, Y)
        with pytest.raises(IndexError):
            multiplied(X, Y[:9])
    np.testing.assert_allclose(tape.gradient(out, [Y], list(ONES))[0], np.sin(X))


@pytest.mark.parametrize(
    "arguments, error, words",
    [
        (lambda out: (out, [X]), ValueError, "needs a seed"),
        (lambda out: (out, [X], ONES[:3]), ValueError, r"shape \(3,\)"),
        (lambda out: (out, [X], 1j * ONES), TypeError, "complex128"),
        (lambda out: (out, [X, X.copy()], ONES), ValueError, "has had input 1"),
        (lambda out: (out.sum(), [X]), TypeError, "must be an array"),
        (lambda out: (out, [X.view("i8")], ONES), TypeError, "int64"),
        (lambda out: (out, [np.broadcast_to(X, (2, 64))], ONES), ValueError, "several places"),
        (lambda out: ([out, out], [X], [ONES]), ValueError, "2 outputs, but 1 seeds"),
    ],
)
def test_bad_questions_name_their_cause(arguments, error, words):
    with lw.Tape() as tape:
        out = multiplied(X, Y)
    with pytest.raises(error, match=words):
        tape.gradient(*arguments(out))
    assert not tape.gradient(out, [X.copy()], ONES, allow_unused=True)[0].any()


@cuda.jit(device=True)
def power(x, count):
    return 1.0 if count == 0 else x * power(x, count - 1)


WITHOUT_A_GRADIENT = {
    "lock or a flag": "while cuda.atomic.cas(flags, 0, 0, 1): pass\n  total[0] += x[i]\n"
    "  cuda.threadfence(); cuda.atomic.exch(flags, 0, 0)",
    "a float's bits": "cuda.atomic.cas(total.view(np.int64), 0, 0, x.view(np.int64)[i])",
    "half float": "cuda.atomic.add(total, 0, np.float16(x[i]))",
    "`atomic.exch`": "cuda.atomic.exch(total, 0, x[i])",
    "what `atomic.add` gives": "total[1] = cuda.atomic.add(total, 0, x[i])",
    "recursion of `power`": "cuda.atomic.add(total, 0, power(x[i], i % 3))",
}


@pytest.mark.parametrize("words", WITHOUT_A_GRADIENT)
def test_what_has_no_gradient_is_refused_only_if_one_must_flow_through_it(words):
    head = "def kernel(x, out, total, flags):\n  i = cuda.grid(1); out[i] = x[i] ** 2\n  "
    kernel = cuda.jit(written(head + WITHOUT_A_GRADIENT[words], power=power))
    out, total = np.zeros(64), np.zeros(2)
    with lw.Tape() as tape:
        kernel[2, 32](X, out, total, np.zeros(1, np.int32))
    assert np.array_equal(tape.gradient(out, [X], ONES)[0], 2 * X)
    with pytest.raises(lw.CompileError, match=f"(?s){words}.*line 3"):
        tape.gradient(total, [X], [1, 1])


def test_a_gradient_that_depends_on_a_count_under_a_lock_is_refused():
    @cuda.jit
    def ranked(x, lock, count, out):
        while cuda.atomic.cas(lock, 0, 0, 1):
            pass
        rank = count[0]
        count[0] = rank + 1
        cuda.threadfence()
        cuda.atomic.exch(lock, 0, 0)
        out[cuda.grid(1)] = rank * x[cuda.grid(1)]

    with lw.Tape() as tape:
        ranked[2, 32](X, np.zeros(1, np.int32), np.zeros(1, int), out := np.zeros(64))
    with pytest.raises(lw.CompileError, match="lock or a flag"):
        tape.gradient(out, [X], ONES)


@pytest.mark.parametrize(
    "wait",
    [
        "v = -1.0\n    while v < 0: v = chain[b - 1]",
        "v = -1.0\n    while v < 0: v = max(v, chain[b - 1])",
        "while flags[b - 1] == 0: spins[b] += 1\n    v = chain[b - 1]",
        "for _ in range(10**9):\n      v = chain[b - 1]\n      if v >= 0: break",
    ],
)
def test_a_wait_without_atomics_is_refused_too(wait):
    head = "def kernel(x, chain, flags, spins):\n  b, v = cuda.blockIdx.x, 1.0\n  if b > 0:\n    "
    kernel = cuda.jit(written(f"{head}{wait}\n  chain[b] = v * x[b]; flags[b] = 1"))
    chain, (flags, spins) = np.full(4, -1.0), np.zeros((2, 4), np.int32)
    with lw.Tape() as tape:
        kernel[4, 1](X, chain, flags, spins)
    with pytest.raises(lw.CompileError, match="lock or a flag"):
        tape.gradient(chain[3:], [X])


def test_threads_that_meet_at_different_lines_are_refused():
    @cuda.jit
    def crossed(x, out):
        t, cells = cuda.threadIdx.x, cuda.shared.array(64, np.float64)
        if t % 2:
            cells[t] = x[t] ** 2
            cuda.syncthreads()
            out[t] = cells[t - 1] ** 2
        else:
            cells[t] = math.sin(x[t])
            cuda.syncthreads()
            out[t] = cells[t + 1]

    with lw.Tape() as tape:
        crossed[1, 64](X, out := np.zeros(64))
    with pytest.raises(lw.CompileError, match="meet each other at different lines"):
        tape.gradient(out, [X], ONES)


def test_a_gradient_by_hand_is_used_and_travels_with_its_function(device):
    @cuda.jit(device=True)
    def quantised(x, levels, table):
        return math.floor(x * levels) / levels * table[1], x * x

    @quantised.gradient
    def straight_through(x, levels, table, seed):
        return seed[0] * table[1] + 2 * x * seed[1], None, None

    @cuda.jit
    def kernel(x, table, out):
        i = cuda.grid(1)
        out[i] = sum(quantised(3 * x[i], 4, table[1]))

    table, out = np.array([[0, 0], [0, 5.0]]), np.zeros(64)
    for each in (kernel, pickle.loads(pickle.dumps(kernel))):
        with lw.Tape() as tape:
            each[2, 32](X, table, out)
        np.testing.assert_allclose(tape.gradient(out, [X], ONES)[0], 15 + 18 * X)
    with pytest.raises(lw.CompileError, match="not in an array"):
        tape.gradient(out, [table], ONES)


def test_a_clamped_gradient_hides_no_nan(monkeypatch):
    monkeypatch.setattr("lanewise.gradients.tape._LITTLE_WORK", 0)
    clipped = cuda.jit(lambda x: x, device=True)
    clipped.gradient(lambda x, seed: 1.0 if not seed < 1 else seed)
    source = """
        def kernel(x, out):
            i = cuda.grid(1)
            root = math.sqrt(clipped(x[i]) - 0.5)
            out[i] = root if x[i] > 0.5 else 0
    """
    with lw.Tape() as tape:
        cuda.jit(written(source, math=math, clipped=clipped))[2, 32](X, out := np.zeros(64))
    assert np.array_equal(tape.gradient(out, [X], 1)[0] > 0, X > 0.5)


def test_a_kernel_that_can_have_no_adjoint_may_still_be_recorded():
    @cuda.jit
    def spread(levels, x):
        i = cuda.grid(1)
        if i >= 60:
            return
        for _ in range(levels[0]):
            x[i] *= 2
            cuda.cg.this_grid().sync()

    with lw.Tape() as tape:
        spread[2, 32](np.array([3]), scales := ONES.copy())
        out = multiplied(X, scales)
    np.testing.assert_allclose(tape.gradient(out, [X], 1)[0], np.cos(X) * scales)
    with pytest.raises(lw.CompileError, match="around a grid barrier"):
        tape.gradient(out, [scales], 1)
