"""Shuffles and votes."""

from differential.idioms.writer import TYPES, Needs, idiom, numpy_name

WARP_BLOCKS = [(32,), (64,), (96,), (32, 2), (40,), (8, 8), (16, 2, 2)]
_ALL = ["-1", "0xFFFFFFFF"]


@idiom(Needs.TOGETHER, WARP_BLOCKS)
def shuffled(w):
    value = w.let("value", f"{numpy_name(w.pick(*TYPES, 'u1', 'i2'))}({w.small()})")
    kind = w.pick("shfl_sync", "shfl_up_sync", "shfl_down_sync", "shfl_xor_sync")
    lane = w.pick("0", "1", "31", "n % 32", w.below(32), "31 - cuda.laneid", "(t + 1) & 31")
    w.absorb(f"cuda.{kind}({w.pick(*_ALL)}, {value}, {lane})")


@idiom(Needs.TOGETHER, WARP_BLOCKS)
def reduced_by_shuffles(w):
    value = w.let("value", f"{numpy_name(w.pick(*TYPES))}({w.small()})")
    is_while = w.chance(0.5)
    if is_while:
        w.code(f"step = {w.number(16)}")
    with w.under("while step > 0:" if is_while else "for step in (1, 2, 4):"):
        kind = w.pick("down", "xor", "up")
        w.code(f"other = cuda.shfl_{kind}_sync({w.pick(*_ALL)}, {value}, step)")
        with w.under(f"if {'cuda.laneid >= step' if kind == 'up' else 'True'}:"):
            w.code(w.pick(f"{value} += other", f"{value} = max({value}, other)"))
        w.make_room()
        if is_while:
            w.code(w.pick("step //= 2", "step >>= 1"))
    w.absorb(value)


@idiom(Needs.TOGETHER, WARP_BLOCKS)
def voted(w):
    vote = w.pick("ballot_sync", "any_sync", "all_sync", "eq_sync")
    w.absorb(f"cuda.{vote}({w.pick(*_ALL)}, {w.condition()})")
    if w.chance(0.5):
        left = w.let("left", w.below(5))
        goes_on = w.pick(f"cuda.any_sync(-1, {left} > 0)", f"not cuda.all_sync(-1, {left} <= 0)")
        with w.under(f"while {goes_on}:"):
            w.code(f"{left} -= 1")
        w.absorb(left)


@idiom(Needs.TOGETHER, WARP_BLOCKS)
def part_of_a_warp(w):
    is_chosen = w.let("is_chosen", w.condition())
    members = w.let("members", f"cuda.ballot_sync(-1, {is_chosen})")
    with w.under(f"if {is_chosen}:"):
        w.make_room()
        w.absorb(
            w.pick(
                f"cuda.shfl_sync({members}, {w.small()}, cuda.ffs({members}) - 1)",
                f"cuda.popc(cuda.ballot_sync({members}, {w.condition()}))",
                f"cuda.match_any_sync({members}, np.int8({w.below(3)}))",
            )
        )


@idiom(Needs.TOGETHER, WARP_BLOCKS)
def one_warp_of_the_block(w):
    with w.under(f"if {w.pick('t < 32', 't // 32 == 1', '(t >> 5) % 2 == n % 2')}:"):
        w.absorb(f"cuda.shfl_xor_sync(-1, {w.small()}, {w.pick(1, 16)})")
    w.absorb(f"cuda.syncthreads_count({w.condition()})")


@idiom(Needs.EVERYONE, WARP_BLOCKS)
def exchanged_with_syncwarp(w):
    tile = w.allocate("shared", w.threads, w.pick(*TYPES))
    wait = f"cuda.syncwarp({w.pick('', *_ALL)})"
    w.code(f"{tile}[t] = {w.small()}\n{wait}")
    w.absorb(f"{tile}[min(t ^ {w.pick(1, 7, 16)}, {w.threads - 1})]")
    w.code(wait)
