"""Finds the counters of loops, and marks them so that they are stepped and tested in 64 bits.

C++ lets us assume that a signed counter does not overflow. A grid-stride loop adds an unsigned
step, so it has no such licence; but one that counts up to a bound means to stop there, not to
go on with negative numbers, and it is taken at its word. An unsigned counter that counts up is
checked instead, which ranges nearly always decide.
"""

from __future__ import annotations

from lanewise.frontend.cxx.translation.graph import Graph, Node
from lanewise.frontend.cxx.translation.llvm import nodes as llvm

# Flags of a counter and of its step, by whether they are signed, and of what reads the counter.
COUNTS = {False: "counts unsigned", True: "counts signed"}
TRUSTS = ("trusts the first operand", "trusts the second operand")
_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}
_KEEP_POSITIVE = frozenset({"add", "mul", "shl", "lshr", "udiv", "sdiv", "zext", "sext", "trunc"})
_PURE = _KEEP_POSITIVE | {"sub", "ashr", "urem", "srem", "and", "or", "xor", "icmp", "select"}
_PURE_CALLS = ("__lw_min", "__lw_max", "__lw_umin", "__lw_umax")


def mark_counters(graph: Graph) -> None:
    """Also computes each counter's step and bound before its loop, where analyses look for them."""
    for header in reversed(graph.nodes):
        if header.loop and graph.is_reducible:
            inner = header.assigned_in_loop()
            for node in sorted(header.loop, key=lambda node: node.order):
                stays = [edge.target in header.loop for edge in node.edges]
                if node.last.opcode == "br" and stays == [True, False]:
                    _mark_test(header, inner, node.last.operands[0])


def _mark_test(header: Node, inner: set[llvm.Value], test: llvm.Value) -> None:
    """The loop goes on while the test holds."""
    if test.opcode != "icmp" or test.literal[1:] not in _MIRRORED:
        return
    for side, operand in enumerate(test.operands):
        relation = _MIRRORED[test.literal[1:]] if side else test.literal[1:]
        reader, flag, is_signed = test, TRUSTS[side], test.literal[0] == "s"
        if operand.opcode in ("sext", "zext"):
            reader, flag, is_signed = operand, TRUSTS[0], operand.opcode == "sext"
            operand = operand.operands[0]
        counter = operand.operands[0] if operand.opcode in ("add", "sub") else operand
        step = _step(header, inner, counter)
        if step is None or operand not in (counter, step):
            continue
        amount, counts_up = step.operands[1], relation in ("lt", "le")
        for fixed in (amount, test.operands[1 - side]):
            if _is_invariant(fixed, inner):
                _hoist(header, inner, fixed)
        if counter.type.bits != 32:
            continue
        is_positive = step.opcode == "add" and _is_positive(amount)
        cannot_overflow = is_signed and "nsw" in step.flags and (counts_up or not is_positive)
        is_other_kind = COUNTS[not is_signed] in counter.flags
        if (cannot_overflow or (counts_up and is_positive)) and not is_other_kind:
            counter.flags.add(COUNTS[is_signed])
            step.flags.add(COUNTS[is_signed])
            reader.flags.add(flag)


def _step(header: Node, inner: set[llvm.Value], counter: llvm.Value) -> llvm.Value | None:
    """The one instruction that advances the counter, by the same amount each time."""
    edges = (edge for node in header.loop for edge in node.edges if edge.target is header)
    step, *others = {edge.assigned.get(counter) for edge in edges}
    if others or step is None or step.opcode not in ("add", "sub"):
        return None
    if step.opcode == "add" and step.operands[1] is counter:
        step.operands = step.operands[::-1]
    return step if step.operands[0] is counter and _is_invariant(step.operands[1], inner) else None


def _hoist(header: Node, inner: set[llvm.Value], value: llvm.Value) -> None:
    if value in inner and len(header.predecessors) == 1:
        for operand in value.operands:
            _hoist(header, inner, operand)
        next(node for node in header.loop if value in node.instructions).instructions.remove(value)
        header.predecessors[0].instructions.append(value)
        inner.remove(value)


def _is_size_of_launch(value: llvm.Value) -> bool:
    return value.callee.startswith(("llvm.nvvm.read.ptx.sreg.n", "llvm.nvvm.read.ptx.sreg.warps"))


def _is_invariant(value: llvm.Value, inner: set[llvm.Value]) -> bool:
    if value not in inner or value.callee.startswith("llvm.nvvm.read.ptx.sreg."):
        return True
    is_pure = value.opcode in _PURE or value.callee.startswith(_PURE_CALLS)
    return is_pure and all(_is_invariant(v, inner) for v in value.operands)


def _is_positive(value: llvm.Value) -> bool:
    """Whether it is made of the sizes of the launch and of positive constants."""
    if value.opcode in _KEEP_POSITIVE:
        return all(map(_is_positive, value.operands))
    return 0 < value.literal < 2**24 if value.opcode == "number" else _is_size_of_launch(value)


def counts_signed(value: llvm.Value) -> bool | None:
    """None for what is neither a counter nor its step."""
    return next((is_signed for is_signed, flag in COUNTS.items() if flag in value.flags), None)
