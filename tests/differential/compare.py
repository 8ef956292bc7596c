"""Compares the ways to run a generated program with the oracle."""

import os
from unittest import mock

import numpy as np

import lanewise as lw
from differential import oracle
from lanewise.backends.cpu import abi
from lanewise.backends.cpu.device import CpuDevice, Overrides
from lanewise.backends.cpu.overrides import Schedule
from lanewise.backends.cpu.target import Target, host
from lanewise.passes.catalogue import Kind, Pass


class _AnyBlockShape(CpuDevice):
    """The variant that serves a kernel once it has met too many shapes and large sizes."""

    def _compile(self, kernel, assumptions, cache):
        return super()._compile(kernel, type(assumptions)(), cache)


class _PollsOften(CpuDevice):
    """Calls the pool on every turn of a loop, which must disturb no register."""

    def _compile(self, kernel, assumptions, cache):
        with mock.patch.object(abi, "POLL_ITERATIONS", 1):
            return super()._compile(kernel, assumptions, cache)


class _WithMaskRegisters(Target):
    """Gets the code that AVX-512 would get, which LLVM then splits for the real processor."""

    has_mask_registers = True


WAYS = {
    "planned": CpuDevice(),
    **{f"width {width}": CpuDevice(Overrides(width=width)) for width in (1, 2, 4, 8, 16, 32)},
    "refilled": CpuDevice(Overrides(width=8, schedule=Schedule.REFILL)),
    "compacted": CpuDevice(Overrides(width=4, schedule=Schedule.COMPACT)),
    "in packets": CpuDevice(Overrides(width=16, schedule=Schedule.PACKETS)),
    "polls often": _PollsOften(),
    "general": CpuDevice(Overrides(general=True)),
    "no assumptions": _AnyBlockShape(Overrides(width=8)),
    "narrow registers": CpuDevice(
        Overrides(host().without("avx", "fma", "f16c", "vaes", "vpclmul"), 8)
    ),
}
if host().has_mask_registers:
    WAYS["without AVX-512"] = CpuDevice(
        Overrides(host().without("avx512", "avx10", "amx", "evex"), 16)
    )
else:
    WAYS["as for AVX-512"] = CpuDevice(Overrides(_WithMaskRegisters(*host())))

# More ways: as planned, but with one optimisation skipped.
WITHOUT = {f"without {each}": each for each in Pass if each.kind is not Kind.REQUIRED}


def assert_same(found, expected, what):
    """None stands for an IndexError."""
    if found is None or expected is None:
        assert found is expected, f"an IndexError is {'missing' if found else 'undue'}: {what}"
        return
    for got, want in zip(found, expected, strict=True):
        np.testing.assert_array_equal(got, want, err_msg=what)
        np.testing.assert_array_equal(
            np.signbit(got[got == 0]), np.signbit(want[want == 0]), err_msg=what
        )


def _expected_unfused(program):
    """Fusing is the one optimisation that changes results: it spares a rounding."""

    def rounded_twice(type, x, y, z):
        return oracle.cast(type, oracle.cast(type, x * y) + z)

    with mock.patch.object(oracle, "fused", rounded_twice):
        return program.expected()


def check(program, ways):
    """A way is one of `WAYS` or `WITHOUT`, or a device. The IR is verified after each pass."""
    usual, kernel = program.expected(), program.kernel()
    for way in ways:
        expected = _expected_unfused(program) if way == "without fuse" else usual
        settings = {"LANEWISE_VERIFY": "1"}
        device = WAYS.get(way, way)
        if way in WITHOUT:  # A new device, since a kernel keeps its code for each.
            device, settings["LANEWISE_SKIP"] = CpuDevice(), str(WITHOUT[way])
        with lw.use_device(device), mock.patch.dict(os.environ, settings):
            assert_same(program.run(kernel), expected, f"seed {program.seed}, {way}:\n{program}")


def ways_for(seed, count):
    """The ways in turn, so that a run of seeds covers all of them evenly."""
    names = list(WAYS)
    return [names[(seed * count + seed // len(names) + n) % len(names)] for n in range(count)]
