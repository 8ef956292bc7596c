"""What threads do together, what they tell the host, and what is refused."""

import numpy as np
import pytest

import lanewise as lw


@pytest.mark.parametrize("starts_late", [False, True])
def test_a_barrier_in_a_loop_with_two_entries(device, module, starts_late):
    data = np.arange(64, dtype=np.int32)
    expected = np.roll(data + 100 * (not starts_late), -1)
    for _ in range(3):
        expected = np.roll(expected + 100 * (np.arange(64) & 1), -1)
    module.kernel("rotate")[1, 64](data, 4, starts_late)
    assert data.tolist() == expected.tolist()


@pytest.mark.parametrize(("by", "width"), [(1, 32), (3, 8), (9, 8), (5, 16), (2, 1)])
def test_shuffles_keep_to_their_segments(device, module, by, width):
    out, lane = np.zeros((5, 32), np.int32), np.arange(32)
    module.kernel("shuffles")[1, 32](out, by, width)
    start = lane // width * width
    assert out.tolist() == [
        (start + by % width).tolist(),
        np.where(lane - by >= start, lane - by, lane).tolist(),
        np.where(lane + by < start + width, lane + by, lane).tolist(),
        np.where(lane ^ by < start + width, lane ^ by, lane).tolist(),
        (np.where(lane + by < 32, lane + by, lane) + 100 * by).tolist(),
    ]


def test_atomics_have_the_sign_of_their_type(device, module):
    arrays = [np.zeros(n, type) for n, type in ((4, "i4"), (3, "u4"), (2, "u2"), (1, "f4"))]
    module.kernel("atomics")[3, 8](*arrays)
    expected = [[-5, -84, 126, 31], [2**32 - 1, 4, 6], [36, 36], [3.5]]
    assert [array.tolist() for array in arrays] == expected


def test_printf_has_the_conversions_of_c(device, module, capfd):
    module.kernel("prints")[1, 1](-1, 3.14159, np.frombuffer(b"xyz\0", np.uint8))
    numbers = "-1|    7|ff  |-1099511627776|1|@|%|0003.142|3.14e+00|0.5|"
    assert capfd.readouterr().out == numbers + "literal|    ab|  4|below|xyz  |  xy\n"


def test_a_failed_assertion_shows_its_thread_and_line(device, module, line):
    module.kernel("asserts")[1, 8](8)
    with pytest.raises(AssertionError, match=r"{note}.*thread \(7, 0, 0\)" + line("assertion")):
        module.kernel("asserts")[1, 8](7)


@pytest.mark.parametrize(
    ("name", "message", "lines"),
    [
        ("undefined", "`missing` is declared", ["undefined"]),
        ("undefined_table", "`elsewhere` is declared", ["no table"]),
        ("through_calls", "inline PTX", ["assembly", "caller"]),
        ("too_few", "no argument for its `%d`", ["too few"]),
    ],
)
def test_a_refusal_has_the_lines_that_led_to_it(module, line, name, message, lines):
    for each in lines:
        with pytest.raises(lw.CompileError, match=message + line(each)):
            module.kernel(name)[1, 1](np.ones(2, np.int32))


def test_a_function_behind_a_pointer_is_refused_only_if_it_is_called(module, line):
    out = np.zeros(1, np.int32)
    module.kernel("through_a_pointer")[1, 1](out)
    assert out[0] == 3
    with pytest.raises(lw.CompileError, match="inline PTX" + line("assembly")):
        module.kernel("through_a_pointer")[1, 1](out)


def test_an_unsigned_counter_that_wraps_is_an_error(module, line):
    """The kernel and its variable also have names that LLVM quotes."""
    out, launch = np.zeros(1, np.int32), module.kernel("größer")[1, 1]
    launch(2**32 - 9, 2**32 - 1, out)
    assert out[0] == 11 + 12
    with pytest.raises(OverflowError, match="wraps round" + line("counter")):
        launch(2**32 - 8, 2**32 - 1, out)
