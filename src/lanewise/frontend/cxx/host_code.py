"""Empties the bodies of host functions, so that a whole `.cu` file compiles without its libraries.

It works on preprocessed text, where every function for the device has its attribute, and it
matches only brackets. A mistake cannot change a result: an emptied body refuses a kernel that
reaches it.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

_TOKEN = re.compile(
    r"""^\#.*
    | (?:u8|[uUL])?R"(?P<fence>[^\s()\\]*)\((?s:.*?)\)(?P=fence)"
    | (?:u8|[uUL])?(?:"(?:\\.|[^"\\\n])*" | '(?:\\.|[^'\\\n])*')
    | \d[\w.']* | \w+ | :: | [^\s\w]""",
    re.MULTILINE | re.VERBOSE,
)
# A stretch of the user's own files. The flag 3 on a line marker means a system header.
_MARKER = re.compile(r'^# \d+ ".*"(?P<flags>[ \d]*)$', re.MULTILINE)
_ATTRIBUTES = {"__attribute__", "__declspec", "alignas", "decltype"}
_SCOPES = {"namespace", "class", "struct", "union"}
_KEPT = {"constexpr", "consteval", "auto"}  # Other code may depend on what such a body says.
_CLOSERS = {"(": ")", "[": "]", "{": "}"}

Tokens = Iterator[re.Match[str]]


def without_host_code(text: str) -> str:
    """Lines stay where they were."""
    pieces, done = [], 0
    for start, end in _host_bodies(_own_tokens(text)):
        lines = text[start:end].split("\n")
        kept = (line if _MARKER.match(line) else " " * len(line) for line in lines)
        pieces += [text[done:start], "\n".join(kept), "__lw_host_code();"]
        done = end
    return "".join([*pieces, text[done:]])


def _own_tokens(text: str) -> Tokens:
    markers = list(_MARKER.finditer(text))
    for marker, end in zip(markers, [*(m.start() for m in markers[1:]), len(text)], strict=True):
        if "3" not in marker["flags"].split():
            yield from (t for t in _TOKEN.finditer(text, marker.end(), end) if t[0][0] != "#")


def _host_bodies(tokens: Tokens) -> Iterator[tuple[int, int]]:
    head: list[str] = []  # The declaration so far. A pair of brackets is its first one.
    is_for_device = False
    for token in tokens:
        word = token[0]
        if (word == "{" and _opens_scope(head)) or word in (";", "}"):
            head, is_for_device = [], False
        elif word not in _CLOSERS:
            head.append(word)
        else:
            inside = _until_closed(tokens, word)
            if head and head[-1] in _ATTRIBUTES and word == "(":
                head.pop()
                is_for_device |= any(each[0] in ("device", "global") for each in inside)
            elif word == "{" and _opens_body(head):
                if inside and not is_for_device and _KEPT.isdisjoint(head):
                    yield token.end(), inside[-1].start()
                head, is_for_device = [], False
            else:
                head.append(word)


def _until_closed(tokens: Tokens, opener: str) -> list[re.Match[str]]:
    """The tokens up to and with the closing bracket. None of them, if it never comes."""
    inside, depth = [], 1
    for token in tokens:
        inside.append(token)
        depth += (token[0] == opener) - (token[0] == _CLOSERS[opener])
        if not depth:
            return inside
    return []


def _after_template(head: list[str]) -> list[str]:
    """Without the template's parameters, which have `class` and `=` of their own."""
    while "template" in head:
        head, depth = head[head.index("template") + 1 :], 0
        for position, word in enumerate(head):
            depth += (word == "<") - (word == ">")
            if not depth:
                head = head[position + 1 :]
                break
    return head


def _opens_scope(head: list[str]) -> bool:
    head = _after_template(head)
    if head[-2:-1] == ["extern"] and head[-1].startswith('"'):
        return True
    return not _SCOPES.isdisjoint(head) and {"(", "=", "enum"}.isdisjoint(head)


def _opens_body(head: list[str]) -> bool:
    """Whether a brace after this starts a function's body, and not an initialiser or a lambda."""
    head = _after_template(head)
    if "(" not in head:
        return False
    before, after = head[: head.index("(")], head[head.index("(") :]
    if "operator" not in before and ("=" in before or "=" in after):
        return False
    return ":" not in after or head[-1] in ("(", "{", ".")  # Else it is a member's, as in `: x{1}`.
