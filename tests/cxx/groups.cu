#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cuda/atomic>
namespace cg = cooperative_groups;
#define EACH(...) { int all[] = {__VA_ARGS__}; for (int x : all) out[i] = x, i += block.size(); }

__global__ void tiles(int *out) {
    cg::thread_block block = cg::this_thread_block();
    auto tile = cg::tiled_partition<8>(cg::tiled_partition<32>(block));
    int i = block.thread_rank();
    EACH(int(tile.thread_rank()), int(tile.meta_group_rank()), tile.shfl(make_short3(0, 0, i), 2).z,
         int(tile.ballot(i % 3 == 0)), cg::reduce(tile, i, cg::greater<int>()), cg::exclusive_scan(tile, i))
}
__global__ void coalesced(int *out) {
    auto block = cg::this_thread_block();
    int i = block.thread_rank();
    if (i % 3) return;
    cg::coalesced_group active = cg::coalesced_threads();
    auto side = cg::binary_partition(active, i & 1);
    EACH(int(active.thread_rank()), int(active.ballot(i & 1)), cg::reduce(active, i, cg::plus<int>()), int(side.size()))
}
__device__ int tree_sum(cg::thread_group group, int *cells, int x) {
    int rank = group.thread_rank();
    for (int step = group.size() / 2; step; step /= 2) {
        cells[rank] = x;
        group.sync();
        if (rank < step) x += cells[rank + step];
        group.sync();
    }
    return rank ? 0 : x;
}
__global__ void any_group(int *out) {
    __shared__ int cells[64];
    auto block = cg::this_thread_block();
    int i = block.thread_rank();
    EACH(tree_sum(block, cells, i), tree_sum(cg::tiled_partition(block, 16), cells + i / 16 * 16, i))
}
__global__ void wide_tiles(int *out) {
    auto tile = cg::tiled_partition<64>(cg::this_thread_block());
    int sum = tile.meta_group_rank() ? cg::reduce(tile, int(threadIdx.x), cg::plus<int>()) : -1;
    __syncthreads();
    out[threadIdx.x] = sum;
}
__global__ void whole_grid(int *out) {
    cg::grid_group grid = cg::this_grid();
    out[grid.thread_rank()] = grid.thread_rank();
    grid.sync();
    out[grid.size() + grid.thread_rank()] = out[grid.size() - 1 - grid.thread_rank()];
}
__global__ void atomics(cuda::atomic<int> *counts, float *sum) {
    counts[0]++;
    counts[1].fetch_max(threadIdx.x, cuda::memory_order_relaxed);
    cuda::atomic_ref<float, cuda::thread_scope_device>(*sum).fetch_sub(0.5f);
}
