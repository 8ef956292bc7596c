"""Another GPU library, written on the driver's API, with a stream that nothing else waits for."""

import numpy as np
from cuda.bindings import driver as api

import lanewise as lw
from lanewise import cuda

NON_BLOCKING = 1


@cuda.jit
def axpy(a, x, y):
    i = cuda.grid(1)
    if i < y.size:
        y[i] += a * x[i]


class Library:
    def __init__(self, gpu):
        self.call = gpu._context.call
        self.stream = int(self.call("cuStreamCreate", NON_BLOCKING))

    def full(self, value, kind=None):
        array = (kind or InterfaceArray)(self)
        array.fill(value)
        return array

    def is_busy(self, stream=None):
        """The stand-in runs nothing for the first such question."""
        try:
            self.call("cuStreamQuery", self.stream if stream is None else int(stream))
        except RuntimeError as error:
            assert "NOT_READY" in str(error)
            return True
        return False


class Block:
    """Four int32s."""

    def __init__(self, library):
        self.library, self.address = library, int(library.call("cuMemAlloc", 16))

    def fill(self, value):
        self.library.call("cuMemsetD32Async", self.address, value, 4, self.library.stream)

    def get(self):
        host, library = np.zeros(4, "i4"), self.library
        library.call("cuMemcpyDtoHAsync", host.ctypes.data, self.address, 16, library.stream)
        library.call("cuStreamSynchronize", library.stream)
        return host.tolist()

    def interface(self, **changes):
        layout = {"shape": (4,), "typestr": "<i4", "data": (self.address, False)}
        return layout | {"version": 3, "stream": self.library.stream} | changes


class InterfaceArray(Block):
    __cuda_array_interface__ = property(Block.interface)


class DlpackArray(Block):
    """It does not tell its stream."""

    is_read_only = False

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, stream=None, **options):
        event = self.library.call("cuEventCreate", api.CUevent_flags.CU_EVENT_DISABLE_TIMING)
        self.library.call("cuEventRecord", event, self.library.stream)
        self.library.call("cuStreamWaitEvent", stream or 0, event, 0)
        interface = self.interface(stream=None, data=(self.address, self.is_read_only))
        view = cuda.from_cuda_array_interface(interface, self)
        return lw.Array.__dlpack__(view, stream=-1, **options)


class ImmutableArray(DlpackArray):
    is_read_only = True


class BothWaysArray(DlpackArray, InterfaceArray):
    """As CuPy's."""


class FailingDlpackArray(BothWaysArray):
    def __dlpack__(self, **options):
        raise BufferError("no DLPack for this dtype")
