"""Tuples and named tuples, as variables, as indices and as arguments."""

from differential.idioms.program import Pair
from differential.idioms.writer import idiom


@idiom()
def carried_through_loop(w):
    is_named = w.chance(0.5)
    make = "Pair" * is_named
    pair = w.let("pair", f"{make}({w.small()}, {w.small()})")
    first, second = (
        (f"{pair}.first", f"{pair}.second") if is_named else (f"{pair}[0]", f"{pair}[-1]")
    )
    with w.under(f"for k in range({w.pick('3', 'n % 4', w.below(5))}):", "k"):
        other = f"{make}({w.small()}, {first})"
        with w.under(f"if {w.pick(w.condition(), f'{pair} < {other}', f'{pair} != {other}')}:"):
            w.code(f"{pair} = {make}({second}, {w.pick(first, f'{first} + {second}')})")
    w.code(f"low, high = {pair}")
    w.absorb("low * 1000 + high")


@idiom()
def looked_up(w):
    items = w.let("items", f"({w.small()}, n, {w.e.index(1)}, 7)")
    if w.chance(0.3):
        items = w.argument("items", tuple(w.rng.sample(range(50), 4)))
    for _ in range(2):
        w.absorb(
            w.pick(
                f"{items}[{w.below(4)}]",
                f"{items}[{w.below(8)} - 4]",
                f"({items}[1:] + (x,))[{w.below(4)}]",
                f"{w.below(50)} in {items}",
                f"{w.pick('sum', 'min', 'max')}({items}[{w.pick(':', '::2', '1:')}])",
            )
        )
    if w.chance(0.5):
        pairs = w.pick(f"enumerate({items})", f"zip({items}, (3, g, 5))")
        with w.under(f"for k, item in {pairs}:"):
            with w.under(f"if item > {w.small()}:"):
                w.code(w.pick("break", "continue"))
            w.absorb("k + item")


@idiom()
def as_index(w):
    cells = w.array("cells", (5, 9), w.pick("i4", "f8", "u1"))
    place = w.let("place", f"({w.below(5 + w.overshoot())}, {w.below(18)} - 9)")
    with w.under(f"if {w.condition()}:"):
        w.code(f"{place} = {w.pick(f'({place}[0], 2)', f'({place}[1] % 5, {place}[0])')}")
    w.absorb(f"{cells}[{place}]")


@idiom()
def as_argument(w):
    settings = w.argument("settings", Pair(w.rng.randint(1, 9), (w.pick(0.5, 2.0), -3)))
    with w.function("p, pair") as function:
        w.code("""
            step, (scale, shift) = pair
            return Pair(second=p * scale + shift, first=p % step)
        """)
    result = w.let("result", function(w.small(), settings))
    w.absorb(f"{result}.second * 2 if {result}.first else {settings}.second[1]")
