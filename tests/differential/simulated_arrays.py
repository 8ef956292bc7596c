"""Arrays and records for the simulator: they hold Python numbers, and obey a bounds mode."""

import numpy as np

from differential.oracle import cast


class StrayIndex(IndexError):
    """The program's own error, as opposed to one in the simulator."""


class Array:
    def __init__(self, cells, skips):
        self.cells, self.skips = cells, skips
        self.shape, self.size = cells.shape, cells.size

    def _strays(self, index):
        index = index if isinstance(index, tuple) else (index,)
        for i, extent in zip(index, self.shape, strict=False):
            if isinstance(i, int) and not -extent <= i < extent:
                if self.skips:
                    return True
                raise StrayIndex(f"{index} in {self.shape}")
        return False

    def _wrapped(self, found):
        if isinstance(found, np.ndarray):
            return Array(found, self.skips)
        if isinstance(found, np.void):
            return Record(found, self.skips)
        return None if found is None else found.item()

    def __getitem__(self, index):
        if not self._strays(index):
            return self._wrapped(self.cells[index])
        index = index if isinstance(index, tuple) else (index,)
        rank = len(self.shape) - sum(isinstance(i, int) for i in index)
        return self._wrapped(np.zeros((0,) * rank, self.cells.dtype)[()])

    def __setitem__(self, index, value):
        if not self._strays(index):
            dtype = self.cells.dtype[index].base if isinstance(index, str) else self.cells.dtype
            self.cells[index] = _stored(dtype, value)

    def __getattr__(self, name):
        if name in (self.cells.dtype.names or ()):
            return self[name]
        found = getattr(self.cells, name)
        if callable(found):
            return lambda *args: self._wrapped(found(*args))
        return self._wrapped(found)

    def __len__(self):
        return self.shape[0]

    def __iter__(self):
        return (self[i] for i in range(len(self)))


class Record:
    def __init__(self, cells, skips):
        vars(self).update(cells=cells, skips=skips)

    def __getitem__(self, name):
        found = self.cells[name]
        return Array(found, self.skips) if isinstance(found, np.ndarray) else found.item()

    def __setitem__(self, name, value):
        self.cells[name] = _stored(self.cells.dtype[name].base, value)

    __getattr__, __setattr__ = __getitem__, __setitem__


def _stored(dtype, value):
    if isinstance(value, (Array, Record)):
        return value.cells
    if isinstance(value, tuple):
        return tuple(_stored(dtype, item) for item in value)
    return cast(dtype.str[1:], value)
