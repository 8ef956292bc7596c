"""A program made of idioms: its text, its launch and its arguments."""

from collections import namedtuple
from collections.abc import Callable
from contextlib import ExitStack
from typing import NamedTuple
from unittest import mock

import numpy as np

from differential import simulator
from differential.simulated_arrays import StrayIndex
from lanewise import cuda, current_device
from lanewise.backends.device import UnsupportedOnDevice

Pair = namedtuple("Pair", "first second")
_MARGIN, _MARK = 128, 0xA5  # Bytes on each side of an array, which no kernel may touch.


class Buffer(NamedTuple):
    start: np.ndarray
    summary: Callable | None = None  # What is left of it once the order of threads is taken out.
    shift: int = 0  # Elements by which it misses the start of a cache line.

    def place(self):
        """A fresh copy, and the margins round it."""
        size = self.start.nbytes
        memory = np.full(size + 4 * _MARGIN + self.shift * self.start.itemsize, _MARK, "u1")
        first = _MARGIN + -memory.ctypes.data % 64 + self.shift * self.start.itemsize
        cells = memory[first : first + size].view(self.start.dtype).reshape(self.start.shape)
        cells[...] = self.start
        return cells, (memory[:first], memory[first + size :])


class View(NamedTuple):
    buffer: int
    spelling: str = "a"  # An expression of the buffer, `a`.


class Program(NamedTuple):
    seed: int
    idioms: tuple[str, ...]
    source: str
    oracle_source: str
    names: dict  # The kernel's globals.
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    dynamic_bytes: int  # Of shared memory.
    bounds: str
    buffers: list[Buffer]
    parameters: dict  # By name, a `View` or a plain value.
    thresholds: dict  # Of the compiler's, moved so that a small program meets a large one's code.

    @property
    def relies_on_warps(self):
        return any(name.startswith(("warps", "lock_step")) for name in self.idioms)

    def kernel(self):
        scope = {"cuda": cuda, "np": np} | self.names
        exec(compile(self.source, f"<program {self.seed}>", "exec"), scope)
        return cuda.jit(scope["kernel"], bounds=self.bounds, fma=False, cache=False)

    def expected(self):
        def launch(*args):
            simulator.run(self, args)

        found = self._outcome(launch, StrayIndex)
        assert found or self.bounds == "raise", "the generator wrote an unchecked stray index"
        return found

    def run(self, kernel):
        if "waits.for_later_blocks" in self.idioms and str(current_device()) != "cpu":
            raise UnsupportedOnDevice("only the CPU promises to start a block that others wait for")
        with ExitStack() as patches:
            for name, value in self.thresholds.items():
                patches.enter_context(mock.patch(name, value))
            return self._outcome(kernel[self.grid, self.block, 0, self.dynamic_bytes], IndexError)

    def _outcome(self, launch, error):
        """The arrays, field by field; or None after an error, which leaves them unspecified."""
        arrays, margins = zip(*(buffer.place() for buffer in self.buffers), strict=True)
        args = [
            eval(given.spelling, {"a": arrays[given.buffer]}) if isinstance(given, View) else given
            for given in self.parameters.values()
        ]
        try:
            launch(*args)
        except error:
            return None
        finally:
            assert all((side == _MARK).all() for pair in margins for side in pair), "a stray write"
        found = []
        for buffer, array in zip(self.buffers, arrays, strict=True):
            array = np.atleast_1d(buffer.summary(array)) if buffer.summary else array
            found += [array[name] for name in array.dtype.names] if array.dtype.names else [array]
        return found

    def __str__(self):
        lines = [f"# {self.grid} blocks of {self.block}, bounds={self.bounds!r}, {self.thresholds}"]
        for name, given in self.parameters.items():
            if isinstance(given, View):
                start = self.buffers[given.buffer].start
                given = f"{given.spelling} of buffer {given.buffer}, {start.dtype}{start.shape}"
            lines.append(f"# {name}: {given}")
        return "\n".join([*lines, self.source])
