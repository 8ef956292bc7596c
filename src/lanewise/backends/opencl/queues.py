"""Command queues as streams, ordered around the default one as CUDA's are."""

from __future__ import annotations

import os
import threading
from typing import Any

import pyopencl as cl

from lanewise.backends.queues import Mark, Queue


class OpenClMark(Mark):
    def __init__(self, queue: cl.CommandQueue) -> None:
        self.context = queue.context
        self.event = cl.enqueue_marker(queue)
        queue.flush()

    def is_reached(self) -> bool:
        return bool(self.event.command_execution_status <= cl.command_execution_status.COMPLETE)

    def wait(self) -> None:
        self.event.wait()

    def milliseconds_since(self, start: Any) -> float:
        if not self.context.devices[0].profiling_timer_resolution:  # Mesa 22 makes times up.
            raise RuntimeError("this OpenCL driver does not time events")
        return float(self.event.profile.end - start.event.profile.end) / 1e6


class OpenClQueue(Queue):
    """Work on the default queue waits for all earlier work, and all later work waits for it."""

    def __init__(self, context: cl.Context, default: OpenClQueue | None = None) -> None:
        properties = cl.command_queue_properties.PROFILING_ENABLE
        self._queue = cl.CommandQueue(context, properties=properties)
        self.context, self._default = context, default
        self._others_in_use: set[OpenClQueue] = set()
        self._lock = threading.Lock()
        self._process = os.getpid()
        self.handle = self._queue.int_ptr if default else 0

    def for_work(self) -> cl.CommandQueue:
        """The command queue, made to wait for whatever comes first."""
        if os.getpid() != self._process:  # The driver's threads are gone, so it would hang.
            raise RuntimeError("OpenCL cannot be used after fork; start processes with `spawn`")
        default = self._default or self
        with default._lock:
            if self is default:
                earlier, self._others_in_use = self._others_in_use, set()
            else:
                earlier = {default}
                default._others_in_use.add(self)
            if events := [OpenClMark(other._queue).event for other in earlier]:
                cl.enqueue_barrier(self._queue, wait_for=events)
        return self._queue

    def synchronize(self) -> None:
        queue = self.for_work()
        cl.enqueue_marker(queue)  # Mesa 22 does not wait for what has been flushed already.
        queue.finish()

    def mark(self) -> Mark:
        return OpenClMark(self.for_work())

    def wait_for(self, mark: Mark) -> None:
        if isinstance(mark, OpenClMark) and mark.context == self.context:
            cl.enqueue_barrier(self.for_work(), wait_for=[mark.event])
        else:
            mark.wait()
