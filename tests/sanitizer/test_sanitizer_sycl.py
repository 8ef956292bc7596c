"""The sanitizer on kernels in numba-dpex's vocabulary."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lanewise as lw
from lanewise import sycl


@sycl.kernel
def reverse(item, waits, reach, data, tile):
    local = item.get_local_id(0)
    tile[local] = data[item.get_global_id(0)]
    if waits:
        sycl.group_barrier(item.get_group())
    data[item.get_global_id(0) % reach] = tile[63 - local]


def run_reverse(waits, reach):
    data, tile = np.arange(128.0), sycl.LocalAccessor(64, np.float64)
    with lw.sanitize():
        sycl.call_kernel(reverse, sycl.NdRange((128,), (64,)), waits, reach, data, tile)
    return data


def test_a_group_barrier_orders_local_memory():
    assert_array_equal(run_reverse(True, 128), np.arange(128) ^ 63)


@pytest.mark.parametrize(("waits", "reach", "array"), [(False, 128, "tile"), (True, 64, "data")])
def test_reports_use_the_kernels_own_names(waits, reach, array):
    with pytest.raises(lw.SanitizerError) as caught:
        run_reverse(waits, reach)
    findings = caught.value.findings
    assert {(finding.kind, finding.array) for finding in findings} == {("race", array)}
    assert {step.file for finding in findings for step in finding.steps} == {__file__}


@pytest.mark.parametrize("order", [sycl.MemoryOrder.ACQ_REL, sycl.MemoryOrder.RELAXED])
def test_a_lock_needs_ordered_atomics(order):
    @sycl.kernel
    def count(item, lock, total):
        ref = sycl.AtomicRef(lock, 0, order)
        while ref.exchange(1):
            pass
        total[0] += 1
        ref.store(0)

    total, races = np.zeros(1), False
    try:
        with lw.sanitize():
            sycl.call_kernel(count, sycl.Range(700), np.zeros(1, np.int32), total)
    except lw.SanitizerError:
        races = True
    assert races == (order is sycl.MemoryOrder.RELAXED) and total[0] == 700
