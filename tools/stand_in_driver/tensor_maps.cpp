// Tensor maps, with the rules that cuda.h gives for `cuTensorMapEncodeTiled`.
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

}  // namespace stand_in
