"""The names that a library defines, and the ones that it must not."""

from __future__ import annotations

import ctypes
import ctypes.util
import re
import unicodedata
from collections.abc import Sequence
from functools import cache
from typing import Any

_KEYWORDS = frozenset(
    """alignas alignof and_eq asm auto bitand bitor bool case catch char compl concept const
    const_cast consteval constexpr constinit co_await co_return co_yield decltype default delete do
    double dynamic_cast enum explicit export extern false float friend goto inline int long mutable
    namespace new noexcept not_eq nullptr operator or_eq private protected public register
    reinterpret_cast requires restrict short signed sizeof static static_assert static_cast struct
    switch template this thread_local throw true typedef typeid typename typeof typeof_unqual union
    unsigned using virtual void volatile xor xor_eq and break class continue else for if not or
    return try while main std""".split()
)
# What the C library defines, but not as a symbol of its shared objects.
_MACROS = frozenset(
    """NULL EOF FILE I INFINITY NAN alloca assert at_quick_exit atexit complex errno fpclassify
    isfinite isgreater isgreaterequal isless islessequal islessgreater isnormal isunordered linux
    offsetof pthread_atfork signbit unix va_arg va_copy va_end va_list va_start""".split()
)
_RESERVED = re.compile(
    r"_.*|(lw|LW|lanewise|LANEWISE|DLPACK)_.*|(k?DL|k?TVM)[A-Z_].*"
    r"|(u?int\w*|s?size|ptrdiff|max_align|w?char\d*|nullptr)_t"
    r"|(U?INT\w*|SIZE|PTRDIFF|WCHAR|WINT|SIG_ATOMIC)_(MIN|MAX|C|WIDTH)"
)
_LIBRARY_SUFFIXES = "context context_create context_destroy last_error abi_version cpu".split()


def prefix_of(stem: str) -> str:
    """What the library's own functions start with: `shift` for `libshift`."""
    decomposed = unicodedata.normalize("NFKD", stem.removeprefix("lib") or stem)
    plain = "".join(letter for letter in decomposed if not unicodedata.combining(letter))
    prefix = "_".join(re.findall("[A-Za-z0-9]+", plain))
    is_usable = prefix[:1].isalpha() and not _RESERVED.fullmatch(prefix + "_context")
    return prefix if is_usable else f"lib{prefix}"


def typed_name(name: str) -> str:
    return f"{name}_call"


@cache
def _system_libraries() -> list[Any]:
    return [ctypes.CDLL(ctypes.util.find_library(name)) for name in ("c", "m", "pthread", "dl")]


def _is_in_libc(name: str) -> bool:
    for library in _system_libraries():
        try:
            library[name]
        except AttributeError:
            continue
        return True
    return name in _MACROS


def _objection(name: str) -> str | None:
    if not (name.isascii() and name.isidentifier()):
        return "it is not a C identifier"
    if name in _KEYWORDS:
        return "C or C++ reserves it"
    if _is_in_libc(name):
        return "the C library has that name, and the program would call the wrong one"
    if _RESERVED.fullmatch(name):
        return "names like it belong to C, DLPack, TVM or lanewise"
    return None


def check_names(prefix: str, names: Sequence[str]) -> None:
    owners = {f"{prefix}_{suffix}": "the library's own interface" for suffix in _LIBRARY_SUFFIXES}
    for name in names:
        claims = {name: "another entry", typed_name(name): f"the typed function of `{name}`"}
        for symbol in claims:
            taken = symbol in owners and f"`{symbol}` is also the name of {owners[symbol]}"
            if reason := _objection(symbol) or taken:
                raise ValueError(
                    f"cannot export {name!r}: {reason}; "
                    'choose another name, as in @lw.entry(signature, name="...")'
                )
        owners |= claims
