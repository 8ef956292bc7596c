"""Copies between a `TmaDescriptor`'s tensor and a shared array, for kernels."""

from lanewise.language.registry import Intrinsic as _Intrinsic
from lanewise.language.together import tiles as _rules

__all__ = ["load", "start_load", "store", "wait"]

load = _Intrinsic(_rules.load, "tma.load")
store = _Intrinsic(_rules.store, "tma.store")
start_load = _Intrinsic(_rules.start_load, "tma.start_load")
wait = _Intrinsic(_rules.wait, "tma.wait")
