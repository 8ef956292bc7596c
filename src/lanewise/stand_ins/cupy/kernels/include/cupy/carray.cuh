// Arrays with a shape and strides, and the indices of a loop over one.
//
// Axes are visited by templates and not by loops, so that these structs dissolve into scalars.
#pragma once
#pragma clang system_header
#ifndef __LW_CUPY_WITHOUT_HALVES
#include <cupy/float16.cuh>
#endif

#ifndef M_PI
#define M_PI 3.14159265358979323846
#endif

#define CUPY_FOR(i, n)                                                                         \
    for (ptrdiff_t i = ptrdiff_t(blockIdx.x) * blockDim.x + threadIdx.x; i < (n);              \
         i += ptrdiff_t(blockDim.x) * gridDim.x)

namespace __lw {
// The first `count` axes.
template <int count> struct axes {
    static constexpr int last = count - 1;
    template <class Int> static __LW_DEVICE ptrdiff_t offset(const Int *index, const ptrdiff_t *strides) {
        return axes<last>::offset(index, strides) + index[last] * strides[last];
    }
    static __LW_DEVICE void unravel(size_t position, const ptrdiff_t *shape, ptrdiff_t *index) {
        index[last] = last ? position % shape[last] : position;
        if (last) axes<last>::unravel(position / shape[last], shape, index);
    }
};
template <> struct axes<0> {
    template <class Int> static __LW_DEVICE ptrdiff_t offset(const Int *, const ptrdiff_t *) { return 0; }
    static __LW_DEVICE void unravel(size_t, const ptrdiff_t *, ptrdiff_t *) {}
};
}

template <class T, int _ndim, bool _c_contiguous = false, bool _use_32bit_indexing = false> struct CArray {
    static const int ndim = _ndim;
    typedef ptrdiff_t index_t;
    T *__data;
    ptrdiff_t __size, __shape[_ndim ? _ndim : 1], __strides[_ndim ? _ndim : 1];  // Strides are in bytes.

    __LW_DEVICE ptrdiff_t size() const { return __size; }
    __LW_DEVICE const ptrdiff_t *shape() const { return __shape; }
    __LW_DEVICE const ptrdiff_t *strides() const { return __strides; }

    // By an index for each axis, or by the position in C order.
    template <class Int> __LW_DEVICE T &operator[](const Int (&index)[_ndim ? _ndim : 1]) { return __at(index); }
    template <class Int> __LW_DEVICE const T &operator[](const Int (&index)[_ndim ? _ndim : 1]) const { return __at(index); }
    __LW_DEVICE T &operator[](ptrdiff_t position) { return __flat(position); }
    __LW_DEVICE const T &operator[](ptrdiff_t position) const { return __flat(position); }

    template <class Int> __LW_DEVICE T &__at(const Int *index) const {
        return *(T *)((char *)__data + __lw::axes<_ndim>::offset(index, __strides));
    }
    __LW_DEVICE T &__flat(ptrdiff_t position) const {
        if (_c_contiguous) return __data[_ndim ? position : 0];
        ptrdiff_t index[_ndim ? _ndim : 1];
        __lw::axes<_ndim>::unravel(position, __shape, index);
        return __at(index);
    }
};

template <int _ndim, bool _use_32bit_indexing = false> struct CIndexer {
    static const int ndim = _ndim;
    typedef ptrdiff_t index_t[_ndim ? _ndim : 1];
    ptrdiff_t __size;
    index_t __shape, __index;

    __LW_DEVICE ptrdiff_t size() const { return __size; }
    __LW_DEVICE const index_t &get() const { return __index; }
    __LW_DEVICE void set(ptrdiff_t position) { __lw::axes<_ndim>::unravel(position, __shape, __index); }
};

template <class T> __LW_DEVICE T _floor_divide(T x, T y) {
    if (y == 0) return 0;
    T quotient = x / y;
    return quotient - (quotient * y != x && (x < 0) != (y < 0));
}
__LW_DEVICE float _floor_divide(float x, float y) { return floor(x / y); }
__LW_DEVICE double _floor_divide(double x, double y) { return floor(x / y); }
