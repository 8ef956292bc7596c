// What is left of a header `<cuda/std/NAME>` after the C++ library's `<NAME>`.
#pragma once
#pragma clang system_header

namespace std {}
namespace cuda {
namespace std { using namespace ::std; }
}
