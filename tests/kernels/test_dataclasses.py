"""Dataclasses and device functions as arguments, and the fast paths for what is made of parts."""

import dataclasses
import pickle
from collections import namedtuple
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pytest

import lanewise as lw
from lanewise import cuda
from lanewise.runtime.launch import binding


@cuda.jit(device=True)
def doubled(x):
    return 2 * x


@cuda.jit(device=True)
def negated(x):
    return -x


@dataclass(frozen=True, slots=True)
class Forces:
    gravity: lw.vec2
    laws: tuple = (doubled,)

    def at(self, position):
        return self.gravity + self.laws[0](position)


@dataclass
class Particles:
    x: Any
    forces: Forces
    dt: float = 0.5
    mask: Any = None
    name: str = "dust"

    def __post_init__(self):
        self.rate = 1 / self.dt

    @property
    def count(self):
        return len(self.x)


def advance(state):
    i = cuda.grid(1)
    if i < state.count and (state.mask is None or state.mask[i]):
        state.x[i] += state.dt * state.forces.at(lw.vec2(state.x[i])) + state.rate


def advanced(state):
    x = lw.asarray(state.x).copy_to_host()
    step = state.dt * (state.forces.gravity + state.forces.laws[0].py_func(x)) + state.rate
    return x + step * (1 if state.mask is None else state.mask.copy_to_host()[:, None])


def test_each_launch_sees_the_fields_as_they_are(device, monkeypatch):
    kernel, ones = cuda.jit(advance, literals="float32"), np.ones((5, 2), "f4")
    state = Particles(cuda.to_device(ones), Forces(lw.vec2(1, -2)))
    changes = [
        {},
        {"dt": 0.25, "rate": 3.0, "name": "sand", "x": cuda.to_device(3 * ones)},
        {"forces": Forces(lw.vec2(4, 8), (negated,))},
        {"mask": cuda.to_device(np.arange(5) % 2), "dt": 2},
    ]
    for has_met_them in (False, True):
        if has_met_them:
            monkeypatch.setattr(binding, "bind", None)  # So only a fast path can launch it.
        vars(state).update(forces=Forces(lw.vec2(3, 0)), mask=None, dt=0.5)
        for change in changes:
            vars(state).update(change)
            wanted = advanced(state)
            kernel[1, 8](state)
            assert state.x.copy_to_host().tolist() == wanted.tolist()


@dataclass
class Hit:
    distance: float = np.inf
    normal: lw.vec2 = field(default_factory=lw.vec2)

    @classmethod
    def of(cls, point):
        return cls(lw.norm(point), normal=point)

    def closer(self, other):
        return other if other.distance < self.distance else self


def test_a_kernel_makes_instances_of_its_own(device):
    @cuda.jit
    def nearest(points, out):
        best = Hit()
        for point in points:
            best = best.closer(Hit.of(lw.vec2(point)))
        best = dataclasses.replace(best, distance=-best.distance)
        out[:] = lw.vec4(best.normal, best.distance, isinstance(best, Hit))

    out = np.zeros(4)
    nearest[1, 1](np.array([[6.0, 8], [3, 4], [9, 0]]), out)
    assert out.tolist() == [3, 4, -5, 1]


@dataclass
class Holder:
    out: Any
    other: Any = None
    SCALE = 2

    def scaled(self, x):
        return self.other * x


SETTINGS = Holder(None, 3)


def test_what_only_the_host_uses_does_not_stop_a_launch(device):
    @cuda.jit
    def kernel(holder, last):
        holder.out += SETTINGS.scaled(holder.SCALE) + last

    holder = Holder(np.zeros(1))
    others = Path("data"), [1], np.zeros(2, np.clongdouble), ("a", 1.5), 2**70, holder
    for holder.other in (*others, *others):
        kernel[1, 1](holder, 1)
    holder.other, holder.SCALE = [1], 100
    kernel[1, 1](holder, 1)
    assert holder.out[0] == 12 * 7 + 301


def test_tuples_that_differ_only_in_their_structure_take_different_routes(device):
    @cuda.jit
    def kernel(first, second, out):
        out[0] = 10 * len(first) + (first.b if hasattr(first, "b") else len(second))

    forward, backward = namedtuple("Pair", "a b"), namedtuple("Pair", "b a")
    cases = {
        12: ((1,), (2, 3)),
        21: ((1, 2), (3,)),
        25: (forward(4, 5), (3,)),
        24: (backward(4, 5), (3,)),
    }
    out = cuda.to_device(np.zeros(1))
    for wanted, args in [*cases.items()] * 2:
        kernel[1, 1](*args, out)
        assert out[0] == wanted


def test_more_members_than_the_fast_path_has_room_for():
    @cuda.jit
    def kernel(holder):
        holder.out[0] = holder.other[-1]

    holder = Holder(np.zeros(1))
    for last in (1, 2):
        holder.other = (*range(200), last)
        kernel[1, 1](holder)
        assert holder.out[0] == last


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("s.dt = 1", r"cannot assign to a field .* `dataclasses.replace\(s, dt=...\)`"),
        ("s.forces.gravity.x = 1", "only through a local variable"),
        ("len(s.name)", "cannot read the field `name` .* cannot take a str"),
        ("s.speed", "no attribute `speed`"),
        ("s[0]", "indexing is not defined"),
        ("print(s)", "print its fields"),
        ("Particles(s.x, s.forces)", "runs code of its own"),
        ("Hit(size=1)", "cannot make a Hit"),
    ],
)
def test_misuse_is_named_with_its_line(statement, message):
    scope = {"Particles": Particles, "Hit": Hit}
    exec(f"def kernel(s):\n    {statement}", scope)
    with pytest.raises(lw.CompileError, match=f"(?s)(?=.*line 2).*{message}"):
        cuda.jit(scope["kernel"])[1, 1](Particles(np.zeros(1), Forces(lw.vec2())))


def test_a_plain_function_is_refused_with_the_remedy():
    with pytest.raises(TypeError, match=r"argument `state`.*cuda.jit\(device=True\)"):
        cuda.jit(advance)[1, 1](advance)


def test_errors_and_the_sanitizer_name_an_array_by_its_field():
    @cuda.jit
    def kernel(holder, k):
        holder.other.out[k] = cuda.grid(1)

    holder = Holder(None, Holder(np.zeros(2)))
    with pytest.raises(IndexError, match=r"`holder\.other\.out` with shape \(2,\)"):
        pickle.loads(pickle.dumps(kernel))[1, 1](holder, 2)
    with pytest.raises(lw.SanitizerError, match=r"holder\.other\.out"), lw.sanitize():
        kernel[1, 64](holder, 0)


@cuda.jit(literals="float32")
def apply_law(holder, law, weights):
    holder.out[0] = law(holder.other) * weights.y


@lw.entry("void(float64, float64[:])")
def launch_with_parts(number, out):
    apply_law[1, 1](Holder(out, number), doubled, lw.vec2(1, 3))


def test_an_exported_entry_passes_the_same_as_python(tmp_path):
    tvm_ffi = pytest.importorskip("tvm_ffi")
    lw.export(tmp_path / "libparts.so", [launch_with_parts])
    exported = tvm_ffi.load_module(str(tmp_path / "libparts.so")).launch_with_parts
    for launch in (launch_with_parts, exported):
        out = np.zeros(1)
        launch(0.1, out)
        assert out[0] == np.float32(0.2) * 3
