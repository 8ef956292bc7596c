"""Device functions. Any other idiom may be put in one too; see `surroundings.py`."""

from differential.idioms.writer import TYPES, idiom


@idiom()
def several_returns(w):
    with w.function("p, q=5", "pq") as function:
        with w.under(f"if {w.condition()}:"):
            w.code(f"return {w.small()}")
        with w.under(f"for k in range({w.pick('p % 4', 'q % 3', 'n % 3')}):", "k"):
            with w.under(f"if {w.condition()}:"):
                w.code(w.pick("return k", "return p - k", "break", "continue"))
            w.code("q += k + 1")
        w.code("return p + q")
    w.absorb(function(w.e.index(1), *w.pick([], ["n"], [f"q={w.small()}"])))
    with w.under(f"if {w.condition()}:"):
        w.absorb(function(w.pick("n", "3", "g"), w.pick("n", "x")))


@idiom()
def several_results(w):
    type = w.pick("f4", "f8", "i1", "u4", "i4")
    with w.function("p", "p") as inner:
        w.code(f"return {w.small()}, {w.e.of_type(type)}, {w.condition()}")
    with w.function("*terms") as outer:
        w.code(f"""
            count, value, is_chosen = {inner("terms[0] - terms[-1]")}
            return value, count + len(terms) if is_chosen else terms[1]
        """)
    w.code(f"value, count = {outer('g', w.e.index(1), *w.pick([], ['n']))}")
    w.code(f"{w.array('values', w.total, type)}[g] = value")
    w.absorb("count")


@idiom()
def writes_through_parameter(w):
    """The caller must read again what the function may have changed."""
    type = w.pick(*TYPES)
    rows = w.array("rows", (w.total, 3), type)
    with w.function("cells, k") as bump:
        with w.under(f"if {w.condition()}:"):
            w.code("cells[k] += 2")
        w.code("return cells[0]")
    own = w.let("own", f"{rows}[g]")
    if w.chance(0.5):
        own = w.allocate("local", 3, type)
        w.code(f"{own}[:] = {w.small()}")
    with w.under("for k in range(n % 3 + 1):"):
        w.absorb(f"{own}[1] + {bump(own, f'k + {w.overshoot()}')} + {own}[1]")
    w.absorb(bump(f"{rows}[g]", w.below(3)))


@idiom()
def recursion(w):
    name = w.name("descend")
    step = w.pick(
        f"{name}(depth - 1, p + depth)",
        f"{name}(depth - 1, p) + {name}(depth - 2, p + 1)",
        f"depth * {name}(depth // 2, p ^ cuda.threadIdx.x)",
    )
    w.functions += [
        "@cuda.jit(device=True)",
        f"def {name}(depth, p):",
        "    if depth <= 0:",
        "        return p",
        f"    return {step}",
    ]
    w.absorb(f"{name}({w.below(5)}, {w.small()})")
