"""Parses one line of a module, as LLVM itself prints it."""

from __future__ import annotations

import re
import struct
from collections.abc import Callable

from lanewise.frontend.cxx.translation.llvm import nodes
from lanewise.frontend.cxx.translation.llvm.nodes import POINTER, VOID, Type, Value

_TOKEN = re.compile(r'[c%@!$]?"[^"]*"|[%@!#$]?[-+\w.$]+|\S')
_TYPE_START = re.compile(r"(i\d+|ptr|void|half|bfloat|float|double|fp128|metadata|[{<[]|%.*)$")
_VALUE_START = re.compile(r'[-%@\d{<[!]|c"')
_ESCAPE = re.compile(rb"\\([0-9A-Fa-f]{2}|\\)")
_ZEROS = frozenset({"null", "undef", "poison", "zeroinitializer"})
BINARY = frozenset(
    "add sub mul sdiv udiv srem urem shl lshr ashr and or xor fadd fsub fmul fdiv frem".split()
)
CASTS = frozenset(
    "trunc zext sext fptrunc fpext fptosi fptoui sitofp uitofp ptrtoint ptrtoaddr inttoptr "
    "bitcast addrspacecast".split()
)
ORDERINGS = frozenset({"acquire", "release", "acq_rel", "seq_cst"})
_EXPRESSIONS = BINARY | CASTS | {"getelementptr"}
_WORD_VALUES = _ZEROS | _EXPRESSIONS | {"true", "false", "splat", "asm", "blockaddress"}


def unescaped(quoted: str) -> bytes:
    def byte(match: re.Match[bytes]) -> bytes:
        return b"\\" if match[1] == b"\\" else bytes([int(match[1], 16)])

    return _ESCAPE.sub(byte, quoted.strip('"').encode())


def quoted(symbol: str) -> str:
    """As LLVM prints it after the `@`."""
    if re.fullmatch(r"[-.A-Za-z_][-.\w]*", symbol, re.ASCII):
        return symbol
    raw = symbol.encode(errors="surrogateescape")
    escaped = re.sub(rb'[^ -~]|["\\]', lambda match: b"\\%02X" % ord(match[0]), raw)
    return f'"{escaped.decode()}"'


class Parser:
    """`named_type` looks up a struct. `registers` has the function's values, by name."""

    def __init__(
        self, line: str, named_type: Callable[[str], Type], registers: dict[str, Value]
    ) -> None:
        self.tokens = [*_TOKEN.findall(line), ""]
        self.at = 0
        self.named_type, self.registers = named_type, registers

    def peek(self) -> str:
        return str(self.tokens[self.at])

    def take(self) -> str:
        self.at += 1
        return str(self.tokens[self.at - 1])

    def accept(self, token: str) -> bool:
        found = bool(self.tokens[self.at] == token)
        self.at += found
        return found

    def after(self, token: str) -> str:
        """What follows the token in the rest of the line, if it is there."""
        rest = self.tokens[self.at :]
        return str(rest[rest.index(token) + 1]) if token in rest else ""

    def skip_parentheses(self) -> None:
        depth = int(self.accept("("))
        while depth:
            token = self.take()
            depth += (token == "(") - (token == ")")

    def flags(self) -> set[str]:
        """The words and attributes up to the next type."""
        found = set()
        while self.peek() and not _TYPE_START.match(self.peek()):
            found.add(self.take())
            self.skip_parentheses()
        return found

    def type(self) -> Type:
        token = self.take()
        if token == "ptr":
            if self.accept("addrspace"):
                self.skip_parentheses()
            return POINTER
        if token[0] == "i":
            return nodes.integer(int(token[1:]))
        if token[0] == "%":
            return self.named_type(token)
        if token == "{" or (token == "<" and self.accept("{")):
            members = []
            while not self.accept("}"):
                members.append(self.type())
                self.accept(",")
            return nodes.struct(members, is_packed=token == "<" and self.accept(">"))
        if token in ("[", "<"):
            count, _, item, _ = self.take(), self.take(), self.type(), self.take()
            return nodes.sequence("array" if token == "[" else "vector", int(count), item)
        return nodes.FLOATS.get(token, VOID)

    def register(self, name: str, type: Type) -> Value:
        """It may be mentioned before it is defined."""
        if name not in self.registers:
            self.registers[name] = Value("parameter", type)
            self.registers[name].name = name
        return self.registers[name]

    def attributes(self) -> tuple[int, Type | None]:
        """Those between a type and its value: the alignment, and a struct passed by value."""
        align, copied = 1, None
        while not (_VALUE_START.match(self.peek()) or self.peek() in {*_WORD_VALUES, ",", ")"}):
            word = self.take()
            if word == "align":
                align = int(self.take())
            elif word == "byval":
                _, copied, _ = self.take(), self.type(), self.take()
            else:
                self.skip_parentheses()
        return align, copied

    def typed(self) -> Value:
        """A type and a value, and the comma after them."""
        value = self.value(self.type())
        self.accept(",")
        return value

    def value(self, type: Type) -> Value:
        token = self.take()
        if token[0] == "%":
            return self.register(token, type)
        if token[0] == "@":
            return Value("symbol", type, literal=token[1:])
        if token in _ZEROS:
            return Value("zero", type)
        if token.startswith('c"'):
            return Value("bytes", type, literal=unescaped(token[1:]))
        if token in ("{", "[", "<"):
            is_packed = token == "<" and self.accept("{")
            items = []
            while self.peek() not in ("}", "]", ">"):
                items.append(self.typed())
            self.at += 1 + is_packed
            return Value("aggregate", type, items)
        if token == "splat":
            _, item, _ = self.take(), self.typed(), self.take()
            return Value("aggregate", type, [item] * type.count)
        if token in _EXPRESSIONS:
            return self._expression(token, type)
        if token in ("blockaddress", "asm") or token[0] == "!":
            self.skip_parentheses()
            return Value(token, type)
        return Value("number", type, literal=_number(token, type))

    def _expression(self, opcode: str, type: Type) -> Value:
        while not self.accept("("):
            if self.take() == "inrange":
                self.skip_parentheses()
        expression = Value(opcode, type)
        if opcode == "getelementptr":
            self._getelementptr(expression)
        elif opcode in CASTS:
            self._cast(expression)
        else:
            expression.operands = [self.typed(), self.typed()]
        self.accept(")")
        return expression

    def instruction(self) -> Value:
        made = Value("", VOID)
        if self.tokens[1] == "=":
            made, _ = self.register(self.take(), VOID), self.take()
        while (opcode := self.take()) in ("tail", "musttail", "notail"):
            pass
        made.opcode, made.line = opcode, self.after("!dbg")[1:]
        made.align = int(self.after("align") or 1)
        if opcode == "br" and self.peek() == "label":
            made.labels = [self.after("label")]
        elif opcode in ("icmp", "fcmp"):
            self._comparison(made)
        else:
            made.flags = self.flags()
            kind = "binary" if opcode in BINARY else "cast" if opcode in CASTS else opcode
            if read := getattr(self, f"_{kind}", None):
                read(made)
            made.flags |= ORDERINGS.intersection(self.tokens)
        return made

    def _operands(self, made: Value, count: int, typed_like: int = 0) -> None:
        made.operands = [self.typed() for _ in range(count)]
        made.type = made.operands[typed_like].type

    def _binary(self, made: Value) -> None:
        first = self.typed()
        made.operands, made.type = [first, self.value(first.type)], first.type

    def _comparison(self, made: Value) -> None:
        while not _TYPE_START.match(self.peek()):
            made.literal = self.take()  # The predicate is the last word.
        self._binary(made)
        truth, count = nodes.integer(1), made.type.count
        made.type = nodes.sequence("vector", count, truth) if count else truth

    def _cast(self, made: Value) -> None:
        made.operands = [self.typed()]
        self.accept("to")
        made.type = self.type()

    def _fneg(self, made: Value) -> None:
        self._operands(made, 1)

    _freeze = _fneg

    def _select(self, made: Value) -> None:
        self._operands(made, 3, typed_like=1)

    def _alloca(self, made: Value) -> None:
        """Its literal is the type of the variable, and its operand a run-time length."""
        made.type, made.literal = POINTER, self.type()
        if self.accept(",") and _TYPE_START.match(self.peek()):
            made.operands = [self.typed()]

    def _load(self, made: Value) -> None:
        made.type, _ = self.type(), self.take()
        made.operands = [self.typed()]

    def _store(self, made: Value) -> None:
        made.operands = [self.typed(), self.typed()][::-1]  # The pointer comes first in all.

    def _atomicrmw(self, made: Value) -> None:
        (made.literal,) = made.flags - {"volatile"}
        self._operands(made, 2, typed_like=1)

    def _cmpxchg(self, made: Value) -> None:
        self._operands(made, 3, typed_like=1)
        made.type = nodes.struct([made.type, nodes.integer(1)], is_packed=False)

    def _getelementptr(self, made: Value) -> None:
        """Its literal is a constant offset, and the stride of each operand after the first."""
        type, _ = nodes.sequence("array", 0, self.type()), self.take()
        operands, offset, strides = [self.typed()], 0, []
        while _TYPE_START.match(self.peek()):
            index = self.typed()
            if index.opcode in ("number", "zero"):
                step, type = type.member(index.literal or 0)
                offset += step
            else:
                type = type.members[0]
                operands.append(index)
                strides.append(type.size)
        made.type, made.operands, made.literal = POINTER, operands, (offset, strides)

    def _phi(self, made: Value) -> None:
        made.type, operands, labels = self.type(), [], []
        while self.accept("["):
            operands.append(self.value(made.type))
            _, label, _ = self.take(), self.take(), self.take()
            labels.append(label)
            self.accept(",")
        made.operands, made.labels = operands, labels

    def _indices(self) -> list[int]:
        indices = []
        while self.peek().isdigit():
            indices.append(int(self.take()))
            self.accept(",")
        return indices

    def _extractvalue(self, made: Value) -> None:
        """Its literal is the slice of the operand's leaves."""
        self._operands(made, 1)
        path = self._indices()
        made.literal = made.type.leaf_range(path)
        for position in path:
            made.type = made.type.member(position)[1]

    def _insertvalue(self, made: Value) -> None:
        self._operands(made, 2)
        made.literal = made.type.leaf_range(self._indices())

    def _extractelement(self, made: Value) -> None:
        self._operands(made, 2)
        made.type = made.type.members[0]

    def _insertelement(self, made: Value) -> None:
        self._operands(made, 3)

    def _shufflevector(self, made: Value) -> None:
        self._operands(made, 3)
        made.type = nodes.sequence("vector", made.operands[2].type.count, made.type.members[0])

    def _call(self, made: Value) -> None:
        """The callee is its first operand, and its literal has the arguments' alignments."""
        made.type = self.type()
        self.skip_parentheses()  # The parameters of a variadic function.
        operands = [self.value(POINTER)]
        if operands[0].opcode == "asm":
            while not self.peek().startswith('"'):
                self.take()
            made.opcode, operands[0].literal = (
                "asm",
                unescaped(self.take()).decode(errors="replace"),
            )
            self.at += 2  # Its constraints.
        self.accept("(")
        aligns = []
        while not self.accept(")"):
            type = self.type()
            aligns.append(self.attributes()[0])
            operands.append(self.value(type))
            self.accept(",")
        made.operands, made.literal = operands, aligns

    def _ret(self, made: Value) -> None:
        made.operands = [] if self.peek() == "void" else [self.typed()]

    def _br(self, made: Value) -> None:
        made.operands = [self.typed()]
        made.labels = [self.tokens[self.at + 1], self.tokens[self.at + 4]]

    def _switch(self, made: Value) -> None:
        """The default's label comes first, and its literal has the cases' numbers."""
        made.operands, _ = [self.typed()], self.take()
        labels, numbers = [self.take()], []
        self.accept("[")
        while not self.accept("]"):
            numbers.append(self.typed().literal)
            _, label = self.take(), self.take()
            labels.append(label)
        made.labels, made.literal = labels, numbers


def _number(token: str, type: Type) -> int:
    """An integer, or the bits of a float."""
    if type.kind == "int":
        return int(token == "true") if token.isalpha() else int(token)
    if token[:2] == "0x" and token[2] in "HRLKM":
        return int(token[3:], 16)
    double = bytes.fromhex(token[2:].zfill(16)) if token[:2] == "0x" else _packed(float(token))
    bits = int.from_bytes(double, "big")
    if type.kind == "double":
        return bits
    if bits >> 52 & 0x7FF == 0x7FF:  # By way of Python's floats, a NaN could change.
        return bits >> 63 << 31 | 0x7F800000 | bits >> 29 & 0x7FFFFF
    return int.from_bytes(struct.pack(">f", *struct.unpack(">d", double)), "big")


def _packed(number: float) -> bytes:
    return struct.pack(">d", number)
