"""Views that a kernel makes, and arguments that share their memory."""

from differential.idioms.writer import TYPES, idiom


def _own_row(w, length, type):
    if w.chance(0.5):
        return w.array("rows", (w.total, length), type), "[g]"
    return w.array("columns", (length, w.total), type), w.pick("[:, g]", ".T[g]")


@idiom()
def sliced(w):
    array, own = _own_row(w, 8, w.pick(*TYPES, "u1", "i2"))
    start, stop = (w.pick("", "", "1", "-3", w.below(11), f"{w.below(22)} - 11") for _ in range(2))
    step = w.pick("", "", "2", "-1", "-3", "g % 2 * 3 - 1")
    part = w.let("part", f"{array}{own}[{start}:{stop}:{step}]")
    form = w.rng.randrange(4)
    if form == 0:
        with w.under(f"for item in {w.pick(part, f'{part}[::-1]')}:"):
            w.absorb("item")
    elif form == 1:
        with w.under(
            f"for k in range({w.pick(f'len({part})', f'{part}.size')} + {w.overshoot()}):"
        ):
            w.code(f"{part}[k] += k + 1")
    elif form == 2:
        w.code(f"{part}[:] = {w.small()}")
    else:
        w.absorb(f"{part}.sum() + {part}.shape[0]")
    w.absorb(f"{array}{own}[{w.below(8)}]")


@idiom()
def assigned_to_slices(w):
    array, own = _own_row(w, 6, w.pick(*TYPES))
    row = w.let("row", array + own)
    target, source = w.pick(("1:", ":-1"), (":-2", "2:"), ("::2", "1::2"), (":3", ":2:-1"))
    w.code(f"{row}[{target}] = {w.pick(f'{row}[{source}]', f'{row}[{source}]', f'{row}[1]')}")
    w.absorb(f"{row}[{w.below(6)}]")


@idiom()
def reshaped(w):
    rows = w.array("rows", (w.total, 12), "i4")
    view, index = w.pick(
        (f"{rows}[g].reshape(3, 4)", f"{w.below(3)}, {w.below(4 + w.overshoot())}"),
        (f"{rows}[g].reshape((-1, 6)).T", f"{w.below(6)}, -1"),
        (f"{rows}.ravel()", f"g * 12 + {w.below(12)}"),
        (f"{rows}[g].view(np.uint8)", w.below(48)),
        (f"{rows}[g].view(np.int64)", w.below(6 + w.overshoot())),
    )
    w.absorb(f"{rows}[g, 1]")
    w.code(f"{view}[{index}] += {w.small()}")
    w.absorb(f"{rows}[g, 1]")


@idiom()
def chosen_at_run_time(w):
    """Two buffers that change places, as in an iterative solver."""
    type = w.pick(*TYPES)
    old = w.let("old", f"{w.array('rows', (w.total, 3), type)}[g]")
    if w.chance(0.3):
        w.code(f"{(new := w.allocate('local', 3, type))}[:] = 1")
    else:
        new = w.let("new", "".join(_own_row(w, 4, type)))
    with w.under(f"for k in range({w.pick('n % 4', '2', w.below(4))}):", "k"):
        w.code(f"{new}[k] = {old}[{w.below(3)}] + 1")
        with w.under(f"if {w.pick('True', w.condition())}:"):
            w.code(f"{old}, {new} = {new}, {old}")
    w.absorb(f"{old}[0] + len({old})")


@idiom()
def aliased_arguments(w):
    type = w.pick("i8", "i4", "f4", "f8")
    rows = w.array("rows", (w.total, 4), type)
    spelling, cell = w.pick(
        ("a", "g, {}"),
        ("a.T", "{}, g"),
        ("a[:, ::-1]", "g, {}"),
        ("a.reshape(-1)", "g * 4 + {}"),
        ("a[::-1]", "-1 - g, {}"),
        ("a[:, 1:]", "g, {} % 3"),
        (f"a.view('{type.replace('i', 'u')}')", "g, {}"),
    )
    alias = w.alias(rows, spelling)

    def place(is_alias):
        column = w.pick("1", "1", "2", "k")
        return f"{alias}[{cell.format(column)}]" if is_alias else f"{rows}[g, {column}]"

    with w.under(f"for k in range({w.pick('3', 'n % 4 + 1', 'g % 4')}):", "k"):
        reads_alias = w.chance(0.5)
        w.absorb(place(reads_alias))
        target = place(not reads_alias)
        array, _, index = target[:-1].partition("[")
        w.code(
            w.pick(
                f"{target} += k + 1",
                f"{target} = {w.small()}",
                f"cuda.atomic.add({array}, ({index}), 2)",
            )
        )
        if w.chance(0.5):
            w.absorb(place(reads_alias))
