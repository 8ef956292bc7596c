// `<cuda/std/complex>`. The C++ library's own is for the host alone.
#pragma once
#pragma clang system_header

#include <cmath>

#include "cuda_std.h"
#include "thrust_complex.h"

namespace cuda {
namespace std {
using thrust::complex;
using thrust::real; using thrust::imag; using thrust::arg; using thrust::norm;
using thrust::conj; using thrust::proj; using thrust::polar;
#define __LW_ALSO_COMPLEX(name) using thrust::name; using ::std::name;
__LW_ALSO_COMPLEX(abs) __LW_ALSO_COMPLEX(exp) __LW_ALSO_COMPLEX(log) __LW_ALSO_COMPLEX(log10)
__LW_ALSO_COMPLEX(pow) __LW_ALSO_COMPLEX(sqrt) __LW_ALSO_COMPLEX(sin) __LW_ALSO_COMPLEX(cos)
__LW_ALSO_COMPLEX(tan) __LW_ALSO_COMPLEX(sinh) __LW_ALSO_COMPLEX(cosh) __LW_ALSO_COMPLEX(tanh)
__LW_ALSO_COMPLEX(asin) __LW_ALSO_COMPLEX(acos) __LW_ALSO_COMPLEX(atan)
__LW_ALSO_COMPLEX(asinh) __LW_ALSO_COMPLEX(acosh) __LW_ALSO_COMPLEX(atanh)
}
}
