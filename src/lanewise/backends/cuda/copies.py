"""Copies between the host and a GPU, which wait only where the host's memory needs that."""

from __future__ import annotations

from typing import Any

from lanewise.backends.cuda.driver import Context, api
from lanewise.backends.cuda.ordering import StreamOrder, stream_handle
from lanewise.backends.device import Bytes

# Up to this size, it is cheaper to copy the source aside than to wait. A driver holds the host up
# for most of a larger copy of pageable memory anyway.
_MAX_SET_ASIDE = 1 << 20
_HOST_MEMORY = 1  # CU_MEMORYTYPE_HOST


class Copies:
    """On a stream that the user named, page-locked memory is read or written in the background."""

    def __init__(self, context: Context, order: StreamOrder) -> None:
        self._context, self._order = context, order

    def write(self, address: int, source: Bytes, stream: Any) -> None:
        in_background = self._may_overlap(source, stream)
        if not in_background and source.size <= _MAX_SET_ASIDE:
            source, in_background = source.copy(), True
        self._order.submit("cuMemcpyHtoDAsync", (address, source.ctypes.data, source.size), stream)
        self._finish(source, stream, in_background)

    def read(self, target: Bytes, address: int, stream: Any, may_overlap: bool) -> None:
        self._order.submit("cuMemcpyDtoHAsync", (target.ctypes.data, address, target.size), stream)
        self._finish(target, stream, may_overlap and self._may_overlap(target, stream))

    def _may_overlap(self, host: Bytes, stream: Any) -> bool:
        if not stream_handle(stream):
            return False
        wanted = [api.CUpointer_attribute.CU_POINTER_ATTRIBUTE_MEMORY_TYPE]
        (kind,) = self._context.call("cuPointerGetAttributes", 1, wanted, host.ctypes.data)
        return int(kind) == _HOST_MEMORY

    def _finish(self, host: Bytes, stream: Any, in_background: bool) -> None:
        if in_background:
            self._order.keep_until_done(host, stream)
        else:
            self._context.call("cuStreamSynchronize", self._order.handle_for(stream))
            self._order.tidy()
