"""One debugged launch: decides which thread stops, and keeps Python's frames in step with it."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import SimpleQueue

import numpy as np

from lanewise import _native
from lanewise.backends.cpu.llvm import toolchain
from lanewise.debugger.frames import Frames, tracer_queries
from lanewise.debugger.place import Place
from lanewise.debugger.records import NOBODY, REPORT, Control, Event, Symbols
from lanewise.debugger.variables import Call, Reader

_NUDGE_SECONDS = 0.05
_sessions: dict[int, Session] = {}  # By the address of their control words.


def _report(worker: int, control: int, event: int, record: int, thread: int) -> bool:
    return _sessions[control].hear(event, record, thread)


_CALLBACK = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 6)(_report)
toolchain.RUNTIME_SYMBOLS[REPORT.name] = ctypes.cast(_CALLBACK, ctypes.c_void_p).value or 0


class Session:
    def __init__(self, symbols: Symbols, launcher: _native.Launcher, arguments: object) -> None:
        self._breakpoints, self._launcher = symbols.breakpoints, launcher
        self._reader, self._frames = Reader(symbols, arguments), Frames()
        self._control = np.full(Control.FIRST_BREAKPOINT + len(self._breakpoints), NOBODY, np.int64)
        self._control[Control.IS_ABANDONED] = False
        self._answers: SimpleQueue[object] = SimpleQueue()
        self._lock = threading.Lock()  # Blocks that wait for each other get workers of their own.
        self._trouble: BaseException | None = None
        self._has_failed = False

    def run(self, launch: Callable[[int], None]) -> None:
        """`launch` takes the address of the control words.

        The frames and the prompt stay on this thread, so a kernel that can stop runs on another.
        """
        if not self._breakpoints:
            self._launch(launch)
            self._frames.obey()
            return
        runner = threading.Thread(target=self._launch, args=(launch,), name="lanewise kernel")
        runner.start()
        threading.Thread(target=self._nudge_during, args=(runner,), daemon=True).start()
        try:
            self._frames.obey()
        finally:
            self._control[Control.IS_ABANDONED] = True
            self._answers.put(None)
            runner.join()

    def _nudge_during(self, runner: threading.Thread) -> None:
        """A signal that reaches another thread, as Ctrl-C does on Windows, ends no wait."""
        while runner.is_alive():
            runner.join(_NUDGE_SECONDS)
            self._frames.nudge()

    def _launch(self, launch: Callable[[int], None]) -> None:
        address = _native.address_of(self._control)
        _sessions[address] = self
        try:
            launch(address)
        except BaseException as error:
            self._frames.end(self._trouble or error.with_traceback(None))
        else:
            self._frames.end(None)
        finally:
            del _sessions[address]

    def hear(self, event: int, record: int, thread: int) -> bool:
        """Called by the kernel. Says whether it may go on."""
        with self._lock:
            try:
                if not (self._is_abandoned or self._has_failed):
                    self._handle(event, record, thread)
            except BaseException as error:  # It cannot pass through compiled code.
                self._trouble = error
            return not (self._is_abandoned or self._trouble)

    @property
    def _is_abandoned(self) -> bool:
        return bool(self._control[Control.IS_ABANDONED])

    def _handle(self, event: int, record: int, thread: int) -> None:
        if event == Event.FAILURE:
            self._has_failed = True
            self._show(record, thread)
            return
        if event >= Event.FIRST_BREAKPOINT:
            self._stop(event - Event.FIRST_BREAKPOINT, record, thread)
        elif thread != self._control[Control.FOLLOWED]:
            return
        elif event == Event.LINE:
            depth = len(self._frames.locals)
            calls = self._show(record, thread)
            if len(calls) == depth:
                self._frames.move_to(calls[-1].line)
        elif event == Event.RETURN:
            self._frames.pop(self._show(record, thread)[-1].result)
        is_traced = self._wait_for_the_prompt()
        self._reader.write_back()
        if event == Event.EXIT or not (is_traced and self._frames.locals):
            self._let_go()

    def _stop(self, number: int, record: int, thread: int) -> None:
        if self._control[Control.FOLLOWED] not in (NOBODY, thread):
            return  # The user is stepping through another thread, which waits at a barrier.
        self._control[Control.FIRST_BREAKPOINT + number] = thread
        self._show(record, thread)
        mark = self._breakpoints[number]
        self._frames.call(partial(breakpoint, *mark.args, **mark.kwargs))
        self._frames.run_an_instruction()

    def _show(self, record: int, thread: int) -> list[Call]:
        """Follows a thread: brings its frames' variables up to date, and adds frames it lacks."""
        if thread != self._control[Control.FOLLOWED]:
            self._let_go()
            self._control[Control.FOLLOWED] = thread
        place = Place(thread, self._launcher.griddim, self._launcher.blockdim)
        calls = self._reader.calls(record)
        for depth, call in enumerate(calls):
            variables = _meanings(place, _captured_by(call) | call.variables)
            if depth < len(self._frames.locals):
                self._frames.locals[depth].update(variables)
            else:
                scope = _meanings(place, call.function.__globals__)
                self._frames.push(call.function.__code__, scope, variables, call.line)
        return calls

    def _let_go(self) -> None:
        self._control[Control.FOLLOWED] = NOBODY
        while self._frames.locals:
            self._frames.pop()

    def _wait_for_the_prompt(self) -> bool:
        """Returns once the frames have carried out all orders. Says if they are still traced."""
        for query in tracer_queries():
            self._frames.ask(query, self._answers.put)
            if not self._is_abandoned and self._answers.get() is not None:
                return True
        return False


def _meanings(place: Place, names: dict[str, object]) -> dict[str, object]:
    return {name: place.meaning_of(thing) for name, thing in list(names.items())}


def _captured_by(call: Call) -> dict[str, object]:
    function, found = call.function, {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # It is a variable of the kernel's, in a frame further up.
            found[name] = cell.cell_contents
    return found
