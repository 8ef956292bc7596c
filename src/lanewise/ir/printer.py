"""The IR as text. It is complete and deterministic, so it also keys the compile cache."""

from __future__ import annotations

import hashlib
import struct
from collections.abc import Iterable, Sequence

from lanewise.ir.attributes import Allocation, Element, Fault, Update
from lanewise.ir.kernel import Parameter
from lanewise.ir.nodes import TRUE, Block, Break, Const, Function, Loop, Op, Statement, Value
from lanewise.ir.walk import functions


def to_text(root: Function) -> str:
    printer = _Printer()
    for function in reversed(functions(root)):
        printer.function(function)
    return "\n".join(printer.lines) + "\n"


class _Printer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.numbers: dict[object, int] = {}

    def number(self, thing: object) -> int:
        return self.numbers.setdefault(thing, len(self.numbers))

    def use(self, values: Iterable[Value]) -> str:
        return ", ".join(
            _const(v) if isinstance(v, Const) else f"%{self.number(v)}" for v in values
        )

    def define(self, values: Iterable[Value]) -> str:
        return ", ".join(f"%{self.number(value)}: {value.type}{_role(value)}" for value in values)

    def function(self, function: Function) -> None:
        head = f"function {self.attr(function)}({self.define(function.params)})"
        self.lines.append(f"{head} may fuse:" if function.may_fuse else f"{head}:")
        self.body(function.body, "  ")
        self.lines.append(f"  return {self.use(function.results)}".rstrip())

    def body(self, body: Sequence[Statement], indent: str) -> None:
        for s in body:
            head = f"{indent}{self.define(s.results)} = " if s.results else indent
            if isinstance(s, Op):
                attr = "" if s.attr is None else f"[{self.attr(s.attr)}]"
                self.lines.append(f"{head}{s.name}{attr} {self.use(s.args)}".rstrip())
            elif isinstance(s, Break):
                when = "" if s.condition is TRUE else f" if {self.use([s.condition])}"
                self.lines.append(f"{head}break b{self.number(s.target)}({self.use(s.args)}){when}")
            elif isinstance(s, Loop):
                self.lines.append(f"{head}loop ({self.define(s.params)}) = ({self.use(s.args)}):")
                self.body(s.body, indent + "  ")
                self.lines.append(f"{indent}  next ({self.use(s.nexts)})")
            else:
                if isinstance(s, Block):
                    self.lines.append(f"{head}block b{self.number(s)}:")
                else:
                    limit = f" below {self.use([s.limit])}" if s.limit else ""
                    rows = f", {s.rows} rows at once" if s.rows > 1 else ""
                    rows += f", rows below {s.row_limit}" if s.row_limit else ""
                    width = f", {s.width} wide" if s.width else ""
                    self.lines.append(f"{head}threads{limit}{rows}{width}:")
                self.body(s.body, indent + "  ")

    def attr(self, attr: object) -> str:
        if isinstance(attr, Function):
            return f"{attr.name}.{self.number(attr)}"
        if isinstance(attr, Fault):
            return f"{attr.error.__name__} {attr.number}"
        if isinstance(attr, Allocation):
            digest = f" {hashlib.sha256(attr.data).hexdigest()}" if attr.data else ""
            return f"m{self.number(attr)} {attr.size}{digest}"
        if isinstance(attr, Element):
            return f"{attr.array_name!r}{', any lane' * attr.ignores_mask}"
        if isinstance(attr, Update):
            return " ".join(filter(None, attr))
        return str(attr)


def _role(value: Value) -> str:
    return f" {value.role.name.lower()}" if isinstance(value, Parameter) else ""


def _const(constant: Const) -> str:
    if constant.value != constant.value:
        return f"{constant.type}(nan {struct.pack('>d', constant.value).hex()})"
    return repr(constant)
