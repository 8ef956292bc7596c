"""A kernel of a cubin that is loaded on a GPU, and its launches."""

from __future__ import annotations

import ctypes
import math
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, cast

from lanewise.backends.c_family.executable import require
from lanewise.backends.cuda.driver import Context, api
from lanewise.backends.cuda.resources import Gpu
from lanewise.backends.device import Device

if TYPE_CHECKING:
    from lanewise._native import Launcher


class LoadedFunction:
    """`carved_shared` is dynamic shared memory that the kernel needs besides the launch's."""

    def __init__(
        self,
        device: Device,
        context: Context,
        cubin: bytes,
        symbol: str,
        is_cooperative: bool,
        carved_shared: int = 0,
    ) -> None:
        self._device, self._context, self._order = device, context, cast(Gpu, device)._order
        self._is_cooperative, self._carved_shared = is_cooperative, carved_shared
        self._module = context.call("cuModuleLoadData", cubin)
        weakref.finalize(self, _unload, context, self._module).atexit = False
        self._function = context.call("cuModuleGetFunction", self._module, symbol.encode())
        self._fixed_shared = self.attribute("SHARED_SIZE_BYTES") + carved_shared
        self._max_shared = device._attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN") or 0
        self._allowed_dynamic = self.attribute("MAX_DYNAMIC_SHARED_SIZE_BYTES")

    def attribute(self, name: str) -> int:
        attribute = getattr(api.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")
        return int(self._context.call("cuFuncGetAttribute", attribute, self._function))

    def address_of(self, symbol: str) -> int:
        """Of a variable in the same cubin."""
        address, _ = self._context.call("cuModuleGetGlobal", self._module, symbol.encode())
        return int(address)

    def launch_with(self, launcher: Launcher, parameters: Sequence[bytes]) -> None:
        buffers = [ctypes.create_string_buffer(parameter) for parameter in parameters]
        addresses = (ctypes.c_void_p * len(buffers))(*map(ctypes.addressof, buffers))
        self.launch(launcher, ctypes.addressof(addresses) if buffers else 0)

    def launch(self, launcher: Launcher, arguments: int) -> None:
        """`arguments` is the address of a list of the parameters' addresses."""
        grid, block = launcher.griddim, launcher.blockdim
        shape = (self._function, *grid, *block, self._allow_shared(launcher.sharedmem))
        if self._is_cooperative:
            most = self.resident_blocks(math.prod(block), launcher.sharedmem)
            what = "blocks alive at once for its grid barrier"
            require(self._device, math.prod(grid), most, what)
            self._order.submit("cuLaunchCooperativeKernel", shape, launcher.stream, arguments)
        else:
            self._order.submit("cuLaunchKernel", shape, launcher.stream, arguments, 0)

    def resident_blocks(self, threads: int, shared_bytes: int) -> int:
        """How many blocks the whole GPU holds at once."""
        query = "cuOccupancyMaxActiveBlocksPerMultiprocessor"
        each = self._context.call(query, self._function, threads, self._allow_shared(shared_bytes))
        return int(each) * (self._device._attribute("MULTIPROCESSOR_COUNT") or 0)

    def _allow_shared(self, asked: int) -> int:
        """The dynamic shared memory to launch with. Past 48 KiB, a function has to opt in."""
        dynamic = asked + self._carved_shared
        if dynamic > self._allowed_dynamic:
            needed = self._fixed_shared + asked
            require(self._device, needed, self._max_shared, "bytes of shared memory")
            attribute = api.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            self._context.call("cuFuncSetAttribute", self._function, attribute, dynamic)
            self._allowed_dynamic = dynamic
        return dynamic


def _unload(context: Context, module: Any) -> None:
    context.release("cuCtxSynchronize")  # Its last launch may still be running.
    context.release("cuModuleUnload", module)
