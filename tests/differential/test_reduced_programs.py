"""Faults that generated programs found, each reduced to a small kernel."""

import numpy as np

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
