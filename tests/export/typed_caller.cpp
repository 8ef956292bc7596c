// Links libcallers.so beside the real DLPack and TVM FFI headers, and exits while a call is running.
#include <tvm/ffi/c_api.h>

#include <atomic>
#include <iostream>
#include <memory>
#include <thread>
#include <vector>

#include "libcallers.h"

static DLTensor view(std::vector<double> &values, int64_t &size) {
    size = static_cast<int64_t>(values.size());
    return {values.data(), {kDLCPU, 0}, 1, {kDLFloat, 64, 1}, &size, nullptr, 0};
}

static std::atomic<int> calls;

int main() {
    std::vector<double> values{1, 2, 3};
    int64_t size, count = 0;
    DLTensor x = view(values, size);
    std::unique_ptr<callers_context, decltype(&callers_context_destroy)> context(
        callers_context_create(0, nullptr), callers_context_destroy);
    std::cout << shift_twice_call(context.get(), 0.5, &x, &count) << ' ' << count << ' ' << values[2] << '\n';
    std::cout << shift_twice_call(nullptr, 0.5, &x, nullptr) << ' ' << values[2] << '\n';
    uint64_t result = 0;
    std::cout << awkward_call(nullptr, UINT64_MAX, -1, true, 0.5f, &result) << ' ' << result << '\n';
    std::cout << shift_twice_call(nullptr, -1, &x, &count) << ' ' << callers_last_error() << std::endl;

    std::thread([] {
        std::vector<double> many(1 << 18);
        int64_t length;
        DLTensor tensor = view(many, length);
        for (;; calls++) shift_twice_call(nullptr, 1, &tensor, nullptr);
    }).detach();
    while (calls < 3) std::this_thread::yield();
}
