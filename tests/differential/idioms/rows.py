"""Kernels without barriers: stencils with their guards, and indices that are nearly linear."""

from differential.idioms.writer import TYPES, idiom

_ROWS = [(64,), (128,), (100,), (33,), (32, 2), (64, 2), (50, 2), (2, 64), (32, 2, 2)]


@idiom(blocks=_ROWS)
def stencil(w):
    reach, axis = w.pick(1, 1, 2, 9), w.rng.randrange(w.rank)
    names = [*"xyz"[: w.rank]]
    shape = [max(extent - w.pick(0, 0, 1, 7), 1) for extent in w.extents[: w.rank]]
    order = w.pick(slice(None), slice(None, None, -1), slice(None, None, -1))
    source, target = (w.array(stem, shape[order], w.pick(*TYPES, "u1")) for stem in ("old", "new"))
    i, size = names[axis], w.let("size", f"{source}.shape[{names[order].index(names[axis])}]")
    margin = reach - w.overshoot()
    inside = w.pick(
        f"{reach} <= {i} < {size} - {margin}",
        f"{i} - {reach} >= 0 and {i} + {margin} < {size}",
        f"not ({i} < {reach} or {i} > {size} - {margin + 1})",
        f"{i} + {margin} <= {size} - 1 and {size} >= {reach}",  # The index on the left wraps round.
    )
    others = [f"{name} < {w.number(shape[n])}" for n, name in enumerate(names) if n != axis]

    def cell(array, offset=""):
        return f"{array}[{', '.join(name + offset * (name == i) for name in names[order])}]"

    with w.under(f"if {' and '.join([*others, f'({inside})'])}:"):
        w.code(f"{cell(target)} = {cell(source, f' - {reach}')} + {cell(source, f' + {reach}')}")
        w.make_room()
        if w.chance(0.4):
            with w.under(f"if {i} {w.pick('<', '<=', '>', '>=')} {w.pick('n', '3', '64', '70')}:"):
                w.absorb(cell(source))


@idiom(blocks=_ROWS)
def compared_at_the_edge_of_a_gang(w):
    """No bounds check is near, which would hide an interior that is one thread too long."""
    for _ in range(2):
        shift = w.pick(0, 0, 1, -2)
        index = f"{w.pick(*'xxx', 'xyz'[w.rank - 1])} + {w.number(shift)}"
        limit = w.number(w.pick(0, 32, 32, 64, 96) + shift + w.pick(-2, -1, -1, 0, 1))
        left, right = [index, limit][:: w.pick(1, -1)]
        with w.under(f"if {left} {w.pick('<', '<=', '>', '>=')} {right}:"):
            w.absorb("n")
            w.maybe_return()


@idiom(blocks=_ROWS)
def shifted_copy(w):
    """Each array is used once, so that it may be streamed."""
    length = max(w.total - w.pick(0, 0, 3, 20), 1)
    source, target = (w.array(stem, length, w.pick(*TYPES, "u1", "i2")) for stem in ("old", "new"))
    shift = w.number(w.pick(0, 0, 1, min(5, length), length))
    guard = f"g < {w.pick(f'{target}.size', f'len({target})', w.number(length))} + {w.overshoot()}"
    with w.under(f"if {guard}{w.pick('', '', f' and {w.condition()}')}:"):
        w.code(f"{target}[g] = {source}[g - {shift}] + 1")


@idiom(blocks=_ROWS)
def nearly_linear_index(w):
    length = w.pick(7, 32, 45, 100, 300)
    source, size = w.array("old", length, w.pick(*TYPES, "u1")), w.number(length)
    for _ in range(2):
        moving = w.pick("x", "g", "2 * x", "-x", "np.int32(g)")
        i = f"({moving} + {w.number(w.rng.randint(-40, 40))})"
        index = w.pick(
            f"{i} % {size}",
            f"min(max({i}, 0), {size} - 1 + {w.overshoot()})",
            f"max(min({i}, {size} - 1), -{size})",
            f"{i} if 0 <= {i} < {size} else 0",
            f"abs({i}) % {size}",
            f"{i} // {w.number(w.pick(3, 32, 50))} % {size}",
            f"{i} & {(1 << length.bit_length() - 1) - 1}",
            f"{i} % (2 * {size}) - {size}",
        )
        w.absorb(f"{source}[{index}]")


@idiom()
def constant_table(w):
    w.names[name := w.name("TABLE")] = w.data.integers(0, 99, (4, 6)).astype(w.pick(*TYPES, "u1"))
    row = w.let("row", f"{w.pick(name, f'{name}[::-1]', f'{name}.T')}[{w.pick('1', w.below(4))}]")
    w.absorb(f"{row}[{w.pick('2', 'n % 4', w.below(4 + 2 * w.overshoot()))}]")


@idiom(blocks=_ROWS)
def flat_index_taken_apart(w):
    columns = w.pick(1, 3, 16, 37, 64)
    shape = (-(-w.total // columns), columns)
    source, target = w.array("old", shape, w.pick(*TYPES)), w.array("new", shape[::-1])
    size = w.pick(w.number(columns), f"{source}.shape[1]")
    w.code(f"row, column = {w.pick(f'g // {size}, g % {size}', f'divmod(g, {size})')}")
    w.code(f"{target}[column, row] = {source}[row + {w.overshoot()}, column]")
