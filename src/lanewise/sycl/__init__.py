"""The kernel vocabulary of `numba_dpex` 0.23, with the names of its `kernel_api`."""

from lanewise.sycl.group_algorithms import (
    all_of_group,
    any_of_group,
    exclusive_scan_over_group,
    group_broadcast,
    inclusive_scan_over_group,
    none_of_group,
    reduce_over_group,
)
from lanewise.sycl.items import Group, GroupType, Item, ItemType, NdItem, NdItemType
from lanewise.sycl.kernels import call_kernel, call_kernel_async, device_func, kernel
from lanewise.sycl.memory import (
    AddressSpace,
    AtomicRef,
    MemoryOrder,
    MemoryScope,
    PrivateArray,
    atomic_fence,
    group_barrier,
)
from lanewise.sycl.ranges import LocalAccessor, NdRange, Range

__all__ = [
    "AddressSpace",
    "AtomicRef",
    "Group",
    "GroupType",
    "Item",
    "ItemType",
    "LocalAccessor",
    "MemoryOrder",
    "MemoryScope",
    "NdItem",
    "NdItemType",
    "NdRange",
    "PrivateArray",
    "Range",
    "all_of_group",
    "any_of_group",
    "atomic_fence",
    "call_kernel",
    "call_kernel_async",
    "device_func",
    "exclusive_scan_over_group",
    "group_barrier",
    "group_broadcast",
    "inclusive_scan_over_group",
    "kernel",
    "none_of_group",
    "reduce_over_group",
]
