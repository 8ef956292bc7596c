"""What x86 forgives and ARM does not."""

import numpy as np
import pytest

from lanewise import cuda


@pytest.mark.cpu_only("a GPU faults on a misaligned atomic")
@pytest.mark.parametrize("dtype", ["i4", "i8", "f4", "f8"])
def test_atomics_on_the_fields_of_packed_records(device, dtype):
    @cuda.jit
    def kernel(sums, peaks, tickets):
        i = cuda.grid(1)
        cuda.atomic.add(sums, i % 3, 1)
        cuda.atomic.max(peaks, i % 3, i)
        tickets[i] = cuda.atomic.add(sums, 3, 1)

    # No cell crosses a cache line, for which x86 would lock the whole bus.
    fields = np.dtype({"names": ["sum", "peak"], "formats": [dtype] * 2, "offsets": [1, 14]})
    memory = np.zeros(320, "u1")
    lines = memory[-memory.ctypes.data % 64 :][:256].reshape(4, 64)
    records = lines[:, : fields.itemsize].view(fields)[:, 0]
    count = 3 << 14
    tickets = np.zeros(count, dtype)
    kernel[count // 256, 256](records["sum"], records["peak"], tickets)
    assert records["sum"].tolist() == [count // 3] * 3 + [count]
    assert records["peak"].tolist() == [count - 3, count - 2, count - 1, 0]
    assert np.array_equal(np.sort(tickets), np.arange(count))
