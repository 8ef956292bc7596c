"""Finds races, barrier bugs and reads of unwritten memory, by running kernels instrumented."""

from __future__ import annotations

from contextlib import AbstractContextManager

from lanewise import environment
from lanewise.runtime import checking
from lanewise.runtime.devices import CPU, ScopeChange
from lanewise.sanitizer.findings import Finding, SanitizerError, Step

__all__ = ["Finding", "SanitizerError", "Step", "sanitize"]


def sanitize(
    enabled: bool = True,
    *,
    same_value_stores: bool = False,
    early_returns: bool = False,
    nans: bool = False,
) -> AbstractContextManager[None]:
    """Checks this thread's launches, on the CPU: for good, or for a `with` block.

    A launch with a bug raises `SanitizerError`. Two harmless habits count as bugs only on request:
    threads that store one value to one cell, and threads that return before a barrier.
    With `nans`, so does an operation that makes a NaN or an infinity from finite operands.
    `sanitize(False)` exempts a block from an outer `sanitize()` or from LANEWISE_SANITIZE.
    """
    if enabled not in (True, False):
        raise TypeError(f"`enabled` must be True or False, not {enabled!r}; use `with sanitize():`")
    if not enabled:
        return ScopeChange(None, checker=False)
    return ScopeChange(None, checker=_checker(same_value_stores, early_returns, nans), device=CPU)


def _checker(same_value_stores: bool, early_returns: bool, nans: bool) -> checking.Checker:
    from lanewise.sanitizer.launch import Sanitizer

    return Sanitizer(bool(same_value_stores), bool(early_returns), bool(nans))


def _from_environment() -> checking.Checker | None:
    levels = environment.sanitize() or ""
    return _checker("strict" in levels, "strict" in levels, "nans" in levels) if levels else None


checking.by_default = _from_environment
