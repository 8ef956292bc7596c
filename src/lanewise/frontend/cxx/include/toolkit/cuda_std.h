// What is left of a header `<cuda/std/NAME>` after the C++ library's `<NAME>`.
#pragma once
#pragma clang system_header

#include <utility>  // NVRTC has std::move and std::forward built in.
namespace cuda {
namespace std { using namespace ::std; }
}
