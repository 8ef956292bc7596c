"""Faults that generated programs found, each reduced to a small kernel."""

import numpy as np
import pytest

import lanewise as lw
from differential.compare import WAYS
from lanewise import cuda


def test_a_stray_record_with_an_array_field_is_copied_as_zeros(device):
    @cuda.jit(bounds="skip")
    def copy(source, target, done):
        i = cuda.grid(1)
        target[i] = source[i]
        done[i] = 1

    body = np.dtype([("mass", "f4"), ("at", "f4", 3)])
    target, done = np.full(2, 5, body), np.zeros(2, np.int32)
    copy[1, 2](np.ones(1, body), target, done)
    assert target["at"].tolist() == [[1, 1, 1], [0, 0, 0]]
    assert (target["mass"].tolist(), done.tolist()) == ([1, 0], [1, 1])


def test_an_array_chosen_at_run_time_needs_only_its_own_alignment(device):
    @cuda.jit
    def widen(narrow, other_narrow, wide, other_wide, count):
        i = cuda.grid(1)
        (wide if i % 2 else other_wide)[i] = (narrow if i % 2 else other_narrow)[i]
        cuda.atomic.add(count, 0, 1)

    values, count = np.arange(5, dtype=np.int32), np.zeros(1, np.int32)
    wide = np.zeros(4, np.int64)
    widen[1, 4](values[1:], values[:4], wide, wide, count)
    assert (wide.tolist(), count[0]) == ([0, 2, 2, 4], 4)


@pytest.mark.parametrize("way", ["planned", "width 8", "width 32"])
def test_a_gang_that_straddles_a_period_keeps_what_each_lane_spills(way):
    @cuda.jit(bounds="unchecked")
    def kernel(table, out):
        i, shared = cuda.grid(1), cuda.shared.array(64, np.int64)
        value = table[(i + 2) % 97]
        cuda.syncthreads()
        shared[cuda.threadIdx.x] = value
        cuda.syncthreads()
        out[i] = shared[cuda.threadIdx.x]

    table, out = np.arange(1, 98), np.zeros(128, np.int64)
    with lw.use_device(WAYS[way]):
        kernel[2, 64](table, out)
    assert out.tolist() == table[(np.arange(128) + 2) % 97].tolist()
