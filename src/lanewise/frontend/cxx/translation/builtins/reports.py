"""What a kernel tells the host: `printf`, failed assertions and traps. Also the refusals."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import partial

from lanewise import ir
from lanewise.errors import CompileError
from lanewise.frontend.cxx.translation import integers
from lanewise.frontend.cxx.translation.builtins.call import Call, Results, Rule
from lanewise.frontend.cxx.translation.frame import Frame
from lanewise.frontend.cxx.translation.memory import pointers
from lanewise.frontend.cxx.translation.memory.accesses import check, in_cases, literally
from lanewise.frontend.cxx.translation.memory.objects import NOTHING
from lanewise.frontend.cxx.translation.scalars import ZERO, Address, Integer, Scalar

_MAX_STRING = 128  # Bytes that `%s` prints of a string that is not a literal.
_CONVERSION = re.compile(r"%([-+ #0]*)(\*|\d*)(?:\.(\*|\d*))?(hh|h|ll|l|L|z|j|t|)(.?)", re.DOTALL)
_BITS = {"hh": 8, "h": 16, "": 32}
_REFUSALS = {
    "heap": "`{}` is not supported: a kernel has no heap, so pass it an array",
    "clock": "`{}` is not supported: a kernel has no clock",
    "texture": "textures and surfaces (`{}`) are not supported; read an array instead",
    "launch": "launches from a kernel (`<<<...>>>`) are not supported; launch from the host",
    "tensor": "tensor cores (`{}`) are not supported",
}


def refusal(call: Call) -> CompileError:
    reason = call.name.removeprefix("refused_")
    message = _REFUSALS.get(reason, reason.replace("_", " ") + " (`{}`) is not supported")
    return call.frame.refusal(message.format(call.tag))


def literal(pointer: Address) -> str | None:
    """The text of a string that is known at compile time."""
    target, *others = pointer.objects
    if others or target.space is not ir.CONSTANT or pointer.steps is not ZERO:
        return None
    text = target.memory.data[pointer.displacement :].partition(b"\0")[0]
    return text.decode(errors="replace")


def _fail(error: type[Exception], message: str, call: Call) -> Results:
    check(call.b, ir.FALSE, error, literally(message))
    return []


def _assertion(call: Call) -> Results:
    condition = literal(call.frame.address(call.operands[0]))
    return _fail(AssertionError, f"the assertion `{condition}` failed", call)


def _printf(call: Call) -> Results:
    """Gives the number of arguments, as CUDA's does."""
    b, frame = call.b, call.frame
    template, arguments = frame.address(call.operands[0]), call.operands[1:]
    choices = [template] if len(template.objects) == 1 else []
    if not choices and not template.unit:
        choices = [
            template._replace(objects=frozenset({each}))
            for each in pointers.in_order(template.objects - {NOTHING})
        ]
    texts = [literal(choice) for choice in choices]
    if not texts or None in texts:
        raise frame.refusal("the format of `printf` must be a string literal")

    def print_with(text: str) -> list[ir.Value]:
        _Line(frame, iter([frame.one(argument) for argument in arguments])).print(text)
        return []

    tests = [pointers.is_into(b, template, *choice.objects) for choice in choices]
    in_cases(
        b,
        [(test, partial(print_with, text or "")) for test, text in zip(tests, texts, strict=True)],
        [],
    )
    return [ir.const(ir.I32, len(arguments))]


class _Line:
    """The pieces of one `print`."""

    def __init__(self, frame: Frame, arguments: Iterator[Scalar]) -> None:
        self.frame, self.b, self.arguments = frame, frame.b, arguments
        self.texts = [""]
        self.codes: list[str] = []
        self.values: list[ir.Value] = []

    def print(self, template: str) -> None:
        start = 0
        for match in _CONVERSION.finditer(template):
            self.texts[-1] += template[start : match.start()]
            self._convert(match)
            start = match.end()
        self.texts[-1] += template[start:]
        self.b.emit("print", self.values, (), ir.Format(tuple(self.texts), tuple(self.codes)))

    def _add(self, value: ir.Value, code: str) -> None:
        """Without a code, the value is a byte of text."""
        self.texts[-1] += "" if code else "\0"
        self.texts.append("")
        self.codes.append(code)
        self.values.append(value)

    def _next(self, conversion: str, wanted: type | tuple[type, ...]) -> Scalar:
        argument = next(self.arguments, None)
        if argument is None:
            raise self.frame.refusal(f"`printf` has no argument for its `{conversion}`")
        if not isinstance(argument, wanted):
            raise self.frame.refusal(f"the argument of `printf` does not suit its `{conversion}`")
        return argument

    def _field(self, text: str) -> str:
        """A width or a precision."""
        if text != "*":
            return text
        given = self.frame.word(self._next("*", Integer))
        if not isinstance(given, ir.Const):
            raise self.frame.refusal("a `*` in the format of `printf` needs a constant")
        return str(given.value)

    def _convert(self, match: re.Match[str]) -> None:
        b, frame, (flags, width, precision, length, letter) = self.b, self.frame, match.groups()
        if not letter or letter not in "diuoxXpcsfFeEgGaA":
            self.texts[-1] += "%" if letter == "%" else match[0]
            return
        field = f"%{flags}{self._field(width)}"
        digits = "-" if precision is None else self._field(precision)
        code = field if digits.startswith("-") else f"{field}.{digits or 0}"
        if letter == "s":
            pointer = self._next(match[0], Address)
            assert isinstance(pointer, Address)
            if (text := literal(pointer)) is not None:
                self.texts[-1] += f"{code}s" % text
            else:
                self._string(pointer, field, None if code == field else int(digits or 0))
        elif letter in "fFeEgGaA":
            self._add(frame.word(self._next(match[0], ir.Value)), code + letter)
        else:
            bits = 64 if letter == "p" else _BITS.get(length, 64)
            given = frame.word(self._next(match[0], (Integer, Address)))
            number = integers.narrow(b, Integer(given, min(bits, given.type.bits)), letter in "di")
            if letter == "c":
                self._add(b.cast(number, ir.I32), f"{field}c")
            else:
                code = f"%#{code[1:]}llx" if letter == "p" else f"{code}ll{letter}"
                self._add(b.cast(number, ir.I64 if letter in "di" else ir.U64), code)

    def _string(self, pointer: Address, field: str, precision: int | None) -> None:
        """Its bytes are operands of the one `print`, so that threads' lines stay apart."""
        b, memory = self.b, self.frame.memory
        sizes = [each.memory.size or _MAX_STRING for each in pointer.objects - {NOTHING}]
        most = min(
            max(sizes, default=1), _MAX_STRING, _MAX_STRING if precision is None else precision
        )

        def byte(position: ir.Value) -> ir.Value:
            return memory.load(pointers.advanced(b, pointer, position, 1), ir.I8, 1, 1)

        after, loop = ir.Block([ir.Value(ir.I64)]), ir.Loop([ZERO], b.loc)
        with b.inside(after), b.inside(loop):
            (position,) = loop.params
            if most == precision:
                b.leave(after, [position], b.op("le", most, position))
            b.leave(after, [position], b.op("eq", byte(position), 0))
            message = f"`%s` prints at most {_MAX_STRING} bytes of a string that is not a literal"
            check(b, b.op("lt", position, _MAX_STRING), ValueError, message)
            loop.nexts = (b.op("add", position, 1),)
        (length,) = after.results
        width = int(re.sub(r"\D", "", field) or 0)
        spaces = [b.cast(b.op("select", b.op("le", length, n), 32, 0), ir.U8) for n in range(width)]
        text = []
        with_text = b.op("lt", 0, length)
        for n in range(most):
            at = b.op("min", n, b.op("sub", length, 1))
            (found,) = in_cases(b, [(with_text, lambda: [byte(at)])], [ir.I8])  # noqa: B023
            text.append(b.cast(b.op("select", b.op("lt", n, length), found, 0), ir.U8))
        for value in text + spaces if "-" in field else spaces + text:
            self._add(value, "")


RULES: dict[str, Rule] = {
    "printf": _printf,
    "assert_fail": _assertion,
    "trap": partial(_fail, RuntimeError, "the kernel trapped"),
    "cxa_pure_virtual": partial(_fail, RuntimeError, "a pure virtual function was called"),
}
