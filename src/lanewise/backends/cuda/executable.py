"""Loads a cubin, and launches it."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Sequence
from itertools import accumulate
from typing import TYPE_CHECKING, Any

from lanewise import environment
from lanewise.backends.c_family.executable import GpuExecutable, Variant, struct_code
from lanewise.backends.c_family.source import STACK_BYTES
from lanewise.backends.cache import get_or_build
from lanewise.backends.cuda import nvrtc
from lanewise.backends.cuda.driver import Context, api
from lanewise.backends.cuda.functions import LoadedFunction
from lanewise.backends.device import UnsupportedOnDevice, dump

if TYPE_CHECKING:
    from lanewise._native import Launcher

_SLOT = 8  # Bytes that each argument has in the buffer from which the driver copies it.
_MAPS, _MAP_BYTES = {"map": "plain", "swizzled map": "swizzled"}, 128
_LAST_FRAME_BYTES = 2048  # Room for the call that finds the stack full, its local arrays aside.


class CudaExecutable(GpuExecutable):
    def __init__(self, variant: Variant, context: Context, architecture: int) -> None:
        device, kernel, source = variant.device, variant.kernel, variant.source
        if source.is_cooperative and not device._attribute("COOPERATIVE_LAUNCH"):
            raise UnsupportedOnDevice(f"{device} ({device.name}) does not support grid barriers")
        super().__init__(variant)
        self._flags = nvrtc.options(architecture, kernel.fastmath)
        dump("asm", kernel.function.name, self._ptx)
        self._context = context
        self._function = LoadedFunction(
            device,
            context,
            self._cubin(variant.may_cache),
            source.entry,
            source.is_cooperative,
            source.carved_shared,
        )
        if source.is_recursive:
            frame = self._function.attribute("LOCAL_SIZE_BYTES")
            self._grow_stack(frame + STACK_BYTES + _LAST_FRAME_BYTES + source.local_bytes)

        roles = [(p.role, p.position) for p in source.parameters]
        self._positions = [position for role, position in roles if role == "word"]
        self._maps = [(n, _MAPS[role]) for role, n in roles if role in _MAPS]
        hidden = {"state": self._state, "constants": self._constants}
        self._hidden = [hidden[role] for role, _ in roles if role in hidden]
        formats = [
            f"{_MAP_BYTES}s" if p.role in _MAPS else f"{struct_code(p.type)}{_SLOT - p.type.size}x"
            for p in source.parameters
        ]
        self._layout = struct.Struct("".join(formats))
        self._slots = ctypes.create_string_buffer(self._layout.size)
        starts = accumulate(map(struct.calcsize, formats), initial=ctypes.addressof(self._slots))
        self._addresses = (ctypes.c_void_p * (len(formats) + 1))(*starts)
        self._arguments = ctypes.addressof(self._addresses)

    def _cubin(self, cache: bool) -> bytes:
        def build() -> bytes:
            return nvrtc.build(self.source.text, self._flags, "CUBIN")

        if not cache or environment.dump_stages():
            return build()
        return get_or_build(f"{nvrtc.version()} {self._flags}\n{self.source.text}", build)

    def _ptx(self) -> str:
        return nvrtc.build(self.source.text, self._flags, "PTX").decode()

    def _grow_stack(self, nbytes: int) -> None:
        limit = api.CUlimit.CU_LIMIT_STACK_SIZE
        if self._context.call("cuCtxGetLimit", limit) < nbytes:
            self._context.call("cuCtxSetLimit", limit, nbytes)
            granted = self._context.call("cuCtxGetLimit", limit)  # The driver may clamp it.
            self._require(nbytes, granted, "bytes of stack for each thread")

    def resident_blocks(self, threads: int, shared_bytes: int) -> int:
        return self._function.resident_blocks(threads, shared_bytes)

    def _enqueue(self, launcher: Launcher, words: Sequence[Any]) -> None:
        values = [words[n] for n in self._positions]
        for position, which in self._maps:
            values.append(getattr(words[position], which))
        self._layout.pack_into(self._slots, 0, *values, *self._hidden)
        self._function.launch(launcher, self._arguments)
