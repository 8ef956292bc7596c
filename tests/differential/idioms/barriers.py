"""Shared memory and barriers: tiles that rows share, and steps that leave gangs idle."""

from contextlib import nullcontext

from differential.idioms.writer import TYPES, Needs, idiom

_TILES = [(8, 8), (16, 4), (16, 16), (32, 4), (8, 6), (12, 3), (8, 4, 2)]
_LINES = [(32,), (64,), (70,), (128,), (256,)]


@idiom(Needs.EVERYONE, _TILES)
def product_of_tiles(w):
    (width, height, depth), type, inner = w.block, w.pick(*TYPES), w.pick(4, 5, 8)
    left = w.allocate("shared", (height * depth, inner), type)
    right = w.allocate("shared", (inner, width), type)
    row = "cuda.threadIdx.y" + f" + cuda.threadIdx.z * {height}" * (depth > 1)
    w.code(f"""
        column, row = cuda.threadIdx.x, {row}
        for k in range(column, {inner}, {width}):
            {left}[row, k] = (g + k) % 50
        for k in range(row, {inner}, {height * depth}):
            {right}[k, column] = (x * k + n) % 50
        cuda.syncthreads()
        total = {w.pick("0", "0.0", "g")}
    """)
    with w.under(f"for k in range({w.number(inner + w.overshoot())}):"):
        with w.under(f"if {w.pick('True', 'True', 'column != k', 'k != n % 4', 'row != k')}:"):
            w.code(f"total += {left}[row, k] * {right}[k, column]")
    w.code("cuda.syncthreads()")
    w.absorb("total")


@idiom(Needs.EVERYONE, _LINES)
def tree_reduction(w):
    tile = w.allocate("shared", w.threads, w.pick(*TYPES))
    w.code(f"""
        {tile}[t] = {w.small()}
        cuda.syncthreads()
        step = {w.number(1 << (w.threads - 1).bit_length() >> w.pick(1, 1, 1, 3))}
    """)
    with w.under("while step > 0:"):
        guard = w.pick("t < step", "step > t", "t <= step - 1", "not t >= step")
        guard += f" and t + step < {w.threads}" * (w.threads.bit_count() > 1)
        if w.chance(0.35):  # The last block, or each block, may have fewer items than threads.
            end = w.argument("end", w.pick(w.total, w.total - 3, w.threads - 20, w.threads + 40))
            guard += f" and {w.pick('g', 'g', 't')} + step < {end}"
        with w.under(f"if {guard}:"):
            w.code(f"{tile}[t] += {tile}[t + step]")
            w.make_room()
        w.code("cuda.syncthreads()\nstep //= 2")
    w.absorb(f"{tile}[{w.pick('0', 't')}]")
    w.code("cuda.syncthreads()")


@idiom(Needs.EVERYONE, _LINES + _TILES[:2])
def tree_with_own_sums(w):
    """Values that few threads change at each step, and threads that return once they are idle."""
    tile, half = w.allocate("shared", w.threads, "i8"), 1 << w.threads.bit_length() >> 2
    own, other = w.let("own", w.small()), w.let("other", w.pick("t", "0.5 * n + t", w.small()))
    place = w.pick("t", "t", f"cuda.grid(1) % {w.threads}" if w.rank == 1 else "t")
    w.code(f"{tile}[t] = {own}\nstep = {w.number(half)}")
    with w.under("while step > 0:"):
        w.code("cuda.syncthreads()")
        if w.may_return and w.chance(0.3):
            w.code(f"if {place} >= step:\n    return")
        before = w.let("before", own)
        with w.under(f"if {place} < step:"):
            w.code(f"{tile}[t] = {own} = {own} + {tile}[t + step] * {w.pick(1, 1, 4)}")
            if w.chance(0.4):
                w.code(f"if {w.condition()}:\n    {other} += {own} % 5")
        if w.chance(0.3):
            w.code(w.pick(f"{other} = {before}", f"{other} += {before}", f"{own} += 1"))
        w.code("step //= 2")
    w.code("cuda.syncthreads()")
    w.absorb(f"{own} + int({other})")


@idiom(Needs.EVERYONE, _LINES[:4])
def first_blocks_meet(w):
    """A test of the global index guards a barrier. It may or may not fall between two blocks."""
    tile, edge = w.allocate("shared", w.threads, "i8"), w.threads * w.pick(0, 1, 1, 2)
    edge += w.pick(0, 0, 0, -1, 1)
    w.code(f"{tile}[t] = {w.small()}\ncuda.syncthreads()")
    w.code(f"mirrored = {tile}[{w.threads - 1} - t]\ncuda.syncthreads()")
    i = "x" if w.rank == 1 else f"b * {w.threads} + t"
    test = w.pick(f"{i} < {edge}", f"{i} <= {edge - 1}", f"{i} >= {edge}", f"{edge - 1} < {i}")
    with w.under(f"if {test}:"):
        w.absorb("mirrored")
        if edge % w.threads == 0:
            w.code(f"{tile}[t] = mirrored + 1\ncuda.syncthreads()")
            w.absorb(f"{tile}[0]")
    w.code("cuda.syncthreads()")


@idiom(Needs.TOGETHER, _LINES + _TILES)
def few_threads_work(w):
    cells, index = w.array("cells", w.total), f"cuda.threadIdx.{w.pick(*'xxy')}"
    limit = w.pick("0", "1", "5", "33", "n", "n - 40", "b")
    w.code("cuda.syncthreads()")
    with w.under(f"if {index} {w.pick('<', '<', '==', '==', '<=', '>=', '!=')} {limit}:"):
        w.code(f"{cells}[g] += {w.small()}")
        w.make_room()
        w.maybe_return()
        if w.chance(0.3):
            w.absorb("n")
    w.absorb(
        f"cuda.{w.pick('syncthreads_count', 'syncthreads_or', 'syncthreads_and')}({w.condition()})"
    )


@idiom(Needs.EVERYONE)
def exchanged(w):
    tile = w.allocate("shared", w.threads, w.pick(*TYPES, "u1", "i2"))
    w.code(f"{tile}[t] = {w.small()}")
    w.make_room()
    w.maybe_return()
    w.code("cuda.syncthreads()")
    if w.chance(0.3):
        with w.under(f"if n % 2 == {w.pick(0, 1)}:"):
            w.code("cuda.syncthreads()")
    other = w.pick(f"{w.threads - 1} - t", "t - 1", w.below(w.threads), f"t + {w.overshoot()}")
    if w.chance(0.3):
        other = f"min(t ^ {w.pick(1, 2, 32)}, {w.threads - 1})"
        w.absorb(f"{tile}[{other}] + 1 if {w.pick('t & 1', w.condition())} else {tile}[0]")
    w.absorb(f"{tile}[{other}]")
    w.code("cuda.syncthreads()")


@idiom(Needs.TOGETHER)
def until_all_agree(w):
    left = w.let("left", w.below(4))
    goes_on = w.pick(f"cuda.syncthreads_or({left} > 0)", f"not cuda.syncthreads_and({left} <= 0)")
    with w.under(f"while {goes_on}:"):
        w.code(f"{left} -= 1")
        w.make_room()
        w.maybe_return()
    w.absorb(left)


@idiom(Needs.ONCE)
def whole_grid_meets(w):
    cells, group = w.array("cells", w.total), w.let("group", "cuda.cg.this_grid()")
    with w.under(f"for j in range({w.pick('1', 'n % 3')}):", "j"):
        w.code(f"{cells}[g] += {w.small()}\n{group}.sync()")
        w.absorb(f"{cells}[{w.pick('-1 - g', w.below(w.total))}]")
        w.code(f"{group}.sync()")


@idiom(Needs.EVERYONE, _LINES[:4] + _TILES[:2])
def threads_part(w):
    """All pass as many barriers, but not the same ones. The votes show who met whom."""
    tile, met = w.allocate("shared", (2, w.threads), w.pick(*TYPES)), w.let("met", "0")
    w.code(f"{tile}[0, t] = {tile}[1, t] = 0\ncuda.syncthreads()")
    # Lock step is not promised in a kernel whose threads may part.
    own = "b" if any(name.startswith("lock_step") for name in w.idioms) else "g"
    is_free = own == "g"

    def test():
        usual = [f"{own} < {w.number(w.rng.randint(0, w.total))}", f"{own} + n > 0", "n % 2 == 0"]
        return w.pick(*usual, *(["t // 32 == 0", w.condition()] if is_free else []))

    def meet():
        w.code(f"{tile}[{met} & 1, t] = {w.small()}")
        w.absorb(f"cuda.syncthreads_count({w.condition()})")
        w.absorb(f"{tile}[{met} & 1, {w.pick(f'{w.threads - 1} - t', '0', w.below(w.threads))}]")
        w.code(f"{met} += 1")

    with w.under(w.pick(f"if {test()}:", f"for k in range({own} % 3):", "for k in range(n % 3):")):
        if w.chance(0.4):
            with w.under(f"if {test()}:"):
                meet()
                w.maybe_return(0.2)
        meet()
        w.make_room()
        if w.chance(0.5):
            with w.under(f"if {w.condition()}:"):
                w.absorb("n")
    with w.under(f"while {met} < 4:"):
        meet()
    w.code("cuda.syncthreads()")


@idiom(Needs.EVERYONE, _LINES[:4] + _TILES[:2])
def until_each_is_done(w):
    """All enter a loop with a barrier. Those that leave early make up their barriers after it."""
    tile, met = w.allocate("shared", (2, w.threads), w.pick(*TYPES)), w.let("met", "0")
    w.code(f"{tile}[0, t] = {tile}[1, t] = 0\ncuda.syncthreads()")
    # Lock step is not promised in a kernel whose threads may part.
    is_free = not any(name.startswith("lock_step") for name in w.idioms)
    left, flag = w.name("left"), w.name("flag")
    turns = w.pick("g % 3 + 1", "t // 32 % 3 + 1", "min(g, 0) + 2") if is_free else "b % 3 + 1"
    start, head, opening, ending = w.pick(
        ("False", f"while not {flag}:", "", f"{left} <= 0"),
        ("True", f"while {flag}:", "", f"{left} > 0"),
        ("1e9", f"while {flag} > 0.5:", "", f"float({left})"),
        ("1", f"while {met} < n % 4 and {flag} != 0:", "", left),
        ("0", f"while {flag} < 1 and {met} < {w.argument('most', 2)}:", "", f"1 - {left}"),
        ("False", "while True:", f"if {flag}:\n    {'return' if w.may_return else 'break'}", left),
    )
    if opening:
        ending += " <= 0"
    w.code(f"{left}, {flag} = {turns}, {start}")
    with w.under(head):
        w.code(opening)
        w.code(f"{tile}[{met} & 1, t] = {w.small()}\ncuda.syncthreads()")
        w.absorb(f"{tile}[{met} & 1, {w.pick(f'{w.threads - 1} - t', w.below(w.threads))}]")
        w.make_room()
        w.code(f"{met} += 1\n{left} -= 1\n{flag} = {ending}")
    w.absorb(met)
    w.code(f"for k in range({met}, 4):\n    cuda.syncthreads()")


@idiom(blocks=[(64,), (70,), (128,), (32, 2)])
def strides_spelled_otherwise(w):
    """A stride loop gets a barrier, however its index moves and wherever its test stands."""
    length = w.rng.randint(1, 11 * w.total)
    cells, i = w.array("cells", length, w.pick(*TYPES)), w.name("i")
    step = w.pick(w.total, *(["cuda.gridsize(1)"] if w.rank == 1 else []))
    stop, turn = f"{w.number(length)} + {w.overshoot()}", w.name("turn")
    at_turn = f"{i} = {turn} * {step} + g"
    start, head, opening, ending = w.pick(
        ("g", f"while {i} <= {stop} - 1:", "", f"{i} += {step}"),
        ("np.int32(g)", f"while {i} < {stop}:", "", f"{i} = np.int32({i} + {step})"),
        ("min(g, 10000)", f"while {i} < {stop}:", "", f"{i} += {step}"),
        (f"{stop} - 1 - g", f"while {i} >= 0:", "", f"{i} -= {step}"),
        (f"{stop} - 1 - g", f"while -1 < {i}:", "", f"{i} = {i} - {step}"),
        ("g", "while True:", "", f"{i} += {step}\nif {i} >= {stop}:\n    break"),
        ("0", f"for {turn} in range(0, {stop}, {step}):", f"{i} = {turn} + g", ""),
        ("0", f"for {turn} in range({w.argument('turns', 6)}):", f"{i} = {turn} * {step} + g", ""),
        ("np.uint32(g)", f"while {i} < np.uint32({stop}):", "", f"{i} = np.uint32({i} + {step})"),
        ("np.int32(g)", f"while {i} <= np.int32({stop}):", "", f"{i} = np.int32({i} + {step})"),
        ("0", f"for {turn} in range(({stop} - g + {step} - 1) // {step}):", at_turn, ""),
        ("0", f"for {turn} in range(g % 5 + {w.argument('turns', 2)}):", at_turn, ""),
        ("0", f"for {turn} in range(9):", f"{at_turn}\nif {i} >= {stop}:\n    break", ""),
    )
    if w.chance(0.3):  # Its range is not known.
        head = head.replace(stop, f"({stop}) * {w.argument('one', 1)} * {w.argument('one', 1)}")
    w.code(f"{i} = {start}")
    guard = w.under(f"if {w.pick(f'g < {length}', w.condition())}:")
    with guard if w.chance(0.25) else nullcontext(), w.under(head):
        w.code(opening)
        with w.under(f"if {i} < {stop}:"):
            if w.chance(0.7):
                w.absorb(f"{cells}[{i}]")
            w.code(f"{cells}[{i}] += {w.small()}")
            if w.chance(0.3):
                w.code(f"if {cells}[{i}] % 7 == 0:\n    break")
            w.make_room()
            w.maybe_return(0.2)
        w.code(ending)
    if w.chance(0.4):
        w.absorb(i)


@idiom(Needs.EVERYONE, _TILES[:6] + _LINES[:3])
def tile_with_a_halo(w):
    """Some blocks lie inside the array, and others hang over its edges."""
    (width, height, depth), (across, down, _) = w.block, w.extents
    shape = max(down + w.pick(-3, 0, 2), 1), max(across + w.pick(-5, -1, 0, 0, 9), 1)
    image = w.array("image", shape, type := w.pick(*TYPES))
    tile, reach = w.allocate("shared", (height * depth, width + 2), type), w.pick(1, 1, 0, 2)
    end, index = w.pick(f"{image}.shape[1]", w.number(shape[1])), w.pick("int", "int", "np.int32")
    w.code(f"""
        line = cuda.threadIdx.z * {height} + cuda.threadIdx.y
        r = min(cuda.blockIdx.y * {height} + cuda.threadIdx.y, {shape[0] - 1})
    """)
    with w.under(f"for k in range(cuda.threadIdx.x, {width + 2}, {width}):"):
        w.code(f"c = {index}(cuda.blockIdx.x * {width} + k - {reach})")
        w.code(
            w.pick(
                f"{tile}[line, k] = {image}[r, min(max(c, 0), {end} - 1 + {w.overshoot()})]",
                f"{tile}[line, k] = {image}[r, c] if 0 <= c < {end} + {w.overshoot()} else 3",
                f"{tile}[line, k] = {image}[r, c if c < {end} else 0] if c != -2 else 0",
                f"{tile}[line, k] = 1\nif c <= {end} - 1 and not c < 0:\n"
                f"    {tile}[line, k] = {image}[r, {end} - 1 - c]",
            )
        )
    w.code("cuda.syncthreads()")
    with w.under(f"if {w.pick(f'x < {end}', 'x * 2 + 1 >= n', f'x != {end} - 1', 'x // 4 > 0')}:"):
        w.absorb(f"{tile}[line, cuda.threadIdx.x] + {tile}[line, cuda.threadIdx.x + 2]")
        w.make_room()
    w.code("cuda.syncthreads()")


@idiom(Needs.EVERYONE, [(32,), (64,), (70,), (128,), (16,)])
def sparse_tree(w):
    """Interleaved sums and the sweeps of a scan. Any of the cells may be read in between."""
    size = 1 << w.threads.bit_length() - 1
    tile, levels = w.allocate("shared", w.threads, w.pick(*TYPES)), w.pick(2, 3, 9)
    distances = [1 << level for level in range(levels) if 2 << level <= size] or [size]
    left, right = "d * (2 * t + 1) - 1", "d * (2 * t + 2) - 1"
    sometimes = w.pick("", "", "", f" and {w.condition()}", " and t != 4")

    def look():
        w.code("cuda.syncthreads()")
        cell = w.pick("0", f"{size - 1}", "t", f"t * 4 % {size}", w.below(w.threads))
        with w.under(f"if {w.pick('True', 't == 0', 't < 3')}:"):
            w.absorb(f"{tile}[{cell}]")

    w.code(f"{tile}[t] = {w.small()}")
    for sweep in range(w.pick(1, 1, 2)):
        with w.under(f"for d in {tuple(distances[:: -1 if sweep else 1])}:"):
            w.code("cuda.syncthreads()")
            guard, step = w.pick(
                (f"t % (2 * d) == 0 and t + d < {size}", f"{tile}[t] += {tile}[t + d] + x % 2"),
                (f"2 * d * t + d < {size}", f"{tile}[2 * d * t] += {tile}[2 * d * t + d]"),
                (f"t < {size} // (2 * d)", f"{tile}[{right}] += {tile}[{left}]"),
                (
                    f"t < {size} // (2 * d)",
                    f"old = {tile}[{left}]\n{tile}[{left}] = {tile}[{right}]\n"
                    f"{tile}[{right}] += old",
                ),
            )
            with w.under(f"if {guard}{sometimes}:"):
                w.code(step)
            if w.chance(0.15):
                look()
        look()
    w.code("cuda.syncthreads()")


@idiom(blocks=[(64,), (70,), (128,), (32,)])
def block_for_each_plane(w):
    """The block strides over a flat index, and splits it at a width that gangs straddle."""
    height, width = w.pick(1, 3, 7), w.pick(5, 33, 64, 75)
    shape, type = (w.blocks, height, width), w.pick(*TYPES)
    source, target = w.array("source", shape, type), w.array("target", shape, type)
    columns, i = w.pick(f"{source}.shape[2]", w.number(width)), w.name("i")
    with w.under(f"for {i} in range(t, {height} * {columns} + {w.overshoot()}, {w.threads}):", i):
        w.code(f"r, c = {i} // {columns}, {i} % {columns}")
        w.maybe_return(0.2)
        column = w.pick("c", "max(c - 1, 0)", f"{columns} - 1 - c")
        w.code(f"{target}[b, r, c] = {source}[b, r, {column}] + {w.pick('1', 't % 32', 't < 32')}")
        if w.chance(0.3):
            w.absorb(f"{source}[b, r, c]")


@idiom(Needs.EVERYONE, _TILES[:6] + _LINES[:3])
def tile_by_a_flat_index(w):
    height, width, type = w.pick(1, 5, 11), w.pick(5, 18, 20, 34, 67), w.pick(*TYPES)
    image = w.array("image", (height + w.blocks, width + 3), type)
    tile, shift = w.allocate("shared", (height, width), type), w.pick(0, 0, width)
    first, stop = f"t - {shift}", w.number(height * width - shift)
    with w.under(f"for k in range({first}, {stop}, {w.threads}):", "k"):
        w.code(f"r, c = k // {width}, k % {width}")
        source = f"{image}[r + b, {w.pick('c + n % 4', 'max(c - 2, 0)', 'c')} + {w.overshoot()}]"
        w.code(f"{tile}[r, c] = {source}{w.pick('', ' if r != c else 0', ' + t')}")
        if w.chance(0.3):
            w.absorb("r + c")
    w.code("cuda.syncthreads()")
    w.absorb(f"{tile}[{w.below(height)}, {w.below(width)}] + {tile}[-1, t % {width}]")
    w.code("cuda.syncthreads()")
