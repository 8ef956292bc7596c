"""Parallel algorithms on any device: maps, sums, scans, compaction, sorts and searches.

Call them from the host. An input is any array that a kernel takes, or a list, and a result is an
`lw.Array` on the inputs' device. To fold items by `op` is to combine them two at a time. `op` must
be associative, and is the sum by default.

`out` is an array to fill and return, and `dtype` is the result's. `axis` and `keepdims` are as in
NumPy. `less(a, b)` says whether `a` goes strictly before `b`, and `equal(a, b)` whether the two
count as the same.
"""

from lanewise.algorithms._compaction import copy_if, partition, unique
from lanewise.algorithms._histogram import histogram
from lanewise.algorithms._maps import gather, scatter, transform
from lanewise.algorithms._maps import zip as zip  # `import *` must not hide Python's own.
from lanewise.algorithms._reductions import argmax, argmin, count_if, reduce, transform_reduce
from lanewise.algorithms._scans import exclusive_scan, inclusive_scan
from lanewise.algorithms._searches import lower_bound, upper_bound
from lanewise.algorithms._segments import reduce_by_key, segmented_reduce
from lanewise.algorithms._sorts import argsort, merge, sort, sort_by_key

__all__ = [
    "argmax",
    "argmin",
    "argsort",
    "copy_if",
    "count_if",
    "exclusive_scan",
    "gather",
    "histogram",
    "inclusive_scan",
    "lower_bound",
    "merge",
    "partition",
    "reduce",
    "reduce_by_key",
    "scatter",
    "segmented_reduce",
    "sort",
    "sort_by_key",
    "transform",
    "transform_reduce",
    "unique",
    "upper_bound",
]
