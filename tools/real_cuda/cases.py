"""How a case is written: a file of a checkout, its kernels, and a check of their results."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

Check = Callable[..., None]


class Case(NamedTuple):
    """`check` takes a random generator, the module and the kernels, which pass or fail together."""

    file: str  # It begins with the checkout's name.
    names: tuple[str, ...]
    includes: Sequence[str]  # Those that the project's own build gives.
    check: Check


CASES: list[Case] = []


def together(file: str, *names: str, includes: Sequence[str] = ()) -> Callable[[Check], Check]:
    def register(check: Check) -> Check:
        CASES.append(Case(file, names, includes, check))
        return check

    return register


def each(file: str, *names: str, includes: Sequence[str] = ()) -> Callable[[Check], Check]:
    """For kernels that are alternatives."""

    def register(check: Check) -> Check:
        CASES.extend(Case(file, (name,), includes, check) for name in names)
        return check

    return register


def uniform(random: np.random.Generator, *shape: int, low: float = -1, high: float = 1) -> Any:
    return random.uniform(low, high, shape).astype(np.float32)


def unwritten(*shape: int, dtype: Any = np.float32) -> Any:
    return np.full(shape, 77, dtype)


def blocks(count: int, size: int) -> int:
    return -(-count // size)


def close(found: Any, expected: Any, tolerance: float = 1e-4) -> None:
    """Relative to each value, and to a hundredth of the largest."""
    expected = np.asarray(expected, np.float64)
    floor = tolerance * np.abs(expected).max() / 100
    np.testing.assert_allclose(found.astype(np.float64), expected, tolerance, floor)


equal = np.testing.assert_array_equal
