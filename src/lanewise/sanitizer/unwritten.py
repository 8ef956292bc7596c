"""Which bytes of the arrays from `lw.empty` and `cuda.device_array` nobody has written.

Checked launches keep a flag for each byte. The host, other libraries and unchecked launches write
without telling us, so new memory is also filled with a pattern: where that has changed, somebody
wrote.
"""

from __future__ import annotations

import weakref
from typing import Any, NamedTuple

import numpy as np

from lanewise import _native

Bytes = np.ndarray[Any, np.dtype[np.uint8]]
# A NaN, as a float32 and twice over as a float64, and an unlikely integer.
_PATTERN = np.frombuffer(np.uint32(0xFFFBA5D3).tobytes(), np.uint8)
_FEW_BYTES = 16384


class _Tracked(NamedTuple):
    flags: Bytes
    word: int  # The bytes that are compared with the pattern together.
    owner: weakref.ref[Any]


_tracked: dict[int, _Tracked] = {}  # By address.


def _bytes_at(address: int, count: int) -> Bytes:
    return _native.bytes_at(address, count, True, None)


def _pattern(count: int) -> Bytes:
    return np.full(-(-count // 4), _PATTERN.view(np.uint32)[0]).view(np.uint8)[:count]


def track(host: np.ndarray[Any, Any]) -> None:
    if not host.nbytes:
        return
    address, stop = np.lib.array_utils.byte_bounds(host)
    count = stop - address
    _bytes_at(address, count)[:] = _pattern(count)
    owner = host
    while isinstance(owner.base, np.ndarray):  # Views keep this one alive.
        owner = owner.base

    def forget(reference: weakref.ref[Any], tracked: dict[int, _Tracked] = _tracked) -> None:
        if (entry := tracked.get(address)) and entry.owner is reference:
            tracked.pop(address, None)

    # Among millions of integers, one may well equal four bytes of the pattern.
    word = 4 if count <= _FEW_BYTES or host.dtype.kind in "fc" else 8
    _tracked[address] = _Tracked(np.ones(count, np.uint8), word, weakref.ref(owner, forget))


def flags(start: int, stop: int) -> Bytes | None:
    """The flags of these addresses, which a launch clears; None if all have been written."""
    for address, entry in _tracked.copy().items():
        if address <= start and stop <= address + entry.flags.size:
            first, last = start - address, stop - address
            if entry.flags[first:last].any():
                _notice_writes(address, entry, first, last)
                if entry.flags[first:last].any():
                    return entry.flags[first:last]
            if last - first == entry.flags.size:
                _tracked.pop(address, None)
    return None


def _notice_writes(address: int, entry: _Tracked, first: int, last: int) -> None:
    word, size = entry.word, entry.flags.size
    # A tail that is short of a word is judged with the word before it.
    first = max(min(first, size - word), 0) // word * word
    last = size if size - last < 2 * word else last + -last % word
    marks = entry.flags[first:last]
    differs = _bytes_at(address + first, last - first) != _pattern(last - first)
    changed = differs & marks.view(bool)
    whole = max(changed.size // word - 1, 0) * word
    words = np.dtype(f"u{word}")
    marks[:whole].view(words)[changed[:whole].view(words) != 0] = 0
    if changed[whole:].any():
        marks[whole:] = 0
