"""A module's text, indexed by name. Each part is parsed when it is first asked for."""

from __future__ import annotations

import re
from functools import cache, cached_property

from lanewise.frontend.cxx.translation.llvm.nodes import (
    VOID,
    BasicBlock,
    Function,
    Type,
    Value,
    Variable,
)
from lanewise.frontend.cxx.translation.llvm.parser import Parser

NAME = r'(?:"[^"]*"|[-\w.$]+)'
DEFINITION = re.compile(rf"^define [^@\n]*@({NAME})\(.*\n(?:.*\n)*?\}}$", re.MULTILINE)
_VARIABLE = re.compile(rf"^@({NAME}) = (.*)$", re.MULTILINE)
_TYPE = re.compile(rf"^(%{NAME}) = type (.*)$", re.MULTILINE)
_LABEL = re.compile(rf"({NAME}):")
_DECLARATION = re.compile(rf"\s*#dbg_declare\(ptr (%{NAME}), !(\d+)")
_LINES_OF_A_SWITCH = re.compile(r"\n {4}(?=i\d)|\n {2}(?=\])")


class Module:
    def __init__(self, text: str) -> None:
        self.text = text
        self.function = cache(self._function)
        self.signature = cache(self._signature)
        self.variable = cache(self._variable)
        self._named_type = cache(self._parse_type)

    @cached_property
    def definitions(self) -> dict[str, str]:
        """The text of each function that has a body."""
        return {match[1]: match[0] for match in DEFINITION.finditer(self.text)}

    @cached_property
    def variables(self) -> dict[str, str]:
        """The text of each global variable."""
        found = _VARIABLE.findall(self.text)
        return {symbol: text for symbol, text in found if not symbol.startswith("llvm.")}

    @cached_property
    def _types(self) -> dict[str, str]:
        return dict(_TYPE.findall(self.text))

    def _parser(self, line: str, registers: dict[str, Value] | None = None) -> Parser:
        return Parser(line, self._named_type, {} if registers is None else registers)

    def _parse_type(self, name: str) -> Type:
        text = self._types[name]
        return VOID if text == "opaque" else self._parser(text).type()

    def _variable(self, symbol: str) -> Variable:
        text = self.variables[symbol]
        parser = self._parser(text)
        flags = parser.flags()
        space = re.match(r"[\w ]*addrspace\((\d)\)", text)
        is_constant = "constant" in flags and "externally_initialized" not in flags
        variable = Variable(symbol, parser.type(), int(space[1]) if space else 0, is_constant)
        if flags.isdisjoint({"external", "extern_weak"}):
            variable.initial = parser.value(variable.type)
        variable.is_undefined = "external" in flags and variable.space != Variable.SHARED
        variable.record = parser.after("!dbg")[1:]
        return variable

    def _signature(self, symbol: str) -> Function:
        """The function without its body."""
        return self._head(self.definitions[symbol].partition("\n")[0], {})

    def _head(self, line: str, registers: dict[str, Value]) -> Function:
        parser = self._parser(line, registers)
        parser.flags()
        result = parser.type()
        function = Function(parser.take()[1:], result)
        parser.accept("(")
        while not (parser.accept(")") or parser.accept("...")):
            type = parser.type()
            align, copied = parser.attributes()
            param = parser.register(parser.take(), type)
            param.align, param.literal = align, copied
            function.params.append(param)
            parser.accept(",")
        return function

    def _function(self, symbol: str) -> Function:
        head, *lines, _ = _LINES_OF_A_SWITCH.sub(" ", self.definitions[symbol]).split("\n")
        registers: dict[str, Value] = {}
        function = self._head(head, registers)
        for line in filter(None, lines):
            if label := _LABEL.match(line):
                function.blocks.append(BasicBlock(f"%{label[1]}"))
            elif declared := _DECLARATION.match(line):
                if declared[1] in registers:
                    function.declarations[registers[declared[1]]] = declared[2]
            elif not line.lstrip().startswith("#dbg"):
                function.blocks[-1].instructions.append(self._parser(line, registers).instruction())
        _copy_structs(function)
        return function


def _copy_structs(function: Function) -> None:
    """Spells out that a struct which is passed by value is the function's own copy."""
    for position, copy in enumerate(function.params):
        if copy.literal:
            given = function.params[position] = Value("parameter", copy.type)
            given.name, copy.opcode = f"{copy.name}.given", "alloca"
            size = Value("number", Type("int", 8, 8, 64), literal=copy.literal.size)
            callee = Value("symbol", copy.type, literal="llvm.memcpy")
            fill = Value("call", VOID, [callee, copy, given, size], [copy.align, copy.align])
            function.blocks[0].instructions[:0] = [copy, fill]
