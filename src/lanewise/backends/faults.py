"""Turns a failed check into the exception that the user sees."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from contextvars import ContextVar

from lanewise import ir
from lanewise.errors import excerpts
from lanewise.ir.reporting import ReportedText, chain_of

# Tells coverage how far the thread that failed had come.
LAST_FAULT: ContextVar[ir.Fault | None] = ContextVar("lanewise_last_fault", default=None)


def decode(type: ir.Type, word: int) -> float:
    """Integers arrive extended to a signed 64-bit word, and floats as the bits of a double."""
    if type.is_float:
        return float(struct.unpack("d", struct.pack("q", word))[0])
    return bool(word & 1) if type is ir.BOOL else type.wrap(word)


def exception(
    fault: ir.Fault, words: Sequence[int], thread: Sequence[int], block_dim: Sequence[int]
) -> BaseException:
    """`thread` is the failing thread's position in the whole grid."""
    LAST_FAULT.set(fault)
    values = [decode(type, word) for type, word in zip(fault.types, words, strict=False)]
    block_idx, thread_idx = zip(*map(divmod, thread, block_dim), strict=True)
    source = f"\n{excerpts(chain_of(fault, values))}" if fault.loc else ""
    place = f"in thread {thread_idx} of block {block_idx}{source}"
    if fault.args is None:
        return fault.error(f"{fault.message.format(*values)}, {place}\n{fault.remedy}".rstrip())
    error = fault.error(*(_argument(arg, values) for arg in fault.args))
    error.add_note(f"raised {place}")
    return error


def _argument(described: object, values: Sequence[float]) -> object:
    if isinstance(described, ReportedText):
        return described.text(values)
    return values[described.position] if isinstance(described, ir.Reported) else described
