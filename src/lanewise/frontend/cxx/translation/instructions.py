"""What each of LLVM's instructions does, calls and branches aside."""

from __future__ import annotations

from collections.abc import Callable

from lanewise import ir
from lanewise.frontend.cxx.translation import integers, wide_integers
from lanewise.frontend.cxx.translation.counters import TRUSTS, counts_signed
from lanewise.frontend.cxx.translation.frame import Frame
from lanewise.frontend.cxx.translation.llvm import nodes as llvm
from lanewise.frontend.cxx.translation.llvm.parser import BINARY, CASTS, ORDERINGS
from lanewise.frontend.cxx.translation.memory import pointers
from lanewise.frontend.cxx.translation.memory.accesses import check
from lanewise.frontend.cxx.translation.memory.copies import MOVES
from lanewise.frontend.cxx.translation.scalars import (
    Address,
    Integer,
    Scalar,
    address,
    container,
    integer,
    parts,
    plain,
    rebuilt,
)
from lanewise.language.dtypes import halves

Rule = Callable[[Frame, llvm.Value], list[Scalar]]
RULES: dict[str, Rule] = {}
HALVES = {"half": halves.float16, "bfloat": halves.BFLOAT16_BITS}
_WRAPPED = "this loop's unsigned counter wraps round to 0 on its way up to the bound"
_FLOAT_OPERATIONS = {"fadd": "add", "fsub": "sub", "fmul": "mul", "fdiv": "div", "frem": "fmod"}
_OPPOSITES = {"eq": "ne", "ne": "eq", "lt": "ge", "le": "gt", "gt": "le", "ge": "lt"}
_UPDATES: dict[str, ir.AtomicKind] = {
    "xchg": "exch", "add": "add", "sub": "sub", "and": "and", "or": "or", "xor": "xor",
    "max": "max", "min": "min", "umax": "max", "umin": "min", "fadd": "add", "fsub": "sub",
    "fmax": "nanmax", "fmin": "nanmin", "uinc_wrap": "inc", "udec_wrap": "dec",
}  # fmt: skip


def _rule(*opcodes: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(opcodes, rule))
        return rule

    return register


def item_type(value: llvm.Value) -> llvm.Type:
    """That of a vector's items, or else the value's own."""
    return value.type.members[0] if value.type.kind == "vector" else value.type


def real(b: ir.Builder, scalar: Scalar, type: llvm.Type) -> ir.Value:
    """A float of any width, as one that the IR can compute with."""
    return (
        halves.widen(b, HALVES[type.kind], plain(scalar)) if type.kind in HALVES else plain(scalar)
    )


def rounded(frame: Frame, value: ir.Value, type: llvm.Type) -> ir.Value:
    if type.kind not in HALVES:
        return frame.b.cast(value, frame.word_type(type))
    value = value if value.type.is_float else frame.b.cast(value, ir.F64)
    return halves.narrow(frame.b, HALVES[type.kind], value)


def _pairs(frame: Frame, instruction: llvm.Value) -> list[tuple[Scalar, Scalar]]:
    first, second = map(frame.all, instruction.operands)
    return list(zip(first, second, strict=True))


@_rule(*BINARY - _FLOAT_OPERATIONS.keys())
def _integer_arithmetic(frame: Frame, instruction: llvm.Value) -> list[Scalar]:
    if instruction.type.bits > 64:
        return wide_integers.binary(frame, instruction)
    return [_on_integers(frame, instruction, *pair) for pair in _pairs(frame, instruction)]


def _on_integers(frame: Frame, instruction: llvm.Value, first: Scalar, second: Scalar) -> Scalar:
    b, opcode, x, y = frame.b, instruction.opcode, integer(first), integer(second)
    if x.bits == 1:
        name = {"add": "xor", "sub": "xor", "mul": "and"}.get(opcode, opcode)
        return b.op(name, x.raw, y.raw) if name in ("and", "or", "xor") else first
    ends = opcode == "sub" and x.pointer and y.pointer and (x.pointer, y.pointer)
    if ends and (distance := pointers.distance(b, *ends)):
        return Integer(distance, x.bits)
    if (is_signed := counts_signed(instruction)) is not None:
        stepped = integers.stepped(b, opcode, x, y, is_signed)
        if not is_signed:
            holds = b.op("le", stepped.raw, ir.U32.max)
            check(b, holds, OverflowError, _WRAPPED, remedy="Give the counter 64 bits.")
        return stepped
    if "exact" in instruction.flags and opcode == "sdiv" and isinstance(y.raw, ir.Const):
        return Integer(integers.whole_quotient(b, integers.exact(b, x, True), y.raw), x.bits)
    return integers.binary(b, opcode, instruction.flags, x, y)


@_rule(*_FLOAT_OPERATIONS)
def _float_arithmetic(frame: Frame, instruction: llvm.Value) -> list[Scalar]:
    b, name, type = frame.b, _FLOAT_OPERATIONS[instruction.opcode], item_type(instruction)
    results = (
        b.op(name, real(b, x, type), real(b, y, type)) for x, y in _pairs(frame, instruction)
    )
    return [rounded(frame, result, type) for result in results]


@_rule("fneg")
def _negation(frame: Frame, instruction: llvm.Value) -> list[Scalar]:
    b, items = frame.b, map(plain, frame.all(instruction.operands[0]))
    return [b.op("neg", x) if x.type.is_float else b.op("xor", x, 0x8000) for x in items]


@_rule("icmp")
def _integer_comparison(frame: Frame, instruction: llvm.Value) -> list[Scalar]:
    b, predicate = frame.b, instruction.literal
    if instruction.operands[0].type.bits > 64:
        return [wide_integers.compare(frame, instruction)]
    trusted = tuple(flag in instruction.flags for flag in TRUSTS)
    return [
        pointers.compare(b, frame.extents, predicate, x, address(y))
        if isinstance(x, Address)
        else integers.compare(b, predicate, integer(x), integer(y), trusted)
        for x, y in _pairs(frame, instruction)
    ]


@_rule("fcmp")
def _float_comparison(frame: Frame, instruction: llvm.Value) -> list[Scalar]:
    b, type = frame.b, item_type(instruction.operands[0])

    def holds(predicate: str, x: ir.Value, y: ir.Value) -> ir.Value:
        if predicate in ("true", "false"):
            return ir.const(ir.BOOL, predicate == "true")
        if predicate == "ord":
            return b.op("and", b.op("eq", x, x), b.op("eq", y, y))
        if predicate == "one":
            return b.op("or", b.op("lt", x, y), b.op("lt", y, x))
        if predicate[0] == "u":  # It also holds for a NaN, for which its opposite does not.
            opposite = "ord" if predicate == "uno" else f"o{_OPPOSITES[predicate[1:]]}"
            return b.op("not", holds(opposite, x, y))
        return integers.relation(b, predicate[1:], x, y)

    pairs = _pairs(frame, instruction)
    return [holds(instruction.literal, real(b, x, type), real(b, y, type)) for x, y in pairs]


@_rule("select")
def _select(frame: Frame, instruction: llvm.Value) -> list[Scalar]:
    tests, *choices = map(frame.all, instruction.operands)
    yes, no = (frame.settled(instruction, choice) for choice in choices)
    chosen = []
    for leaf, pair in enumerate(zip(yes, no, strict=True)):
        test = plain(tests[leaf % len(tests)])
        columns = zip(*map(parts, pair), strict=True)
        chosen.append(rebuilt(pair, [frame.b.op("select", test, *column) for column in columns]))
    return chosen


@_rule("freeze", "addrspacecast")
def _copy(frame: Frame, instruction: llvm.Value) -> list[Scalar]:
    return frame.all(instruction.operands[0])


@_rule("bitcast")
def _bitcast(frame: Frame, instruction: llvm.Value) -> list[Scalar]:
    b, (source,) = frame.b, instruction.operands
    if source.type is llvm.POINTER:
        return frame.all(source)
    pieces, start = [], 0  # Each with its first bit, and the one after its last.
    for scalar, (_, leaf) in zip(frame.all(source), source.type.leaves, strict=True):
        pieces.append((frame.bits(scalar), start, start + leaf.bits))
        start += leaf.bits
    results, start = [], 0
    for _, leaf in instruction.type.leaves:
        type = ir.UNSIGNED[container(leaf.bits).bits]
        bits: ir.Value = ir.const(type, 0)
        for piece, low, high in pieces:
            if low < start + leaf.bits and high > start:
                part = b.cast(b.op("shr", piece, max(start - low, 0)), type)
                bits = b.op("or", bits, b.op("shl", part, max(low - start, 0)))
        results.append(frame.from_bits(bits, leaf))
        start += leaf.bits
    return results


@_rule(*CASTS - RULES.keys())
def _conversion(frame: Frame, instruction: llvm.Value) -> list[Scalar]:
    (source,) = instruction.operands
    if any(each.type.kind == "int" and each.type.bits > 64 for each in (source, instruction)):
        return wide_integers.convert(frame, instruction)
    return [_converted(frame, instruction, scalar) for scalar in frame.all(source)]


def _converted(frame: Frame, instruction: llvm.Value, scalar: Scalar) -> Scalar:
    b, opcode = frame.b, instruction.opcode
    source, type = item_type(instruction.operands[0]), item_type(instruction)
    if opcode in ("zext", "sext"):
        is_trusted = TRUSTS[0] in instruction.flags
        return integers.extend(b, integer(scalar), type.bits, opcode == "sext", is_trusted)
    if opcode == "trunc":
        x = integer(scalar)
        return integers.lowest_bit(b, x) if type.bits == 1 else Integer(x.raw, type.bits)
    if opcode in ("sitofp", "uitofp"):
        return rounded(frame, integers.narrow(b, integer(scalar), opcode == "sitofp"), type)
    if opcode in ("fptosi", "fptoui"):
        # As on a GPU it saturates, at 32 bits for the smaller types.
        family = ir.SIGNED if opcode == "fptosi" else ir.UNSIGNED
        return frame.from_word(b.cast(real(b, scalar, source), family[max(type.bits, 32)]), type)
    if opcode in ("fpext", "fptrunc"):
        return rounded(frame, real(b, scalar, source), type)
    if opcode == "inttoptr":
        number = integers.exact(b, integer(scalar), False)
        return pointers.from_number(b, frame.extents, number, frame.points_to.of(instruction))
    return Integer(
        frame.word(scalar), type.bits, pointer=address(scalar) if type.bits == 64 else None
    )


@_rule("getelementptr")
def _element_address(frame: Frame, instruction: llvm.Value) -> list[Scalar]:
    b, (base, *indices), (offset, strides) = frame.b, instruction.operands, instruction.literal
    pointer = pointers.advanced(b, frame.address(base), ir.const(ir.I64, offset), 1)
    for index, stride in zip(indices, strides, strict=True):
        pointer = pointers.advanced(b, pointer, integers.as_index(b, frame.integer(index)), stride)
    return [pointer]


@_rule("extractvalue")
def _extract(frame: Frame, instruction: llvm.Value) -> list[Scalar]:
    leaves: slice = instruction.literal
    return frame.all(instruction.operands[0])[leaves]


@_rule("insertvalue")
def _insert(frame: Frame, instruction: llvm.Value) -> list[Scalar]:
    whole, member = map(list, map(frame.all, instruction.operands))
    whole[instruction.literal] = member
    return whole


def _either(frame: Frame, test: ir.Value, yes: Scalar, no: Scalar) -> Scalar:
    if isinstance(yes, Integer):
        return frame.choose(test, yes, integer(no))
    return frame.b.op("select", test, plain(yes), plain(no))


@_rule("extractelement")
def _extract_item(frame: Frame, instruction: llvm.Value) -> list[Scalar]:
    vector, position = instruction.operands
    found, *others = frame.all(vector)
    for number, item in enumerate(others, 1):
        found = _either(frame, frame.is_among(position, [number]), item, found)
    return [found]


@_rule("insertelement")
def _insert_item(frame: Frame, instruction: llvm.Value) -> list[Scalar]:
    vector, new, position = instruction.operands
    items = enumerate(frame.all(vector))
    return [
        _either(frame, frame.is_among(position, [n]), frame.one(new), item) for n, item in items
    ]


@_rule("shufflevector")
def _shuffle(frame: Frame, instruction: llvm.Value) -> list[Scalar]:
    first, second, order = map(frame.all, instruction.operands)
    items, positions = first + second, (integer(each).raw for each in order)
    return [items[each.value] for each in positions if isinstance(each, ir.Const)]


def _members(
    frame: Frame, instruction: llvm.Value, type: llvm.Type
) -> list[tuple[Address, llvm.Type, int]]:
    """The address of each leaf, its type, and its alignment."""
    start = frame.address(instruction.operands[0])
    return [
        (
            start._replace(displacement=start.displacement + offset),
            leaf,
            min(instruction.align, offset & -offset or instruction.align),
        )
        for offset, leaf in type.leaves
    ]


@_rule("load")
def _load(frame: Frame, instruction: llvm.Value) -> list[Scalar]:
    if "atomic" in instruction.flags and instruction.type.bits >= 32:
        nothing = ir.const(container(instruction.type.bits), 0)
        return [frame.from_bits(_atomic(frame, instruction, "or", nothing), instruction.type)]
    loaded = []
    for place, leaf, align in _members(frame, instruction, instruction.type):
        type = ir.I8 if leaf.bits == 1 else frame.word_type(leaf)
        word = frame.memory.load(place, type, leaf.stored_size, align, MOVES in instruction.flags)
        loaded.append(frame.from_word(word, leaf))
    _order(frame, instruction)
    return loaded


@_rule("store")
def _store(frame: Frame, instruction: llvm.Value) -> list[Scalar]:
    stored = instruction.operands[1]
    if "atomic" in instruction.flags and stored.type.bits >= 32:
        _atomic(frame, instruction, "exch", frame.word(frame.one(stored)))
        return []
    _order(frame, instruction)
    members = _members(frame, instruction, stored.type)
    for scalar, (place, leaf, align) in zip(frame.all(stored), members, strict=True):
        word = frame.b.cast(plain(scalar), ir.I8) if leaf.bits == 1 else frame.word(scalar)
        frame.memory.store(place, word, leaf.stored_size, align)
    return []


def _order(frame: Frame, instruction: llvm.Value) -> None:
    if instruction.flags & ORDERINGS:
        frame.b.emit("fence", attr=ir.Scope.SYSTEM)


def _atomic(
    frame: Frame, instruction: llvm.Value, kind: ir.AtomicKind, *operands: ir.Value
) -> ir.Value:
    if operands[0].type.bits < 32:
        raise frame.refusal("this atomic operation needs a number of 32 or 64 bits")
    _order(frame, instruction)
    old = frame.memory.atomic(frame.address(instruction.operands[0]), ir.Update(kind), *operands)
    _order(frame, instruction)
    return old


@_rule("atomicrmw")
def _update(frame: Frame, instruction: llvm.Value) -> list[Scalar]:
    name = instruction.literal
    if name not in _UPDATES or len(instruction.type.leaves) > 1:
        raise frame.refusal(f"the atomic operation `{name}` is not supported for this type")
    operand = frame.word(frame.one(instruction.operands[1]), is_signed=name[0] != "u")
    return [frame.from_word(_atomic(frame, instruction, _UPDATES[name], operand), instruction.type)]


@_rule("cmpxchg")
def _compare_and_swap(frame: Frame, instruction: llvm.Value) -> list[Scalar]:
    expected, new = (frame.word(frame.one(operand)) for operand in instruction.operands[1:])
    old = _atomic(frame, instruction, "cas", expected, new)
    return [frame.from_word(old, instruction.operands[1].type), frame.b.op("eq", old, expected)]


@_rule("fence")
def _fence(frame: Frame, instruction: llvm.Value) -> list[Scalar]:
    _order(frame, instruction)
    return []
