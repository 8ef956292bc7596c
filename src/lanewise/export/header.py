"""Writes a library's C header."""

from __future__ import annotations

import inspect
import re
from collections.abc import Sequence
from pathlib import Path

from lanewise import ir
from lanewise.export.host_code import HostCode
from lanewise.export.names import typed_name
from lanewise.language import types as t

C_FOLDER = Path(__file__).parent / "c"
FIRST_LINE = "/* Written by lanewise. The next export replaces it. */\n"
PACKED_PARAMETERS = (
    "TVMValue *args, int *type_codes, int num_args,\n"
    "    TVMValue *ret_value, int *ret_code, void *resource_handle"
)

_TEMPLATE = """\
#ifndef LANEWISE_LIBRARY_{prefix}_H
#define LANEWISE_LIBRARY_{prefix}_H

{types}
#ifdef __cplusplus
extern "C" {{
#endif

/* The LANEWISE_ABI_VERSION that the library was built with. */
int {prefix}_abi_version(void);

/* The code that it chose for this processor, such as "x86-64-v3", or NULL if it has none. */
const char *{prefix}_cpu(void);

/* "Type: text" of this thread's last failure, or "". It is valid until the thread's next one. */
const char *{prefix}_last_error(void);

/* Threads and memory for calls. Wherever one is taken, NULL stands for the default context. */
typedef struct {prefix}_context {prefix}_context;

/* `threads` counts the caller, and 0 means the default. With a NULL `allocator`, memory comes from
 * libc. Returns NULL on failure. */
{prefix}_context *{prefix}_context_create(int threads, const lanewise_allocator *allocator);

/* Stops the context's threads. No call may be using it. */
void {prefix}_context_destroy({prefix}_context *context);

/* Each entry has a typed function, and TVM's classic packed function, whose `resource_handle` is
 * a context. They return 0, or -1 with the error set. Arguments are borrowed for the call. */
{entries}
#ifdef __cplusplus
}}
#endif

#endif
"""


def c_type(type: t.Type) -> str:
    if not isinstance(type, t.NumberType):
        return "const DLTensor *"
    return {ir.BOOL: "bool ", ir.F32: "float ", ir.F64: "double "}.get(type.scalar, f"{type}_t ")


def describe(host: HostCode) -> str:
    entry = host.entry
    parameters = ", ".join(f"{name}: {type}" for name, type in entry._parameters.items())
    return f"{entry.name}({parameters})" + ("" if host.result == t.none else f" -> {host.result}")


def typed_head(prefix: str, host: HostCode, names: Sequence[str]) -> str:
    """`names` stand after the types of the context, the arguments and the result."""
    types = [f"{prefix}_context *", *map(c_type, host.entry.signature.args)]
    if host.result != t.none:
        types.append(c_type(host.result) + "*")
    listed = ", ".join(type + name for type, name in zip(types, names, strict=False))
    return f"int {typed_name(host.entry.name)}({listed})"


def _comment(text: str) -> str:
    """Text that cannot end the comment, start another, form a trigraph or join two lines."""
    text = re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", text)
    lines = ["".join(c if c.isprintable() else " " for c in line) for line in text.splitlines()]
    return "/* " + "\n * ".join(line.rstrip("\\ ") for line in lines).replace("* \n", "*\n") + " */"


def _declarations(prefix: str, host: HostCode) -> str:
    entry = host.entry
    about = f"{describe(host)}\n\n{inspect.getdoc(entry.py_func) or ''}".strip()
    # A parameter's name could be a keyword or a macro of the caller's, so it is only a comment.
    names = [f" /* {name} */" for name in ("context", *entry._parameters, "result")]
    typed = typed_head(prefix, host, names).replace("  /*", " /*")
    return f"\n{_comment(about)}\n{typed};\nint {entry.name}({PACKED_PARAMETERS});\n"


def write_header(prefix: str, hosts: Sequence[HostCode]) -> str:
    return FIRST_LINE + _TEMPLATE.format(
        prefix=prefix,
        types=(C_FOLDER / "types.h").read_text(encoding="utf-8"),
        entries="".join(_declarations(prefix, host) for host in hosts),
    )
