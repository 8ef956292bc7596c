"""A fake of NVIDIA's driver, beneath the real `cuda-bindings`. It runs no kernel.

Each call first goes to the real binding, which converts its arguments and then fails to load the
driver. So a wrong name, count or type of argument is caught by NVIDIA's own code.
"""

import ctypes
import itertools
import re

from cuda.bindings import driver as api

_NEED_NO_CONTEXT = re.compile("cuInit|cuDriver|cuDevice|cuCtxPush")
_STATIC_LIMIT = 48 * 1024


class FakeDriver:
    """`calls` lists what was called, and `failing` maps a function's name to its error's."""

    def __init__(self, monkeypatch):
        self.calls, self.failing, self.contexts, self.memory = [], {}, [], {}
        self.version, self.capabilities = 13000, [(9, 0)]
        self.stack, self.on_launch = 1024, lambda slots: None
        self._handles = itertools.count(0x1000, 0x10)
        for name in dir(api):
            if re.match("cu[A-Z]", name):
                monkeypatch.setattr(api, name, self._faked(name, getattr(api, name)))

    def names(self):
        return [name for name, *_ in self.calls]

    def arguments(self, wanted):
        return [args for name, *args in self.calls if name == wanted]

    def _faked(self, name, real):
        def function(*args):
            try:
                real(*args)
            except RuntimeError:  # No driver. A bad argument is a TypeError or an OverflowError.
                pass
            else:
                raise AssertionError(f"{name} reached a real driver")
            documented = real.__doc__.partition("Returns\n-------\n")[2].split("\n\n")[0]
            count = len(re.findall(r"^\w+ : ", documented, re.MULTILINE))
            assert self.contexts or _NEED_NO_CONTEXT.match(name), f"{name} has no current context"
            if name not in ("cuCtxPushCurrent", "cuCtxPopCurrent"):
                self.calls.append((name, *args))
            if error := self.failing.get(name):
                return getattr(api.CUresult, f"CUDA_ERROR_{error}"), *[None] * count
            results = getattr(self, name)(*args) if hasattr(self, name) else None
            results = results if isinstance(results, tuple) else [results] * (results is not None)
            assert len(results) == count, f"the fake {name} differs from its documentation"
            return api.CUresult.CUDA_SUCCESS, *results

        return function

    def cuDriverGetVersion(self):
        return self.version

    def cuDeviceGetCount(self):
        return len(self.capabilities)

    def cuDeviceGet(self, ordinal):
        return api.CUdevice(ordinal)

    def cuDeviceGetName(self, length, device):
        return b"Fake GPU\0".ljust(length)

    def cuDeviceGetAttribute(self, attribute, device):
        major, minor = self.capabilities[int(device)]
        return {
            "COMPUTE_CAPABILITY_MAJOR": major,
            "COMPUTE_CAPABILITY_MINOR": minor,
            "MULTIPROCESSOR_COUNT": 4,
            "COOPERATIVE_LAUNCH": 1,
            "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": 99 * 1024,
        }[attribute.name.removeprefix("CU_DEVICE_ATTRIBUTE_")]

    def cuDevicePrimaryCtxRetain(self, device):
        return api.CUcontext(1 + int(device))

    def cuCtxPushCurrent(self, context):
        self.contexts.append(context)

    def cuCtxPopCurrent(self):
        return self.contexts.pop()

    def cuCtxGetLimit(self, limit):
        return self.stack

    def cuCtxSetLimit(self, limit, value):
        self.stack = value

    def cuMemGetInfo(self):
        return 2**30, 2**31

    def _allocate(self, nbytes, *rest):
        assert nbytes > 0
        block = ctypes.create_string_buffer(b"\xff" * nbytes, nbytes + 16)
        self.memory[ctypes.addressof(block)] = block
        return ctypes.addressof(block)

    def _free(self, pointer, *rest):
        del self.memory[pointer]

    def _copy(self, target, source, nbytes, stream):
        ctypes.memmove(target, source, nbytes)

    def cuMemAlloc(self, *args):
        return api.CUdeviceptr(self._allocate(*args))

    cuMemAllocManaged = cuMemAllocAsync = cuMemAlloc
    cuMemHostAlloc = _allocate
    cuMemFree = cuMemFreeHost = cuMemFreeAsync = _free
    cuMemcpyHtoDAsync = cuMemcpyDtoHAsync = cuMemcpyDtoDAsync = _copy

    def cuMemsetD8Async(self, pointer, item, count, stream, size=1):
        ctypes.memmove(pointer, item.to_bytes(size, "little") * count, size * count)

    def cuMemsetD16Async(self, *args):
        self.cuMemsetD8Async(*args, size=2)

    def cuMemsetD32Async(self, *args):
        self.cuMemsetD8Async(*args, size=4)

    def cuStreamCreate(self, flags):
        return api.CUstream(next(self._handles))

    def cuEventCreate(self, flags):
        return api.CUevent(next(self._handles))

    def cuEventElapsedTime(self, start, end):
        return (int(end) - int(start)) / 0x10

    def cuModuleLoadData(self, image):
        assert image.startswith(b"\x7fELF")
        self.image = image
        return api.CUmodule(next(self._handles))

    def cuModuleGetFunction(self, module, name):
        assert b"\0" + name + b"\0" in self.image
        return api.CUfunction(next(self._handles))

    def cuFuncGetAttribute(self, attribute, function):
        return _STATIC_LIMIT if "MAX_DYNAMIC" in attribute.name else 0

    def cuOccupancyMaxActiveBlocksPerMultiprocessor(self, function, threads, shared):
        return 2048 // threads

    def cuLaunchCooperativeKernel(self, *args):
        """`on_launch` gets a function that reads argument `n` as a ctypes type."""
        addresses = ctypes.cast(args[9], ctypes.POINTER(ctypes.c_void_p))
        self.on_launch(lambda n, type: type.from_address(addresses[n]).value)

    cuLaunchKernel = cuLaunchCooperativeKernel

    def cuGetProcAddress(self, symbol, version, flags):
        assert (symbol, version, flags) == (b"cuTensorMapEncodeTiled", 12000, 0)
        word, number = ctypes.c_uint64, ctypes.c_uint32
        lists = map(ctypes.POINTER, (word, word, number, number))
        prototype = ctypes.CFUNCTYPE(number, word, number, number, word, *lists, *[number] * 4)
        self._callback = prototype(self._encode_tiled)
        found = api.CUdriverProcAddressQueryResult.CU_GET_PROC_ADDRESS_SUCCESS
        return ctypes.cast(self._callback, ctypes.c_void_p).value, found

    def _encode_tiled(self, tensor_map, type, rank, address, dims, strides, box, steps, *options):
        lists = dims[:rank], strides[: rank - 1], box[:rank], steps[:rank]
        self.calls.append(("cuTensorMapEncodeTiled", type, rank, address, *lists, *options))
        if tensor_map % 128 or not self.contexts or "cuTensorMapEncodeTiled" in self.failing:
            return int(api.CUresult.CUDA_ERROR_INVALID_VALUE)
        ctypes.memmove(tensor_map, bytes(range(128)), 128)
        return 0
