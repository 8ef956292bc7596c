"""CUDA's streams and events."""

from __future__ import annotations

from typing import Any

from lanewise.backends.cuda.driver import Context
from lanewise.backends.cuda.ordering import StreamOrder
from lanewise.backends.queues import Mark, Queue

_NO_FLAGS = 0  # A stream that is ordered around the default one; an event that can be timed.


class CudaMark(Mark):
    def __init__(self, context: Context, stream: int) -> None:
        self._context = context
        self.event = context.call("cuEventCreate", _NO_FLAGS)
        context.release_with(self, "cuEventDestroy", self.event)
        context.call("cuEventRecord", self.event, stream)

    def is_reached(self) -> bool:
        return self._context.is_done("cuEventQuery", self.event)

    def wait(self) -> None:
        self._context.call("cuEventSynchronize", self.event)

    def milliseconds_since(self, start: Any) -> float:
        return float(self._context.call("cuEventElapsedTime", start.event, self.event))


class CudaQueue(Queue):
    """A new stream, or one that belongs to someone else."""

    def __init__(self, context: Context, order: StreamOrder, handle: int | None) -> None:
        self._context, self._order = context, order
        if handle is None:
            handle = int(context.call("cuStreamCreate", _NO_FLAGS))
            context.release_with(self, "cuStreamDestroy", handle)
        self.handle = handle

    def synchronize(self) -> None:
        self._order.settle()
        self._context.call("cuStreamSynchronize", self.handle)
        self._order.tidy()

    def mark(self) -> Mark:
        self._order.settle()
        return CudaMark(self._context, self.handle)

    def wait_for(self, mark: Mark) -> None:
        if isinstance(mark, CudaMark):
            self._order.settle()
            self._context.call("cuStreamWaitEvent", self.handle, mark.event, _NO_FLAGS)
        else:
            mark.wait()
