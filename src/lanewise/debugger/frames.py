"""Real Python frames that stand for a thread's calls, so that any debugger can trace them.

Such a frame has the file, name and lines of a kernel's function, but its code only takes orders
from a queue. Python code that it called would be stepped into, so each order is a callable written
in C, or another such frame. One thread gives the orders, and another may carry them out.
"""

from __future__ import annotations

import ctypes
import inspect
import operator
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, partial
from itertools import repeat
from queue import SimpleQueue
from types import CodeType
from typing import Any

_TAKE = "__next_order__"
# A line takes orders in two spells. From 3.13, pdb stops at the instruction after `breakpoint()`,
# and that is the one between them.
_SPELLS = 2
_LINE = [*[f"{_TAKE}()()"] * _SPELLS, f"if {_TAKE}(): return {_TAKE}()"]
_NO_LOCATION, _ONLY_A_LINE = 0xF8, 0xE8  # Entries of `co_linetable` that span one code unit.
_NUDGE = object()  # It passes through the queue, but is no order.


class Frames:
    """A stack of them. `obey` runs it, and the other methods give orders without waiting."""

    def __init__(self) -> None:
        self._orders: SimpleQueue[Any] = SimpleQueue()
        self._next_order = _taker(self._orders)
        self._spells_left: list[int] = []  # For each frame.
        self.locals: list[dict[str, Any]] = []
        self.obey = self._spell()

    def push(
        self, code: CodeType, scope: dict[str, Any], variables: dict[str, Any], line: int
    ) -> None:
        scope[_TAKE] = self._next_order
        self.call(partial(eval, _stand_in(code, code.co_filename), scope, variables))
        self.locals.append(variables)
        self._spells_left.append(0)
        self._start_line(line)

    def move_to(self, line: int) -> None:
        self._end_line(returns=False)
        self._start_line(line)

    def pop(self, result: object = None) -> None:
        self._end_line(returns=True)
        self._orders.put(result)
        del self.locals[-1], self._spells_left[-1]

    def call(self, function: Callable[[], object]) -> None:
        """From the innermost frame."""
        self._orders.put(function)

    def ask(self, question: Callable[[], object], answer: Callable[[Any], None]) -> None:
        self.call(partial(next, map(answer, map(operator.call, [question]))))

    def run_an_instruction(self) -> None:
        if self._spells_left[-1]:
            self._spells_left[-1] -= 1
            self._orders.put(None)
            self._orders.put(self._spell())

    def nudge(self) -> None:
        """Lets the thread that waits for orders run its signal handlers. Any thread may call it."""
        if self._orders.empty():
            self._orders.put(_NUDGE)

    def end(self, error: BaseException | None) -> None:
        """Lets `obey` return, or raise `error` from the innermost frame."""
        if error:
            spent = (None for _ in ())
            spent.close()
            self.call(partial(spent.throw, error))  # It adds no frame to the traceback.
            return
        while self.locals:
            self.pop()
        self._orders.put(None)

    def _spell(self) -> Callable[[], object]:
        """Calls each order, up to a None."""
        return partial(deque, map(operator.call, iter(self._next_order, None)), 0)

    def _start_line(self, line: int) -> None:
        self._orders.put(line)
        self._orders.put(self._spell())
        self._spells_left[-1] = _SPELLS - 1

    def _end_line(self, returns: bool) -> None:
        while self._spells_left[-1]:
            self.run_an_instruction()
        self._orders.put(None)
        self._orders.put(returns)


def _taker(orders: SimpleQueue[Any]) -> Callable[[], Any]:
    """As `orders.get`, but it looks for signals and passes over nudges. All of it is C."""
    checks = map(operator.call, repeat(ctypes.pythonapi.PyErr_CheckSignals))
    items = map(operator.call, repeat(orders.get))
    checked_items = map(operator.itemgetter(1), zip(checks, items, strict=False))
    return partial(next, filter(partial(operator.is_not, _NUDGE), checked_items))


def tracer_queries() -> Iterator[Callable[[], object]]:
    """Each gives None unless a debugger may be tracing the thread that calls it."""
    yield sys.gettrace
    if sys.version_info >= (3, 12):
        yield partial(sys.monitoring.get_tool, sys.monitoring.DEBUGGER_ID)


@lru_cache(maxsize=256)
def _stand_in(real: CodeType, file: str) -> CodeType:
    """Code whose locals are a dict. All but its `_LINE`s has no line, so tracers do not see it."""
    source = ["def stand_in():", " while True:", f"  match {_TAKE}():"]
    real_lines = {1: real.co_firstlineno}
    for line in {real.co_firstlineno, *(line for *_, line in real.co_lines() if line)}:
        source.append(f"   case {line}:")
        for statement in _LINE:
            source.append(f"    {statement}")
            real_lines[len(source)] = line
    module = compile("\n".join(source), file, "exec")
    code = next(each for each in module.co_consts if isinstance(each, CodeType))
    lines = (real_lines.get(line or 0) for line, *_ in code.co_positions())
    return code.replace(
        co_name=real.co_name,
        co_qualname=real.co_qualname,
        co_firstlineno=real.co_firstlineno,
        co_flags=code.co_flags & ~(inspect.CO_OPTIMIZED | inspect.CO_NEWLOCALS),
        co_linetable=bytes(_line_table(real.co_firstlineno, lines)),
    )


def _line_table(previous: int, lines: Iterable[int | None]) -> Iterator[int]:
    """CPython's table of locations, from the line of each code unit."""
    for line in lines:
        if line is None:
            yield _NO_LOCATION
            continue
        yield _ONLY_A_LINE
        change, previous = line - previous, line
        bits = abs(change) << 1 | (change < 0)
        while bits >= 64:  # Six at a time, with the next bit set if more follow.
            yield bits & 63 | 64
            bits >>= 6
        yield bits
