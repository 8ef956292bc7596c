"""A CPU that prints each kernel as CUDA C++, and runs what the C++ front end makes of that.

As a plugin it takes the place of the plain CPU in any tests:

    PYTHONPATH=tests pytest -p cxx_translation.round_trip --devices cpu tests/kernels

As a program it is the campaign of generated kernels:

    PYTHONPATH=tests python -m cxx_translation.round_trip FIRST_SEED COUNT [--arithmetic]
"""

import ctypes
import sys
from functools import partial

from lanewise import ir
from lanewise.backends.c_family.dialects import cuda_for
from lanewise.backends.c_family.executable import GpuExecutable, Variant
from lanewise.backends.c_family.translation import translate
from lanewise.backends.cpu.device import CPU, CpuDevice
from lanewise.frontend.cxx import clang, options
from lanewise.frontend.cxx.translation import Pointer, Program
from lanewise.frontend.python.roots import as_kernel
from lanewise.language.functions import Options
from lanewise.passes.assumptions import Assumptions

WIDEST_ITEM = 16


class RoundTrip(CpuDevice):
    def _compile(self, kernel, assumptions, cache, aligned=True):
        source = translate(kernel, assumptions, cuda_for(kernel), aligned=aligned)
        twin = partial(self._compile, kernel, assumptions, cache, aligned=False)
        return _Executable(Variant(self, kernel, source, cache, twin), assumptions)

    def _write(self, handle, offset, source, stream):
        ctypes.memmove(handle + offset, source.ctypes.data, source.nbytes)

    def _read(self, target, handle, offset, stream):
        ctypes.memmove(target.ctypes.data, handle + offset, target.nbytes)

    def _fill(self, handle, offset, nbytes, pattern, stream):
        ctypes.memset(handle + offset, pattern[0], nbytes)


class _Executable(GpuExecutable):
    """Each array goes as the bytes that it spans, with the place of its first item among them."""

    def __init__(self, variant, assumptions):
        super().__init__(variant)
        source, params = variant.source, ir.Parameters()
        function = ir.Function(variant.kernel.function.name, ())

        def receive(type):
            if not type.is_pointer:
                return params.declare(type, ir.Role.SCALAR)
            base = params.declare(ir.GLOBAL, ir.Role.POINTER)
            size, start = (params.declare(ir.I64, ir.Role.EXTENT) for _ in range(2))
            for role in (ir.Role.STRIDE, ir.Role.LAST_STRIDE):
                params.declare(ir.I64, role)
            return Pointer(base, start, size, "an array")

        arguments = [receive(parameter.type) for parameter in source.parameters]
        function.params = tuple(params)
        compiled = clang.compile_source(
            clang.Source.of(source.text), options.parse(["--fmad=false"])
        )
        # The kernel has its own checks, and ours must agree that it keeps to its arrays.
        settings = Options(fastmath=variant.kernel.fastmath, fma=False)
        b = ir.Builder(function.body)
        Program(compiled.llvm).call(b, source.entry, arguments, settings, None)
        kept = Assumptions(assumptions.block, assumptions.small_sizes, assumptions.small_integers)
        self._inner = CpuDevice()._compile(as_kernel(function, settings), kept, False)

    def _enqueue(self, launcher, words):
        passed, shared_bytes = [], launcher.sharedmem + self.source.carved_shared
        hidden = {
            "state": _span(self._state, [8 * 128], [1]),
            "constants": _span(self._constants, [len(self.source.constants)], [1]),
        }
        for role, type, position in self.source.parameters:
            if role != "word":
                passed += hidden[role]
            elif type.is_pointer:
                ndim, sizes = (
                    len(self._kernel.function.params[position].extents),
                    words[position + 1 :],
                )
                passed += _span(words[position], sizes[:ndim], sizes[ndim : 2 * ndim])
            else:
                passed.append(words[position])
        shape = launcher.griddim, launcher.blockdim, launcher.stream, shared_bytes
        self._inner.launch(
            launcher.dispatcher[shape] if self.source.carved_shared else launcher, passed
        )


def _span(address, shape, strides):
    """The IR does not say how large an item is, so room is left for any."""
    steps = [max(extent - 1, 0) * stride for extent, stride in zip(shape, strides, strict=True)]
    low, high = sum(min(step, 0) for step in steps), sum(max(step, 0) for step in steps)
    item = max([abs(stride) for stride in strides] or [2**16]) + WIDEST_ITEM
    lead = (address + low) % 4  # An atomic on a half takes the whole word.
    return [address + low - lead, high - low + lead + item, lead - low, 1, 1]


ROUND_TRIP = RoundTrip()


def pytest_configure(config):
    CPU.__class__ = RoundTrip


if __name__ == "__main__":
    from differential import campaign, compare

    compare.WAYS["round trip"] = ROUND_TRIP
    sys.argv += ["--way", "round trip"]
    campaign.main()
