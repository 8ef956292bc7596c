"""What the sanitizer found, as data."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple

Kind = Literal[
    "race",
    "same-value-store",
    "uninitialised-read",
    "divergent-barrier",
    "early-return",
    "warp-mask",
    "stray-index",
    "not-finite",
]


class Step(NamedTuple):
    """One thread's part in a bug.

    `action` says what it did, at `file` and `line`. Those two are None for a thread that failed to
    come somewhere. `thread` and `block` are `(x, y, z)`.
    """

    action: str
    file: str | None
    line: int | None
    thread: tuple[int, ...]
    block: tuple[int, ...]


class Finding(NamedTuple):
    """One bug, as it first occurred.

    `kind` is a word such as "race". `array` is the name of the array, and `element` the index in
    it. `steps` has a `Step` for each thread involved. `occurrences` is how often it was seen at
    least, and `message` is its part of the report.
    """

    kind: Kind
    array: str | None
    element: tuple[int, ...] | None  # The index.
    steps: tuple[Step, ...]
    occurrences: int
    message: str


Step.__module__ = Finding.__module__ = "lanewise.sanitizer"  # Pickles hold this name.


class SanitizerError(Exception):
    """A checked launch has bugs. `findings` holds them as data."""

    __module__ = "lanewise"

    def __init__(self, message: str, findings: Sequence[Finding] = ()) -> None:
        super().__init__(message)
        self.findings = tuple(findings)


class StrayIndexError(SanitizerError, IndexError):
    """So that code which expects an `IndexError` goes on working under the sanitizer."""
