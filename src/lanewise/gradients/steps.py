"""What a tape records: launches, and other work on arrays between them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence, Set
from typing import Any, NamedTuple, Protocol

import numpy as np

from lanewise.gradients.history.journal import Use
from lanewise.gradients.history.spans import Span
from lanewise.runtime.storage.view import DeviceView


class Retry(Exception):
    """An adjoint has run out of stack, and has left the shadows half done. It now has more."""


class Memories(Protocol):
    """What the backward pass gives a step."""

    def before(self, step: Step, window: int) -> Span: ...
    def after(self, window: int) -> Span: ...
    def shadow(self, span: Span) -> Span: ...
    def shadow_view(self, array: DeviceView) -> Any: ...
    def loans(self, plan: Plan) -> bytes: ...
    def room(self, least: int, purpose: str) -> int: ...


class Step(ABC):
    """`reached` has, for each window, the windows that its contents may flow into."""

    windows: Sequence[Span]
    written: Set[int]
    reached: Sequence[Set[int]]
    use: Use
    may_hide_nans = False  # As a gradient by hand does if it clamps its seed.
    work = 0.0  # A rough count of its threads' accesses and turns.
    constants: Sequence[Span] = ()  # The arrays of which its code holds a copy.
    floats: Set[float] = frozenset()  # The numbers among its arguments.

    @abstractmethod
    def plan(self, varied: frozenset[int], useful: frozenset[int], is_careful: bool) -> Plan:
        """Given the windows that are varied before the step, and useful after it."""

    @abstractmethod
    def describe(self, window: int) -> str: ...

    def keep_careful(self) -> None:  # noqa: B027
        """Makes every later plan for its kernel a careful one."""


class Additions(NamedTuple):
    """Atomic ones, to a shadow on the host."""

    dtype: np.dtype[np.floating]
    most: float


class Plan(Protocol):
    @property
    def needed(self) -> Sequence[int]:
        """The windows whose contents it reads."""

    @property
    def needed_after(self) -> Sequence[int]:
        """Those among them that it reads as the step has left them."""

    @property
    def changed(self) -> Sequence[int]:
        """Those whose shadows it writes."""

    @property
    def shadowed(self) -> Mapping[int, Additions | None]:
        """Those whose shadows it uses, each with its additions if it does nothing else there."""

    def run(self, memories: Memories) -> None: ...


class HostStep(Step):
    """`backward` takes the shadows of the arrays that were read, then of the written ones."""

    needed: Sequence[int] = ()
    needed_after: Sequence[int] = ()

    def __init__(
        self,
        read: Sequence[DeviceView],
        written: Sequence[DeviceView],
        backward: Callable[[list[Any]], None],
    ) -> None:
        self._arrays, self._backward = [*read, *written], backward
        self.windows = list(map(Span.of, self._arrays))
        self.use = Use(self.windows, self.windows[len(read) :])
        self.changed = range(len(self.windows))
        self.shadowed: Mapping[int, Additions | None] = dict.fromkeys(self.changed)
        self.written = frozenset(self.changed[len(read) :])
        self.reached = [{n, *(self.written if n < len(read) else ())} for n in self.changed]

    def plan(self, varied: frozenset[int], useful: frozenset[int], is_careful: bool) -> Plan:
        return self

    def describe(self, window: int) -> str:
        return f"an array of shape {self._arrays[window].shape}"

    def run(self, memories: Memories) -> None:
        self._backward(list(map(memories.shadow_view, self._arrays)))


class FailedStep(Step):
    """What stays on the tape of a step that has raised. Its writes count as the host's."""

    def __init__(self, step: Step) -> None:
        self._step, self.windows, self.written = step, step.windows, frozenset()
        self.reached = [{n} for n in range(len(step.windows))]

    def plan(self, varied: frozenset[int], useful: frozenset[int], is_careful: bool) -> Plan:
        raise AssertionError("a step that writes nothing has no adjoint")

    def describe(self, window: int) -> str:
        return self._step.describe(window)
