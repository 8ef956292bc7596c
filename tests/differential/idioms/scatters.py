"""Enough atomic updates for workers to get copies of the arrays."""

from differential.idioms.writer import idiom

_INTEGERS = ["i4", "i8", "u4", "u8"]


@idiom()
def many_updates(w):
    kinds = w.pick(["add"], ["add", "sub"], ["min"], ["max"], ["and_"], ["or_"], ["xor"])
    is_bitwise = kinds[0] in ("and_", "or_", "xor")
    type = w.pick(*_INTEGERS, *([] if is_bitwise else ["f4", "f8"]))
    spelling, rows, columns = w.pick(
        ("a", 6, 40),
        ("a.T", 40, 6),
        ("a[::-1]", 6, 40),
        ("a[1:, ::-3]", 5, 14),
        ("a[:1, 3:]", 1, 37),
    )
    arrays = [w.array("cells", (6, 40), type, spelling=spelling)]
    if w.chance(0.3):
        arrays.append(w.alias(arrays[0], w.pick(spelling, f"{spelling}[::-1]")))
    with w.under(f"for k in range({w.pick(12, 'n % 20 + 9', 'g % 23')}):", "k"):
        for _ in range(w.pick(1, 2)):
            row = w.pick("-1", f"k % {rows}", w.below(rows))
            column = w.pick(f"g % {columns}", f"-(k % {columns})", w.below(columns + w.overshoot()))
            arguments = f"{w.pick(*arrays)}, ({row}, {column}), {w.pick('1', 'k', w.small())}"
            with w.under(f"if {w.pick('True', 'True', w.condition())}:"):
                w.code(f"cuda.atomic.{w.pick(*kinds)}({arguments})")


@idiom()
def neighbouring_cells(w):
    """Like a particle's share of each corner of its cell."""
    kinds = w.pick(["add"], ["add", "sub"], ["min"], ["max"])
    type, spelling = w.pick("i4", "u8", "f4", "f8"), w.pick("a", "a", "a", "a[::-1]", "a[:, ::-1]")
    mesh = w.array("mesh", (7, 12), type, spelling=spelling)
    steps = w.rng.sample(range(5), w.pick(2, 3, 5)) if w.chance(0.3) else range(w.pick(2, 3, 4))
    with w.under(f"for k in range({w.pick(12, 'n % 20 + 9', 'g % 23')}):", "k"):
        row = w.let("row", w.pick("k % 6", w.below(6)))
        column = w.let("column", w.pick("k % 8", "g % 8 - 2", w.below(8 + w.overshoot())))
        spelt = w.pick("{} + {}", "{} + {}", "({} + 7 + {}) % 12", "min({} + 4 + {}, 11)")
        with w.under(f"if {w.pick('True', 'True', w.condition())}:"):
            for step in steps:
                for down in range(w.pick(1, 2)):
                    place = f"({row} + {down}, {spelt.format(column, step)})"
                    w.code(f"cuda.atomic.{w.pick(*kinds)}({mesh}, {place}, {w.small()})")


@idiom()
def updates_seen_through_an_alias(w):
    cells = w.array("cells", w.total, w.pick(*_INTEGERS, "f4"))
    with w.under(f"for k in range({w.number(30)}):", "k"):
        w.code(f"cuda.atomic.add({cells}, g, {w.small()})")
    w.absorb(f"{w.pick(w.alias(cells, 'a'), w.array('apart', w.total))}[g]")
