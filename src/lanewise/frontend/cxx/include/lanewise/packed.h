// The SIMD intrinsics, on the two halves or the four bytes of a word.
#pragma once

namespace __lw {
template <class Item> __LW_DEVICE int saturated(int x) {
    constexpr int count = 1 << 8 * sizeof(Item), least = Item(-1) < 0 ? -count / 2 : 0;
    return max(least, min(x, least + count - 1));
}
}

// `item` is an expression of the ints x and y, which are items of a and b.
#define __LW_PACKED_AS(name, Item, parameters, item, combine)                                  \
    __LW_DEVICE unsigned name parameters {                                                     \
        typedef Item T;                                                                        \
        unsigned result = 0;                                                                   \
        for (int shift = 0; shift < 32; shift += 8 * sizeof(T)) {                              \
            int x = T(a >> shift), y = T(b >> shift);                                          \
            result += combine(item);                                                           \
        }                                                                                      \
        return result;                                                                         \
    }
#define __LW_IN_PLACE(item) ((item) & ((1u << 8 * sizeof(T)) - 1)) << shift
#define __LW_PACKED(name, sign, item, combine)                                                 \
    __LW_PACKED_AS(__v##name##2, sign short, (unsigned a, unsigned b), item, combine)          \
    __LW_PACKED_AS(__v##name##4, sign char, (unsigned a, unsigned b), item, combine)
#define __LW_PACKED_UNARY(name, item)                                                          \
    __LW_PACKED_AS(__v##name##2, short, (unsigned a, unsigned b = 0), item, __LW_IN_PLACE)     \
    __LW_PACKED_AS(__v##name##4, signed char, (unsigned a, unsigned b = 0), item, __LW_IN_PLACE)
#define __LW_PACKED_EITHER_SIGN(name, item, combine) \
    __LW_PACKED(name##s, signed, item, combine) __LW_PACKED(name##u, unsigned, item, combine)
#define __LW_PACKED_COMPARISONS(name, sign)                                                    \
    __LW_PACKED(name##eq, unsigned, sign(x == y), __LW_IN_PLACE)                               \
    __LW_PACKED(name##ne, unsigned, sign(x != y), __LW_IN_PLACE)                               \
    __LW_PACKED_EITHER_SIGN(name##lt, sign(x < y), __LW_IN_PLACE)                              \
    __LW_PACKED_EITHER_SIGN(name##le, sign(x <= y), __LW_IN_PLACE)                             \
    __LW_PACKED_EITHER_SIGN(name##gt, sign(x > y), __LW_IN_PLACE)                              \
    __LW_PACKED_EITHER_SIGN(name##ge, sign(x >= y), __LW_IN_PLACE)

__LW_PACKED_UNARY(abs, abs(x))
__LW_PACKED_UNARY(absss, __lw::saturated<T>(abs(x)))
__LW_PACKED_UNARY(neg, -x)
__LW_PACKED_UNARY(negss, __lw::saturated<T>(-x))
__LW_PACKED(add, unsigned, x + y, __LW_IN_PLACE)
__LW_PACKED(addss, signed, __lw::saturated<T>(x + y), __LW_IN_PLACE)
__LW_PACKED(addus, unsigned, __lw::saturated<T>(x + y), __LW_IN_PLACE)
__LW_PACKED(sub, unsigned, x - y, __LW_IN_PLACE)
__LW_PACKED(subss, signed, __lw::saturated<T>(x - y), __LW_IN_PLACE)
__LW_PACKED(subus, unsigned, __lw::saturated<T>(x - y), __LW_IN_PLACE)
__LW_PACKED(haddu, unsigned, (x + y) >> 1, __LW_IN_PLACE)
__LW_PACKED_EITHER_SIGN(avg, (x + y + (x + y >= 0)) >> 1, __LW_IN_PLACE)  // Halves round away from 0.
__LW_PACKED_EITHER_SIGN(absdiff, abs(x - y), __LW_IN_PLACE)
__LW_PACKED_EITHER_SIGN(sad, abs(x - y), )
__LW_PACKED_EITHER_SIGN(min, min(x, y), __LW_IN_PLACE)
__LW_PACKED_EITHER_SIGN(max, max(x, y), __LW_IN_PLACE)
__LW_PACKED_COMPARISONS(cmp, -int)
__LW_PACKED_COMPARISONS(set, int)
