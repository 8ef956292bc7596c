"""CPython's bytecode as a graph of a few instructions. Only this file knows Python versions."""

from __future__ import annotations

import dis
import inspect
import operator
import sys
from collections.abc import Iterator
from types import CodeType
from typing import Any

from lanewise.ir import Location


class Instruction:
    """A `branch` has its true successor first; `return` and `raise` have none.

    For tracing, `line` is None where CPython reports none, and `as_decoded` keeps the first
    successors, whatever becomes of the graph.
    """

    __slots__ = ("arg", "as_decoded", "line", "loc", "name", "successors")

    def __init__(self, name: str, arg: Any, loc: Location, line: int | None = None) -> None:
        self.name = name
        self.arg = arg
        self.loc = loc
        self.line = line
        self.successors: list[Instruction] = []
        self.as_decoded = self.successors


NULL = object()  # Fills the slot of a call that CPython keeps for `self`.
Step = tuple[str, Any]

_BINARY: dict[str, Any] = {
    "+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv,
    "//": operator.floordiv, "%": operator.mod, "**": operator.pow, "@": operator.matmul,
    "<<": operator.lshift, ">>": operator.rshift, "&": operator.and_, "|": operator.or_,
    "^": operator.xor, "[]": operator.getitem, "<": operator.lt, "<=": operator.le,
    "==": operator.eq, "!=": operator.ne, ">": operator.gt, ">=": operator.ge,
}  # fmt: skip
_NOT: Step = ("apply", (operator.not_, 1))
_GET_ITEM: Step = ("apply", (operator.getitem, 2))
_IS_NONE: list[Step] = [("const", None), ("apply", (operator.is_, 2))]
_FIXED: dict[str, list[Step]] = {
    "POP_TOP": [("pop", None)],
    "POP_ITER": [("pop", None)],
    "END_FOR": [("pop", None)] if sys.version_info < (3, 13) else [],
    "PUSH_NULL": [("const", NULL)],
    "UNARY_NOT": [_NOT],
    "UNARY_NEGATIVE": [("apply", (operator.neg, 1))],
    "UNARY_POSITIVE": [("apply", (operator.pos, 1))],
    "UNARY_INVERT": [("apply", (operator.invert, 1))],
    "TO_BOOL": [("apply", (bool, 1))],
    "GET_ITER": [("apply", (iter, 1))],
    "BINARY_SUBSCR": [_GET_ITEM],
    "BINARY_SLICE": [("apply", (slice, 2)), _GET_ITEM],
    "STORE_SUBSCR": [("set_item", None)],
    "STORE_SLICE": [("apply", (slice, 2)), ("set_item", None)],
    "LOAD_ASSERTION_ERROR": [("assertion", None)],
    "RETURN_VALUE": [("return", None)],
    "FORMAT_SIMPLE": [("const", ""), ("format", None)],
    "FORMAT_WITH_SPEC": [("format", None)],
    "LIST_APPEND": [("tuple", 1), ("extend", None)],
    "LIST_EXTEND": [("extend", None)],
    "LIST_TO_TUPLE": [("apply", (tuple, 1))],
    "MAP_ADD": [("keywords", 1), ("merge_keywords", None)],
    "DICT_MERGE": [("merge_keywords", None)],
    "DICT_UPDATE": [("merge_keywords", None)],
}
_IGNORED = frozenset(
    "RESUME NOP NOT_TAKEN PRECALL EXTENDED_ARG COPY_FREE_VARS MAKE_CELL KW_NAMES "
    "SET_FUNCTION_ATTRIBUTE DELETE_DEREF "
    "JUMP_FORWARD JUMP_BACKWARD JUMP_BACKWARD_NO_INTERRUPT".split()
)
_WITH_ARGUMENT = {
    "LOAD_CONST": "const", "LOAD_SMALL_INT": "const",
    "LOAD_FAST": "load", "LOAD_FAST_CHECK": "load", "LOAD_FAST_BORROW": "load",
    "STORE_FAST": "store", "DELETE_FAST": "delete", "LOAD_CLOSURE": "load",
    "LOAD_DEREF": "captured", "STORE_DEREF": "store_captured",
    "BUILD_MAP": "keywords", "BUILD_CONST_KEY_MAP": "named_keywords",
    "STORE_ATTR": "set_attribute", "COPY": "copy", "SWAP": "swap",
    "BUILD_TUPLE": "tuple", "BUILD_LIST": "list", "UNPACK_SEQUENCE": "unpack",
    "BUILD_STRING": "join", "CONVERT_VALUE": "convert",
}  # fmt: skip
_PAIRS = {
    "LOAD_FAST_LOAD_FAST": ("load", "load"),
    "LOAD_FAST_BORROW_LOAD_FAST_BORROW": ("load", "load"),
    "STORE_FAST_LOAD_FAST": ("store", "load"),
    "STORE_FAST_STORE_FAST": ("store", "store"),
}
_UNSUPPORTED = {
    "LOAD_FAST_AND_CLEAR": "a comprehension",
    "BUILD_SET": "a set",
    "BEFORE_WITH LOAD_SPECIAL": "a `with` statement",
    "STORE_GLOBAL DELETE_GLOBAL": "assignment to a global",
    "IMPORT_NAME": "an `import` statement",
    "DELETE_SUBSCR DELETE_ATTR": "`del` of an item or attribute",
    "LOAD_BUILD_CLASS": "a class definition",
    "MATCH_CLASS MATCH_MAPPING MATCH_SEQUENCE": "a structural pattern",
}
_COMPREHENSIONS = {
    "<genexpr>": "a generator expression",
    **dict.fromkeys(("<listcomp>", "<setcomp>", "<dictcomp>"), "a comprehension"),
}
# What lies on the stack under the code of a new function, by its flags.
_DEFAULTS, _KEYWORD_DEFAULTS, _ANNOTATIONS, _CELLS, _ANNOTATOR = 1, 2, 4, 8, 16
_NAME_LOADS = ("LOAD_ATTR", "LOAD_GLOBAL", "LOAD_DEREF")
_GENERATOR_FLAGS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


def decode(code: CodeType) -> Instruction:
    """The first instruction. Jumps become `nop`, and what kernels lack `unsupported`."""
    loc = Location(code.co_filename, code.co_firstlineno, function=code.co_name)
    if code.co_flags & _GENERATOR_FLAGS:
        return Instruction("unsupported", "a generator or coroutine", loc)
    bytecode = dis.Bytecode(code)
    guarded = {entry.start for entry in bytecode.exception_entries}  # type: ignore[attr-defined]
    raw = list(bytecode)
    heads: dict[int, Instruction] = {}
    for source in raw:
        loc = _locate(source, loc)
        line = source.positions.lineno if source.positions and source.opname != "RESUME" else None
        heads[source.offset] = Instruction("nop", None, loc, line)
    keywords: tuple[str, ...] = ()
    replaced = dict(_function_steps(raw))
    # A cell is loaded only to be put in a closure, and we find a closure's cells by their names.
    cells = [("load", name) for name in code.co_cellvars + code.co_freevars]
    for source, following in zip(raw, [*raw[1:], raw[-1]], strict=True):
        if source.opname == "KW_NAMES":
            keywords = code.co_consts[source.arg or 0]
        steps = replaced.get(source.offset)
        if steps is None:
            steps = [
                ("const", None) if s in cells else s for s in _translate(source, code, keywords)
            ]
        if source.opname == "CALL":
            keywords = ()
        if source.opname in _NAME_LOADS and following.opname == "POP_TOP":
            steps.append(("unused", None))
        if source.offset in guarded:
            steps = [("unsupported", "a `try` statement")]
        _link(source, _chain(heads[source.offset], steps), heads, heads[following.offset])
    return heads[0]


def _function_steps(raw: list[dis.Instruction]) -> Iterator[tuple[int, list[Step]]]:
    """The steps for the instructions that make a function, by offset. Annotations are skipped."""
    for at, source in enumerate(raw):
        if source.opname != "MAKE_FUNCTION":
            continue
        code = raw[at - 1].argval
        if code.co_name in _COMPREHENSIONS:
            yield source.offset, [("unsupported", _COMPREHENSIONS[code.co_name])]
            continue
        flags, after = source.arg or 0, at + 1
        while raw[after].opname == "SET_FUNCTION_ATTRIBUTE":
            flags |= raw[after].arg or 0
            after += 1
        unused = 1 + (flags & (_ANNOTATIONS | _CELLS | _ANNOTATOR)).bit_count()
        made = ("function", (code, bool(flags & _DEFAULTS), bool(flags & _KEYWORD_DEFAULTS)))
        yield source.offset, [*[("pop", None)] * unused, made]
        if flags & _ANNOTATIONS:
            stop = _start_of_operands(raw, at, unused - 1)
            skipped = raw[_start_of_operands(raw, stop, 1) : stop]
            if not any(i.is_jump_target or i.opcode in dis.hasjrel for i in skipped[1:]):
                yield from ((i.offset, []) for i in skipped[:-1])
                yield skipped[-1].offset, [("const", None)]


def _start_of_operands(raw: list[dis.Instruction], at: int, count: int) -> int:
    """Where the straight code starts that leaves `count` values for the instruction at `at`."""
    while count > 0 and at > 0:
        at -= 1
        count -= dis.stack_effect(raw[at].opcode, raw[at].arg)
    return at


def _locate(source: dis.Instruction, previous: Location) -> Location:
    at = source.positions
    if at is None or not at.lineno:
        return previous
    end = at.end_col_offset if at.end_lineno == at.lineno else None
    return Location(previous.file, at.lineno, at.col_offset, end, previous.function)


def _chain(last: Instruction, steps: list[Step]) -> Instruction:
    for name, arg in steps:
        last.successors.append(Instruction(name, arg, last.loc, last.line))
        (last,) = last.successors
    return last


def _link(
    source: dis.Instruction, last: Instruction, heads: dict[int, Instruction], after: Instruction
) -> None:
    def via(name: str, target: Instruction) -> Instruction:
        step = Instruction(name, None, last.loc, last.line)
        step.successors.append(target)
        return step

    name = source.opname
    if last.name in ("return", "raise", "unsupported"):
        return
    if name == "FOR_ITER":
        done = heads[source.argval]
        last.successors += [
            via("take", after),
            done if sys.version_info >= (3, 12) else via("pop", done),
        ]
    elif last.name == "branch":
        last.successors += [heads[source.argval], via("pop", after) if "OR_POP" in name else after]
        if "_FALSE" in name or "_NOT_NONE" in name:
            last.successors.reverse()
    else:
        last.successors += [heads[source.argval] if name.startswith("JUMP") else after]


def _translate(
    source: dis.Instruction, code: CodeType, keywords: tuple[str, ...]
) -> Iterator[Step]:
    name, arg, value = source.opname, source.arg or 0, source.argval
    if name == "CALL_INTRINSIC_1":  # These were instructions of their own in 3.11.
        name = source.argrepr.removeprefix("INTRINSIC_")
    if name in _IGNORED:
        return
    if name in _FIXED:
        yield from _FIXED[name]
    elif name in _WITH_ARGUMENT:
        yield _WITH_ARGUMENT[name], value
    elif name in _PAIRS:
        yield from zip(_PAIRS[name], value, strict=True)
    elif name == "LOAD_SUPER_ATTR":
        yield from [("const", NULL), ("call", (2, ())), ("attribute", value)]
        yield from [("const", NULL)] if arg & 1 else []
    elif name == "LOAD_GLOBAL":
        steps: list[Step] = [("global", value), ("const", NULL)][: 1 + (arg & 1)]
        yield from steps if sys.version_info >= (3, 13) else reversed(steps)
    elif name in ("LOAD_ATTR", "LOAD_METHOD"):
        yield "attribute", value
        if name == "LOAD_METHOD" or (sys.version_info >= (3, 12) and arg & 1):
            yield "const", NULL
    elif name == "BINARY_OP":
        symbol = source.argrepr
        yield (
            ("in_place", _BINARY[symbol[:-1]])
            if symbol[-1] == "="
            else ("apply", (_BINARY[symbol], 2))
        )
    elif name == "COMPARE_OP":
        yield "apply", (_BINARY[value], 2)
    elif name in ("IS_OP", "CONTAINS_OP"):
        yield from [("swap", 2)] if name == "CONTAINS_OP" else []
        yield "apply", (operator.is_ if name == "IS_OP" else operator.contains, 2)
        yield from [_NOT] if arg else []
    elif name == "FORMAT_VALUE":
        conversion, has_format = value
        yield from [] if has_format else [("const", "")]
        yield from [("swap", 2), ("convert", conversion), ("swap", 2)] if conversion else []
        yield "format", None
    elif name == "BUILD_SLICE":
        yield "apply", (slice, arg)
    elif name == "UNPACK_EX":
        yield "unpack_starred", (arg & 0xFF, arg >> 8)
    elif name == "CALL":
        yield "call", (arg, keywords)
    elif name == "CALL_KW":
        yield "call", (arg, None)  # The names are on the stack.
    elif name == "CALL_FUNCTION_EX":
        yield from [] if sys.version_info >= (3, 14) or arg & 1 else [("const", NULL)]
        yield "call_starred", None
    elif name == "LOAD_COMMON_CONSTANT" and source.argrepr == "AssertionError":
        yield "assertion", None
    elif name == "LOAD_COMMON_CONSTANT":
        yield "unsupported", "a generator expression"
    elif name == "RETURN_CONST":
        yield from [("const", value), ("return", None)]
    elif name == "RAISE_VARARGS":
        yield ("raise", None) if arg == 1 else ("unsupported", "this form of `raise`")
    elif name == "FOR_ITER":
        yield from [("has_next", None), ("branch", None)]
    elif "JUMP" in name and "_IF_" in name:
        if "NONE" in name:
            yield from _IS_NONE
        elif "OR_POP" in name:
            yield "copy", 1
        yield "branch", None
    else:
        known = (what for names, what in _UNSUPPORTED.items() if name in names.split())
        yield "unsupported", next(known, f"this construct ({name})")
