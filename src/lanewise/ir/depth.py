"""Room for the compiler to recurse, since it follows the nesting of the user's code.

Each `elif`, `or` and call nests what follows it, and each level takes several of our frames.
Since Python 3.11 a call from Python to Python takes no C stack, so the limit can be far higher.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_EXTRA_FRAMES = 30_000
_lock = threading.RLock()
_users = 0  # The limit belongs to the whole interpreter, so the last to leave restores it.


@contextmanager
def room_to_recurse() -> Iterator[None]:
    global _users
    with _lock:
        _users += 1
        if _users == 1:
            sys.setrecursionlimit(sys.getrecursionlimit() + _EXTRA_FRAMES)
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if _users == 0 and sys.getrecursionlimit() > _EXTRA_FRAMES:
                sys.setrecursionlimit(sys.getrecursionlimit() - _EXTRA_FRAMES)
