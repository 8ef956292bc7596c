"""Writes LLVM IR as text. It knows nothing of kernels."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial, reduce
from typing import Literal, NamedTuple

Odds = Literal["likely", "unlikely", None]
_WEIGHTS = {None: "", "likely": ", !prof !0", "unlikely": ", !prof !1"}
_MAX_COPIES_SEARCHED = 4
_MANY_INSTRUCTIONS = 5000
# Without the last two, LLVM splits 512-bit vectors on some processors that have them.
ATTRIBUTES = 'nounwind "prefer-vector-width"="512" "min-legal-vector-width"="512"'
_BITS = {"float": 32, "double": 64, "ptr": 64}
_MANGLED = {"float": "f32", "double": "f64", "ptr": "p0"}


class Reg(NamedTuple):
    """A register or a constant: a scalar if `lanes` is 0, else a vector."""

    element: str
    lanes: int
    text: str

    @property
    def type(self) -> str:
        return type_name(self.element, self.lanes)

    @property
    def bits(self) -> int:
        return _BITS.get(self.element) or int(self.element[1:])

    def __str__(self) -> str:
        element, lanes, text = self
        return f"<{lanes} x {element}> {text}" if lanes else f"{element} {text}"


class Slot(NamedTuple):
    """A variable on the stack, which LLVM turns into registers."""

    element: str
    lanes: int
    address: Reg


def type_name(element: str, lanes: int) -> str:
    return f"<{lanes} x {element}>" if lanes else element


def _literal(element: str, value: float) -> str:
    is_signed_zero = isinstance(value, float) and not value  # The cache would mix the two up.
    return _spelt(element, value) if is_signed_zero else _cached_literal(element, value)


def _spelt(element: str, value: float) -> str:
    if element in ("float", "double"):
        exact = struct.unpack("f", struct.pack("f", value))[0] if element == "float" else value
        return f"0x{struct.pack('>d', exact).hex()}"
    if element == "ptr":
        return "null"
    if element == "i1":
        return "true" if value else "false"
    half = 1 << int(element[1:]) - 1
    return str((int(value) + half) % (2 * half) - half)


_cached_literal = lru_cache(maxsize=4096)(_spelt)


def constant(element: str, value: float, lanes: int = 0) -> Reg:
    if lanes:
        return Reg(element, lanes, f"splat ({element} {_literal(element, value)})")
    return Reg(element, 0, _literal(element, value))


def constants(element: str, values: Sequence[float]) -> Reg:
    items = ", ".join(f"{element} {_literal(element, value)}" for value in values)
    return Reg(element, len(values), f"<{items}>")


def i64(value: int) -> Reg:
    return constant("i64", value)


TRUE, FALSE = constant("i1", 1), constant("i1", 0)
Operand = Reg | int | float  # A number takes the other operand's type.


class Module:
    def __init__(self) -> None:
        self.definitions: list[str] = []
        self.declarations: dict[str, str] = {}
        self.buffer_bytes = 0  # On the stack, in all its functions together.
        self.instructions = 0
        self.has_promotable_buffers = False
        self.long_divisions = 0  # Of lanes of 64 bits.
        self.shared: dict[object, Reg] = {}  # The name and the result type of each shared function.
        self._constants: dict[object, Reg] = {}

    @property
    def is_large(self) -> bool:
        """Whether so much is finished that little code now matters more than the last cycles."""
        return self.instructions > _MANY_INSTRUCTIONS

    def constant(self, data: bytes, key: object) -> Reg:
        """The address of read-only bytes, which are defined once for each key."""
        if key not in self._constants:
            name = f"@constant.{len(self._constants)}"
            escaped = "\\" + data.hex("\\") if data else ""
            self.definitions.append(
                f'{name} = private constant [{len(data)} x i8] c"{escaped}", align 64'
            )
            self._constants[key] = Reg("ptr", 0, name)
        return self._constants[key]

    def text(self) -> str:
        metadata = [
            '!0 = !{!"branch_weights", i32 2000, i32 1}',
            '!1 = !{!"branch_weights", i32 1, i32 2000}',
            "!2 = !{i32 1}",
        ]
        return "\n".join([*self.definitions, *self.declarations.values(), *metadata, ""])


class Assembler:
    """The body of one function.

    Arithmetic that has already run on every way to a place is not written again. That takes all
    loops to be entered at their tops; clear `reuses_values` if they are not.
    """

    def __init__(self, module: Module) -> None:
        self.module = module
        self._allocas: list[str] = []
        self._lines: list[str] = []
        self._numbers = itertools.count()
        self.is_open = True  # The current basic block has no terminator yet.
        self.reuses_values = True
        # Sets of basic blocks are bits. These are the blocks that all ways here have passed.
        self._block = self._dominators = 1
        self._dominators_of: dict[str, int] = {}
        self._computed: dict[str, list[tuple[int, Reg]]] = {}  # By its text, with its block.

    def finish(self, header: str) -> None:
        self.end("unreachable")
        self.module.instructions += len(self._allocas) + len(self._lines)
        lines = [f"{header} {{", "entry:", *self._allocas, *self._lines, "}"]
        self.module.definitions.append("\n".join(lines))

    # Control

    def label(self) -> str:
        return f"b{next(self._numbers)}"

    def start(self, label: str) -> None:
        self.jump(label)
        self._lines.append(f"{label}:")
        self.is_open = True
        self._block <<= 1
        self._dominators = self._dominators_of.get(label, 0) | self._block

    def end(self, terminator: str, *successors: str) -> None:
        if self.is_open:
            self.line(terminator)
            for label in successors:
                self._dominators_of[label] = self._dominators_of.get(label, -1) & self._dominators
            self.is_open = False

    def jump(self, label: str) -> None:
        self.end(f"br label %{label}", label)

    def branch(self, condition: Reg, yes: str, no: str, odds: Odds = None) -> None:
        self.end(f"br {condition}, label %{yes}, label %{no}{_WEIGHTS[odds]}", yes, no)

    def jump_if(self, condition: Reg, label: str, odds: Odds = None) -> None:
        self.branch(condition, label, after := self.label(), odds)
        self.start(after)

    @contextmanager
    def when(self, condition: Reg, odds: Odds = None) -> Iterator[None]:
        inside, after = self.label(), self.label()
        self.branch(condition, inside, after, odds)
        self.start(inside)
        yield
        self.start(after)

    def choose(
        self,
        condition: Reg,
        yes: Callable[[], Reg | None],
        no: Callable[[], Reg | None],
        odds: Odds = None,
    ) -> Reg | None:
        """Runs one of two pieces of code, and gives its result."""
        if condition in (TRUE, FALSE):
            return yes() if condition == TRUE else no()
        labels, after = (self.label(), self.label()), self.label()
        self.branch(condition, *labels, odds)
        slot = None
        for label, build in zip(labels, (yes, no), strict=True):
            self.start(label)
            if result := build():
                slot = slot or self.slot(result.element, result.lanes)
                self.set(slot, result)
            self.jump(after)
        self.start(after)
        return slot and self.get(slot)

    def either(
        self, condition: Reg, yes: Callable[[], Reg], no: Callable[[], Reg], odds: Odds = None
    ) -> Reg:
        """`choose`, where both pieces give a result."""
        result = self.choose(condition, yes, no, odds)
        assert result
        return result

    @contextmanager
    def count(self, stop: Reg, step: int = 1) -> Iterator[Reg]:
        """A loop from 0 that runs at least once."""
        if stop == i64(1):
            yield i64(0)
            return
        induction, top = self.variable(i64(0)), self.label()
        self.start(top)
        yield (index := self.get(induction))
        self.set(induction, following := self.binary("add", index, step))
        self.jump_if(self.compare("slt", following, stop), top)

    @contextmanager
    def each_bit(self, bits: Reg) -> Iterator[Reg]:
        """A loop over the positions of the set bits, of which there must be one."""
        left, top = self.variable(bits), self.label()
        self.start(top)
        now = self.get(left)
        yield self.cast("zext", self.intrinsic("cttz", now, TRUE), "i64")
        self.set(left, rest := self.binary("and", now, self.binary("sub", now, 1)))
        self.jump_if(self.compare("ne", rest, 0), top)

    # Values

    def line(self, text: str) -> None:
        if not self.is_open:
            self.start(self.label())
        self._lines.append("  " + text)

    def value(self, element: str, lanes: int, text: str) -> Reg:
        name = f"%v{next(self._numbers)}"
        self.line(f"{name} = {text}")
        return Reg(element, lanes, name)

    def _pure(self, element: str, lanes: int, text: str) -> Reg:
        copies = self._computed.get(text)
        if copies is None:
            copies = self._computed[text] = []
        elif self.reuses_values:
            for block, reg in reversed(copies[-_MAX_COPIES_SEARCHED:]):
                if block & self._dominators:
                    return reg
        reg = self.value(element, lanes, text)
        copies.append((self._block, reg))
        return reg

    def _pair(self, left: Operand, right: Operand) -> tuple[Reg, Reg]:
        if not isinstance(left, Reg):
            assert isinstance(right, Reg)
            return constant(right.element, left, right.lanes), right
        return left, right if isinstance(right, Reg) else constant(left.element, right, left.lanes)

    def binary(self, opcode: str, left: Operand, right: Operand) -> Reg:
        left, right = self._pair(left, right)
        return self._pure(left.element, left.lanes, f"{opcode} {left}, {right.text}")

    def compare(self, predicate: str, left: Operand, right: Operand) -> Reg:
        left, right = self._pair(left, right)
        opcode = "fcmp" if left.element in ("float", "double") else "icmp"
        return self._pure("i1", left.lanes, f"{opcode} {predicate} {left}, {right.text}")

    def select(self, condition: Reg, yes: Operand, no: Operand) -> Reg:
        yes, no = self._pair(yes, no)
        return self._pure(yes.element, yes.lanes, f"select {condition}, {yes}, {no}")

    def all(self, *conditions: Reg) -> Reg:
        if FALSE in conditions:
            return FALSE
        unknown = [condition for condition in conditions if condition != TRUE]
        return reduce(partial(self.binary, "and"), unknown) if unknown else TRUE

    def any(self, first: Reg, second: Reg) -> Reg:
        if FALSE in (first, second):
            return second if first == FALSE else first
        return self.binary("or", first, second)

    def invert(self, value: Reg) -> Reg:
        if value in (TRUE, FALSE):
            return TRUE if value == FALSE else FALSE
        return self.binary("xor", value, -1)

    def cast(self, opcode: str, value: Reg, element: str, lanes: int | None = None) -> Reg:
        lanes = value.lanes if lanes is None else lanes
        if (element, lanes) == value[:2]:
            return value
        return self._pure(element, lanes, f"{opcode} {value} to {type_name(element, lanes)}")

    def resize(self, value: Reg, bits: int, signed: bool) -> Reg:
        extension = "sext" if signed else "zext"
        return self.cast("trunc" if bits < value.bits else extension, value, f"i{bits}")

    def splat(self, value: Reg, lanes: int) -> Reg:
        if value.text[0] not in "%@":
            return Reg(value.element, lanes, f"splat ({value})")
        first = self.insert(Reg(value.element, lanes, "poison"), value, i64(0))
        text = f"shufflevector {first}, {first.type} poison, <{lanes} x i32> zeroinitializer"
        return self._pure(value.element, lanes, text)

    def shuffle(self, vector: Reg, order: Sequence[int], second: Reg | None = None) -> Reg:
        """The lanes of `second` are numbered on from those of `vector`."""
        second = second or vector._replace(text="poison")
        text = f"shufflevector {vector}, {second}, {constants('i32', order)}"
        return self._pure(vector.element, len(order), text)

    def insert(self, vector: Reg, item: Reg, lane: Reg) -> Reg:
        return self._pure(vector.element, vector.lanes, f"insertelement {vector}, {item}, {lane}")

    def extract(self, vector: Reg, lane: Reg) -> Reg:
        return self._pure(vector.element, 0, f"extractelement {vector}, {lane}")

    def assemble(self, items: Sequence[Reg]) -> Reg:
        vector = Reg(items[0].element, len(items), "poison")
        for lane, item in enumerate(items):
            vector = self.insert(vector, item, i64(lane))
        return vector

    def call(self, name: str, element: str, lanes: int, *args: Reg) -> Reg:
        """Calls a function of the process. For `void`, the result means nothing."""
        text = self._call_text(name, type_name(element, lanes), *args)
        if element != "void":
            return self.value(element, lanes, text)
        self.line(text)
        return TRUE

    def share(self, key: object, build: Callable[..., Reg], *args: Reg) -> Reg:
        """Calls a function that is defined once for each key, as `build(assembler, *params)`."""
        shared, key = self.module.shared, (key, *(arg.type for arg in args))
        if key not in shared:
            params = [arg._replace(text=f"%p{n}") for n, arg in enumerate(args)]
            result = build(callee := Assembler(self.module), *params)
            shared[key] = result._replace(text=f"@shared.{len(shared)}")
            callee.end(f"ret {result}")
            listed = ", ".join(map(str, params))
            callee.finish(f"define internal fastcc {shared[key]}({listed}) {ATTRIBUTES}")
        function, listed = shared[key], ", ".join(map(str, args))
        return self.value(function.element, function.lanes, f"call fastcc {function}({listed})")

    def _call_text(self, name: str, result: str, *args: Reg) -> str:
        types = ", ".join(arg.type for arg in args)
        self.module.declarations[name] = f"declare {result} @{name}({types})"
        return f"call {result} @{name}({', '.join(map(str, args))})"

    def intrinsic(self, name: str, first: Reg, *others: Operand) -> Reg:
        """One of LLVM's pure intrinsics whose result has the type of its first operand."""
        rest = (self._pair(first, other)[1] for other in others)
        text = self._call_text(f"llvm.{name}.{mangled(first)}", first.type, first, *rest)
        return self._pure(first.element, first.lanes, text)

    # Memory

    def address(self, pointer: Reg, offset: Reg | int) -> Reg:
        offset = offset if isinstance(offset, Reg) else i64(offset)
        lanes = pointer.lanes or offset.lanes
        return self._pure("ptr", lanes, f"getelementptr i8, {pointer}, {offset}")

    def item(self, pointer: Reg, element: str, index: Reg) -> Reg:
        return self.value("ptr", 0, f"getelementptr {element}, {pointer}, {index}")

    def load(self, element: str, lanes: int, address: Reg, volatile: bool = False) -> Reg:
        opcode, type = "load volatile" if volatile else "load", type_name(element, lanes)
        return self.value(element, lanes, f"{opcode} {type}, {address}, align 1")

    def store(self, value: Reg, address: Reg) -> None:
        self.line(f"store {value}, {address}, align 1")

    def masked_load(self, element: str, address: Reg, flags: Reg) -> Reg:
        """Lanes that are off give 0. With a vector of addresses, it is a gather."""
        zeros, kind = constant(element, 0, flags.lanes), "gather" if address.lanes else "load"
        name = f"llvm.masked.{kind}.{mangled(zeros)}.{mangled(address)}"
        return self.call(name, element, flags.lanes, address, constant("i32", 1), flags, zeros)

    def masked_store(self, value: Reg, address: Reg, flags: Reg) -> None:
        name = f"llvm.masked.store.{mangled(value)}.p0"
        self.call(name, "void", 0, value, address, constant("i32", 1), flags)

    def store_past_cache(self, value: Reg, address: Reg) -> None:
        self.line(f"store {value}, {address}, align 16, !nontemporal !2")

    def prefetch(self, address: Reg) -> None:
        """For reading, into every level of the data cache. Any address will do."""
        self.call("llvm.prefetch.p0", "void", 0, address, *(constant("i32", n) for n in (0, 3, 1)))

    def _alloca(self, description: str) -> Reg:
        name = f"%s{next(self._numbers)}"
        self._allocas.append(f"  {name} = alloca {description}")
        return Reg("ptr", 0, name)

    def buffer(self, size: int) -> Reg:
        self.module.buffer_bytes += size
        return self._alloca(f"[{size} x i8], align 64")

    def promotable_buffer(self, size: int, margin: int) -> Reg:
        """Zeros, which LLVM keeps in registers if all offsets turn out to be constants."""
        self.module.has_promotable_buffers = True
        whole = self.buffer(total := size + 2 * margin)
        self.call("llvm.memset.p0.i64", "void", 0, whole, constant("i8", 0), i64(total), FALSE)
        return self.address(whole, margin)

    def slot(self, element: str, lanes: int) -> Slot:
        return Slot(element, lanes, self._alloca(type_name(element, lanes)))

    def variable(self, value: Reg) -> Slot:
        self.set(slot := self.slot(value.element, value.lanes), value)
        return slot

    def get(self, slot: Slot) -> Reg:
        return self.load(*slot)

    def set(self, slot: Slot, value: Reg) -> None:
        assert value[:2] == slot[:2], (value, slot)
        self.store(value, slot.address)


def mangled(value: Reg) -> str:
    """The type as it stands in an intrinsic's name."""
    return (f"v{value.lanes}" if value.lanes else "") + _MANGLED.get(value.element, value.element)
