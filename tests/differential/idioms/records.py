"""Arrays of records, aligned and packed."""

import numpy as np

from differential.idioms.writer import TYPES, idiom


def _records(w, shape):
    fields = [
        ("tag", w.pick("u1", "i2", "i4")),
        ("mass", w.pick(*TYPES)),
        ("at", w.pick(*TYPES), 3),
    ]
    # OpenCL refuses packed records beside another idiom's atomics.
    dtype = np.dtype(w.rng.sample(fields, 3), align=len(w.idioms) > 1 or w.chance(0.4))
    start = np.zeros(shape, dtype)
    for name in dtype.names:
        start[name] = w.data.integers(0, 100, start[name].shape)
    return w.array("bodies", shape, dtype, fill=start), dtype


def _field(w, record):
    cell = w.pick("0", "-1", w.below(3 + w.overshoot()))
    return record + w.pick(".tag", ".mass", "['mass']", f".at[{cell}]")


@idiom()
def by_reference(w):
    bodies, _ = _records(w, (w.total, 2))
    one = w.let("one", f"{bodies}[g, {w.below(2)}]")
    other = w.let(
        "other", w.pick(f"{bodies}[g][1]", f"{one} if {w.condition()} else {bodies}[g, 0]")
    )
    for _ in range(2):
        target, source = w.rng.sample([one, other], 2)
        w.code(f"{_field(w, target)} {w.pick('=', '+=')} {w.pick(w.small(), _field(w, source))}")
        w.absorb(_field(w, source))


@idiom()
def copied(w):
    bodies, dtype = _records(w, w.total)
    w.names[name := w.name("BODY")] = dtype
    sources = w.array("sources", 9, dtype)
    spare = w.let("spare", f"cuda.local.array(1, {name})" if w.chance(0.5) else f"{bodies}[g:]")
    w.code(f"{spare}[0] = {sources}[{w.below(9 + w.overshoot())}]")
    with w.function("body") as change:
        w.code(f"{_field(w, 'body')} += {w.small()}")
    w.code(change(f"{spare}[0]"))
    with w.under(f"if {w.condition()}:"):
        w.code(f"{bodies}[g] = {spare}[0]")


@idiom()
def by_column(w):
    bodies, _ = _records(w, w.total)
    column = w.pick(f"{bodies}.mass", f"{bodies}['mass']", w.alias(bodies, "a['mass']"))
    w.absorb(f"{bodies}[g].mass")
    w.code(f"{column}[g] += {w.small()}")
    w.absorb(f"{bodies}[g].mass + {bodies}.at[g, {w.below(3)}]")
