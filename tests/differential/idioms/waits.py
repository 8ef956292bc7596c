"""Threads that wait for a flag: from their own block, or from another."""

from differential.idioms.locks import read, wait_until
from differential.idioms.writer import Needs, idiom

_WARPS = [(64,), (96,), (32, 2), (40,)]


def _raise_flag(w, flags, index):
    kind, operands = w.pick(("exch", 1), ("add", 1), ("or_", 1), ("max", 1), ("cas", "0, 1"))
    atomic = f"cuda.atomic.{kind}({flags}, {index}, {operands})"
    w.code(f"cuda.threadfence()\n{w.pick(atomic, atomic, atomic, f'{flags}[{index}] = 1')}")


@idiom(Needs.ONCE, _WARPS)
def flag_within_a_block(w):
    flags, index = w.array("flags", w.blocks, "i4", fill=0), "b"
    if w.chance(0.4):
        flags, index = w.allocate("shared", 1, "i4"), 0
        w.code(f"if t == 0:\n    {flags}[0] = 0\ncuda.syncthreads()")
    messages, sender = w.array("messages", w.blocks), w.pick(0, w.threads - 1, w.threads // 2)
    is_raised = f"{read(w, flags, index)} != 0"

    def send():
        w.make_room()
        w.code(f"{messages}[b] = {w.small()}")
        _raise_flag(w, flags, index)

    def receive():
        wait_until(w, w.pick(*[is_raised] * 3, f"cuda.any_sync(-1, {is_raised})"))
        w.code("cuda.threadfence()")
        w.absorb(f"{messages}[b]")

    branches = [(f"t == {sender}", send), (f"t // 32 != {sender // 32}", receive)]
    for word, (condition, body) in zip(
        ("if", w.pick("if", "elif")), branches[:: w.pick(1, -1)], strict=True
    ):
        with w.under(f"{word} {condition}:"):
            body()


@idiom(Needs.ONCE)
def threads_take_turns(w):
    turn, total = w.array("turn", w.blocks, "i4", fill=0), w.array("total", w.blocks)
    count = min(w.threads, 6)
    gap = w.threads // count
    with w.under(f"if t % {gap} == 0 and t < {gap * count}:"):
        wait_until(
            w, f"{read(w, turn, 'b')} == {w.pick(f't // {gap}', f'{count - 1} - t // {gap}')}"
        )
        w.code(f"cuda.threadfence()\n{total}[b] = {total}[b] * 3 + t")
        w.code(f"cuda.threadfence()\ncuda.atomic.add({turn}, b, 1)")


@idiom(Needs.ONCE)
def barrier_by_hand(w):
    arrived, cells = (
        w.array("arrived", w.blocks, "i4", fill=0),
        w.array("cells", (w.blocks, w.threads)),
    )
    w.code(f"""
        {cells}[b, t] = {w.small()}
        cuda.threadfence()
        cuda.atomic.add({arrived}, b, 1)
    """)
    wait_until(w, f"{read(w, arrived, 'b')} >= {w.threads}")
    w.code("cuda.threadfence()")
    w.absorb(f"{cells}[b, -1 - t]")


@idiom(Needs.ONCE, [(32,), (64,), (5,), (33,)])
def chained_scan(w):
    """A block's number is its own, or the order in which it started."""
    flags, sums = w.array("flags", w.blocks, "i4", fill=0), w.array("sums", w.blocks + 1)
    takes_ticket = w.chance(0.5)
    with w.under(f"if t == {w.pick(0, 0, w.threads - 1)}:"):
        ticket = f"cuda.atomic.add({w.array('started', 1, 'i4', fill=0)}, 0, 1)"
        own = w.let("own", ticket if takes_ticket else "b")
        with w.under(f"if {own} > 0:"):
            wait_until(w, f"{read(w, flags, f'{own} - 1')} == 1")
        w.code(f"cuda.threadfence()\n{sums}[{own} + 1] = {sums}[{own}] * 3 + n")
        _raise_flag(w, flags, own)
    if not takes_ticket and w.chance(0.6):
        w.code("cuda.syncthreads()")
        w.absorb(f"{sums}[b + 1]")


@idiom(Needs.ONCE, [(32,), (64,), (5,), (33,)])
def for_later_blocks(w):
    """A barrier of the whole grid, made by hand."""
    arrived, cells = w.array("arrived", 1, "i4", fill=0), w.array("cells", w.total)
    w.code(f"{cells}[g] = {w.small()}\ncuda.threadfence()\ncuda.syncthreads()")
    with w.under("if t == 0:"):
        w.code(f"cuda.atomic.add({arrived}, 0, 1)")
        wait_until(w, f"{read(w, arrived, 0)} == {w.blocks}")
    w.code("cuda.syncthreads()\ncuda.threadfence()")
    w.absorb(f"{cells}[-1 - g]")
