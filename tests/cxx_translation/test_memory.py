"""A pointer keeps its array's bounds, however it travels."""

import re

import numpy as np
import pytest

import lanewise as lw

SPAN = np.dtype([("items", np.uint64), ("length", np.int32)], align=True)


def ints(*items):
    return np.array(items, np.int32)


@pytest.mark.slow_on_drivers
@pytest.mark.parametrize(
    ("kind", "name", "inside", "value"),
    [
        (0, "first", range(-1, 2), 13),
        (1, "second", range(2), 22),
        (2, "tile", range(-3, 3), 2),
        (3, "dynamic", range(2), 3),
        (4, "own", range(5), 4),
        (5, "weights", range(3), 3),
    ],
)
def test_a_pointer_from_memory_keeps_its_bounds(device, module, line, kind, name, inside, value):
    out, launch = ints(0), module.kernel("fetch")[1, 1, 0, 8]
    arrays = ints(11, 12, 13), ints(21, 22), out
    launch(kind, inside[0], *arrays)
    launch(kind, inside[-1], *arrays)
    assert out[0] == value
    for stray in (inside[0] - 1, inside[-1] + 1, 2**30, -(2**31)):
        with pytest.raises(IndexError, match=f"`{name}`" + line("stored")):
            launch(kind, stray, *arrays)
    with pytest.raises(IndexError, match="null" + line("stored")):
        launch(6, 1, *arrays)


def test_threads_choose_among_kinds_of_memory(device, module, line):
    out, launch = ints(0, 0, 0), module.kernel("pick")[1, 3]
    arrays = ints(11, 12, 13), ints(21, 22, 23, 24), out
    launch(2, 1, *arrays)
    assert out.tolist() == [7, 21, 13]
    with pytest.raises(IndexError, match="index 3 .* has 3 items" + line("chosen")):
        launch(2, 2, *arrays)


def test_recursion_has_bounds_and_a_limit(device, module, line):
    out, launch = ints(0), module.kernel("recurse")[1, 1]
    launch(3, 2, out)
    assert out[0] == 2 + 1 + 2 + 3
    with pytest.raises(IndexError, match="`own`" + line("stacked")):
        launch(3, 3, out)
    limit = "too deep" if str(device).startswith("cuda") else "32768 bytes"
    with pytest.raises(RecursionError, match=limit):
        launch(10**6, 0, out)


def test_only_the_fields_that_are_read_must_exist(device, module, line):
    out = np.zeros(2, np.float32)
    with pytest.raises(IndexError, match=line("last field")):
        module.kernel("last_field")[1, 1](np.arange(5, dtype=np.float32), 1, out)
    module.kernel("last_field")[1, 1](np.arange(6, dtype=np.float32), 1, out)
    assert out.tolist() == [3, 5]


@pytest.mark.parametrize("length", [9, -1])
def test_a_copy_is_checked(device, module, line, length):
    with pytest.raises(IndexError, match="`from`" + line("copied")):
        module.kernel("copy")[1, 1](np.zeros(16, np.uint8), np.zeros(8, np.uint8), length)


@pytest.mark.cpu_only("the host cannot take an address on other devices")
def test_a_table_of_addresses(device, module, line):
    passed, other = np.zeros(40, np.int32), np.zeros(70, np.int32)
    spans = np.array([(passed[10:].ctypes.data, 30), (other.ctypes.data, 70)], SPAN)
    launch = module.kernel("add_to_spans")
    launch[2, 32](spans, passed, 0)
    assert passed.tolist() == [0] * 10 + list(range(30))
    assert other.tolist() == list(range(70))
    with pytest.raises(IndexError, match="`passed`" + line("span")):
        launch[1, 32](spans, passed, 1)
    for address in (0, 4096, 0xDEADBEEF << 8, 2**63 + 8, 2**62 + 2**55):
        spans["items"][0] = address
        with pytest.raises(IndexError, match=line("span")):
            launch[1, 32](spans, passed, 0)


@pytest.mark.cpu_only("an array on the host has no lasting address on other devices")
def test_a_pointer_lasts_from_one_launch_to_the_next(device, module):
    cell, array = np.zeros(1, np.uint64), ints(0, 0, 0)
    module.kernel("keep")[1, 1](cell, array)
    assert cell[0] == array[2:].ctypes.data
    module.kernel("use")[1, 1](cell, array)
    assert array.tolist() == [0, 5, 0]


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("reverse", ["racing write", "racing read"]),
        ("count", ["whole struct", "one field"]),
        ("padded", ["unwritten"]),
        ("shift", ["stray"]),
    ],
)
def test_the_sanitizer_names_the_lines(module, line, name, lines):
    arrays = [np.zeros(4, np.float32)] * (name == "count") + [np.zeros(64, np.int32)]
    with lw.sanitize():
        module.kernel(f"{name}<true>")[1, 64, 0, 256](*arrays)
        with pytest.raises(lw.SanitizerError) as caught:
            module.kernel(f"{name}<false>")[1, 64, 0, 256](*arrays)
    assert all(re.match(line(each), str(caught.value)) for each in lines)


def test_an_address_of_nothing_is_an_error_on_any_device(device, module, line):
    if str(device).startswith("cuda"):
        pytest.skip("a GPU cannot tell which addresses are mapped")
    with pytest.raises(IndexError, match="0xdeadbeef00" + line("span")):
        module.kernel("add_to_spans")[1, 1](np.array([(0xDEADBEEF00, 1)], SPAN), ints(0), 0)
