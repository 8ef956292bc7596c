"""What only CUDA has: grid barriers, recursion, and helpers around its own instructions."""

from __future__ import annotations

from lanewise.backends.c_family.prelude import Prelude
from lanewise.backends.c_family.source import State


def dynamic_shared_size(prelude: Prelude) -> str:
    body = 'u32 size;\nasm("mov.u32 %0, %%dynamic_smem_size;" : "=r"(size));\nreturn size;'
    return prelude.helper("u32", "dynamic_shared_size", "", body) + "()"


def stack_pointer(prelude: Prelude) -> str:
    body = 'u32 top;\nasm volatile("stacksave.u32 %0;" : "=r"(top));\nreturn top;'
    return prelude.helper("u32", "stack_pointer", "", body) + "()"


def count_apart(prelude: Prelude) -> str:
    """As `__syncthreads_count`, which is undefined unless all threads run the same instruction."""
    body = """
        u32 count;
        asm volatile("{ .reg .pred p; setp.ne.u32 p, %1, 0; barrier.red.popc.u32 %0, 0, p; }"
                     : "=r"(count) : "r"(vote) : "memory");
        return count;
    """
    return prelude.helper("i32", "count_apart", "u32 vote", body)


def fast_power(prelude: Prelude) -> str:
    """With fast maths `powf` is `exp2(y * log2(x))`, which knows no signs or special cases."""
    body = """
        f32 size = y == 0 || fabsf(x) == 1 ? 1.0f : powf(fabsf(x), y);
        if (!(x < 0)) return size;
        if (y != rintf(y)) return __uint_as_float(0x7fc00000u);
        return 0.5f * y == rintf(0.5f * y) ? size : -size;
    """
    return prelude.helper("f32", "fast_power", "f32 x, f32 y", body)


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
        u64 living = {count_apart(prelude)}(1);
        if (leader == rank) {{
          volatile i64* generation = state + {State.GENERATION:d};
          i64 before = *generation;
          {_arrive(prelude)}(state, living);
          while (*generation == before) {{}}
          __threadfence();
        }}
        __barrier_sync(0);
    """
    return prelude.helper("void", "grid_sync", "i64* state", body) + "(lw_state)"
