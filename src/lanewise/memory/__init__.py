"""Memory resources: choose where arrays get their memory, and pool, limit or count it."""

from lanewise.backends.resource import HostResource, MemoryResource
from lanewise.memory.adaptors import LimitingResource, StatisticsResource
from lanewise.memory.gpu import CudaAsyncResource, CudaResource, ManagedResource, PinnedResource
from lanewise.memory.pool import PoolResource
from lanewise.runtime.storage.allocation import current, set_default, using

__all__ = [
    "CudaAsyncResource",
    "CudaResource",
    "HostResource",
    "LimitingResource",
    "ManagedResource",
    "MemoryResource",
    "PinnedResource",
    "PoolResource",
    "StatisticsResource",
    "current",
    "set_default",
    "using",
]
