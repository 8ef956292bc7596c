// What a kernel, compiled for the host, asks of the driver. It includes nothing, to compile fast.
#pragma once

struct uint3 {
  unsigned x, y, z;
};

namespace stand_in {

using u32 = unsigned;
using u64 = unsigned long long;

// Where the running thread is.
struct Place {
  uint3 thread_idx, block_idx, block_dim, grid_dim;
  u32 lane, dynamic_shared_size;
  void* dynamic_shared;
};
extern Place place;

// A kernel of a module, which exports one of these as `stand_in_kernel_N`.
struct Kernel {
  void (*call)(void** arguments);
  const u32* sizes;  // Of the parameters. A 0 ends them.
};

// What each lane brought to a meeting of its warp.
struct Meeting {
  u32 lanes;
  u64 values[32];
};

// These identify an instruction by their return address, so callers must be inlined.
int barrier(bool is_aligned, int predicate);
u32 active_mask();

const Meeting& meet(u32 mask, u64 value);
void yield();
u32 stack_pointer();
[[noreturn]] void trap(const char* why);

// PTX's shared window has addresses of 32 bits.
u32 to_shared(const void* generic);
void* from_shared(u32 address);

// The Tensor Memory Accelerator. An mbarrier here always expects one arrival.
void init_mbarrier(u32 mbarrier);
void arrive(u32 mbarrier, u32 expected_bytes);
bool has_passed(u32 mbarrier, u32 parity);
void load_box(u32 tile, const void* map, int rank, const int* corner, u32 mbarrier);
void store_box(u32 tile, const void* map, int rank, const int* corner);
void finish_stores();

}  // namespace stand_in
