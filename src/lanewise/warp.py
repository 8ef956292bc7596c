"""Collectives of a warp, for kernels. All its threads must make each call together."""

from lanewise.language.together import collectives as _rules
from lanewise.language.together.groups import Group as _Group

__all__ = ["broadcast", "exclusive_scan", "inclusive_scan", "reduce", "sort"]

reduce = _rules.intrinsic(_rules.reduce, _Group.WARP)
inclusive_scan = _rules.intrinsic(_rules.inclusive_scan, _Group.WARP)
exclusive_scan = _rules.intrinsic(_rules.exclusive_scan, _Group.WARP)
broadcast = _rules.intrinsic(_rules.broadcast, _Group.WARP)
sort = _rules.intrinsic(_rules.sort, _Group.WARP)
