"""Arrays of a thread's own."""

from differential.idioms.writer import TYPES, Needs, idiom


def _filled(w, length):
    own = w.allocate("local", length, w.pick(*TYPES, "u1", "i2"))
    with w.under(f"for k in range({w.pick(length, f'len({own})')}):", "k"):
        w.code(f"{own}[k] = ({w.e.index(1)} * 37 + g * k) % 101")
    return own


@idiom()
def counted_into(w):
    length = w.pick(1, 3, 40, 300)
    own = w.allocate("local", length, w.pick(*TYPES, "u1"))
    w.code(w.pick(f"{own}[:] = 0", f"{own}.fill(2)"))
    with w.under(f"for k in range({w.pick('2', 'n % 6', w.below(6))}):", "k"):
        w.code(f"{own}[{w.below(length + w.overshoot())}] += k + 1")
    w.absorb(w.pick(f"{own}[{w.below(length)}]", f"{own}.max()", f"{own}[-1] + {own}.sum()"))


@idiom()
def insertion_sort(w):
    own = _filled(w, 4)
    w.code(f"""
        for k in range(1, {w.number(4)}):
            item, j = {own}[k], k
            while j > 0 and {own}[j - 1] > item:
                {own}[j] = {own}[j - 1]
                j -= 1
            {own}[j] = item
    """)
    w.absorb(f"{own}[1] * 128 + {own}[{w.below(4)}]")


@idiom()
def stack(w):
    """The walk of a tree without recursion."""
    own = w.allocate("local", (8, 2), w.pick("i4", "i8", "i2"))
    w.code(f"{own}[0, 0], {own}[0, 1], top = {w.below(4)}, g, 1")
    with w.under("while top:"):
        w.code(f"""
            top -= 1
            depth, node = {own}[top, 0], {own}[top][1]
        """)
        w.absorb("node")
        with w.under(f"for child in range({w.pick('2', 'node % 3')} if depth else 0):"):
            w.code(f"""
                {own}[top, 0] = depth - 1
                {own}[top, 1] = node + child + 1
                top += 1
            """)


@idiom(Needs.TOGETHER)
def kept_across_barriers(w):
    own = _filled(w, length := w.pick(2, 3, 35))
    with w.under(f"for j in range({w.pick('1', 'n % 3')}):", "j"):
        w.code("cuda.syncthreads()")
        w.code(f"{own}[{w.below(length)}] += 1")
    w.absorb(f"{own}[{w.below(length)}] + {own}[0]")


@idiom()
def small_matrix(w):
    """Triangular loops, with a row that the data picks, as in an elimination with pivoting."""
    size = w.pick(2, 3, 4)
    own = w.allocate("local", (size, size), w.pick("i8", "i4", "f8"))
    w.code(f"""
        for j in range({size}):
            for k in range({size}):
                {own}[j, k] = (g * (j + 3) + k * n) % 11
        for k in range({size}):
            pivot = k
            for j in range(k + 1, {size + w.overshoot()}):
                if {own}[j, k] > {own}[pivot, k]:
                    pivot = j
            if pivot != k:
                for j in range(k, {size}):
                    {own}[k, j], {own}[pivot, j] = {own}[pivot, j], {own}[k, j]
            for j in range({size - 1}, k, -1):
                {own}[j, k] -= {own}[k, k]
    """)
    w.maybe_return()
    w.absorb(f"{own}[-1, 0] + {own}[{w.below(size)}, {w.pick(1, -1, w.below(size))}]")
