"""The methods of users' classes. Each body runs in Python and as a kernel, and both must agree."""

import enum
import functools
import math
from collections import namedtuple
from typing import NamedTuple

import numpy as np
import pytest

import lanewise as lw
from lanewise import cuda


def assert_as_python(body, *args):
    """`body` returns a tuple of numbers."""
    want = [float(each) for each in body(np.array([1.0, 5.0, 2.0, 3.0]), *args)]
    on_device, out = cuda.jit(body, device=True), np.zeros(len(want))

    @cuda.jit
    def kernel(out, x, *args):
        out[:] = on_device(x, *args)

    kernel[1, 1](out, np.array([1.0, 5.0, 2.0, 3.0]), *args)
    assert dict(enumerate(out.tolist())) == dict(enumerate(want))


class Vector(NamedTuple):
    x: float
    y: float

    RANK = 2

    def __add__(self, other):
        if not isinstance(other, Vector):
            return NotImplemented
        return Vector(self.x + other.x, self.y + other.y)

    def __radd__(self, other):
        return Vector(self.x + other, self.y + other)

    def __mul__(self, factor):
        return type(self)(self.x * factor, self.y * factor)

    __rmul__ = __mul__

    def __isub__(self, other):
        return self._replace(y=self.y - other.y)

    def __neg__(self):
        return self * -1

    def __matmul__(self, other):
        return self.x * other.x + self.y * other.y

    def __abs__(self):
        return math.sqrt(self @ self)

    def __call__(self, t, offset=0.5):
        return self.x + t * self.y + offset

    def __float__(self):
        return float(self.x - self.y)

    @property
    def area(self):
        return self.x * self.y

    def scaled(self, by=2):
        return self * by

    @staticmethod
    def unit():
        return Vector(1.0, 0.0)

    @classmethod
    def diagonal(cls, size):
        return cls(size, size)


def test_arithmetic_and_methods_of_named_tuples(device):
    origin = Vector(0.5, 0.25)

    def body(x, given):
        a, b = Vector(x[0], x[1]), Vector(y=x[3], x=x[2])
        total = 0
        total += a
        for _ in range(3):
            total += b
        fewer = a
        fewer -= b
        return (
            *(*total, *fewer, *(a + given + origin), *(2 * a), *-b, *sum((a, b, given))),
            *(abs(a), a @ b, a(2), a(2, offset=1), float(a), math.exp(a), a.area, a.RANK),
            *(a.scaled().x, a.scaled(by=3).y, Vector.scaled(b).x, a.unit().x, Vector.unit().y),
            *(Vector.diagonal(x[1]).area, a.diagonal(4.0).area, Vector._make((7, 8)).area),
            *(isinstance(a, Vector), isinstance(x[0], Vector), isinstance(a, (int, tuple))),
            len(a[:] + b[:]),
        )

    assert_as_python(body, Vector(10.0, 20.0))


class Hit(NamedTuple):
    label: float
    distance: float

    def __lt__(self, other):
        return self.distance < other.distance

    def __eq__(self, other):
        return self.label % 2 == other.label % 2

    def __contains__(self, value):
        return value <= self.distance

    def __bool__(self):
        return bool(self.distance > 4)


def test_comparisons_follow_pythons_choice_of_method(device):
    def body(x):
        a, b, c = Hit(x[0], x[1]), Hit(x[2], x[3]), Hit(x[3], x[0])
        match c:
            case _ if c:
                case = 1
            case _:
                case = 2
        return (
            *(a < b, b < a, a > b, a <= b, a == c, a != c),  # Only `<` and `==` are its own.
            *(min(a, b).label, min((a, b, c)).label, max(a, b).label, a in (b, c), b in (a, c)),
            *((a, 1) == (c, 1), (b, 0) < (a, 0), 4 in a, 4 not in b, bool(a), not b, case),
            *((b or a).label, (a and b).label, all((a, b)), any((b, c))),
        )

    assert_as_python(body)


class Window(namedtuple("Window", "start stop")):
    def __new__(cls, start, size=2):
        return super().__new__(cls, start, start + size)

    def __len__(self):
        return int(self.stop - self.start) - 2

    def __getitem__(self, index):
        return 100 * tuple.__getitem__(self, index)

    @property
    def start(self):
        return super().start - 1

    def __getattr__(self, name):
        return 7 if name == "seven" else 0


class Pair(tuple):
    def __new__(cls, first, second):
        return tuple.__new__(cls, (second, first))

    def __sub__(self, other):
        return self[0] - other[1]


def test_construction_indexing_and_attributes(device):
    def body(x, given):
        window = Window(x[1], size=3)
        first, last = window
        total = 0.0
        for item in window:
            total += item
        return (
            *(first, last, total, window[1], len(window), window.start, window.stop),
            *(window.seven, window.other, bool(window), bool(Window(x[0], 1)), given[0]),
            Pair(x[0], x[1]) - Pair(x[2], x[3]),
        )

    assert_as_python(body, Window(3.0))


class Angle(float):
    def __new__(cls, degrees):
        return super().__new__(cls, degrees % 360)

    def __add__(self, other):
        return Angle(float.__add__(self, other))

    def __rsub__(self, other):
        return 1000 + other

    def __lt__(self, other):
        return abs(self - 180) < abs(float(other) - 180)

    def __int__(self):
        return 42

    @property
    def turns(self):
        return self / 360


class Count(int):
    def __mul__(self, other):
        return Count(super().__mul__(other) % 7)

    def __radd__(self, other):
        return -1

    def __bool__(self):
        return self > 5

    def __floor__(self):
        return 9

    def __float__(self):
        return 16.0


class Phase(complex):
    def __abs__(self):
        return self.real


class Single(np.float32):
    def __neg__(self):
        return 8


def test_subclasses_of_numbers(device):
    quarter = Angle(90)

    def body(x, angle, count, phase, single):
        made = -Single(x[0]), math.sqrt(count), math.gcd(count, 6), count in range(5)
        turned = angle
        for _ in range(3):
            turned += quarter
        return (
            *made,
            *(turned, turned.turns, (Angle(x[1] * 100) + 1).turns, 5 - angle, angle * 2),
            *(min(quarter, angle), int(angle), math.sqrt(angle), abs(phase), phase.imag, -single),
            *(count * 5 * 3, 1 + count, 1.5 + count, 1 if count else 2, math.floor(count)),
            *(x[count], (x[0], x[1], x[2], x[3])[count], len(range(count)), single + 1),
        )

    assert_as_python(body, Angle(200), Count(3), Phase(3, 4), Single(2))


class Ring(np.ndarray):
    def __getitem__(self, index):
        if isinstance(index, int):
            return super().__getitem__(index % len(self))
        return super().__getitem__(index)

    def last(self):
        return self[len(self) - 1]


class Doubling(np.ndarray):
    def __setitem__(self, index, value):
        np.ndarray.__setitem__(self, index, 2 * value)


def test_subclass_of_an_array(device):
    table = np.arange(10.0, 13.0).view(Ring)

    def body(x, ring):
        return ring[7], ring.last(), ring[1:][5], ring.T[9], ring.size, table[4]

    assert_as_python(body, np.arange(5.0).view(Ring))


def test_classes_share_no_variant():
    @cuda.jit
    def store(out, value):
        out[0] = value

    plain, doubling = np.zeros(1), np.zeros(1).view(Doubling)
    for _ in range(3):
        store[1, 1](plain, 3.0)
        store[1, 1](doubling, 3.0)
    assert (plain[0], doubling[0]) == (3, 6)

    @cuda.jit
    def second(out, pair):
        out[0] = (pair + pair)[1]

    for pair, want in [(namedtuple("Vector", "x y")(1.0, 2.0), 2), (Vector(1.0, 2.0), 4)] * 2:
        second[1, 1](plain, pair)
        assert plain[0] == want


@functools.total_ordering
class Planet(enum.Enum):
    EARTH = (5.9, 6.3)
    MARS = (0.6, 3.3)

    def __init__(self, mass, radius):
        self.mass, self.radius = mass, radius

    @property
    def density(self):
        return self.mass / self.radius

    def __lt__(self, other):
        return self.mass < other.mass

    def other(self):
        return Planet.MARS if self is Planet.EARTH else Planet.EARTH


class Priority(enum.IntEnum):
    URGENT = 1
    IDLE = 9

    def __lt__(self, other):
        return self.value > other.value

    def __bool__(self):
        return self is Priority.URGENT


class Side(enum.IntEnum):
    LEFT = 0
    RIGHT = 1

    def sign(self):
        return 2 * self - 1


class Access(enum.Flag):
    READ = 1
    WRITE = 2
    RUN = 8


class Wall(enum.IntFlag):
    NORTH = 1
    SOUTH = 4

    def is_corridor(self):
        return self == 5


class Rate(float, enum.Enum):
    SLOW = 0.5
    FAST = 4.0

    def __neg__(self):
        return 1 / self.value


class Mode(enum.StrEnum):
    SUM = "sum"
    MEAN = "mean"


def test_enums_of_every_kind(device):
    sizes = {Planet.MARS: 3}

    def body(x, planet, priority, access, rate, mode):
        home = Planet.EARTH if x[0] > 0 else Planet.MARS
        mine = Priority.IDLE if x[0] > 0 else Priority.URGENT
        side, walls = Side(int(x[0])), int(x[0] + 3) | Wall.NORTH
        count = 0
        for each in Side:
            count += each.sign() + 2
        return (
            *(home.density, home.other().radius, planet < home, planet >= home, planet > home),
            *(max(home, planet).mass, bool(home), sizes[Planet.MARS], Planet.MARS.name == "MARS"),
            *(mine < priority, min(mine, priority)),
            *(bool(mine), mine + 1, mine is Priority.IDLE, x[priority], side.sign(), count),
            *(Access.READ in access, (~access).value, bool(access & Access.WRITE)),
            *((access ^ Access.READ) is Access.RUN, walls.is_corridor(), Wall.SOUTH in walls),
            *(-rate, rate.value, rate is Rate.FAST, rate * 2, mode == "mean", mode != Mode.SUM),
        )

    arguments = Planet.MARS, Priority.URGENT, Access.READ | Access.RUN, Rate.FAST, Mode.MEAN
    assert_as_python(body, *arguments)


def test_value_that_is_no_member_raises():
    @cuda.jit
    def sign(n, out):
        out[0] = Side(n).sign()

    with pytest.raises(ValueError, match="not a valid Side"):
        sign[1, 1](2, np.zeros(1))


class Backwards(namedtuple("Backwards", "a b")):
    def __iter__(self):
        yield self.b
        yield self.a


class Swapped(namedtuple("Swapped", "a b")):
    def __iter__(self):
        return iter((self.b, self.a))


def test_own_iterator(device):
    def body(x):
        first, second = Swapped(x[0], x[1])
        digits = 0.0
        for item in Swapped(x[2], x[3]):
            digits = 10 * digits + item
        return first, second, digits

    assert_as_python(body)


class Shouting(str):
    def __len__(self):
        return 99


class Stack(list):
    def __getitem__(self, index):
        return super().__getitem__(-1 - index)


def test_globals_that_are_texts_and_lists(device):
    text, stack = Shouting("hi"), Stack([1, 2, 3])
    assert_as_python(lambda x: (len(text), stack[0], len(stack), Backwards(x[0], x[1]).a))


class Measured(np.ndarray):
    def __array_ufunc__(self, *args, **kwargs):
        raise TypeError


MEASURED = np.ones(3).view(Measured)


def unpack(x):
    x[0], x[1] = Backwards(x[0], x[1])


def merge(x):
    either = Vector(x[0], x[1]) if x[0] else (x[2], x[3])
    x[0] = either[0]  # Both classes agree on this.
    x[1] = (either + either)[0]


@pytest.mark.parametrize(
    "body, reason",
    [
        (unpack, "generator"),
        (lambda x: sum(Backwards(1, 2)), "generator|not defined for Backwards"),
        (lambda x: reversed(Window(1)), "needs a `__reversed__`"),
        (merge, "`__add__` depends on the path"),
        (lambda x: Vector(1, 2) + (1, 2), "`__add__` is not implemented"),  # noqa: RUF005
        (lambda x: np.sum(MEASURED), "would call `__array_ufunc__`"),
        (lambda x: MEASURED.sum(), "would call `__array_ufunc__`"),
    ],
)
def test_what_cannot_be_honoured_is_refused(body, reason):
    with pytest.raises(lw.CompileError, match=reason) as caught:
        cuda.jit(body)[1, 1](np.ones(4))
    assert __file__ in str(caught.value)
