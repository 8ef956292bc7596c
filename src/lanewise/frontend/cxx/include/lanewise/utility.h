// What NVRTC has of namespace `std` without a header. `<utility>` would declare `int64_t` and more.
#pragma once

#include <__utility/forward.h>
#include <__utility/move.h>
#include <initializer_list>
