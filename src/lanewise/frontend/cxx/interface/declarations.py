"""Reads a module's functions and variables from its debug information.

LLVM's own types will not do: they have lost names, signs, and the members of unions. llvmlite
cannot read metadata, but in LLVM's text each node is one line of `key: value` fields.
"""

from __future__ import annotations

import re
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from lanewise import ir
from lanewise.frontend.cxx.interface.c_types import (
    Array,
    Bfloat16,
    CType,
    Half,
    Member,
    Number,
    Pointer,
    Struct,
)
from lanewise.frontend.cxx.translation.llvm.module import NAME

_SYMBOL = f"@({NAME})"
_NODE = re.compile(r"^(!\d+) = (?:distinct )?(.*)", re.MULTILINE)
_FIELD = re.compile(r'(\w+): ("[^"]*"|[^,)]*)')
_FUNCTION = re.compile(rf"^define ([^@\n]*){_SYMBOL}\(.* !dbg (!\d+) ", re.MULTILINE)
_VARIABLE = re.compile(rf"^{_SYMBOL} = ([\w ]*)addrspace\([14]\) (.*), !dbg (!\d+)", re.MULTILINE)
_OUTER_SCOPES = ("DIFile", "DICompileUnit", "DINamespace")
_KINDS = {"boolean": "b", "float": "f", "signed": "i", "signed_char": "i"}
_QUALIFIERS = {"const_type": "const {}", "volatile_type": "volatile {}"}
_POINTERS = {"pointer_type": "*", "reference_type": "&", "rvalue_reference_type": "&&"}
_HALVES = {"__half": Half("__half", 2, "f"), "__nv_bfloat16": Bfloat16("__nv_bfloat16", 2, "u")}

Node = dict[str, str]


class Function(NamedTuple):
    symbol: str
    name: str  # With its namespaces and template arguments.
    location: ir.Location
    is_kernel: bool
    node: str


class Parameter(NamedTuple):
    name: str  # Empty if the source gives none.
    type: CType


class Variable(NamedTuple):
    symbol: str
    name: str
    location: ir.Location
    type: CType
    is_constant: bool  # `__constant__`, which kernels only read.
    is_fixed: bool  # `const`, so that not even the host can change it.
    is_in_function: bool  # A static one, which no expression outside can name.


class Declarations:
    def __init__(self, llvm: str) -> None:
        self._llvm = llvm
        self._lines: dict[str, str] = dict(_NODE.findall(llvm))
        self._types: dict[str, CType] = {}

    @cached_property
    def functions(self) -> dict[str, Function]:
        """By symbol."""
        found = {}
        for linkage, written, number in _FUNCTION.findall(self._llvm):
            symbol, node = _unquoted(written), self._node(number)
            name, location = self._qualified(node), self._location(node)
            found[symbol] = Function(symbol, name, location, "ptx_kernel" in linkage, number)
        return found

    @cached_property
    def variables(self) -> dict[str, Variable]:
        """By symbol. Those of shared memory are not among them."""
        found = {}
        for written, linkage, definition, number in _VARIABLE.findall(self._llvm):
            symbol, node = _unquoted(written), self._node(self._node(number)["var"])
            if "name" in node and "extern" not in linkage:  # A string literal has no name.
                is_constant = definition.removeprefix("externally_initialized ")[:8] == "constant"
                is_fixed = is_constant and self._is_const(node["type"])
                name, location = self._qualified(node), self._location(node)
                is_in_function = self._node(node["scope"])["class"] not in _OUTER_SCOPES
                flags = is_constant, is_fixed, is_in_function
                found[symbol] = Variable(symbol, name, location, self._type(node["type"]), *flags)
        return found

    def parameters(self, function: Function) -> list[Parameter]:
        pattern = rf'!DILocalVariable\(name: ("[^"]*"), arg: (\d+), scope: {function.node},'
        names = {int(position): name for name, position in re.findall(pattern, self._llvm)}
        return [
            Parameter(_unquoted(names.get(position, "")), self._type(type))
            for position, type in enumerate(self._signature(function)[1:], 1)
        ]

    def result(self, function: Function) -> CType:
        return self._type(self._signature(function)[0])

    def _signature(self, function: Function) -> list[str]:
        return self._items(self._node(self._node(function.node)["type"])["types"])

    def _node(self, number: str) -> Node:
        line = self._lines[number]
        fields = {key: _unquoted(value) for key, value in _FIELD.findall(line)}
        tag = fields.get("tag", "").removeprefix("DW_TAG_")
        return {**fields, "class": line[1:].partition("(")[0], "tag": tag}

    def _items(self, number: str | None) -> list[str]:
        return re.findall(r"!\d+|null", self._lines[number]) if number else []

    def _location(self, node: Node) -> ir.Location:
        file = self._node(node["file"])["filename"]
        return ir.Location(file, int(node.get("line", 1)), function=node.get("name", ""))

    def _qualified(self, node: Node) -> str:
        names = []
        while node["class"] not in ("DIFile", "DICompileUnit"):
            names += [node["name"]] if "name" in node else []
            if node.get("scope", "null") == "null":
                break
            node = self._node(node["scope"])
        return "::".join(reversed(names))

    def _type(self, number: str | None) -> CType:
        if number in (None, "null"):
            return CType("void", 0)
        assert number
        if number not in self._types:
            self._types[number] = self._read_type(self._node(number))
        return self._types[number]

    def _read_type(self, node: Node) -> CType:
        tag, name, size = node["tag"], self._spelling(node), int(node.get("size", 0)) // 8
        if node["class"] == "DIBasicType":
            kind = _KINDS.get(node.get("encoding", "").removeprefix("DW_ATE_"), "u")
            if (kind, size) == ("f", 2):
                return Half(name, size, kind) if name == "_Float16" else Bfloat16(name, size, "u")
            return Number(name, size, kind) if 0 < size <= 8 else CType(name, size)
        if tag in _POINTERS:
            return Pointer(name, 8, "u", self._number(node["baseType"]))
        if tag == "array_type":
            type = self._type(node["baseType"])
            for count in reversed(self._extents(node)):
                type = Array(name, count * type.size, type, count)
            return type
        if tag in ("structure_type", "class_type", "union_type"):
            return _HALVES.get(name) or self._struct(node, name, size)
        if "baseType" in node and tag != "ptr_to_member_type":  # An alias, a qualifier or an enum.
            return replace(self._type(node["baseType"]), name=name)
        return Number(name, size, "i") if tag == "enumeration_type" else CType(name, size)

    def _is_const(self, number: str) -> bool:
        node = self._node(number)
        is_wrapped = node["tag"] in ("typedef", "array_type", "volatile_type")
        return self._is_const(node["baseType"]) if is_wrapped else node["tag"] == "const_type"

    def _number(self, number: str) -> Number | None:
        """The basic type behind any aliases. It enters no struct, which may point at itself."""
        while number != "null":
            node = self._node(number)
            if node["class"] == "DIBasicType":
                type = self._type(number)
                return type if isinstance(type, Number) else None
            if node["tag"] not in ("typedef", *_QUALIFIERS):
                break
            number = node["baseType"]
        return None

    def _struct(self, node: Node, name: str, size: int) -> Struct:
        members, shares_bytes = [], node["tag"] == "union_type"
        for element in map(self._node, self._items(node.get("elements"))):
            if element["tag"] not in ("member", "inheritance"):
                continue
            flags, offset = element.get("flags", ""), int(element.get("offset", 0)) // 8
            if "StaticMember" in flags:
                continue
            type = self._type(element["baseType"])
            if "BitField" in flags or "Virtual" in flags:
                shares_bytes = True
            elif element["tag"] == "inheritance" and isinstance(type, Struct):
                shares_bytes |= type.shares_bytes
                members += [each._replace(offset=offset + each.offset) for each in type.fields]
            else:
                members.append(Member(element.get("name", ""), offset, type))
        return Struct(name, size, tuple(members), shares_bytes)

    def _extents(self, array: Node) -> list[int]:
        counts = (self._node(each).get("count", "") for each in self._items(array["elements"]))
        return [int(count) if count.isdigit() else 0 for count in counts]

    def _spelling(self, node: Node) -> str:
        """It does not look inside structs, which may point at themselves."""
        if "name" in node:
            return node["name"]
        if node["class"] == "DISubroutineType":
            return "function"
        if node["class"] == "DICompositeType" and node["tag"] != "array_type":
            return node["tag"].removesuffix("_type")
        base = node.get("baseType", "null")
        inner = "void" if base == "null" else self._spelling(self._node(base))
        if node["tag"] == "array_type":
            return inner + "".join(f"[{count}]" for count in self._extents(node))
        return _QUALIFIERS.get(node["tag"], "{}").format(inner) + _POINTERS.get(node["tag"], "")


def _unquoted(text: str) -> str:
    if not text.startswith('"'):
        return text
    raw = re.sub(
        rb"\\(\\|[0-9A-F]{2})",
        lambda escape: b"\\" if escape[1] == b"\\" else bytes([int(escape[1], 16)]),
        text[1:-1].encode(),
    )
    return raw.decode(errors="surrogateescape")
