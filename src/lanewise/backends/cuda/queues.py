"""CUDA's streams and events."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from lanewise.backends.queues import Mark, Queue

if TYPE_CHECKING:  # `lw.memory` imports this file, and must load without NVIDIA's bindings.
    from lanewise.backends.cuda.driver import Context

_NO_FLAGS = 0  # A stream that is ordered around the default one; an event that can be timed.


def stream_handle(stream: Any) -> int:
    """Of the user's stream object, or of None."""
    return 0 if stream is None else int(stream)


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

    def __init__(self, context: Context, handle: int | None) -> None:
        self._context = context
        if handle is None:
            handle = int(context.call("cuStreamCreate", _NO_FLAGS))
            context.release_with(self, "cuStreamDestroy", handle)
        self.handle = handle

    def synchronize(self) -> None:
        self._context.call("cuStreamSynchronize", self.handle)

    def mark(self) -> Mark:
        return CudaMark(self._context, self.handle)

    def wait_for(self, mark: Mark) -> None:
        if isinstance(mark, CudaMark):
            self._context.call("cuStreamWaitEvent", self.handle, mark.event, _NO_FLAGS)
        else:
            mark.wait()
