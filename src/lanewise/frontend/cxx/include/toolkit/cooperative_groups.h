// Cooperative groups: the grid, the block and its tiles, and the lanes of a warp that are together.
// It also has what `cooperative_groups/reduce.h`, `scan.h` and `memcpy_async.h` declare.
#pragma once
#pragma clang system_header
#define _COOPERATIVE_GROUPS_H_

namespace __lw {
__device__ void grid_sync() __LW_BUILTIN("grid_sync");
__LW_DEVICE unsigned block_size() { return blockDim.x * blockDim.y * blockDim.z; }
__LW_DEVICE unsigned rank_in_block() { return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x; }
__LW_DEVICE unsigned low_bits(unsigned count) { return count < 32 ? (1u << count) - 1 : ~0u; }
template <class T> struct is_shuffled_whole { static constexpr bool value = __is_arithmetic(T) && sizeof(T) >= 4; };

// A shuffle of any type. One that `__shfl_sync` does not take moves word by word.
template <class T, class Shuffle>
__LW_DEVICE typename enable_if<is_shuffled_whole<T>::value, T>::type shuffled(T value, Shuffle shuffle) {
    return shuffle(value);
}
template <class T, class Shuffle>
__LW_DEVICE typename enable_if<!is_shuffled_whole<T>::value, T>::type shuffled(T value, Shuffle shuffle) {
    unsigned words[(sizeof(T) + 3) / 4] = {};
    __builtin_memcpy(words, &value, sizeof value);
#pragma unroll
    for (unsigned n = 0; n < sizeof words / 4; n++) words[n] = shuffle(words[n]);
    __builtin_memcpy(&value, words, sizeof value);
    return value;
}
#define __LW_SHUFFLER(Name, function)                                                          \
    struct Name {                                                                              \
        unsigned mask, lane, width;                                                            \
        template <class T> __LW_DEVICE T operator()(T value) const { return function(mask, value, lane, width); } \
    };
__LW_SHUFFLER(from_lane, __shfl_sync)
__LW_SHUFFLER(from_below, __shfl_up_sync)
__LW_SHUFFLER(from_above, __shfl_down_sync)
__LW_SHUFFLER(from_across, __shfl_xor_sync)
}

namespace cooperative_groups {

// A block, or some lanes of a warp.
class thread_group {
public:
    unsigned __size, __rank, __mask;  // A block has no mask.
    unsigned __siblings, __place;     // How many groups its parent was split into, and which one this is.

    __LW_DEVICE thread_group(unsigned size, unsigned rank, unsigned mask, unsigned siblings = 1, unsigned place = 0)
        : __size(size), __rank(rank), __mask(mask), __siblings(siblings), __place(place) {}
    __LW_DEVICE unsigned long long size() const { return __size; }
    __LW_DEVICE unsigned long long num_threads() const { return __size; }
    __LW_DEVICE unsigned long long thread_rank() const { return __rank; }
    __LW_DEVICE void sync() const { __mask ? __syncwarp(__mask) : __syncthreads(); }
};

class thread_block : public thread_group {
public:
    __LW_DEVICE thread_block() : thread_group(size(), thread_rank(), 0) {}
    static __LW_DEVICE unsigned size() { return __lw::block_size(); }
    static __LW_DEVICE unsigned num_threads() { return __lw::block_size(); }
    static __LW_DEVICE unsigned thread_rank() { return __lw::rank_in_block(); }
    static __LW_DEVICE void sync() { __syncthreads(); }
    static __LW_DEVICE dim3 group_index() { return blockIdx; }
    static __LW_DEVICE dim3 thread_index() { return threadIdx; }
    static __LW_DEVICE dim3 group_dim() { return blockDim; }
    static __LW_DEVICE dim3 dim_threads() { return blockDim; }
};

class grid_group {
    typedef unsigned long long Count;

public:
    static __LW_DEVICE bool is_valid() { return true; }
    static __LW_DEVICE Count num_blocks() { return Count(gridDim.x) * gridDim.y * gridDim.z; }
    static __LW_DEVICE Count block_rank() { return (Count(blockIdx.z) * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x; }
    static __LW_DEVICE Count num_threads() { return num_blocks() * __lw::block_size(); }
    static __LW_DEVICE Count size() { return num_threads(); }
    static __LW_DEVICE Count thread_rank() { return block_rank() * __lw::block_size() + __lw::rank_in_block(); }
    static __LW_DEVICE void sync() { __lw::grid_sync(); }
    static __LW_DEVICE dim3 block_index() { return blockIdx; }
    static __LW_DEVICE dim3 dim_blocks() { return gridDim; }
    static __LW_DEVICE dim3 group_dim() { return gridDim; }
    static __LW_DEVICE dim3 dim_threads() { return {gridDim.x * blockDim.x, gridDim.y * blockDim.y, gridDim.z * blockDim.z}; }
    static __LW_DEVICE dim3 thread_index() {
        return {blockIdx.x * blockDim.x + threadIdx.x, blockIdx.y * blockDim.y + threadIdx.y, blockIdx.z * blockDim.z + threadIdx.z};
    }
};

// Any lanes of a warp, ranked in their order.
class coalesced_group : public thread_group {
    __LW_DEVICE unsigned __by_rank(unsigned lanes) const {
        unsigned ranks = 0, rank = 0;
        for (unsigned rest = __mask; rest; rest &= rest - 1) ranks |= (lanes >> (__ffs(rest) - 1) & 1) << rank++;
        return ranks;
    }

public:
    __LW_DEVICE explicit coalesced_group(unsigned mask, unsigned siblings = 1, unsigned place = 0)
        : thread_group(__popc(mask), __popc(mask & __lw::low_bits(__lw_laneid())), mask, siblings, place) {}
    __LW_DEVICE unsigned size() const { return __size; }
    __LW_DEVICE unsigned num_threads() const { return __size; }
    __LW_DEVICE unsigned thread_rank() const { return __rank; }
    __LW_DEVICE unsigned meta_group_size() const { return __siblings; }
    __LW_DEVICE unsigned meta_group_rank() const { return __place; }
    __LW_DEVICE void sync() const { __syncwarp(__mask); }
    template <class T> __LW_DEVICE T shfl(T value, unsigned rank) const {
        return __lw::shuffled(value, __lw::from_lane{__mask, __fns(__mask, 0, rank % __size + 1), 32});
    }
    template <class T> __LW_DEVICE T shfl_up(T value, unsigned step) const {
        return shfl(value, step <= __rank ? __rank - step : __rank);
    }
    template <class T> __LW_DEVICE T shfl_down(T value, unsigned step) const {
        return shfl(value, step < __size - __rank ? __rank + step : __rank);
    }
    __LW_DEVICE int any(int vote) const { return __any_sync(__mask, vote); }
    __LW_DEVICE int all(int vote) const { return __all_sync(__mask, vote); }
    __LW_DEVICE unsigned ballot(int vote) const { return __by_rank(__ballot_sync(__mask, vote)); }
    template <class T> __LW_DEVICE unsigned match_any(T value) const { return __by_rank(__match_any_sync(__mask, value)); }
    template <class T> __LW_DEVICE unsigned match_all(T value, int &is_same) const {
        return __by_rank(__match_all_sync(__mask, value, &is_same));
    }
};

// The tiles of a block start at multiples of their size, whatever they were split from.
template <unsigned Size, bool = (Size > 32)> class __tile : public thread_group {
    static __LW_DEVICE unsigned __first_lane() { return Size == 32 ? 0 : __lw_laneid() & ~(Size - 1); }

public:
    static __LW_DEVICE unsigned __lanes() { return __lw::low_bits(Size) << __first_lane(); }
    static __LW_DEVICE void __prepare() {}
    __LW_DEVICE __tile(unsigned siblings, unsigned place)
        : thread_group(Size, __lw::rank_in_block() % Size, __lanes(), siblings, place) {}
    static __LW_DEVICE void sync() { __syncwarp(__lanes()); }
#define __LW_TILE_SHUFFLE(name, Shuffler)                                                      \
    template <class T> static __LW_DEVICE T name(T value, unsigned lane) {                     \
        return __lw::shuffled(value, __lw::Shuffler{__lanes(), lane, Size});                   \
    }
    __LW_TILE_SHUFFLE(shfl, from_lane)
    __LW_TILE_SHUFFLE(shfl_up, from_below)
    __LW_TILE_SHUFFLE(shfl_down, from_above)
    __LW_TILE_SHUFFLE(shfl_xor, from_across)
    static __LW_DEVICE int any(int vote) { return __any_sync(__lanes(), vote); }
    static __LW_DEVICE int all(int vote) { return __all_sync(__lanes(), vote); }
    static __LW_DEVICE unsigned ballot(int vote) { return (__ballot_sync(__lanes(), vote) & __lanes()) >> __first_lane(); }
    template <class T> static __LW_DEVICE unsigned match_any(T value) { return __match_any_sync(__lanes(), value) >> __first_lane(); }
    template <class T> static __LW_DEVICE unsigned match_all(T value, int &is_same) {
        return __match_all_sync(__lanes(), value, &is_same) >> __first_lane();
    }
};

// A tile of several warps. They meet at a counter in shared memory, since other tiles may go their own way.
template <unsigned Size> class __tile<Size, true> {
    static __LW_DEVICE unsigned *__arrivals() {
        __shared__ unsigned arrivals[1024 / Size];
        return arrivals + __lw::rank_in_block() / Size;
    }

public:
    unsigned __siblings, __place;
    static __LW_DEVICE void __prepare() {
        __syncthreads();
        if (__lw::rank_in_block() % Size == 0) *__arrivals() = 0;
        __syncthreads();
    }
    __LW_DEVICE __tile(unsigned siblings, unsigned place) : __siblings(siblings), __place(place) {}
    static __LW_DEVICE void sync() {
        __threadfence_block();
        unsigned goal = (atomicAdd(__arrivals(), 1u) / Size + 1) * Size;
        while (int(atomicOr(__arrivals(), 0u) - goal) < 0) {}
        __threadfence_block();
    }
    template <class T> static __LW_DEVICE T shfl(T value, unsigned rank) {
        __shared__ __align__(alignof(T)) char room[1024 * sizeof(T)];
        T *cells = (T *)room + __lw::rank_in_block() / Size * Size;
        cells[__lw::rank_in_block() % Size] = value;
        sync();
        value = cells[rank % Size];
        sync();
        return value;
    }
    template <class T> static __LW_DEVICE T shfl_xor(T value, unsigned lanes) { return shfl(value, __lw::rank_in_block() ^ lanes); }
    template <class T> static __LW_DEVICE T shfl_up(T value, unsigned step) {
        unsigned rank = __lw::rank_in_block() % Size;
        return shfl(value, step <= rank ? rank - step : rank);
    }
    static __LW_DEVICE int any(int vote) {
        vote = __any_sync(~0u, vote);
        for (unsigned lanes = 32; lanes < Size; lanes *= 2) vote |= shfl_xor(vote, lanes);
        return vote;
    }
    static __LW_DEVICE int all(int vote) { return !any(!vote); }
};

template <unsigned Size, class Parent = void> class thread_block_tile;
template <unsigned Size> class thread_block_tile<Size, void> : public __tile<Size> {
    static_assert(Size && !(Size & (Size - 1)) && Size <= 1024, "a tile's size must be a power of two, up to 1024");

public:
    __LW_DEVICE thread_block_tile(unsigned siblings, unsigned place) : __tile<Size>(siblings, place) {}
    static __LW_DEVICE constexpr unsigned size() { return Size; }
    static __LW_DEVICE constexpr unsigned num_threads() { return Size; }
    static __LW_DEVICE unsigned thread_rank() { return __lw::rank_in_block() % Size; }
    __LW_DEVICE unsigned meta_group_size() const { return this->__siblings; }
    __LW_DEVICE unsigned meta_group_rank() const { return this->__place; }
};
template <unsigned Size, class Parent> class thread_block_tile : public thread_block_tile<Size, void> {
public:
    __LW_DEVICE thread_block_tile(unsigned siblings, unsigned place) : thread_block_tile<Size, void>(siblings, place) {}
};

template <unsigned = 1024> struct block_tile_memory {};
__LW_DEVICE thread_block this_thread_block() { return {}; }
template <unsigned Size> __LW_DEVICE thread_block this_thread_block(block_tile_memory<Size> &) { return {}; }
__LW_DEVICE grid_group this_grid() { return {}; }
__LW_DEVICE thread_block_tile<1> this_thread() { return {1, 0}; }
__LW_DEVICE coalesced_group coalesced_threads() { return coalesced_group(__activemask()); }

template <unsigned Size, class Parent> __LW_DEVICE thread_block_tile<Size, Parent> tiled_partition(const Parent &parent) {
    static_assert(Size <= 32 || __is_same(Parent, thread_block), "lanewise splits only a block into tiles of several warps");
    __tile<Size>::__prepare();
    return {(unsigned(parent.size()) + Size - 1) / Size, unsigned(parent.thread_rank()) / Size};
}
__LW_DEVICE coalesced_group tiled_partition(const coalesced_group &parent, unsigned size) {
    unsigned place = parent.__rank / size;
    return coalesced_group(__match_any_sync(parent.__mask, place), (parent.__size + size - 1) / size, place);
}
__LW_DEVICE thread_group tiled_partition(const thread_group &parent, unsigned size) {
    if (!size || size & (size - 1) || size > 32) __trap();
    if (parent.__mask) return tiled_partition(coalesced_group(parent.__mask), size);
    unsigned first = parent.__rank & ~(size - 1), count = min(size, parent.__size - first);
    return {count, parent.__rank - first, __lw::low_bits(count) << first % 32, (parent.__size + size - 1) / size, first / size};
}
template <class Label> __LW_DEVICE coalesced_group labeled_partition(const thread_group &parent, Label label) {
    unsigned peers = __match_any_sync(parent.__mask, label), first = __ffs(peers) - 1;
    unsigned leaders = __ballot_sync(parent.__mask, __lw_laneid() == first);
    return coalesced_group(peers, __popc(leaders), __popc(leaders & __lw::low_bits(first)));
}
__LW_DEVICE coalesced_group binary_partition(const thread_group &parent, bool side) {
    unsigned peers = __match_any_sync(parent.__mask, int(side));
    return peers == parent.__mask ? coalesced_group(peers) : coalesced_group(peers, 2, side);
}

template <class Group> __LW_DEVICE void sync(const Group &group) { group.sync(); }
template <class Group> __LW_DEVICE void synchronize(const Group &group) { group.sync(); }
template <class Group> __LW_DEVICE auto thread_rank(const Group &group) -> decltype(group.thread_rank()) { return group.thread_rank(); }
template <class Group> __LW_DEVICE auto group_size(const Group &group) -> decltype(group.size()) { return group.size(); }

// Reductions and scans

#define __LW_GROUP_OPERATOR(name, result) \
    template <class T> struct name { __LW_DEVICE T operator()(T a, T b) const { return result; } };
__LW_GROUP_OPERATOR(plus, a + b)
__LW_GROUP_OPERATOR(less, b < a ? b : a)
__LW_GROUP_OPERATOR(greater, a < b ? b : a)
__LW_GROUP_OPERATOR(bit_and, a & b)
__LW_GROUP_OPERATOR(bit_or, a | b)
__LW_GROUP_OPERATOR(bit_xor, a ^ b)

template <class Group, class T, class Combine = plus<T>>
__LW_DEVICE T inclusive_scan(const Group &group, T value, Combine combine = {}) {
    for (unsigned step = 1; step < group.size(); step *= 2) {
        T below = group.shfl_up(value, step);
        if (step <= group.thread_rank()) value = combine(below, value);
    }
    return value;
}
template <class Group, class T, class Combine = plus<T>>
__LW_DEVICE T exclusive_scan(const Group &group, T value, Combine combine = {}) {
    T below = group.shfl_up(inclusive_scan(group, value, combine), 1);
    return group.thread_rank() ? below : T{};
}
template <unsigned Size, class T, class Combine>
__LW_DEVICE auto reduce(const thread_block_tile<Size> &tile, T value, Combine combine) -> decltype(combine(value, value)) {
    decltype(combine(value, value)) result = value;
#pragma unroll
    for (unsigned lanes = Size / 2; lanes; lanes /= 2) result = combine(result, tile.shfl_xor(result, lanes));
    return result;
}
template <class T, class Combine>
__LW_DEVICE auto reduce(const coalesced_group &group, T value, Combine combine) -> decltype(combine(value, value)) {
    decltype(combine(value, value)) own = value;
    return group.shfl(inclusive_scan(group, own, combine), group.size() - 1);
}

template <class Group, class Function, class... Args>
__LW_DEVICE void invoke_one(const Group &group, Function &&function, Args &&...args) {
    if (group.thread_rank() == 0) function(static_cast<Args &&>(args)...);
}
template <class Group, class Function, class... Args>
__LW_DEVICE auto invoke_one_broadcast(const Group &group, Function &&function, Args &&...args) -> decltype(function(args...)) {
    decltype(function(args...)) result{};
    if (group.thread_rank() == 0) result = function(static_cast<Args &&>(args)...);
    return group.shfl(result, 0);
}

// Copies are made at once, so a wait for them is only a meeting.

template <class Group, class T> __LW_DEVICE void memcpy_async(const Group &group, T *to, size_t room, const T *from, size_t count) {
    for (size_t n = group.thread_rank(); n < min(room, count); n += group.size()) to[n] = from[n];
}
template <class Group, class T> __LW_DEVICE void memcpy_async(const Group &group, T *to, const T *from, size_t bytes) {
    size_t whole = bytes / sizeof(T), rest = bytes % sizeof(T);
    memcpy_async(group, to, whole, from, whole);
    memcpy_async(group, (char *)(to + whole), rest, (const char *)(from + whole), rest);
}
template <class Group> __LW_DEVICE void wait(const Group &group) { group.sync(); }
template <unsigned, class Group> __LW_DEVICE void wait_prior(const Group &group) { group.sync(); }

}
