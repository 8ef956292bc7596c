"""Old code that takes a warp's threads to run in lock step, and so has no `syncwarp`."""

from contextlib import contextmanager

from differential.expressions import Text, sides
from differential.idioms.writer import TYPES, Needs, idiom

_BLOCKS = [(64,), (64,), (128,), (32,), (8, 8), (16, 4), (1, 64), (4, 4, 4), (48,)]


def _step(w, target, value, guard=None):
    """In the simulator, all threads read in one turn and write in the next."""
    (target, _), (guard, _) = sides(target), sides(guard or "")
    statement = f"{target} = {value}"
    if w.chance(0.7):
        statement = statement.replace(f"= {target} + ", "+= ")
    kernel, oracle = sides(f"if {guard}: {statement}" if guard else statement)[0], sides(value)[1]
    guard = guard or "True"
    both = f"held = ({oracle}) if {guard} else None; yield; "
    w.code(f"{Text('', kernel, both + 'pass')}")
    w.code(f"{Text('', '', f'if {guard}: {target} = held')}")
    w.code(f"{Text('', '', 'yield')}")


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
            _step(w, own, combined(own, f"{tile}[t + step]"), "t < step" if is_guarded else None)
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
        w.absorb(f"{tile}[{source}]")
