"""A fake device for the paths that the CPU never takes. Its handles are not addresses."""

import itertools

import numpy as np

from lanewise.backends.cpu.device import CpuDevice
from lanewise.backends.resource import MemoryResource


class RemoteResource(MemoryResource):
    def __init__(self, device):
        self.device = device

    def allocate(self, nbytes, stream=None):
        handle = next(self.device.handles)
        self.device.blocks[handle] = np.full(nbytes, 0xA5, np.uint8)
        return handle

    def deallocate(self, ptr, nbytes, stream=None):
        del self.device.blocks[ptr]


class RemoteExecutable:
    """Hides the CPU's executable from the native fast path."""

    def __init__(self, inner):
        self.static_shared, self.launch = inner.static_shared, inner.launch


class RemoteDevice(CpuDevice):
    _dlpack_device = (12, 0)

    def __init__(self):
        super().__init__()
        self.blocks, self.handles = {}, itertools.count(256, 256)

    def __str__(self):
        return "remote:0"

    def _compile(self, *args):
        return RemoteExecutable(super()._compile(*args))

    def _new_resource(self):
        return RemoteResource(self)

    def _range(self, handle, offset, nbytes):
        assert offset >= 0 and 0 < nbytes <= self.blocks[handle].size - offset
        return self.blocks[handle][offset : offset + nbytes]

    def _pointer(self, handle, offset):
        return self.blocks[handle].ctypes.data + offset if handle else 0

    def _write(self, handle, offset, source, stream):
        self._range(handle, offset, source.size)[:] = source

    def _read(self, target, handle, offset, stream):
        target[:] = self._range(handle, offset, target.size)

    def _copy(self, handle, offset, source, source_offset, nbytes, stream):
        to, origin = self._range(handle, offset, nbytes), self._range(source, source_offset, nbytes)
        assert not np.shares_memory(to, origin)
        to[:] = origin

    def _fill(self, handle, offset, nbytes, pattern, stream):
        assert len(pattern) in (1, 2, 4) and offset % len(pattern) == 0
        self._range(handle, offset, nbytes).reshape(-1, len(pattern))[:] = list(pattern)


REMOTE = RemoteDevice()
