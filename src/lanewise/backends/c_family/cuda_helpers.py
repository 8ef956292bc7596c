"""What only CUDA has: grid barriers, recursion, and a register for the size of shared memory."""

from __future__ import annotations

from lanewise.backends.c_family.prelude import Prelude
from lanewise.backends.c_family.source import State


def dynamic_shared_size(prelude: Prelude) -> str:
    body = 'u32 size;\nasm("mov.u32 %0, %%dynamic_smem_size;" : "=r"(size));\nreturn size;'
    return prelude.helper("u32", "dynamic_shared_size", "", body) + "()"


def stack_pointer(prelude: Prelude) -> str:
    body = 'u32 top;\nasm volatile("stacksave.u32 %0;" : "=r"(top));\nreturn top;'
    return prelude.helper("u32", "stack_pointer", "", body) + "()"


def _arrive(prelude: Prelude) -> str:
    """One word counts the waiting threads in its low half, and those that returned in its high."""
    body = f"""
        u64* counts = (u64*)state + {State.ARRIVALS:d};
        u64 threads = (u64)gridDim.x * gridDim.y * gridDim.z * blockDim.x * blockDim.y * blockDim.z;
        __threadfence();
        u64 now = atomicAdd(counts, change) + change;
        u64 waiting = (u32)now;
        if (waiting != 0 && waiting + (now >> 32) == threads) {{
          atomicAdd(counts, -waiting);
          __threadfence();
          atomicAdd((u64*)state + {State.GENERATION:d}, 1ull);
        }}
    """
    return prelude.helper("void", "arrive", "i64* state, u64 change", body)


def leave_grid(prelude: Prelude) -> str:
    return f"{_arrive(prelude)}(lw_state, 1ull << 32)"


def grid_sync(prelude: Prelude) -> str:
    """Unlike that of cooperative groups, it does not wait for threads that have returned."""
    body = f"""
        __shared__ volatile u32 leader;
        u32 rank = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
        leader = rank;  // Any one of the living threads wins.
        u64 living = __syncthreads_count(1);
        if (leader == rank) {{
          volatile i64* generation = state + {State.GENERATION:d};
          i64 before = *generation;
          {_arrive(prelude)}(state, living);
          while (*generation == before) {{}}
          __threadfence();
        }}
        __syncthreads();
    """
    return prelude.helper("void", "grid_sync", "i64* state", body) + "(lw_state)"
