"""Loops that threads leave at very different times: random walks, and walks of trees."""

from contextlib import ExitStack

from differential.idioms.writer import idiom

_NODES = 31


@idiom()
def random_walk(w):
    is_in_memory = w.chance(0.3)
    state = f"{w.array('states', w.total)}[g]" if is_in_memory else w.let("state", "g * 7 + n")
    tally = w.array("tally", 16, w.pick("i4", "f8"))
    with ExitStack() as around:
        outer = w.pick("", "", "range(3)", "range(n % 4)", "range(g % 3)", "range(g, 300, 128)")
        if outer:
            around.enter_context(w.under(f"for j in {outer}:", "j"))
        place, weight = w.let("place", w.below(5)), w.let("weight", w.small())
        if w.chance(0.4):
            around.enter_context(w.under(f"if {w.condition()}:"))
        scale = w.let("scale", f"ints[{w.below(9)}] // {w.number(3)}")
        with w.under(w.pick("for k in range(40):", f"for k in range({weight} % 50):"), "k"):
            w.code(f"{state} = ({state} * 25173 + 13849) & 0xFFFF")
            w.code(f"{place} += ({state} >> 9) % 5 - 2")
            if w.chance(0.3):
                with w.under(f"if {state} & 0x300 == 0:"):
                    w.code("continue")
            with w.under(f"if abs({place}) > 5 or {state} < {w.pick(0, 3000, 20000)}:"):
                w.maybe_return(0.2)
                w.code("break")
            if w.chance(0.4):
                w.code(f"cuda.atomic.add({tally}, {place} + {10 + w.overshoot()}, 1)")
            w.code(f"{weight} += {scale} + {w.pick('k', place, 1)}")
            w.make_room()
        w.absorb(f"{weight} + {place} + {state}")


@idiom(blocks=[(8, 4), (16, 8), (32, 2), (35, 2), (64,), (33,)])
def tree_walk(w):
    """Each node has two children, as in a heap. A thread visits those whose keys suit it."""
    keys, visits = w.array("keys", _NODES, w.pick("i4", "f4")), w.array("visits", _NODES)
    stack = w.allocate(
        "local", 7 if w.bounds == "skip" else 7 - w.overshoot(), w.pick("i4", "i8", "u1")
    )
    wanted = w.let("wanted", w.pick("x", "g // 8", w.small()))
    is_near = f"(int({keys}[node]) + {wanted}) % {w.pick(3, 5, 9)}"
    first = w.pick("1", "2", f"1 + ({wanted} + node) % 2")
    has_children = f"node < {_NODES // 2 + w.overshoot()}"
    w.code(
        f"{stack}[0], top, turns = {w.pick('0', '0', 'g % 3')}, {w.pick('1', 'min(g % 9, 1)')}, 0"
    )
    with w.under(w.pick("while top > 0:", "while top:")):
        if w.chance(0.2):
            w.code(f"cuda.atomic.add({visits}, top, 1)")
        w.code(f"top -= 1\nnode = np.int64({stack}[top])\nturns += 1")
        if w.chance(0.3):
            with w.under(f"if {is_near} == 1 and turns > 4:"):
                w.maybe_return()
                w.code("break")
        descends = w.chance(0.4)
        with w.under(f"{'while' if descends else 'if'} {is_near} and {has_children}:"):
            w.code(f"""
                {stack}[top] = 2 * node + 3 - ({first})
                top += 1
                node = 2 * node + {first}
            """)
            if not descends:
                w.code(f"{stack}[top] = node\ntop += 1")
        if w.chance(0.3):
            with w.under(f"for k in range({w.pick('n % 4', 'node % 3', 'turns % 3')}):", "k"):
                w.absorb(f"{keys}[k]")
        if w.chance(0.3):
            w.code(f"cuda.atomic.add({visits}, node, 1)")
        w.absorb("node + turns")


@idiom(blocks=[(64,), (70,), (33,), (16, 8), (35, 2)])
def few_at_work(w):
    """A test on the data lets none, some or all of the threads into a loop."""
    flags = w.array("flags", w.total, "u1", fill=w.data.random(w.total) < w.pick(0, 0.1, 0.3, 1))
    tally, marks = w.array("tally", 16, w.pick("i4", "f8")), w.array("marks", w.total)
    own = w.allocate("local", 300, "i4") if w.chance(0.3) else None
    w.code(f"{own}[g] = g * n" if own else "")
    if w.chance(0.4):
        with w.under("if g * g % 5 == 1:"):
            w.code(f"{marks}[g] += 1")
            w.maybe_return(0.8)
    with w.under(f"if {flags}[g{w.pick('', '', f' + {w.overshoot()}')}]:"):
        with w.under(f"for k in range({w.pick('n % 7', 'n % 5 + 1', 'g // 4 % 3 + 1')}):", "k"):
            w.code(f"cuda.atomic.add({tally}, (g * g + k) % {16 + w.overshoot()}, 1)")
            w.absorb(f"{own}[g] + k" if own else w.small())
            w.maybe_return(0.1)
    w.code(w.pick("", f"else:\n    {marks}[g] -= 1"))
