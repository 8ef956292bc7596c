"""Builtins and texts, against CPython. These run on every supported version of Python."""

import collections
import enum
import math
import operator

import numpy as np
import pytest
from like_python import assert_like_python, refusal

import lanewise as lw
from lanewise import cuda

pytestmark = pytest.mark.usefixtures("device")
Tally = collections.namedtuple("Tally", "count index")
BASES, ALPHABET = b"ACGT\0", "abcdefghijklmnopqrstuvwxyzé"


def test_the_text_of_a_constant_shows_its_class():
    def lengths(i, a):
        tenth = np.float32(0.1)
        texts = str([1]), repr(Tally(1, 2)), str((tenth,)), "%s" % tenth, "%s" % [1, 2]  # noqa: UP031
        return len(texts[0]), len(texts[1]), len(texts[2]), len(texts[3]), len(texts[4])

    assert_like_python(lengths)


def constant_texts(i, a):
    how = "Mean_of_valid"
    kind, _, rest = how.lower().partition("_")
    total = 0
    for letter in "xyz":
        total += ord(letter.upper())
    return (
        how.startswith("Mean"), kind == "mean", len(rest.split("_")), "x" in "xy", "z" in how,
        how[1:4] + "!" == "ean!", how < "N", int("ff", 16), len("ab" * 3), chr(65) == "A", total,
        str(12) == "12", str.isdigit("7"), b"AC" in BASES, len(how.encode()), how.find("of", 2),
    )  # fmt: skip


def texts_at_run_time(i, a):
    letter, total = ALPHABET[-i], 0
    for byte in BASES:
        total = total * 3 + byte
    for k, each in enumerate(ALPHABET):
        total += k * (each > letter)
    mode = "up" if i % 3 else "downwards"
    for each in mode:
        total += ord(each)
    return (
        BASES[i % 5] - BASES[3 - i % 4], ord(letter), letter in "aeiouy", 60 + i in BASES, total,
        "wxyz".find(letter), BASES.find(65 + i), chr(97 + i) == "c", mode == "up", len(mode),
        mode.startswith(("do", "x")), mode.endswith("ds"), "own" in mode, mode[-1] == "p",
        mode.rfind("d"), mode < "e", bool(mode), ("one", "three")[i % 2] == "one",
        mode.count("w"), "aaaaa".count("aa", i), mode.find("w", i - 6, -1),
        mode.endswith("n", 0, i), mode.startswith("", i), mode == i,
    )  # fmt: skip


def questions_about_classes(i, a):
    maybe = None if i % 2 else i
    return (
        isinstance(a.shape, tuple), isinstance(a[0, 0], tuple), isinstance("a", (bytes, str)),
        isinstance(a, np.ndarray), isinstance([i], tuple), isinstance(i, int | None),
        isinstance(maybe, int), isinstance(None, type(None)), isinstance(range(i), range),
        type(a.shape) is tuple, type(BASES) is bytes, issubclass(a.dtype.type, np.floating),
        hasattr(a, "shape"), hasattr(a, "weights"), hasattr(i, "shape"), hasattr(a, "__len__"),
        hasattr(Tally(1, 2), "count"), hasattr(np, "pi"), getattr(a, "size"),  # noqa: B009
        getattr(a, "weight", i), callable(abs), callable(i), callable(lambda: 1),
        maybe == 2, maybe != 4, maybe in (None, 6), maybe is True, ("a", 3, None).count(i),
    )  # fmt: skip


def tuples_and_slices(i, a):
    row, cut = (i % 3, 2, i % 2, 0, 1), slice(i - 6, None, -2)
    return (
        row.index(2), row.index(0, 1), row.index(1, -3, 5), row.count(1), Tally(i, 4).count,
        len(tuple() + a.shape), len(row * 2), cut.start, cut.stop is None, cut.step,  # noqa: C408
        *cut.indices(4), cut == slice(0, None, -2), int(), float(), bool(),  # noqa: UP018
    )  # fmt: skip


def the_operator_module(i, a):
    return (
        operator.iadd(i, 1), operator.ipow(i, 2), operator.ior(i, 8), operator.inv(i),
        operator.index(i), operator.is_not(i, None), operator.truth(a.shape),
        operator.call(abs, -i),
        len(operator.concat((1,), (i,))), operator.countOf(range(i), 3),
        operator.indexOf(a[0], a[0, 2]), operator.attrgetter("T.shape")(a)[0],
    )  # fmt: skip


@pytest.mark.parametrize(
    "function",
    [
        constant_texts, texts_at_run_time, questions_about_classes, tuples_and_slices,
        the_operator_module,
    ],
)  # fmt: skip
def test_same_as_cpython(function):
    assert_like_python(function)


def test_hashes_and_modular_powers():
    def exact(i, a):
        n = (i - 6) * 1537228672809129301 - 1
        return (
            hash(i - 3), hash(n), hash(i > 2), hash(n * 0.7), hash(math.ldexp(1.0, 170 * i - 1074)),
            hash(-np.inf), hash((n, (0.5, i), ())), hash(complex(i, -0.1)), hash(2**64 - 1),
            pow(n, i, 1000), pow(n, 2**62 + i, 2**63 - 25), pow(i, 5, -7), pow(n, 0, 1),
            pow(i + 1, -i, 2**61 - 1), pow(base=i, exp=2), pow(i, 2, None),
        )  # fmt: skip

    assert_like_python(exact, np.int64)


def test_strings_are_printed(capfd):
    @cuda.jit
    def show(names, words):
        print(names[1], end=" ")  # CUDA's printf takes 32 numbers, and each byte is one.
        print(words[0], end=" ")
        print(words[1], 7)

    show[1, 1](np.array([b"iron", b"tin"]), np.array(["é%€𝄞", ""]))
    cuda.synchronize()
    assert capfd.readouterr().out == "b'tin' é%€𝄞  7\n"


@pytest.mark.parametrize(
    "body, reason",
    [
        ("hash('a')", "differs between processes"),
        ("str(x)", "takes only constants"),
        ("'a'.center(a.size)", "must be known at compile time"),
        ("'a'.index('b')", "ValueError: substring not found"),
        ("pow(x, 2, 5)", "only integers"),
        ("tuple(a)", "known at compile time"),
        ("sorted(a)", "cannot allocate"),
        ("set()", "a set is not supported"),
        ("dict(b=1)", "a dict is not supported"),
        ("isinstance(x, 3)", "needs a class"),
        ("next(a)", "`next` is not defined"),
    ],
)
def test_refusals(body, reason):
    assert reason in refusal(body)


def test_an_unforeseen_error_names_the_line_and_keeps_its_cause():
    class Settings:
        @property
        def scale(self):
            raise KeyError("unset")

    settings = Settings()

    @cuda.jit
    def kernel(out):
        out[0] = settings.scale

    with pytest.raises(lw.CompileError, match=r"(?s)KeyError.*settings\.scale") as caught:
        kernel[1, 1](np.zeros(1))
    assert isinstance(caught.value.__cause__, KeyError)


def test_hasattr_does_not_deny_what_it_cannot_read():
    shape = enum.Enum("Shape", "CIRCLE SQUARE")
    shape.CIRCLE.radius = 1
    assert "only some members" in refusal("a[0] = hasattr(S.CIRCLE, 'radius')", S=shape)


def test_the_cpu_prints_a_nan_and_a_long_text_whole(capsys):
    padding = "-" * 20_000

    @cuda.jit
    def kernel(x):
        print(x[0] / x[0], padding, x[1] / x[0])

    with lw.use_device("cpu"):
        kernel[1, 2](np.array([0.0, 1.0]))
    lines = capsys.readouterr().out.splitlines()
    assert [line.removeprefix("-") for line in lines] == [f"nan {padding} inf"] * 2
