"""Does arithmetic on bytes in lanes of 16 bits while it fits, which halves its registers."""

from __future__ import annotations

from lanewise import ir
from lanewise.ir.ops import ACCESSES, PURE
from lanewise.ir.walk import operations
from lanewise.passes.analysis.flow import reachable
from lanewise.passes.analysis.intervals import fits, range_of

_CLOSED = frozenset("add sub mul neg abs min max and or xor floordiv".split())
_SHIFTS = ("shl", "shr")
_LEAST_OPERATIONS = 4  # Fewer do not pay for widening their results.


def shorten_lanes(body: list[ir.Statement]) -> None:
    """Each operation that gets a short form becomes a cast of that."""
    ops = list(operations(body))
    offsets = (op.args[1] for op in ops if op.name in ACCESSES)
    indices = reachable(offsets, lambda v: v.op.args if v.op and v.op.name in PURE else ())
    short = {op.results[0] for op in ops if op.name == "load" and _is_byte(op.results[0])}
    chosen: set[ir.Op] = set()
    for op in ops if short else ():
        if _can_shorten(op, short) and op.results[0] not in indices:
            short.add(op.results[0])
            chosen.add(op)
    if sum(op.name != "cast" for op in chosen) >= _LEAST_OPERATIONS:
        _rewrite(body, chosen, {})


def _is_byte(value: ir.Value) -> bool:
    return value.type in (ir.I8, ir.U8)


def _can_shorten(op: ir.Op, short: set[ir.Value]) -> bool:
    if short.isdisjoint(op.args) or op.name not in (*_CLOSED, *_SHIFTS, "cast"):
        return False
    if not all(v.type.is_integer and fits(range_of(v), ir.I16) for v in (*op.args, *op.results)):
        return False
    if op.name in (*_SHIFTS, "floordiv") and not isinstance(op.args[1], ir.Const):
        return False
    # The result must be the true one, and not what an overflow of its own type has left.
    result = op.results[0].type
    is_exact = fits(range_of(op.args[0]), result) if op.name == "cast" else result.bits >= 32
    return is_exact and all(arg in short or isinstance(arg, ir.Const) for arg in op.args)


def _rewrite(body: list[ir.Statement], chosen: set[ir.Op], forms: dict[ir.Value, ir.Value]) -> None:
    b = ir.Builder([])

    def shortened(value: ir.Value) -> ir.Value:
        if value in forms:
            return forms[value]
        copy = b.cast(value, ir.I16)
        copy.range = range_of(value)
        return copy

    for s in body:
        if isinstance(s, ir.Op) and s in chosen:
            (result,), args = s.results, list(map(shortened, s.args))
            if s.name == "cast":
                forms[result] = args[0]
            else:
                (forms[result],) = b.emit(s.name, args, [ir.I16])
                forms[result].range = result.range
                s.name, s.args = "cast", (forms[result],)
        elif not isinstance(s, (ir.Op, ir.Break)):
            _rewrite(s.body, chosen, forms)
        b.body.append(s)
    body[:] = b.body
