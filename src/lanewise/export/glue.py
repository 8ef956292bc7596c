"""Writes the C that joins a library's code to its runtime: the tables and the public functions."""

from __future__ import annotations

import os
import string
from collections.abc import Iterable, Sequence

from lanewise import ir, limits
from lanewise.errors import excerpts
from lanewise.export import header
from lanewise.export.entries import dlpack_code
from lanewise.export.host_code import HostCode, Site
from lanewise.export.targets import LEVELS
from lanewise.export.variants import Objects, Variant
from lanewise.ir.reporting import ReportedText, chain_of
from lanewise.language import types as t

HEADER_NAME = "library.h"
# TVM FFI raises any other kind as a RuntimeError, unless its user has registered that kind.
_KNOWN_TO_TVM = (
    RuntimeError, ValueError, TypeError, AttributeError, KeyError, IndexError, AssertionError,
    MemoryError,
)  # fmt: skip
_PLAIN_BYTES = frozenset((string.ascii_letters + string.digits + " _.,:;()[]`'<>=+-").encode())

_HEAD = f"""\
#include "runtime.h"
#pragma GCC visibility push(default)
#include "{HEADER_NAME}"
#pragma GCC visibility pop
"""
_LIBRARY_FUNCTIONS = """\
int {prefix}_abi_version(void) {{ return LANEWISE_ABI_VERSION; }}
const char *{prefix}_cpu(void) {{ return lw_cpu(); }}
const char *{prefix}_last_error(void) {{ return lw_last_error(); }}
void {prefix}_context_destroy({prefix}_context *context) {{ lw_context_destroy((void *)context); }}
{prefix}_context *{prefix}_context_create(int threads, const lanewise_allocator *allocator) {{
    return (void *)lw_context_create(threads, allocator);
}}
"""
_DOORS = """\
int {name}({packed}) {{
    return lw_classic_door({table}, args, type_codes, num_args,
                           ret_value, ret_code, resource_handle);
}}
__attribute__((visibility("default")))
int __tvm_ffi_{name}(void *handle, const lw_any *args, int32_t count, lw_any *result) {{
    return lw_ffi_door({table}, handle, args, count, result);
}}
{typed} {{
    lw_word value;
    if (lw_typed_door({table}, context, (lw_argument[]){arguments}, &value)) return -1;
    {give}return 0;
}}
"""
_WORD_FIELDS = {"T": "pointer", "f": "f", "u": "u", "i": "i", "b": "i"}


def _text(text: str | None) -> str:
    """A C string, whatever the text holds."""
    if text is None:
        return "NULL"
    raw = text.replace("\0", "\\x00").encode(errors="backslashreplace")
    return '"' + "".join(chr(b) if b in _PLAIN_BYTES else f"\\{b:03o}" for b in raw) + '"'


def _braces(fields: Iterable[object]) -> str:
    return "{" + ", ".join(map(str, fields)) + "}"


def _array(type: str, items: Iterable[str]) -> str:
    """It ends with zeros, so it is never empty."""
    return f"(const {type}[]){_braces([*items, '{0}'])}"


def _kind(type: t.Type) -> str:
    return type.dtype.kind if isinstance(type, t.NumberType) else "T"


def _wording(fault: ir.Fault) -> list[tuple[str, int | None]]:
    """Pieces of text, each with the position of the value that follows it."""
    if fault.args is None:
        parsed = string.Formatter().parse(fault.message)
        return [(text, None if field is None else int(field)) for text, field, _, _ in parsed]
    # Python shows an exception's one argument as a string, and several as a tuple.
    opening, show, closing = ("(", repr, ")") if len(fault.args) > 1 else ("", str, "")
    pieces: list[tuple[str, int | None]] = []
    for n, arg in enumerate(fault.args):
        before = ", " if n else opening
        if isinstance(arg, ir.Reported):
            pieces.append((before, arg.position))
        elif isinstance(arg, ReportedText):  # The runtime writes its numbers without their formats.
            quote = "'" * (len(fault.args) > 1)
            for piece in (before + quote, *arg.pieces, quote):
                pieces.append((piece, None) if isinstance(piece, str) else ("", piece[0]))
        else:
            pieces.append((before + show(arg), None))
    return [*pieces, (closing, None)]


def _report(fault: ir.Fault, in_kernel: bool) -> str:
    phrases = [
        _braces([_text(text), 0, 0])
        if position is None
        else _braces([_text(text), repr(_kind(t.NUMBERS[fault.types[position]])), position])
        for text, position in _wording(fault)
    ]
    chain = chain_of(fault)
    place = f"\n{excerpts(chain)}" if fault.loc else ""
    for loc in chain:  # The folders of the machine that built it mean nothing where it runs.
        place = place.replace(loc.file, os.path.basename(loc.file))
    if in_kernel and fault.remedy:
        place += "\n" + fault.remedy
    known = next((base.__name__ for base in fault.error.__mro__ if base in _KNOWN_TO_TVM), None)
    kind, joint = fault.error.__name__, ", " if fault.args is None else "\nraised "
    wording = _array("lw_phrase", phrases)
    return _braces([_text(kind), _text(known), wording, _text(joint), _text(place)])


def _parameter(name: str, type: t.Type) -> str:
    fields = [_text(name), _text(str(type)), repr(_kind(type))]
    if isinstance(type, t.ArrayType):
        dtype = type.dtype.dtype
        fields += [
            f".dtype = {_braces([dlpack_code(type.dtype), 8 * dtype.itemsize, 1])}",
            *map(str, (type.ndim, dtype.alignment, repr(type.layout))),
        ]
    elif isinstance(type, t.NumberType) and not type.scalar.is_float:
        fields += [f"{type.scalar.min + 1}LL - 1", f"{type.scalar.max}ULL"]
    return _braces(fields)


class _Glue:
    def __init__(self, prefix: str, objects: Objects) -> None:
        self.prefix, self.objects = prefix, objects
        self.lines = [_LIBRARY_FUNCTIONS.format(prefix=prefix)]
        self.report_tables: dict[ir.Function, str] = {}
        self.pace_count = 0

    def reports(self, kernel: ir.Kernel, in_kernel: bool) -> str:
        if kernel.function not in self.report_tables:
            name = self.report_tables[kernel.function] = f"lw_reports_{len(self.report_tables)}"
            rows = [_report(fault, in_kernel) for fault in kernel.faults]
            self.lines.append(f"static const lw_report {name}[] = {_braces([*rows, '{0}'])};")
        return self.report_tables[kernel.function]

    def variant(self, variant: Variant) -> str:
        pace, self.pace_count = self.pace_count, self.pace_count + 1
        block, reports = _braces(variant.block or [0]), self.reports(variant.kernel, True)
        code = _braces(f"[{level}] = &{symbol}" for level, symbol in variant.symbols.items())
        return _braces([int(variant.needs), block, pace, reports, code])

    def add_sites(self, sites: Sequence[Site]) -> None:
        rows = []
        for site in sites:
            variants = map(self.variant, self.objects.add_variants(site))
            name = _text(site.launch.kernel.__name__)
            rows.append(_braces([name, _array("lw_variant", variants)]))
        targets = [self.objects.targets.get(level) for level in range(LEVELS)]
        cpus = _braces(_text(target.cpu if target else None) for target in targets)
        fields = [cpus, self.pace_count, limits.MAX_SHARED_BYTES, _array("lw_site", rows)]
        self.lines.append(f"const lw_tables lw_library = {_braces(fields)};")

    def add_entry(self, host: HostCode) -> None:
        entry, has_result = host.entry, host.result != t.none
        fields = [
            _text(entry.name),
            _text(header.describe(host)),
            len(entry._parameters),
            _array("lw_parameter", (_parameter(*pair) for pair in entry._parameters.items())),
            repr(_kind(host.result)) if has_result else 0,
            len(host.kernel.function.params),
            host.most_words,
            "&" + self.objects.add_host_code(host.kernel),
            self.reports(host.kernel, False),
        ]
        table = f"lw_entry_{entry.name}"
        self.lines.append(f"static const lw_entry {table} = {_braces(fields)};")
        kinds = [_kind(type) for type in entry.signature.args]
        names = ["context", *(f"p{n}" for n in range(len(kinds))), "result"]
        arguments = [
            f"{{{kind!r}, {{.{_WORD_FIELDS[kind]} = p{n}}}}}" for n, kind in enumerate(kinds)
        ]
        give = f"if (result) *result = value.{_WORD_FIELDS[_kind(host.result)]};\n    "
        self.lines.append(
            _DOORS.format(
                name=entry.name,
                table="&" + table,
                packed=header.PACKED_PARAMETERS,
                typed=header.typed_head(self.prefix, host, names),
                arguments=_braces([*arguments, "{0}"]),
                give=give if has_result else "",
            )
        )


def write_glue(
    prefix: str, hosts: Sequence[HostCode], sites: Sequence[Site], objects: Objects
) -> str:
    """Adds the code that it refers to to `objects`."""
    glue = _Glue(prefix, objects)
    glue.add_sites(sites)
    for host in hosts:
        glue.add_entry(host)
    declarations = (f"extern const lw_kernel {symbol};" for symbol in objects.code)
    return "\n".join([_HEAD, *declarations, *glue.lines])
