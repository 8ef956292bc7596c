"""Runs kernels in plain Python, a thread at a time, to see whether they race.

A barrier only starts a thread's next epoch, so no index may depend on what another thread stores.
"""

import itertools
from collections import defaultdict
from types import SimpleNamespace

import numpy as np


class Race(Exception):
    pass


class _Watched:
    """An array that notes each access under the item's address."""

    def __init__(self, array, threads):
        self.array, self.threads = array, threads
        self.shape, self.start = array.shape, array.ctypes.data

    def note(self, index, access):
        axes = zip(np.atleast_1d(index).tolist(), self.shape, self.array.strides, strict=True)
        address = self.start + sum(at % extent * stride for at, extent, stride in axes)
        self.threads.accesses[address].add((self.threads.current, self.threads.epoch, access))

    def __getitem__(self, index):
        self.note(index, "load")
        return self.array.item(index)

    def __setitem__(self, index, value):
        self.array[index] = value
        self.note(index, value)

    def add(self, index, value):
        self.array[index] += value
        self.note(index, "atomic")


def _axes(numbers):
    return SimpleNamespace(x=numbers[0], y=numbers[1])


class Threads:
    """Stands for the module `cuda`. A launch raises `Race`, or IndexError for a stray index.

    Threads may share an item if they all load it, all add to it atomically, or all store one value.
    """

    atomic = SimpleNamespace(add=_Watched.add)

    def jit(self, **options):
        return lambda function: _Kernel(self, function)

    def grid(self, rank):
        x = self.blockIdx.x * self.blockDim.x + self.threadIdx.x
        return x if rank == 1 else (x, self.blockIdx.y * self.blockDim.y + self.threadIdx.y)

    def gridsize(self, rank):
        x = self.gridDim.x * self.blockDim.x
        return x if rank == 1 else (x, self.gridDim.y * self.blockDim.y)

    def syncthreads(self):
        self.epoch += 1

    def launch(self, function, grid, block, *args):
        self.accesses, self.gridDim, self.blockDim = defaultdict(set), _axes(grid), _axes(block)
        watched = [_Watched(arg, self) if isinstance(arg, np.ndarray) else arg for arg in args]
        for self.current in itertools.product(*map(range, (*grid, *block))):
            self.blockIdx, self.threadIdx = _axes(self.current), _axes(self.current[2:])
            self.epoch = 0
            function(*watched)
        for accesses in self.accesses.values():
            is_of_one_block = len({thread[:2] for thread, _, _ in accesses}) == 1
            together = defaultdict(set)
            for thread, epoch, kind in accesses:
                together[epoch if is_of_one_block else 0].add((thread, kind))
            for each in together.values():
                threads, kinds = map(set, zip(*each, strict=True))
                if len(threads) > 1 and len(kinds) > 1:
                    raise Race


class _Kernel:
    def __init__(self, threads, function):
        self.threads, self.function = threads, function

    def __getitem__(self, shape):
        return lambda *args: self.threads.launch(self.function, *shape, *args)
