"""Loops that are turned inside out, checked ahead, unrolled, or relieved of what stays the same."""

from differential.expressions import Text
from differential.idioms.writer import TYPES, idiom

_LINES = [(64,), (64,), (70,), (128,), (32, 2), (16, 8)]


@idiom(blocks=_LINES)
def stride_loop(w):
    length = w.rng.randint(0, 3 * w.total)
    cells = w.array("cells", length, w.pick(*TYPES))
    step = w.pick(
        w.total, *(["cuda.gridsize(1)", "cuda.blockDim.x * cuda.gridDim.x"] if w.rank == 1 else [])
    )
    start, stop = "g", f"{w.pick(f'{cells}.size', w.number(length))} + {w.overshoot()}"
    if w.chance(0.25):
        share = length // w.blocks
        start, stop, step = f"b * {share} + t", f"(b + 1) * {share}", w.threads
    i, is_while = w.name("i"), w.chance(0.4)
    if is_while:
        w.code(f"{i} = {start}")
    with w.under(
        f"while {i} < {stop}:" if is_while else f"for {i} in range({start}, {stop}, {step}):", i
    ):
        w.maybe_return(0.2)
        if not is_while and w.chance(0.3):
            with w.under(f"if {w.condition()}:"):
                w.code(w.pick("continue", "continue", "break"))
        w.make_room()
        if w.chance(0.6):
            w.absorb(f"{cells}[{i}]")
        w.code(w.pick(f"{cells}[{i}] += {w.small()}", f"cuda.atomic.add({cells}, {i}, 1)"))
        if is_while:
            w.code(f"{i} += {step}")
    if is_while and w.chance(0.4):
        w.absorb(i)


@idiom(blocks=[(32,), (64,), (70,), (128,)])
def loop_over_tiles(w):
    """Each block takes tiles in turn, and no thread needs to know which block it is in."""
    tiles = w.rng.randint(0, 4 * w.blocks)
    length = max(tiles * w.threads - w.pick(0, 0, 1, 37), 0)
    cells, tile, i = w.array("cells", length, w.pick(*TYPES)), w.name("tile"), w.name("i")
    count, shift = w.number(tiles + w.pick(0, 0, -1, 2)), w.pick("0", "0", "n % 3", "(-1)")
    blocks = "cuda.gridDim.x" if w.rank == 1 else w.blocks
    size = w.pick(w.threads, "cuda.blockDim.x") if w.rank == 1 else w.threads
    head, ending = w.pick(
        (f"for {tile} in range(b, {count}, {blocks}):", ""),
        (f"while {tile} <= {count} - 1:", f"{tile} += {w.blocks}"),
        (f"while {count} > {tile}:", f"{tile} += {blocks}"),
        (f"while {tile} >= {w.number(w.blocks - 1)} - 5:", f"{tile} -= {w.blocks}"),
        (f"for _ in range({w.argument('once', 1)}):", ""),
    )
    w.code(f"{tile} = b + {shift}")
    with w.under(head):
        w.code(f"{i} = {tile} * {size} + t")
        with w.under(f"if 0 <= {i} < {w.number(length)} + {w.overshoot()}:"):
            w.absorb(f"{cells}[{i}] + {w.pick('0', '0', f'({tile} > 1)', f'({tile} <= 2)', tile)}")
            w.code(f"{cells}[{i}] += 1")
            w.maybe_return(0.2)
        w.code(ending)


@idiom(blocks=_LINES[:4])
def own_share_of_turns(w):
    """Each thread divides to find how many turns it has, or walks a slice with a step."""
    length, turn = w.rng.randint(0, 5 * w.total), w.name("turn")
    cells, step = w.array("cells", length, w.pick(*TYPES)), w.total
    step = w.pick(step, "cuda.gridsize(1)") if w.rank == 1 else step
    if w.chance(0.5):
        other = w.array("other", max(length + w.pick(0, 9) - 40 * w.overshoot(), 0))
        mine, theirs = (w.let("part", f"{each}[g::{w.total}]") for each in (cells, other))
        with w.under(f"for {turn} in range(len({mine})):"):
            w.code(f"{theirs}[{turn}] = {mine}[{turn}] + 1")
        return
    stop = f"{w.number(length)} + {w.overshoot()}"
    last = w.let("last", f"({stop} - g - 1) // {step}")
    test = w.pick(f"{turn} <= {last}", f"{turn} < {last} + 1", f"not {last} < {turn}")
    w.code(f"{turn} = 0")
    with w.under(f"while {test}:"):
        w.code(f"{cells}[g + {turn} * {step}] += {w.pick('1', f'({last} > {turn})', last)}")
        w.maybe_return(0.2)
        w.code(f"{turn} += 1")


@idiom()
def checked_at_both_ends(w):
    """The indices may begin or end among the negative ones, or outside the array."""
    length, scale, step = w.pick(12, 40), w.pick(1, 1, 1, 2, -1), w.pick(1, 1, 1, 2, 5, -1, -3)
    first = w.pick(0, 0, 2, -3, -length - w.overshoot())
    last = w.pick(length - 1 + w.overshoot(), length - 1 + w.overshoot(), 5, -1, first - 1)
    offset = w.pick(0, 0, 1, -4)
    turns = [k for k in range(-90, 90) if first <= k * scale + offset <= last] or [0, -1]
    ends = (turns[0], turns[-1] + 1) if step > 0 else (turns[-1], turns[0] - 1)
    cells = w.array("cells", (3, length), w.pick(*TYPES))
    index = f"k * {scale} + {w.number(offset)}"
    if first >= -3 and w.chance(0.5):  # So that the lanes disagree.
        index = f"k * {scale} + ({offset} - (g * n + x) % {w.pick(2, 3)})"
    with w.under(
        f"for k in range({w.number(ends[0])}, {w.argument('stop', ends[1])}, {step}):", "k"
    ):
        if w.chance(0.3):
            with w.under(f"if {w.condition()}:"):
                w.code(w.pick("break", "continue"))
        w.absorb(f"{cells}[{w.pick('1', 'g % 3', 'k % 3', 'n % 3')}, {index}]")


@idiom()
def unrolled(w):
    cells = w.array("cells", 9, w.pick(*TYPES))
    heads = [
        "range(3)",
        "range(-1, 2)",
        "range(4, 0, -2)",
        "range(0)",
        "(2, 0)",
        "reversed(range(2))",
    ]
    with w.under(f"for j in {w.pick(*heads)}:", "j"):
        with w.under(f"for k in {w.pick('range(1)', 'range(j)', 'range(j, 2)', 'range(2)')}:", "k"):
            with w.under(f"if {w.pick('j == k', 'k > g % 3', 'j + x > n')}:"):
                w.code(w.pick("break", "continue"))
            w.absorb(f"{cells}[j + k + {w.overshoot() * 6}]")
        if w.chance(0.3):
            w.code("else:\n    v0 ^= 5")


@idiom()
def invariant(w):
    """A load that would stray must not be moved out of a loop that never reaches it."""
    length = max(w.total - w.pick(0, 5), 1)
    cells, own = w.array("cells", length, w.pick(*TYPES)), w.array("own", w.total)
    count = w.pick(
        f"min({length} - g, 3)", f"(n % 3 + 1) * (g < {length + w.overshoot()})", "n % 4"
    )
    with w.under(f"for k in range({count}):", "k"):
        if w.chance(0.4):
            w.absorb(f"{own}[g] + 1000 // (n % 3 + 1)")
        if count == "n % 4":
            w.code(f"if g >= {length}:\n    {w.pick('break', 'continue')}")
        w.absorb(f"{cells}[g] + {w.e.index(1)}")
        if w.chance(0.4):
            w.code(w.pick(f"{own}[g] += 1", f"{cells}[g] += 1", f"cuda.atomic.add({cells}, g, 1)"))


@idiom()
def over_a_table(w):
    """The table gives offsets, which may stray, and weights."""
    length, table = w.pick(3, 9, 40), w.name("TABLE")
    w.names[table] = w.data.integers(-4, 5, (length, 2)).astype(w.pick("i4", "i8", "i1", "f4"))
    declared = Text("", f"cuda.const.array_like({table})", table)
    steps = w.let("steps", w.pick(table, f"{declared}"))
    cells, count = w.array("cells", 30, w.pick(*TYPES)), w.pick(length, f"len({steps})")
    with w.under(f"for k in range({w.pick(0, 0, 1, -2)}, {count} + {w.overshoot()}):", "k"):
        if w.chance(0.3):
            with w.under(f"if {w.pick(f'{steps}[k, 1] == 0', w.condition())}:"):
                w.code(w.pick("continue", "break"))
        w.absorb(f"{cells}[(g + int({steps}[k, 0])) % {w.number(30)}] * int({steps}[k, 1])")


@idiom()
def accumulated(w):
    """A cell is updated always, sometimes or never, and the loop ends in several ways."""
    length, type = max(w.total - w.pick(0, 0, 3), 1), w.pick(*TYPES)
    sums = w.array("sums", (length, 3), type)
    others = w.pick(sums, w.alias(sums, "a[:, ::-1]"), *[w.array("terms", (length, 3), type)] * 3)
    row = w.pick("g", "g", f"g - {length}") if length == w.total else "g"
    inside = f"g < {length + w.overshoot()}"
    with w.under(f"for j in range({w.pick('n % 3', 'g % 4', 'n % 5 + 1')}):", "j"):
        w.code(f"if not {inside}:\n    {w.pick('break', 'continue')}" if length < w.total else "")
        for _ in range(w.rng.randint(1, 3)):
            w.maybe_return(0.15)
            cell, heads = f"{sums}[{row}, {w.pick(0, 0, 1, -1)}]", ["if True:", "if j:"]
            heads += [f"if {w.condition()}:", f"for k in range({w.below(3)}):"]
            with w.under(w.pick(*heads)):
                term = w.pick(w.small(), f"{others}[{row}, {w.pick(0, 2, 'j % 3')}]")
                w.code(f"{cell} {w.pick('+=', '+=', '=')} {term}")
                w.code(w.pick("", "", "", "break", "continue"))
            if w.chance(0.3):
                w.absorb(cell)
        if w.chance(0.4):
            with w.under(f"if {w.condition()}:"):
                w.code("\n".join(f"{sums}[{row}, {k}] += {others}[{row}, 2 - {k}]" for k in (0, 1)))
        if w.chance(0.2):
            w.code(f"cuda.atomic.add({w.array('counts', 3)}, j % 3, 1)")


@idiom()
def overwritten_after_the_loop(w):
    """Each store of the loop is read by the next iteration alone."""
    cells, seen = w.array("cells", w.total, w.pick("i4", "i8", "f8")), w.array("seen", (w.total, 5))
    w.code(w.pick("", f"{cells}[g] = 1", f"{cells}[g] += 1"))
    with w.under(f"for j in range({w.pick('n % 5', 'g % 6', w.number(4))}):", "j"):
        w.code(f"{seen}[g, j] = {cells}[g]")
        w.code(f"{cells}[g] {w.pick('+=', '=')} {w.small()}")
    w.code(f"{cells}[g] = {w.pick('0', 'n', w.small())}")
