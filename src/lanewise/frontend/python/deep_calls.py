"""Compiling a callee takes a few kilobytes of C stack, and the user's thread may have little."""

from __future__ import annotations

import contextvars
import threading
from collections.abc import Callable

_CALLS_ON_ONE_STACK = 12
_STACK_BYTES = 16 * 2**20
_lock = threading.Lock()  # The size of new threads' stacks is a setting of the whole process.


def run_at_depth(depth: int, work: Callable[[], None]) -> None:
    """Every so many levels of a chain of calls, the work moves to a new thread."""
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
