"""From the marks in LLVM's text to the site of each byte of machine code, by way of DWARF.

LLVM is told that an instruction's line is its site plus one, and that its column is the number of
its basic block. Debug information does not change the code that it generates.
"""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lanewise.backends.cpu.abi import Worker
from lanewise.backends.cpu.llvm.symbols import section
from lanewise.backends.cpu.target import Target
from lanewise.profiler.native import Integers
from lanewise.profiler.probes import MARK

_FUNCTION = re.compile(r"^(define [^\n]*) \{\n(.*?)\n\}$", re.MULTILINE | re.DOTALL)
# Intrinsics become instructions, but for those that copy memory.
_CALL = re.compile(r"  (%\S+ = )?call (?!.*@llvm\.(?!mem))")
_UNIT, _FILE, _TYPE, _FIRST_FREE = 1000, 1001, 1002, 1005  # Numbers of metadata.
_METADATA = f"""
!llvm.dbg.cu = !{{!{_UNIT}}}
!llvm.module.flags = !{{!1003, !1004}}
!{_UNIT} = distinct !DICompileUnit(language: DW_LANG_C, file: !{_FILE}, isOptimized: true, \
emissionKind: LineTablesOnly)
!{_FILE} = !DIFile(filename: "sites", directory: "")
!{_TYPE} = !DISubroutineType(types: !{{}})
!1003 = !{{i32 2, !"Debug Info Version", i32 3}}
!1004 = !{{i32 2, !"Dwarf Version", i32 4}}
"""
_COLUMNS = 65535


def with_debug_information(text: str, target: Target) -> str:
    """Functions with marks go to a section of their own. Time in any other counts as a call."""
    nodes: dict[str, int] = {}
    is_mach_o = "-apple-" in target.triple
    home = "__TEXT,__sites,regular,pure_instructions" if is_mach_o else ".text.sites"

    def node(description: str) -> str:
        return f"!{nodes.setdefault(description, _FIRST_FREE + len(nodes))}"

    def annotate(function: re.Match[str]) -> str:
        header, lines = function[1], function[2].split("\n")
        sites = (int(line.removeprefix(MARK)) for line in lines if line.startswith(MARK))
        is_entry, site = "@entry(" in header, next(filter(None, sites), 0)
        if not is_entry and not site:
            return function[0]
        scope = node(
            f'distinct !DISubprogram(name: "f{len(nodes)}", file: !{_FILE}, type: !{_TYPE}, '
            f"spFlags: DISPFlagDefinition | DISPFlagOptimized, unit: !{_UNIT})"
        )
        own_site = site = 0 if is_entry else site
        annotated, block = [], 0
        for n, line in enumerate(lines):
            if line.startswith(MARK):
                site = int(line.removeprefix(MARK)) or own_site
            elif line.endswith(":"):
                block = block % _COLUMNS + 1
                annotated.append(line)
            else:
                # After the entry point returns, the scheduler works on a barrier's behalf.
                if _CALL.match(line) or (is_entry and line.startswith("  ret ")):
                    annotated += _note_site(site, n)
                place = node(f"!DILocation(line: {site + 1}, column: {block}, scope: {scope})")
                annotated.append(f"{line}, !dbg {place}")
        return "\n".join([f'{header} section "{home}" !dbg {scope} {{', *annotated, "}"])

    text = _FUNCTION.sub(annotate, text)
    return text + _METADATA + "".join(f"!{n} = {each}\n" for each, n in nodes.items())


def _note_site(site: int, name: int) -> list[str]:
    return [
        f"  %field{name} = getelementptr i8, ptr %worker, i64 {int(Worker.COUNTERS)}",
        f"  %row{name} = load ptr, ptr %field{name}",
        f"  store volatile i64 {site}, ptr %row{name}",
    ]


class _Row(NamedTuple):
    offset: int
    line: int
    column: int


def sites_of_bytes(code: bytes, length: int) -> Integers:
    """The site to blame for a sample at each offset in the section.

    An interrupt waits for the slow instruction to finish, and so shows the address of the next.
    So within a basic block, the first instruction of a line stands for the line before it.
    """
    sites, before = np.zeros(length, np.int32), _Row(0, 1, 0)
    rows = [row for row in _rows(section(code, ".debug_line")) if row.line]
    for row, end in zip(rows, [*(row.offset for row in rows[1:]), length], strict=True):
        sites[row.offset : end] = row.line - 1
        if row.column == before.column and row.offset < end:
            sites[row.offset] = before.line - 1
        before = row
    return sites


# DWARF 4, section 6.2.5.
_EXTENDED, _COPY, _ADVANCE_PC, _ADVANCE_LINE, _SET_FILE, _SET_COLUMN = range(6)
_CONST_ADD_PC = 8


def _rows(table: bytes) -> Iterator[_Row]:
    """Runs the line number program. It has one sequence, which starts with the section."""
    _, _, header_bytes, step, _, _, line_base, line_range, first_special = struct.unpack_from(
        "<IHIBBBbBB", table
    )
    operand_counts, stream = table[16:], iter(table[10 + header_bytes :])
    offset, line, column = 0, 1, 0
    for opcode in stream:
        if opcode >= first_special:
            steps, lines = divmod(opcode - first_special, line_range)
            offset, line = offset + step * steps, line + line_base + lines
            yield _Row(offset, line, column)
        elif opcode == _COPY:
            yield _Row(offset, line, column)
        elif opcode == _ADVANCE_PC:
            offset += step * _leb128(stream)
        elif opcode == _CONST_ADD_PC:
            offset += step * ((255 - first_special) // line_range)
        elif opcode == _ADVANCE_LINE:
            line += _leb128(stream, is_signed=True)
        elif opcode == _SET_COLUMN:
            column = _leb128(stream)
        elif opcode == _EXTENDED:
            for _ in range(_leb128(stream)):
                next(stream)
        else:
            for _ in range(operand_counts[opcode - 1]):
                _leb128(stream)


def _leb128(stream: Iterator[int], is_signed: bool = False) -> int:
    value = shift = 0
    for byte in stream:
        value, shift = value | (byte & 0x7F) << shift, shift + 7
        if byte < 0x80:
            return value - (1 << shift) if is_signed and byte & 0x40 else value
    raise ValueError("the line table ends inside a number")
