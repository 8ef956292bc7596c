"""Room for the compiler to recurse, since it follows the nesting of the user's code.

Each `elif`, `or` and call nests what follows it, and each level takes several of our frames.
Since Python 3.11 a call from Python to Python takes no C stack, so the limit can be far higher.
"""

from __future__ import annotations

import contextvars
import gc
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_EXTRA_FRAMES = 30_000
_YOUNG_OBJECTS = 100_000
_usual_thresholds = gc.get_threshold()
_CALLS_ON_ONE_STACK = 12
_STACK_BYTES = 16 * 2**20
_lock = threading.RLock()  # The limit and the size of new stacks are settings of the process.
_users = 0  # The limit belongs to the whole interpreter, so the last to leave restores it.


@contextmanager
def room_to_recurse() -> Iterator[None]:
    """Meanwhile the garbage collector runs seldom, or it would go over the IR again and again."""
    global _users, _usual_thresholds
    with _lock:
        _users += 1
        if _users == 1:
            sys.setrecursionlimit(sys.getrecursionlimit() + _EXTRA_FRAMES)
            _usual_thresholds = young, *older = gc.get_threshold()
            gc.set_threshold(young and max(young, _YOUNG_OBJECTS), *older)
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if _users == 0:
                gc.set_threshold(*_usual_thresholds)
            if _users == 0 and sys.getrecursionlimit() > _EXTRA_FRAMES:
                sys.setrecursionlimit(sys.getrecursionlimit() - _EXTRA_FRAMES)


def run_at_depth(depth: int, work: Callable[[], None]) -> None:
    """Compiling a callee takes a few kilobytes of C stack, and the user's thread may have little.
    So every so many levels of a chain of calls, the work moves to a new thread."""
    if depth % _CALLS_ON_ONE_STACK:
        work()
        return
    errors: list[BaseException] = []

    def run() -> None:
        try:
            work()
        except BaseException as error:
            errors.append(error)

    thread = threading.Thread(target=contextvars.copy_context().run, args=(run,), daemon=True)
    with _lock:
        usual = threading.stack_size(_STACK_BYTES)
        try:
            thread.start()
        except RuntimeError:  # Python 3.12 starts none once the main thread has ended.
            pass
        finally:
            threading.stack_size(usual)
    if thread.ident:
        thread.join()
    else:
        run()
    if errors:
        raise errors[0]
