"""Runs programs written for `numba.cuda` or `numba_dpex`, without edits."""

from lanewise.compat.importer import install

__all__ = ["install"]
