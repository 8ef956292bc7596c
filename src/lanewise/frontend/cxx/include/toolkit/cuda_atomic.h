// `<cuda/atomic>` and `<cuda/std/atomic>`, for numbers of 4 and 8 bytes. Every scope is the system's.
#pragma once
#pragma clang system_header

#include "cuda_std.h"

namespace cuda {

enum thread_scope { thread_scope_system, thread_scope_device, thread_scope_block, thread_scope_thread };
enum memory_order {
    memory_order_relaxed, memory_order_consume, memory_order_acquire,
    memory_order_release, memory_order_acq_rel, memory_order_seq_cst
};

__LW_DEVICE void atomic_thread_fence(memory_order order, thread_scope = thread_scope_system) {
    if (order != memory_order_relaxed) __threadfence();
}

// The operations of `Self`, whose `__cell()` is the number's address.
template <class T, class Self> struct __atomic_operations {
    static_assert(__is_arithmetic(T) && sizeof(T) >= 4, "lanewise has atomics of numbers of 4 and 8 bytes only");
    template <bool, class Narrow, class Wide> struct __by_size { typedef Narrow type; };
    template <class Narrow, class Wide> struct __by_size<true, Narrow, Wide> { typedef Wide type; };
    typedef typename __by_size<sizeof(T) == 8, unsigned, unsigned long long>::type __Bits;
    typedef T value_type;
    static constexpr bool is_always_lock_free = true;

    // Fences give the order. `update` takes the cell, and gives what it held.
    template <class Cell, class Update> __LW_DEVICE T __ordered(memory_order order, Update update) const {
        if (order >= memory_order_release) __threadfence();
        T old = __lw::bits_as<T>(update((Cell *)static_cast<const Self *>(this)->__cell()));
        if (order != memory_order_relaxed && order != memory_order_release) __threadfence();
        return old;
    }
#define __LW_UPDATE(name, Cell, function, operand)                                             \
    __LW_DEVICE T name(T x, memory_order order = memory_order_seq_cst) const {                 \
        return __ordered<Cell>(order, [=](Cell *cell) { return function(cell, __lw::bits_as<Cell>(T(operand))); }); \
    }
    typedef typename __by_size<__is_floating_point(T), __Bits, T>::type __Summed;
    __LW_UPDATE(exchange, __Bits, atomicExch, x)
    __LW_UPDATE(fetch_add, __Summed, atomicAdd, x)
    __LW_UPDATE(fetch_sub, __Summed, atomicAdd, -x)
    __LW_UPDATE(fetch_and, __Bits, atomicAnd, x)
    __LW_UPDATE(fetch_or, __Bits, atomicOr, x)
    __LW_UPDATE(fetch_xor, __Bits, atomicXor, x)

    __LW_DEVICE T load(memory_order order = memory_order_seq_cst) const {
        return __ordered<__Bits>(order, [](__Bits *cell) { return atomicOr(cell, __Bits(0)); });
    }
    __LW_DEVICE void store(T x, memory_order order = memory_order_seq_cst) const { exchange(x, order); }
    __LW_DEVICE bool compare_exchange_strong(T &expected, T x, memory_order order = memory_order_seq_cst,
                                             memory_order = memory_order_seq_cst) const {
        __Bits wanted = __lw::bits_as<__Bits>(expected), next = __lw::bits_as<__Bits>(x);
        expected = __ordered<__Bits>(order, [=](__Bits *cell) { return atomicCAS(cell, wanted, next); });
        return __lw::bits_as<__Bits>(expected) == wanted;
    }
    template <class... Orders> __LW_DEVICE bool compare_exchange_weak(T &expected, T x, Orders... orders) const {
        return compare_exchange_strong(expected, x, orders...);
    }
#define __LW_EXTREME_UPDATE(name, beats)                                                       \
    __LW_DEVICE T name(T x, memory_order order = memory_order_seq_cst) const {                 \
        T old = load(order);                                                                   \
        while (x beats old && !compare_exchange_strong(old, x, order)) {}                      \
        return old;                                                                            \
    }
    __LW_EXTREME_UPDATE(fetch_min, <)
    __LW_EXTREME_UPDATE(fetch_max, >)
    __LW_DEVICE void wait(T old, memory_order order = memory_order_seq_cst) const { while (load(order) == old) {} }
    __LW_DEVICE void notify_one() const {}
    __LW_DEVICE void notify_all() const {}
    __LW_DEVICE bool is_lock_free() const { return true; }

    __LW_DEVICE operator T() const { return load(); }
    __LW_DEVICE T operator=(T x) const { return store(x), x; }
    __LW_DEVICE T operator+=(T x) const { return fetch_add(x) + x; }
    __LW_DEVICE T operator-=(T x) const { return fetch_sub(x) - x; }
    __LW_DEVICE T operator&=(T x) const { return fetch_and(x) & x; }
    __LW_DEVICE T operator|=(T x) const { return fetch_or(x) | x; }
    __LW_DEVICE T operator^=(T x) const { return fetch_xor(x) ^ x; }
    __LW_DEVICE T operator++() const { return *this += 1; }
    __LW_DEVICE T operator--() const { return *this -= 1; }
    __LW_DEVICE T operator++(int) const { return fetch_add(1); }
    __LW_DEVICE T operator--(int) const { return fetch_sub(1); }
};

template <class T, thread_scope scope = thread_scope_system> struct atomic : __atomic_operations<T, atomic<T, scope>> {
    mutable T __value;
    atomic() = default;
    atomic(const atomic &) = delete;
    __LW_BOTH constexpr atomic(T x) : __value(x) {}
    using __atomic_operations<T, atomic>::operator=;
    __LW_DEVICE T *__cell() const { return &__value; }
};

template <class T, thread_scope scope = thread_scope_system> struct atomic_ref : __atomic_operations<T, atomic_ref<T, scope>> {
    T *__address;
    __LW_BOTH explicit atomic_ref(T &x) : __address(&x) {}
    using __atomic_operations<T, atomic_ref>::operator=;
    __LW_DEVICE T *__cell() const { return __address; }
};

namespace std {
using cuda::atomic; using cuda::atomic_ref; using cuda::atomic_thread_fence; using cuda::memory_order;
using cuda::memory_order_relaxed; using cuda::memory_order_consume; using cuda::memory_order_acquire;
using cuda::memory_order_release; using cuda::memory_order_acq_rel; using cuda::memory_order_seq_cst;
}

}
