"""Locks round a plain update, taken by every thread or by one of each block."""

from contextlib import contextmanager

from differential.idioms.writer import Needs, idiom

_LINES = [(32,), (64,), (33,), (5,)]


def read(w, array, index):
    """Some spelling of a load that sees what other threads do."""
    if w.chance(0.15):
        return f"{array}[{index}]"
    kind, operands = w.pick(("add", "0"), ("or_", "0"), ("max", "0"), ("cas", "-1, -1"))
    if w.chance(0.8):
        return f"cuda.atomic.{kind}({array}, {index}, {operands})"
    with w.function("flags, k") as peek:
        w.code(f"return cuda.atomic.{kind}(flags, k, {operands})")
    return peek(array, index)


def wait_until(w, condition):
    pause = w.pick("pass", "pass", "cuda.nanosleep(20)", "cuda.threadfence()")
    own = w.name("seen")
    w.code(
        w.pick(
            f"while not ({condition}):\n    {pause}",
            f"while True:\n    if {condition}:\n        break\n    {pause}",
            f"{own} = 8\nwhile not ({condition}):\n    cuda.nanosleep({own})\n"
            f"    {own} = min(2 * {own}, 256)",
            f"{own} = False\nwhile not {own}:\n    {own} = {condition}",
            f"for attempt in range({w.pick(10**9, 2**40)}):\n    if {condition}:\n        break",
            f"attempt = 0\nwhile attempt < {2**40} and not ({condition}):\n    attempt += 1",
            f"{own} = cuda.local.array(1, np.int32)\n{own}[0] = 0\n"
            f"while {own}[0] == 0:\n    {own}[0] = {condition}",
        )
    )


def _update(w, total, index):
    w.code(f"""
        cuda.threadfence()
        {total}[{index}] += {w.pick("1", "g", "n")}
        cuda.threadfence()
    """)


@contextmanager
def _spin_lock(w, locks, index):
    take = w.pick(
        f"cuda.atomic.cas({locks}, {index}, 0, 1) == 0",
        f"cuda.atomic.exch({locks}, {index}, 1) == 0",
        f"not cuda.atomic.or_({locks}, {index}, 1)",
    )
    kind, operands = w.pick(
        ("exch", 0), ("exch", 0), ("and_", 0), ("sub", 1), ("min", 0), ("cas", "1, 0")
    )
    release = f"cuda.atomic.{kind}({locks}, {index}, {operands})"
    if w.chance(0.6):
        wait_until(w, take)
        yield
        w.code(release)
        return
    with w.under(w.pick("while True:", f"for attempt in range({2**40}):")), w.under(f"if {take}:"):
        yield
        w.code(f"{release}\nbreak")


@contextmanager
def _ticket_lock(w, locks, index):
    serving = w.array("serving", 3, "i4", fill=0)
    ticket = w.let("ticket", f"cuda.atomic.add({locks}, {index}, 1)")
    wait_until(w, f"{read(w, serving, index)} == {ticket}")
    yield
    kind, operand = w.pick(
        ("add", 1), ("add", 1), ("exch", f"{ticket} + 1"), ("max", f"{ticket} + 1")
    )
    w.code(f"cuda.atomic.{kind}({serving}, {index}, {operand})")


def _locked_update(w, lock):
    locks, total = w.array("locks", 3, w.pick("i4", "i8"), fill=0), w.array("total", 3)
    index = w.let("index", w.pick("0", "b % 3", "g % 3"))
    with lock(w, locks, index):
        w.make_room()
        _update(w, total, index)


@idiom()
def spin_lock(w):
    _locked_update(w, _spin_lock)


@idiom()
def ticket_lock(w):
    """Few threads of a block take it: each turn may cost the system a switch of threads."""
    with w.under(f"if t % {max(w.threads // 3, 1)} == 0:"):
        _locked_update(w, _ticket_lock)


@idiom(Needs.TOGETHER, _LINES)
def one_thread_of_each_block(w):
    if w.chance(0.3):
        w.code("cuda.syncthreads()")
    fixed = ["t == 0", "not t", f"t == {w.threads - 1}", "t < 1"]
    chosen_late = [f"t == n % {w.threads}", "t == b", "g == 7 * b + n", "t // 2 == n % 3"]
    heads = [f"if {guard}:" for guard in fixed + chosen_late] + ["for once in range(t, 1):"]
    with w.under(w.pick(*heads)):
        _locked_update(w, w.pick(_spin_lock, _ticket_lock))
    if w.chance(0.7):
        w.code("cuda.syncthreads()")


@idiom(Needs.TOGETHER, _LINES)
def others_stay_out(w):
    """By a return, or by the flag that ends the loop."""
    locks, total = w.array("locks", 1, "i4", fill=0), w.array("total", 1)
    stays_out = w.pick("t != 0", "t != n % 5", "t % 16 != 3", "t > 1", w.condition())
    if w.may_return and w.chance(0.5):
        w.code(f"if {stays_out}:\n    return")
        w.maybe_return()
        with _spin_lock(w, locks, 0):
            _update(w, total, 0)
        return
    done = w.let("done", f"bool({stays_out})")
    with w.under(f"while not {done}:"), w.under(f"if cuda.atomic.exch({locks}, 0, 1) == 0:"):
        _update(w, total, 0)
        w.code(f"cuda.atomic.exch({locks}, 0, 0)\n{done} = True")
    if w.chance(0.7):
        w.code("cuda.syncthreads()")


@idiom(Needs.EVERYONE)
def lock_in_shared_memory(w):
    lock, total = w.allocate("shared", 1, "i4"), w.allocate("shared", 1, "i8")
    w.code(f"""
        if t == 0:
            {lock}[0] = {total}[0] = 0
        cuda.syncthreads()
    """)
    with _spin_lock(w, lock, 0):
        _update(w, total, 0)
    w.code("cuda.syncthreads()")
    w.absorb(f"{total}[0]")
    w.code("cuda.syncthreads()")
