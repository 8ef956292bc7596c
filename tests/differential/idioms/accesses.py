"""Ways through memory: interleaved data, neighbours under a gather, butterflies and windows."""

from differential.idioms.writer import TYPES, Needs, idiom

_ROWS = [(64,), (128,), (100,), (33,), (16,), (32, 2), (16, 4), (50, 2)]
_LINES = [(16,), (32,), (64,), (128,)]
_ITEMS = [*TYPES, "f4", "u1", "u1", "i2"]


def _perhaps(w):
    return w.under(f"if {w.pick('True', 'True', f'g < {w.number(w.total - 3)}', w.condition())}:")


def _interleaved(w, stem, rows, members, type):
    """A new array, and what spells one of its cells."""
    if w.chance(0.4):
        array, step = w.array(stem, rows * members, type), w.number(members)
        cast = w.pick("", "", "np.int32")
        return array, lambda row, member: f"{array}[{cast}({step} * ({row}) + {member})]"
    spare = w.pick(0, 0, 0, 1)
    spelling = w.pick("a", "a", "a", "a[::-1]", "a[:, ::-1]") + f"[:, :{members}]"
    array = w.array(stem, (rows, members + spare), type, spelling=spelling)
    return array, lambda row, member: f"{array}[{row}, {member}]"


def _some_members(w, members):
    chosen = w.rng.sample(range(members), w.pick(members, members, w.rng.randint(1, members)))
    return sorted(chosen) if w.chance(0.6) else chosen


@idiom(blocks=_ROWS)
def interleaved(w):
    members, type = w.pick(2, 3, 3, 4, 4, 6, 9), w.pick(*_ITEMS)
    _, old = _interleaved(w, "old", w.total, members, type)
    new = (
        old if w.chance(0.3) else _interleaved(w, "new", w.total, members, w.pick(type, *_ITEMS))[1]
    )
    row = w.let("row", w.pick(*"ggg", f"{w.total - 1} - g", f"(g + n) % {w.number(w.total)}"))
    with _perhaps(w):
        loaded = [w.let("item", old(row, member)) for member in _some_members(w, members)]
        for member in _some_members(w, members):
            reach = members + w.overshoot() * (new is not old)  # The next row is another thread's.
            source = w.pick(*loaded, old(row, w.rng.randrange(reach)))
            w.code(f"{new(row, member)} = (np.int64({source}) + {member}) % 100")
            if w.chance(0.15):
                w.maybe_return(1)
        w.absorb(new(row, 0))


@idiom(blocks=_ROWS)
def gathered_neighbours(w):
    rows, members = w.pick(2, 9, 300), w.pick(2, 3, 4, 7, 12, 18)
    _, cell = _interleaved(w, "old", rows, members, w.pick(*_ITEMS))
    with _perhaps(w):
        row = w.let("row", f"{w.small()} % {rows + w.overshoot()} - {w.pick(0, 0, 1)}")
        for member in _some_members(w, members):
            with w.under(f"if {w.pick('True', 'True', 'True', w.condition())}:"):
                w.absorb(cell(row, member))


@idiom(blocks=_ROWS)
def scattered_neighbours(w):
    members = w.pick(2, 3, 4, 5)
    _, cell = _interleaved(w, "new", w.total, members, w.pick(*_ITEMS))
    places = w.array("places", w.total, "i4", fill=w.data.permutation(w.total) - w.pick(0, 0, 2))
    with _perhaps(w):
        row = w.let("row", f"{places}[g]")
        for member in _some_members(w, members):
            w.code(f"{cell(row, member)} = (g + {member}) % 100")


@idiom(blocks=_ROWS)
def resampled(w):
    """A few positions are negative, and so count from the end."""
    height, width = w.pick(2, 5, 40), w.pick(2, 7, 90)
    image, low = w.array("old", (height, width), w.pick(*_ITEMS)), w.pick(0, 0, -1.5)
    u, v = (
        w.array("place", w.total, "f4", fill=w.data.uniform(low, end - 1.01, w.total))
        for end in (width + w.overshoot(), height)
    )
    counts = w.array("counts", w.total)
    if w.chance(0.3):  # This must happen once, however often the rest is tried.
        w.code(f"{counts}[g] += 1")
    with _perhaps(w), w.under(w.pick("if True:", f"for turn in range({w.number(2)}):")):
        i, j = (w.let("whole", f"{w.pick('int', 'np.int32')}({each}[g])") for each in (u, v))
        right = w.pick(f"{i} + 1", f"min({i} + 1, {width - 1})")
        for row, column in w.rng.sample([(r, c) for r in (j, f"{j} + 1") for c in (i, right)], 4):
            w.absorb(f"{image}[{row}, {column}]")
        if w.chance(0.3):
            w.code(f"{counts}[g] += 1")


@idiom(blocks=_ROWS)
def flat_index_from_data(w):
    """The terms may be far too large for 32 bits, and cancel."""
    width, height, far = w.pick(3, 20), w.pick(4, 30), w.pick(0, 0, 0, 2**20, 2**26)
    image, size = w.array("old", width * height, w.pick(*_ITEMS)), w.number(width)
    rows = w.data.integers(0, height - 1 + w.overshoot(), w.total)
    columns, shifts = w.data.integers(0, width - 1, w.total), far * w.data.integers(0, 2, w.total)
    j = w.array("rows", w.total, w.pick("i4", "i4", "i8"), fill=rows + shifts)
    i = w.array("columns", w.total, "i4", fill=columns - shifts * width)
    with _perhaps(w):
        at = w.let("at", f"np.int64({j}[g]) * {size} + np.int64({i}[g])")
        for step in w.rng.sample(["0", "1", size, f"{size} + 1"], 3):
            w.absorb(f"{image}[{at} + {step}]")


@idiom(blocks=_ROWS)
def arranged(w):
    source, shift = w.array("old", 4 * w.total + 400, w.pick(*_ITEMS)), w.pick(0, 0, 0, 1, 32, -3)
    i = w.let("i", f"{w.pick('x', 'x', 'g', 'np.int32(x)')} + {w.pick(shift, w.number(shift))}")
    distance = w.pick(1, 2, 4, 8, 16, 32, 64, 3)
    j, log = w.number(distance), w.number(distance.bit_length() - 1)
    for _ in range(2):
        index = w.pick(
            f"{i} ^ {j}",
            f"{i} | {j}",
            f"{i} & ~{j}",
            f"{i} & -{j}",
            f"{i} & ({j} - 1)",
            f"{i} >> {log}",
            f"({i} + 1) // 2",
            f"2 * {i} - ({i} & ({j} - 1)) + {j}",
            f"({i} >> {log} << {log} + 1) | ({i} & (1 << {log}) - 1)",
        )
        with w.under(f"if {w.pick('True', w.condition(), f'({index}) > {i}', f'({index}) != 3')}:"):
            w.absorb(f"{source}[({index}) * {w.pick(1, 1, 2)}]")
    target = w.array("new", w.total + 128, w.pick(*_ITEMS))
    with _perhaps(w):
        w.code(f"{target}[g ^ {j}] = g % 100")


@idiom(Needs.EVERYONE, _LINES)
def butterfly(w):
    size = 1 << (w.threads - 1).bit_length()
    tile = w.allocate("shared", 2 * size, w.pick(*_ITEMS))
    with w.under(f"for k in range(t, {2 * size}, {w.threads}):"):
        w.code(f"{tile}[k] = (k * 37 + b + n) % 100")
    grows, is_xor = w.chance(0.5), w.chance(0.4)
    w.code(f"j = {w.number(1 if grows else size)}")
    with w.under(f"while {f'j <= {w.number(size)}' if grows else 'j > 0'}:"):
        low = w.pick("2 * t - (t & (j - 1))", "t // j * 2 * j + t % j", "t + (t & ~(j - 1))")
        w.code(f"cuda.syncthreads()\np = {'t' if is_xor else low}\nq = p {'+^'[is_xor]} j")
        with w.under(f"if {'q > p' if is_xor else w.pick('True', 't % 3 > 0')}:"):
            w.code(f"first, second = np.int64({tile}[p]), np.int64({tile}[q])")
            with w.under(f"if {w.pick('True', 'first > second')}:"):
                w.code(f"{tile}[p], {tile}[q] = second, (first + 2 * second) % 100")
        w.code("j *= 2" if grows else w.pick("j >>= 1", "j //= 2"))
    w.code("cuda.syncthreads()")
    w.absorb(f"np.int64({tile}[2 * t]) + {tile}[{2 * size - 1} - t]")
    w.code("cuda.syncthreads()")


@idiom(blocks=_ROWS)
def window(w):
    width, reach = max(w.extents[0] - w.pick(0, 0, 5), 1), w.pick(1, 2, 3)
    source, size = w.array("old", width, w.pick(*_ITEMS)), w.number(width)
    radius, last = w.number(min(reach, width - 1)), f"{size} - 1 + {w.overshoot()}"
    with w.under(f"if x < {size}:"):
        if w.chance(0.3):
            with w.under(f"for k in range(max(x - {radius}, 0), min(x + {radius}, {last}) + 1):"):
                w.absorb(f"{source}[k]")
            return
        with w.under(f"for k in range(-{radius}, {radius} + 1):"):
            index = w.pick(
                f"min(max(x + k, 0), {last})",
                f"(x + k) % {size}",
                f"(x - k + {size}) % {size}",
                f"abs(x + k) if x + k < {size} else 2 * {size} - 2 - x - k",
                "-(x + k) if x + k < 0 else min(x + k, x)",
                f"x + k + {size} if x + k < 0 else x + k - {size} if x + k >= {size} else x + k",
            )
            w.absorb(f"{source}[{index}]")


@idiom(blocks=_ROWS)
def flat_rows(w):
    columns, step = w.pick(1, 3, 7, 8, 14, 31, 37, 64), w.pick(1, 1, 2)
    rows = -(-w.total // columns)
    source, bias = w.array("old", (rows, columns * step), w.pick(*_ITEMS)), w.array("bias", 5)
    size, target = w.number(columns), w.array("new", w.total, w.pick(*_ITEMS))
    with _perhaps(w):
        i = w.let("i", w.pick("g", "x", f"g - {w.number(w.pick(0, 4))}"))
        row = w.let("row", f"{i} // {size}")
        column = w.let("column", w.pick(f"{i} % {size}", f"{i} - {row} * {size}"))
        near = w.pick(f"{column} + {w.overshoot()}", f"({column} + 1) % {size}", f"{column} - 1")
        item = w.let("item", f"np.int64({source}[{row}, ({near}) * {w.number(step)}])")
        w.code(f"{target}[g] = ({item} + {bias}[{row} % 5]) % 100")


@idiom(blocks=_ROWS)
def small_table(w):
    length, type = w.pick(2, 5, 8, 9, 16, 17, 32, 256), w.pick(*_ITEMS)
    table = w.array("table", length, type, spelling=w.pick("a", "a", "a[::-1]"))
    if w.chance(0.5):
        w.names[table := w.name("TABLE")] = w.data.integers(0, 99, length).astype(type)
    with _perhaps(w):
        w.absorb(f"{table}[{w.small()} % {length + w.overshoot()} - {w.pick(0, 0, 1)}]")


@idiom(blocks=_ROWS)
def stored_on_each_side(w):
    members = w.pick(1, 1, 3)
    _, new = _interleaved(w, "new", w.total, members, w.pick(*_ITEMS))
    _, old = _interleaved(w, "old", w.total, members, w.pick(*_ITEMS))
    parity = f"(g + {w.pick('0', '1', 'n')}) % 2 == 0"
    heads = [f"if {w.pick(parity, w.condition())}:", f"elif {w.condition()}:", "else:"]
    for head in w.pick(heads, heads[:1], heads[:2], heads[::2]):
        with w.under(head):
            for member in w.pick(*[range(members)] * 3, _some_members(w, members)):
                loaded = f"np.int64({w.pick(old, old, new)('g', member)})"
                w.code(f"{new('g', member)} = ({w.pick(w.small(), loaded)} + 1) % 100")
            if w.chance(0.2):
                w.absorb(w.pick(old(f"g + {w.overshoot()}", 0), new("g", 0)))
            w.maybe_return(0.1)
    w.absorb(new("g", 0))


@idiom(blocks=_ROWS)
def row_walk(w):
    length = w.pick(1, 5, 18, 23)
    rows = w.array("old", (w.total, length), w.pick(*_ITEMS), spelling=w.pick("a", "a[::-1]"))
    stop = w.pick(w.argument("stop", length + w.overshoot()), w.below(length + 1))
    steps = w.pick(stop, stop, f"1, {stop}, 2", f"{stop} - 1, {w.pick(-1, -2)}, -1")
    with _perhaps(w), w.under(f"for k in range({steps}):"):
        w.absorb(f"{rows}[g, k]")
        if w.chance(0.3):
            with w.under(f"if {rows}[g, k] > 90:"):
                w.code("break")


@idiom(blocks=_ROWS)
def filtered_bytes(w):
    """Some sums pass what 16 bits hold."""
    fill = w.data.choice([0, 1, 127, 128, 254, 255], w.total + 2)
    source = w.array("old", w.total + 2, w.pick("u1", "u1", "i1"), fill=fill)
    with w.under(f"if g < {w.number(w.total - 1)}:"):
        left, own, right = (w.let("byte", f"np.int64({source}[g + {n}])") for n in range(3))
        weight = w.pick(2, -3, 64, 127, 128, 200)
        total = w.let("total", f"{left} - {weight} * {own} + ({right} << {w.pick(1, 6, 8)})")
        ending = w.pick(
            f"abs({total}) // 9", f"{total} // -7", f"max({total} >> 2, -5)", f"-{total}"
        )
        w.absorb(f"({ending}) ^ {w.pick(left, f'np.int64(np.int8({total}))', '-2')}")
