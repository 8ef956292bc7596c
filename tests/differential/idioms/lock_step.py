"""Old code that takes a warp's threads to run in lock step, and so has no `syncwarp`."""

from contextlib import contextmanager, nullcontext

from differential.expressions import Text
from differential.idioms.writer import TYPES, Needs, idiom

_BLOCKS = [(64,), (64,), (128,), (32,), (8, 8), (16, 4), (1, 64), (4, 4, 4), (48,)]


def _step(w, target, value, guard=None, turns=()):
    """In the simulator, a warp's lanes all read and then all write.

    `turns` has, for each loop round the step, its place in the text and a number that grows.
    """
    place = ", ".join(map(str, [*turns, len(w.lines)]))
    reads, writes = (f"yield Meeting('step', ({place}, {half}))" for half in (0, 1))
    statement = f"{target} = {value}"
    if w.chance(0.7):
        statement = statement.replace(f"= {target} + ", "+= ")
    with w.under(f"if {guard}:") if guard else nullcontext():
        w.code(f"{Text('', statement, f'{reads}; held = {value}; {writes}; {target} = held')}")


@contextmanager
def _tile(w):
    """It is long enough for any step of the last warp."""
    length = w.threads + 64
    tile = w.allocate("shared", length, w.pick(*TYPES))
    w.code(f"""
        for k in range(t, {length}, {w.threads}):
            {tile}[k] = (k * n + b) % 50
        cuda.syncthreads()
    """)
    yield tile
    w.code("cuda.syncthreads()")
    w.absorb(f"{tile}[t]")
    w.code("cuda.syncthreads()")


def _combined(w):
    return w.pick("{0} + {1}", "{0} + {1}", "max({0}, {1})").format


@idiom(Needs.EVERYONE, _BLOCKS)
def last_warp_of_a_sum(w):
    combined = _combined(w)
    with _tile(w) as tile, w.under(f"if {w.pick('t < 32', 't // 32 == 0', 't <= 31')}:"):
        own, is_guarded = f"{tile}[t]", w.chance(0.3)
        if w.chance(0.5):
            for step in w.pick((32, 16, 8), (4, 2, 1), (16, 1)):
                guard = f"t < {step}" if is_guarded else None
                _step(w, own, combined(own, f"{tile}[t + {step}]"), guard)
            return
        w.code(f"step = {w.number(32)}")
        with w.under("while step > 0:"):
            guard = "t < step" if is_guarded else None
            _step(w, own, combined(own, f"{tile}[t + step]"), guard, (0, "-step"))
            w.code("step //= 2")


@idiom(Needs.EVERYONE, _BLOCKS)
def every_warp_scans(w):
    combined = _combined(w)
    with _tile(w) as tile:
        lane, own = w.let("lane", w.pick("t & 31", "t % 32", "cuda.laneid")), f"{tile}[t]"
        for step in w.pick((1, 2, 4), (1, 16)):
            if w.chance(0.6):
                _step(w, own, combined(own, f"{tile}[t - {step}]"), f"{lane} >= {step}")
            else:
                _step(w, own, combined(own, f"{tile}[t + {step}]"), f"{lane} < {step}")


@idiom(Needs.EVERYONE, _BLOCKS)
def lanes_exchange(w):
    with _tile(w) as tile:
        if w.chance(0.5):
            _step(w, f"{tile}[t]", "(g * 7 + n) % 90")
            source = w.pick("t ^ 1", "t ^ 31", "t // 32 * 32 + (t + 5) % 32")
        else:
            source = "t // 32 * 32"
            _step(w, f"{tile}[{source}]", "g + n", f"t % 32 == {w.pick(0, 7, 31)}")
        _step(w, seen := w.name("seen"), f"{tile}[{source}]")
        w.absorb(seen)


@idiom(Needs.EVERYONE, _BLOCKS)
def steps_among_branches_and_loops(w):
    """No `else` has a step, since no GPU says which branch goes first."""

    def partner():
        lane = w.pick("(t + 5) % 32", "31 - t % 32", "3", "(seen & 31)")
        return w.pick(f"t ^ {w.pick(1, 6, 16)}", f"t // 32 * 32 + {lane}")

    def condition():
        return w.pick(w.condition(), "seen % 3 == 0", "t % 32 < 20", "t & 2")

    def statements(count, turns, depth):
        for _ in range(count):
            form = w.rng.randrange(7 if depth else 4)
            if form == 0:
                _step(w, "seen", f"int({tile}[{partner()}])", turns=turns)
            elif form == 1 and (turns or w.may_return):
                words = ["break", "continue"] * bool(turns) + ["return"] * w.may_return
                w.code(f"if {condition()}:\n    {w.pick(*words)}")
            elif form < 4:
                value = f"(int({tile}[{partner()}]) * 3 + seen + t) % 97"
                _step(w, f"{tile}[{w.pick('t', 't', 't ^ 3')}]", value, turns=turns)
            elif form == 4:
                with w.under(f"if {condition()}:"):
                    statements(1, turns, depth - 1)
                    _step(w, f"{tile}[t]", f"{tile}[{partner()}]", turns=turns)
                if w.chance(0.3):
                    w.code("else:\n    seen += 1")
            else:
                k, count = w.name("k"), w.pick("2", "n % 4", "t % 3", "seen % 4")
                inner = (*turns, len(w.lines), k)
                with w.under(f"for {k} in range({count}):", k):
                    statements(w.pick(2, 3), inner, depth - 1)

    with _tile(w) as tile:
        w.code("seen = g")
        statements(w.pick(2, 3), (), 2)
        w.absorb("seen")
