"""Atomics, with outcomes that do not depend on the order of threads."""

import numpy as np

from differential.idioms.writer import Needs, idiom

_INTEGERS = ["i4", "i8", "u4", "u8"]


def _kind_and_type(w, *more):
    kind = w.pick("add", "add", "sub", "min", "max", "and_", "or_", "xor", *more)
    if kind in ("inc", "dec"):
        return kind, w.pick("u4", "u8")
    is_bitwise = kind in ("and_", "or_", "xor")
    return kind, w.pick(*_INTEGERS, *([] if is_bitwise else ["f4", "f8"]))


@idiom()
def unused_results(w):
    """These may be combined, in one cell or in a table whose places collide."""
    for _ in range(w.pick(1, 1, 2)):
        kind, type = _kind_and_type(w)
        length = w.pick(1, 7, 7, 4100)
        cells = w.array("cells", length, type)
        colliding = f"{w.below(3)} * 2048" if length > 4096 else w.below(length + w.overshoot())
        cell = w.pick("0", "-1", f"n % {length}", f"b % {length}", colliding, colliding, colliding)
        with w.under(f"if {w.pick('True', w.condition())}:"):
            w.code(f"cuda.atomic.{kind}({cells}, {cell}, {w.pick('1', 'n', w.small(), w.small())})")


@idiom()
def own_cell(w):
    """The thread sees its own updates in order, whether it uses their results or not."""
    kind, type = _kind_and_type(w, "exch", "inc", "dec")
    cells = w.array("cells", w.total, type)
    other = w.pick(cells, w.alias(cells, "a"))
    steps = [
        lambda: w.code(f"cuda.atomic.{kind}({cells}, g, {w.small()})"),
        lambda: w.absorb(f"cuda.atomic.{kind}({other}, g, {w.small()})"),
        lambda: w.code(f"cuda.atomic.{w.pick('add', 'max', 'exch')}({other}, g, {w.small()})"),
        lambda: w.absorb(f"{other}[g]"),
        lambda: w.code(f"{other}[g] = {w.small()}"),
    ]
    for step in [steps[0], *w.rng.sample(steps, 2)]:
        step()


@idiom()
def queue(w):
    """Each thread reserves places, so only the order of the items is free."""
    count = w.array("count", 1, w.pick(*_INTEGERS[:3]), fill=0)
    items = w.array("items", 64 * w.total, fill=0, summary=np.sort)
    with w.under(f"if {w.condition()}:"):
        amount = w.let("amount", w.pick("1", "2", "g % 3"))
        place = w.let("place", f"cuda.atomic.add({count}, 0, {amount})")
        with w.under(f"for k in range({amount}):"):
            w.code(f"{items}[{place} + k] = {w.small()} + k")


@idiom()
def first_to_claim(w):
    type = w.pick(*_INTEGERS)
    claims, winners = w.array("claims", 9, type, fill=0), w.array("winners", 9, fill=0)
    key = w.let("key", w.below(9))
    is_first = w.pick(
        f"cuda.atomic.cas({claims}, {key}, 0, 1) == 0",
        f"not cuda.atomic.exch({claims}, {key}, 1)",
        f"cuda.atomic.add({claims}, {key}, 1) == {w.pick(0, 3)}",
        f"cuda.atomic.or_({claims}, {key} // 4, 1 << {key}) >> {key} & 1 == 0",
        f"cuda.atomic.max({claims}, {key}, 5) < 5",
    )
    with w.under(f"if {is_first}:"):
        w.code(w.pick(f"{winners}[{key}] += 1", f"cuda.atomic.add({winners}, 0, {key} + 1)"))


@idiom()
def exchanged(w):
    """What leaves the first cell is added to the second, so their sum is fixed."""
    cells = w.array("cells", 2, w.pick(*_INTEGERS, "f4", "f8"), summary=np.sum)
    w.code(f"cuda.atomic.add({cells}, 1, cuda.atomic.exch({cells}, 0, {w.small()}))")


@idiom()
def compare_and_swap_loop(w):
    cells = w.array("cells", 3, w.pick(*_INTEGERS[:3]))
    cell, value = w.let("cell", w.pick("0", w.below(3))), w.let("value", w.small())
    new = w.pick(f"seen + {value}", f"max(seen, {value})", f"seen * ({value} + 1) % 257")
    swap = f"cuda.atomic.cas({cells}, {cell}, seen, {new})"
    read = f"cuda.atomic.add({cells}, {cell}, 0)"
    w.code(
        w.pick(
            f"seen = {read}\nwhile {swap} != seen:\n    seen = {read}",
            f"seen = 0\nwhile True:\n    found = {swap}\n    if found == seen:\n        break\n"
            "    seen = found",
        )
    )


@idiom(Needs.EVERYONE)
def histogram_in_shared_memory(w):
    kind, type = _kind_and_type(w)
    bins = w.allocate("shared", 5, type)
    w.code(f"""
        for k in range(t, 5, {w.threads}):
            {bins}[k] = 77
        cuda.syncthreads()
        cuda.atomic.{kind}({bins}, {w.pick("2", w.below(5 + w.overshoot()))}, {w.small()})
        cuda.syncthreads()
    """)
    w.absorb(f"{bins}[{w.below(5)}]")
    with w.under("if t < 5:"):
        w.code(f"cuda.atomic.max({w.array('most', 5, type)}, t, {bins}[t])")
    w.code("cuda.syncthreads()")


@idiom(Needs.EVERYONE, [(64,), (37,), (100,), (16, 3)])
def neighbours_in_shared_memory(w):
    kind, type = _kind_and_type(w)
    cells = w.allocate("shared", w.threads + 3, type)
    w.code(f"""
        for k in range(t, {w.threads + 3}, {w.threads}):
            {cells}[k] = k + 40
        cuda.syncthreads()
    """)
    for place in w.rng.sample(["t", "t + 3", "t - 2", "min(t + 5, 20)", "cuda.threadIdx.x + 1"], 3):
        with w.under(f"if {w.pick('True', 't < 21', w.condition())}:"):
            index = w.let("index", f"{place} if {w.threads} > 20 else t")
            w.code(f"cuda.atomic.{kind}({cells}, {index}, {w.small()})")
    w.code("cuda.syncthreads()")
    with w.under(f"if {w.pick('True', w.condition())}:"):
        w.absorb(f"cuda.atomic.{w.pick('exch', kind)}({cells}, t + 1, {w.small()})")
    w.code("cuda.syncthreads()")
    w.absorb(f"{cells}[t] + {cells}[t + 3]")
    w.code("cuda.syncthreads()")


@idiom(Needs.ONCE)
def last_block_adds_up(w):
    parts, total = w.array("parts", w.blocks), w.array("total", 1)
    done = w.array("done", 1, "u4", fill=0)
    arrive = w.pick(f"cuda.atomic.add({done}, 0, 1)", f"cuda.atomic.inc({done}, 0, {w.blocks})")
    w.code(f"""
        cuda.atomic.add({parts}, b, {w.small()})
        cuda.threadfence()
        cuda.syncthreads()
        if t == 0 and {arrive} == {w.blocks - 1}:
            cuda.threadfence()
            {total}[0] = {parts}.sum()
    """)
