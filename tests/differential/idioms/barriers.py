"""Shared memory and barriers: tiles that rows share, and steps that leave gangs idle."""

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
        step = {w.argument("half", 1 << (w.threads - 1).bit_length() >> 1)}
    """)
    with w.under("while step > 0:"):
        guard = w.pick("t < step", "step > t", "t <= step - 1", "not t >= step")
        with w.under(f"if {guard}{f' and t + step < {w.threads}' * (w.threads.bit_count() > 1)}:"):
            w.code(f"{tile}[t] += {tile}[t + step]")
            w.make_room()
        w.code("cuda.syncthreads()\nstep //= 2")
    w.absorb(f"{tile}[{w.pick('0', 't')}]")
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
