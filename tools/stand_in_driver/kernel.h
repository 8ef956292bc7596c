// CUDA's built-ins for a host compiler. It shares no code with lanewise, and includes no standard
// header, since it is compiled with every kernel.
#pragma once
#include "device.h"

#define __global__
#define __device__
#define __host__
#define __constant__
#define __grid_constant__
#define __shared__ thread_local
#define __forceinline__ inline __attribute__((always_inline))
#define __noinline__
#define __launch_bounds__(...)
#define __align__(n) __attribute__((aligned(n)))
// Its own reads are not a kernel's accesses.
#define STAND_IN_UNCHECKED static inline __attribute__((no_sanitize("thread")))

typedef decltype(sizeof 0) size_t;
extern "C" int printf(const char*, ...);

namespace stand_in {

STAND_IN_UNCHECKED Place where() { return place; }

template <class To, class From>
STAND_IN_UNCHECKED To bits(From from) {
  To to = {};
  __builtin_memcpy(&to, &from, sizeof to < sizeof from ? sizeof to : sizeof from);
  return to;
}

template <class T> struct Same { using Type = T; };

template <class T>
STAND_IN_UNCHECKED T argument(void** arguments, int n) { return *(T*)arguments[n]; }

template <auto kernel> struct Caller;
template <class... Parameters, void (*kernel)(Parameters...)>
struct Caller<kernel> {
  template <int... n> static void spread(void** all) { kernel(argument<Parameters>(all, n)...); }
  static void call(void** all) { spread<__integer_pack(sizeof...(Parameters))...>(all); }
  static constexpr u32 sizes[] = {sizeof(Parameters)..., 0};
  static constexpr Kernel description = {call, sizes};
};

struct Description {
  const Kernel* kernel;
  int max_threads, static_shared;
};

// A lane that is not there gives rubbish.
STAND_IN_UNCHECKED u64 shuffle(u32 mask, u64 value, u32 lane) {
  const Meeting& meeting = meet(mask, value);
  return meeting.lanes >> lane & 1 ? meeting.values[lane] : 0xDEADBEEFDEADBEEF;
}

STAND_IN_UNCHECKED u32 lanes_with(u32 mask, u64 own, u64 wanted) {
  const Meeting& meeting = meet(mask, own);
  u32 found = 0;
  for (int lane = 0; lane < 32; lane++) found |= u32(meeting.values[lane] == wanted) << lane;
  return found & meeting.lanes;
}

// The first read is checked, and may give way. Nothing can come between the rest.
template <class T, class Update>
STAND_IN_UNCHECKED T update_unchecked(T* cell, Update update) {
  T old = *cell;
  *cell = update(old);
  return old;
}

template <class T, class Update>
static inline T atomically(T* cell, Update update) {
  (void)*(volatile T*)cell;
  return update_unchecked(cell, update);
}

}  // namespace stand_in

#define threadIdx (stand_in::where().thread_idx)
#define blockIdx (stand_in::where().block_idx)
#define blockDim (stand_in::where().block_dim)
#define gridDim (stand_in::where().grid_dim)
constexpr int warpSize = 32;

#define __syncthreads() ((void)stand_in::barrier(true, 0))
#define __syncthreads_count(predicate) stand_in::barrier(true, predicate)
#define __barrier_sync(number) ((void)stand_in::barrier(false, 0))
#define __activemask() stand_in::active_mask()
#define __trap() stand_in::trap("traps")

static inline void __threadfence_block() {}
static inline void __threadfence() {}
static inline void __threadfence_system() {}
static inline void __nanosleep(unsigned) { stand_in::yield(); }
static inline size_t __cvta_generic_to_shared(const void* at) { return stand_in::to_shared(at); }

static inline void __syncwarp(unsigned mask = ~0u) { stand_in::meet(mask, 0); }
static inline unsigned __ballot_sync(unsigned mask, int vote) { return stand_in::lanes_with(mask, !vote, 0); }

template <class T> static inline T __shfl_sync(unsigned mask, T value, int lane) {
  return stand_in::bits<T>(stand_in::shuffle(mask, stand_in::bits<stand_in::u64>(value), lane & 31));
}

template <class T> static inline unsigned __match_any_sync(unsigned mask, T value) {
  auto own = stand_in::bits<stand_in::u64>(value);
  return stand_in::lanes_with(mask, own, own);
}

#define STAND_IN_ATOMIC(NAME, UPDATED)                                              \
  template <class T> static inline T NAME(T* cell, typename stand_in::Same<T>::Type x) { \
    return stand_in::atomically(cell, [=](T old) -> T { return UPDATED; });         \
  }
STAND_IN_ATOMIC(atomicAdd, old + x)
STAND_IN_ATOMIC(atomicSub, old - x)
STAND_IN_ATOMIC(atomicAnd, old & x)
STAND_IN_ATOMIC(atomicOr, old | x)
STAND_IN_ATOMIC(atomicXor, old ^ x)
STAND_IN_ATOMIC(atomicExch, x)
STAND_IN_ATOMIC(atomicMin, x < old ? x : old)
STAND_IN_ATOMIC(atomicMax, x > old ? x : old)
STAND_IN_ATOMIC(atomicInc, old >= x ? 0 : old + 1)
STAND_IN_ATOMIC(atomicDec, old == 0 || old > x ? x : old - 1)

template <class T>
static inline T atomicCAS(T* cell, typename stand_in::Same<T>::Type expected, typename stand_in::Same<T>::Type x) {
  return stand_in::atomically(cell, [=](T old) { return old == expected ? x : old; });
}

#define __float_as_uint(x) stand_in::bits<unsigned, float>(x)
#define __uint_as_float(x) stand_in::bits<float, unsigned>(x)
#define __double_as_longlong(x) stand_in::bits<long long, double>(x)
#define __longlong_as_double(x) stand_in::bits<double, long long>(x)

static inline int __popc(unsigned x) { return __builtin_popcount(x); }
static inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
static inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
static inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
static inline unsigned long long __brevll(unsigned long long x) {
  unsigned long long reversed = 0;
  for (int bit = 0; bit < 64; bit++) reversed = reversed << 1 | (x >> bit & 1);
  return reversed;
}
static inline unsigned __brev(unsigned x) { return __brevll(x) >> 32; }

#define STAND_IN_1(NAME) extern "C" double NAME(double); extern "C" float NAME##f(float);
#define STAND_IN_2(NAME) extern "C" double NAME(double, double); extern "C" float NAME##f(float, float);
STAND_IN_1(exp) STAND_IN_1(exp2) STAND_IN_1(exp10) STAND_IN_1(expm1) STAND_IN_1(log) STAND_IN_1(log2)
STAND_IN_1(log10) STAND_IN_1(log1p) STAND_IN_1(sin) STAND_IN_1(cos) STAND_IN_1(tan) STAND_IN_1(asin)
STAND_IN_1(acos) STAND_IN_1(atan) STAND_IN_1(sinh) STAND_IN_1(cosh) STAND_IN_1(tanh) STAND_IN_1(asinh)
STAND_IN_1(acosh) STAND_IN_1(atanh) STAND_IN_1(erf) STAND_IN_1(erfc) STAND_IN_1(tgamma)
STAND_IN_1(lgamma) STAND_IN_1(cbrt) STAND_IN_1(sqrt) STAND_IN_1(floor) STAND_IN_1(ceil)
STAND_IN_1(trunc) STAND_IN_1(rint) STAND_IN_1(fabs)
STAND_IN_2(pow) STAND_IN_2(atan2) STAND_IN_2(hypot) STAND_IN_2(fmod) STAND_IN_2(remainder)
STAND_IN_2(copysign) STAND_IN_2(fmin) STAND_IN_2(fmax)
extern "C" double fma(double, double, double);
extern "C" float fmaf(float, float, float);

template <class T> static inline T min(T a, T b) { return b < a ? b : a; }
template <class T> static inline T max(T a, T b) { return b > a ? b : a; }
static inline float rsqrtf(float x) { return 1 / sqrtf(x); }

// The fast intrinsics, by the formulas of the programming guide.
static inline float __expf(float x) { return exp2f(x * 1.44269504f); }
static inline float __exp10f(float x) { return exp2f(x * 3.32192809f); }
static inline float __log2f(float x) { return log2f(x); }
static inline float __logf(float x) { return log2f(x) * 0.693147181f; }
static inline float __log10f(float x) { return log2f(x) * 0.301029996f; }
static inline float __sinf(float x) { return sinf(x); }
static inline float __cosf(float x) { return cosf(x); }
static inline float __tanf(float x) { return sinf(x) * (1 / cosf(x)); }
static inline float __powf(float x, float y) { return exp2f(y * log2f(x)); }
static inline float __fdividef(float x, float y) { return x * (1 / y); }
#ifdef STAND_IN_FAST_MATH
#define powf __powf
#endif

// Inline PTX. modules.py turns a statement into a call, named for its instructions and special
// registers, that takes its operands in order.
namespace ptx {
using namespace stand_in;

static inline void mov_u32_dynamic_smem_size(u32& size) { size = where().dynamic_shared_size; }
static __forceinline__ void setp_ne_u32_barrier_red_popc_u32(u32& count, u32 vote) {
  count = barrier(false, vote);
}
static inline void stacksave_u32(u32& top) { top = stack_pointer(); }

#define STAND_IN_HALF(NAME, SYMBOL)                                                        \
  static inline void NAME##_rn_f16(unsigned short& result, unsigned short x, unsigned short y) { \
    result = bits<unsigned short>(_Float16(double(bits<_Float16>(x)) SYMBOL bits<_Float16>(y))); \
  }
STAND_IN_HALF(add, +) STAND_IN_HALF(sub, -) STAND_IN_HALF(mul, *)

static inline void cvt_f32_f16(float& result, unsigned short x) { result = bits<_Float16>(x); }
static inline void cvt_rn_f16_f32(unsigned short& result, float x) { result = bits<unsigned short>(_Float16(x)); }
static inline void cvt_rn_f16_f64(unsigned short& result, double x) { result = bits<unsigned short>(_Float16(x)); }

static inline void cvt_rn_bf16_f32(unsigned short& result, float x) {
  u32 upper = bits<u32>(x) >> 16, lower = bits<u32>(x) & 0xFFFF;
  result = x != x ? 0x7FFF : upper + (lower > 0x8000 || (lower == 0x8000 && upper % 2));
}

static inline void fence_proxy_async() {}
static inline void mbarrier_init_shared_cta_b64(u32 mbarrier) { init_mbarrier(mbarrier); }
static inline void mbarrier_arrive_expect_tx_shared_cta_b64(u32 mbarrier, u32 bytes) { arrive(mbarrier, bytes); }
static inline void mbarrier_try_wait_parity_shared_cta_b64_selp_u32(u32& is_done, u32 mbarrier, u32 parity) {
  is_done = has_passed(mbarrier, parity);
}
static inline void cp_async_bulk_commit_group() {}
static inline void cp_async_bulk_wait_group() { finish_stores(); }

// A load's last operand is its mbarrier.
#define STAND_IN_COPIES(RANK)                                                                       \
  template <class... Rest>                                                                          \
  static void cp_async_bulk_tensor_##RANK##d_shared_cluster_global_tile_mbarrier_complete_tx_bytes( \
      u32 tile, const void* map, Rest... rest) {                                                    \
    int words[] = {int(rest)...};                                                                   \
    load_box(tile, map, RANK, words, words[RANK]);                                                  \
  }                                                                                                 \
  template <class... Rest>                                                                          \
  static void cp_async_bulk_tensor_##RANK##d_global_shared_cta_tile_bulk_group(                     \
      u32 tile, const void* map, Rest... rest) {                                                    \
    int corner[] = {rest...};                                                                       \
    store_box(tile, map, RANK, corner);                                                             \
  }
STAND_IN_COPIES(1) STAND_IN_COPIES(2) STAND_IN_COPIES(3) STAND_IN_COPIES(4) STAND_IN_COPIES(5)

}  // namespace ptx
