"""The kernel vocabulary of `numba_dpex` 0.23, with the names of its `kernel_api`."""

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
    "atomic_fence",
    "call_kernel",
    "call_kernel_async",
    "device_func",
    "group_barrier",
    "kernel",
]
