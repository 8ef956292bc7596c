"""Lets `cuda.threadIdx`, `cuda.grid` and the like answer at the prompt, for one thread."""

from __future__ import annotations

from collections.abc import Sequence
from types import ModuleType
from typing import Any, NamedTuple

from lanewise.language.simt import threads, warps
from lanewise.limits import WARP_SIZE

_VOCABULARIES = ("lanewise", "numba")


class Dim3(NamedTuple):
    x: int
    y: int
    z: int

    def first(self, ndim: int) -> int | tuple[int, ...]:
        return self.x if ndim == 1 else self[:ndim]


class Place:
    def __init__(self, rank: int, grid: Sequence[int], block: Sequence[int]) -> None:
        size = Dim3(*(blocks * each for blocks, each in zip(grid, block, strict=True)))
        position = Dim3(rank % size.x, rank // size.x % size.y, rank // size.x // size.y)
        block_idx, thread_idx = zip(*map(divmod, position, block), strict=True)
        x, y, z = thread_idx
        answers = {
            threads.thread_idx: Dim3(*thread_idx),
            threads.block_idx: Dim3(*block_idx),
            threads.block_dim: Dim3(*block),
            threads.grid_dim: Dim3(*grid),
            threads.grid: position.first,
            threads.gridsize: size.first,
            warps.laneid: ((z * block[1] + y) * block[0] + x) % WARP_SIZE,
            warps.warpsize: WARP_SIZE,
        }
        self._answers = {id(name): answer for name, answer in answers.items()}

    def meaning_of(self, thing: Any) -> Any:
        """What a host object is to this thread. Most are themselves."""
        if _is_vocabulary(thing):
            return _Vocabulary(thing, self)
        return self._answers.get(id(thing), thing)


def _is_vocabulary(thing: object) -> bool:
    if not issubclass(type(thing), ModuleType):
        return False
    return str(vars(thing).get("__name__")).partition(".")[0] in _VOCABULARIES


class _Vocabulary:
    def __init__(self, module: ModuleType, place: Place) -> None:
        self._module, self._place = module, place

    def __getattr__(self, name: str) -> Any:
        return self._place.meaning_of(getattr(self._module, name))

    def __dir__(self) -> list[str]:
        return dir(self._module)

    def __repr__(self) -> str:
        return repr(self._module)
