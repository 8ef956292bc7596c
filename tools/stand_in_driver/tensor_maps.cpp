// Tensor maps, with the rules that cuda.h gives for `cuTensorMapEncodeTiled`, and their copies, with
// those of the PTX manual. A copy is made only when a thread waits for it.
#include <algorithm>
#include <array>
#include <utility>

#include "driver.h"

namespace stand_in {

// The stand-in's own layout of the 128 opaque bytes.
struct TensorMap {
  uintptr_t address;
  u64 strides[5];  // In bytes. The first is an item's size.
  u32 dims[5], box[5], steps[5];
  uint8_t rank, type, interleave, swizzle, l2_promotion, fills_with_nan;
};
static_assert(sizeof(TensorMap) <= 128);

constexpr int ITEM_SIZES[] = {1, 2, 4, 4, 8, 8, 2, 4, 8, 2, 4, 4, 4};
constexpr int FIRST_FLOAT_TYPE = 6, INTERLEAVE_32B = 2, SWIZZLE_32B = 1, SWIZZLE_128B = 3;

ENTRY cuTensorMapEncodeTiled(TensorMap* map, u32 type, u32 rank, uintptr_t address, const u64* dims,
                             const u64* strides, const u32* box, const u32* steps, u32 interleave,
                             u32 swizzle, u32 l2_promotion, u32 fill) {
  return entry([&] {
    auto check = [](bool condition) { require(condition, INVALID_VALUE); };
    require(architecture(current()->device) >= 90, NOT_SUPPORTED);
    check(uintptr_t(map) % 64 == 0 && type < std::size(ITEM_SIZES));
    check(rank >= (interleave ? 3 : 1) && rank <= 5);
    check(interleave <= INTERLEAVE_32B && swizzle <= SWIZZLE_128B && l2_promotion <= 3);
    check(fill <= (type >= FIRST_FLOAT_TYPE));
    check(interleave != INTERLEAVE_32B || swizzle == SWIZZLE_32B);
    u32 alignment = interleave == INTERLEAVE_32B ? 32 : 16, row = box[0] * ITEM_SIZES[type];
    check(address % alignment == 0);
    check(interleave || (row % 16 == 0 && (!swizzle || row <= 16u << swizzle)));
    memset(map, 0, 128);
    *map = {address, {u64(ITEM_SIZES[type])}, {}, {}, {}, uint8_t(rank), uint8_t(type),
            uint8_t(interleave), uint8_t(swizzle), uint8_t(l2_promotion), uint8_t(fill)};
    for (u32 axis = 0; axis < rank; axis++) {
      check(dims[axis] - 1 < 1ull << 31 && box[axis] - 1 < 256 && steps[axis] - 1 < 8);
      map->dims[axis] = dims[axis], map->box[axis] = box[axis];
      map->steps[axis] = axis || interleave ? steps[axis] : 1;
      if (!axis) continue;
      check(strides[axis - 1] % alignment == 0 && strides[axis - 1] < 1ull << 40);
      map->strides[axis] = strides[axis - 1];
    }
  });
}

struct Box {
  TensorMap map;
  u32 tile;
  std::array<int, 5> corner;
};

struct Mbarrier {
  u32 phase = 0;
  bool has_arrival = false;
  long long bytes_due = 0;
  std::vector<Box> loads;
};

struct Copies {
  std::map<u32, Mbarrier> mbarriers;
  std::vector<Box> stores;
};

static std::map<std::array<u32, 3>, Copies> copies_by_block;

static std::array<u32, 3> this_block() { return {place.block_idx.x, place.block_idx.y, place.block_idx.z}; }

static Mbarrier& mbarrier_at(u32 address) {
  auto& all = copies_by_block[this_block()].mbarriers;
  if (!all.count(address)) fault(ILLEGAL_INSTRUCTION, "uses an mbarrier that was not made");
  return all[address];
}

bool forget_copies() {
  auto own = copies_by_block.extract(this_block());
  if (!own) return false;
  bool are_running = !own.mapped().stores.empty();
  for (auto& [address, each] : own.mapped().mbarriers) are_running |= !each.loads.empty();
  return are_running;
}

static Box checked_box(u32 tile, const void* encoded, int rank, const int* corner) {
  Box box = {*(const TensorMap*)encoded, tile, {}};
  if (uintptr_t(encoded) % 64 || box.map.rank != rank || box.map.interleave)
    fault(ILLEGAL_INSTRUCTION, "copies with what is no tensor map of that rank");
  if (tile % 128) fault(MISALIGNED_ADDRESS, "copies a tile that is not aligned to 128 bytes");
  if (corner[0] * box.map.strides[0] % 16) fault(ILLEGAL_INSTRUCTION, "copies a misaligned box");
  std::copy_n(corner, rank, box.corner.begin());
  return box;
}

// Gives the tile's size in bytes.
static size_t move(const Box& box, bool is_store) {
  const TensorMap& map = box.map;
  size_t size = map.strides[0], count = 1;
  u32 extents[5];
  for (int axis = 0; axis < map.rank; axis++)
    count *= extents[axis] = (map.box[axis] + map.steps[axis] - 1) / map.steps[axis];
  for (size_t position = 0; position < count; position++) {
    auto item = (char*)map.address;
    bool is_inside = true;
    for (size_t axis = 0, rest = position; axis < map.rank; rest /= extents[axis++]) {
      long long index = box.corner[axis] + (long long)(rest % extents[axis]) * map.steps[axis];
      is_inside &= index >= 0 && index < map.dims[axis];
      item += index * map.strides[axis];
    }
    // The number of a line of 128 bytes, modulo 2, 4 or 8, picks the order of its 16-byte chunks.
    u32 address = box.tile + position * size, line = address / 128 % (1 << map.swizzle);
    void* cell = from_shared(address ^ line * 16);
    check_now(cell, size);
    if (is_inside) check_now(item, size), is_store ? memcpy(item, cell, size) : memcpy(cell, item, size);
    else if (!is_store) memset(cell, map.fills_with_nan ? 0xFF : 0, size);
  }
  return count * size;
}

void init_mbarrier(u32 address) { copies_by_block[this_block()].mbarriers[address] = {}; }

void arrive(u32 address, u32 expected_bytes) {
  Mbarrier& mbarrier = mbarrier_at(address);
  if (mbarrier.has_arrival) fault(ILLEGAL_INSTRUCTION, "arrives at an mbarrier twice in a phase");
  mbarrier.has_arrival = true, mbarrier.bytes_due += expected_bytes;
}

bool has_passed(u32 address, u32 parity) {
  Mbarrier& mbarrier = mbarrier_at(address);
  if (mbarrier.phase % 2 != parity) return true;
  for (const Box& box : std::exchange(mbarrier.loads, {})) mbarrier.bytes_due -= move(box, false);
  if (!mbarrier.has_arrival) return yield(), false;
  if (mbarrier.bytes_due) fault(LAUNCH_FAILED, "waits for other bytes than were copied");
  mbarrier.has_arrival = false, mbarrier.phase++;
  return true;
}

void load_box(u32 tile, const void* map, int rank, const int* corner, u32 mbarrier) {
  mbarrier_at(mbarrier).loads.push_back(checked_box(tile, map, rank, corner));
}

void store_box(u32 tile, const void* map, int rank, const int* corner) {
  if (*std::min_element(corner, corner + rank) < 0) fault(ILLEGAL_INSTRUCTION, "stores before a tensor's start");
  copies_by_block[this_block()].stores.push_back(checked_box(tile, map, rank, corner));
}

void finish_stores() {
  for (const Box& box : std::exchange(copies_by_block[this_block()].stores, {})) move(box, true);
}

}  // namespace stand_in
