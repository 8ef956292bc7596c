// Complex numbers for C, as pairs of floats.
#pragma once
#pragma clang system_header

#define __LW_C_COMPLEX(C, R, f)                                                                \
    typedef R##2 C;                                                                            \
    __LW_BOTH C make_##C(R real, R imaginary) { return {real, imaginary}; }                    \
    __LW_BOTH R cuCreal##f(C z) { return z.x; }                                                \
    __LW_BOTH R cuCimag##f(C z) { return z.y; }                                                \
    __LW_BOTH R cuCabs##f(C z) { return hypot##f(z.x, z.y); }                                  \
    __LW_BOTH C cuConj##f(C z) { return {z.x, -z.y}; }                                         \
    __LW_BOTH C cuCadd##f(C a, C b) { return {a.x + b.x, a.y + b.y}; }                         \
    __LW_BOTH C cuCsub##f(C a, C b) { return {a.x - b.x, a.y - b.y}; }                         \
    __LW_BOTH C cuCmul##f(C a, C b) { return {a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x}; } \
    __LW_BOTH C cuCfma##f(C a, C b, C c) { return cuCadd##f(cuCmul##f(a, b), c); }             \
    __LW_BOTH C cuCdiv##f(C a, C b) {                                                          \
        R size = fmax##f(fabs##f(b.x), fabs##f(b.y));  /* Scaling keeps the squares in range. */ \
        C unit = {b.x / size, b.y / size}, top = cuCmul##f(a, cuConj##f(unit));                \
        R bottom = unit.x * unit.x + unit.y * unit.y;                                          \
        return {top.x / bottom / size, top.y / bottom / size};                                 \
    }
__LW_C_COMPLEX(cuFloatComplex, float, f)
__LW_C_COMPLEX(cuDoubleComplex, double, )

typedef cuFloatComplex cuComplex;
__LW_BOTH cuComplex make_cuComplex(float real, float imaginary) { return {real, imaginary}; }
__LW_BOTH cuDoubleComplex cuComplexFloatToDouble(cuFloatComplex z) { return {z.x, z.y}; }
__LW_BOTH cuFloatComplex cuComplexDoubleToFloat(cuDoubleComplex z) { return {float(z.x), float(z.y)}; }
