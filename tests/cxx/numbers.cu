#include <cuComplex.h>
#include <cuda/std/complex>
#include <cuda/std/limits>
#include <cuda/std/utility>
#include <cuda_bf16.h>
#include <math_constants.h>
#define EACH(T, ...) { T all[] = {__VA_ARGS__}; for (T x : all) out[i] = x, i += blockDim.x; }

#define HALVES(H, H2, name)                                                                       \
    __global__ void arithmetic_##name(H *out, const H *as, const H *bs, const H *cs) {            \
        int i = threadIdx.x;                                                                      \
        H a = as[i], b = bs[i], c = cs[i];                                                        \
        H2 pair = __hmul2(H2(a, b), __lowhigh2highlow(H2(c, b)));                                 \
        EACH(H, a + b, a / b, -a, __hmax(a, b), hsqrt(__habs(a)), pair.y, a < b, __hgeu(a, b), __hfma(a, b, c)) \
    }                                                                                             \
    __global__ void rounding_##name(H *out, const float *xs, const int *ns) {                     \
        int i = threadIdx.x;                                                                      \
        float x = xs[i];                                                                          \
        EACH(H, x, __float2##name##_rd(x), __float2##name##_ru(x), __float2##name##_rz(x), ns[i], \
             __##name##2short_rd(H(x)))                                                           \
    }                                                                                             \
    __global__ void sum_##name(H2 *out) { atomicAdd(out, H2(1, __shfl_xor_sync(~0u, H(threadIdx.x % 4), 1))); }
HALVES(half, half2, half)
HALVES(nv_bfloat16, nv_bfloat162, bfloat16)

typedef cuda::std::complex<float> C;
__global__ void complexes(C *out, const C *zs, C w) {
    int i = threadIdx.x;
    C z = zs[i], updated = z;
    (updated *= w) += 2;
    cuComplex ratio = cuCdivf(make_cuComplex(z.real(), z.imag()), cuConjf(make_cuComplex(w.real(), w.imag())));
    EACH(C, updated, z / w, 2 / z, C(ratio.x, ratio.y), abs(z), arg(z), pow(z, w), exp(z), log(z), sqrt(z), sin(z),
         cos(z), tan(z), sinh(z), cosh(z), tanh(z), asin(z), acos(z), atan(z), asinh(z), acosh(z), atanh(z))
}
__global__ void reals(float *out, const float *xs) {
    int i = threadIdx.x, power;
    float x = xs[i], whole, part = modff(x, &whole), fraction = frexpf(x, &power), s, c;
    __sincosf(x, &c, &s);
    cuda::std::swap(s, c);
    EACH(float, whole, part, fraction, power, s, c, norm3df(x, 2, 3), std::fmax(x, 1), std::abs(x), pow(x, 2),
         signbit(x), std::isfinite(x * cuda::std::numeric_limits<float>::max()), x * CUDART_PI_F, cyl_bessel_i0f(x))
}
__global__ void integers(unsigned *out, const unsigned *as, const unsigned *bs) {
    int i = threadIdx.x;
    unsigned a = as[i], b = bs[i];
    EACH(unsigned, __vaddss4(a, b), __vsubus4(a, b), __vcmplts4(a, b), __vavgs4(a, b), __vabsss4(a), __vmaxu2(a, b),
         __vsadu4(a, b), __dp4a(int(a), int(b), 1), __funnelshift_l(a, b, 8), __umul24(a, b))
}
