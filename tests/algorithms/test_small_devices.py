"""What chooses its own blocks keeps to the device's limit."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lanewise as lw
from lanewise import algorithms, cuda, sycl
from lanewise.backends.cpu.device import CpuDevice


class SmallDevice(CpuDevice):
    _max_block_threads = 12

    def _compile(self, kernel, assumptions, cache):
        assert np.prod(assumptions.block) <= self._max_block_threads
        return super()._compile(kernel, assumptions, cache)


@pytest.fixture
def small():
    with lw.use_device(SmallDevice()) as device:
        yield device


def test_a_sum_has_the_same_tree_in_smaller_blocks(small):
    x = np.random.default_rng(0).normal(size=9001).astype(np.float32)
    total = algorithms.reduce(x)
    with lw.use_device("cpu"):
        assert total == algorithms.reduce(x)
    assert total == pytest.approx(x.sum(dtype=np.float64), abs=1e-3)


def test_columns_are_summed_in_smaller_blocks(small):
    table = np.arange(9 * 40).reshape(9, 40)
    assert_array_equal(algorithms.reduce(table, axis=0), table.sum(0))


def test_forall_and_a_range_choose_blocks_that_fit(small):
    @cuda.jit
    def number(row):
        if (i := cuda.grid(1)) < row.size:
            row[i] = i

    @sycl.kernel
    def count(item, table):
        table[item.get_id(0), item.get_id(1)] += 1

    table = np.zeros((5, 7), np.int64)
    number.forall(35)(table.ravel())
    sycl.call_kernel(count, sycl.Range(5, 7), table)
    assert_array_equal(table.ravel(), np.arange(1, 36))
