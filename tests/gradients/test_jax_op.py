"""Each operation is compared with the same function written in JAX alone."""

import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import lanewise as lw
from lanewise import cuda, limits

X, Y = jnp.asarray(np.random.default_rng(0).uniform(-1, 1, (2, 3, 6)), jnp.float32)


@cuda.jit
def wave_kernel(x, y, scale, out):
    i = cuda.grid(1)
    if i < out.size:
        out[i] = scale * math.sin(x[i]) * y[i]


@cuda.jit
def square_kernel(x, count):
    i = cuda.grid(1)
    if i < x.size:
        cuda.atomic.add(count, 0, x[i].real > 0)
        x[i] *= x[i]


def wave(x, y, scale=1.0):
    out = np.empty_like(x)
    wave_kernel[1, 32](x, y, scale, out)
    return out


def plain_wave(x, y, scale=1.0):
    return scale * jnp.sin(x) * y


wave_op = lw.jax_op(wave)


def assert_same(transform):
    found, expected = (jax.tree.leaves(transform(each)) for each in (wave_op, plain_wave))
    for one, other in zip(found, expected, strict=True):
        assert isinstance(one, jax.Array) and one.dtype == other.dtype
        np.testing.assert_allclose(one, other, atol=1e-5)


def total(f):
    return lambda x, y: (f(x, y, scale=2.0) ** 2).sum()


def scanned(f):
    return lambda x, y: jax.lax.scan(lambda x, y: (f(x, y) + x, None), x, y)[0].sum()


def test_gradient(device):
    assert_same(lambda f: jax.jit(jax.value_and_grad(total(f), (0, 1)))(X[0], Y[0]))


@pytest.mark.parametrize(
    "transform",
    [
        lambda f: f(X[0], np.ones(6)),
        lambda f: jax.grad(total(f), 1)(X[0], Y[0]),
        lambda f: jax.jit(jax.vmap(jax.grad(total(f), 1), (0, None)))(X, Y[0]),
        lambda f: jax.jit(jax.grad(lambda x: jax.vmap(f)(x, x).sum()))(X),
    ],
)
def test_transforms(transform):
    assert_same(transform)


@pytest.mark.parametrize(("room", "expected_runs"), [(3, 3), (1, 5)])
def test_the_function_runs_again_only_if_its_tape_is_gone(room, expected_runs, monkeypatch):
    monkeypatch.setattr(limits, "MAX_WAITING_TAPES", room)
    runs = []
    counted = lw.jax_op(lambda x, y: runs.append(x[0] != 0 and x[0] == x[0]) or wave(x, y))
    found, expected = (jax.jit(jax.grad(scanned(f), 1))(X[0], Y) for f in (counted, plain_wave))
    np.testing.assert_allclose(found, expected, atol=1e-5)
    assert sum(runs) == expected_runs


@pytest.mark.parametrize("x", [X[0], X[0] + 1j * X[1]], ids=["real", "complex"])
def test_overwritten_arguments_and_several_results(x):
    @lw.jax_op
    def squared(state, times):
        count = lw.zeros(1, np.int64)
        for _ in range(times):
            square_kernel[1, 32](state["x"], count)
        return {"x": state["x"][1:], "count": count, "same": state["y"]}

    def loss(x, y):
        result = squared({"x": x, "y": y}, 2)
        return (result["x"] * (1 + x[0])).real.sum() + (result["same"] ** 2).sum(), result["count"]

    def plain(x, y):
        return (x[1:] ** 4 * (1 + x[0])).real.sum() + (y**2).sum()

    before = np.array(x)
    found, count = jax.jit(jax.grad(loss, (0, 1), has_aux=True))(x, Y[0])
    np.testing.assert_allclose(found, jax.jit(jax.grad(plain, (0, 1)))(x, Y[0]), atol=1e-5)
    assert count[0] == (before.real > 0).sum() + ((before**2).real > 0).sum()
    assert (x == before).all()


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("wave(x * 2, y)", "passed to `wave_kernel` was computed or copied"),
        ("wave(x, x.copy())", "passed to `wave_kernel` was computed or copied"),
        ("wave(x, y, float(x.max()))", "a number passed to `wave_kernel`"),
        ("wave(x, y).astype(np.float64)", "a result was computed"),
        ("wave(x, y).sum()", "a result was computed"),
        ("np.add(out := wave(x, y), 1, out=out)", "a result was changed"),
        ("x.fill(0) or wave(x, y)", "passed to `wave_kernel` was changed"),
    ],
)
def test_numpy_may_not_hide_a_gradient(code, message):
    op = lw.jax_op(eval(f"lambda x, y: {code}"))
    assert op(X[0], Y[0]).size  # Without a gradient, it may do as it likes.
    with pytest.raises(ValueError, match=message):
        jax.grad(lambda x: op(x, Y[0]).sum())(X[0])


def test_numpy_may_compute_what_needs_no_gradient():
    op = lw.jax_op(
        lambda x, y: wave(
            np.asarray(lw.asarray(x).copy()), np.append(2 * y, np.nan).astype(y.dtype)
        )
    )
    found = jax.grad(lambda x: op(x, Y[0]).sum())(X[0])
    np.testing.assert_allclose(found, 2 * np.cos(X[0]) * Y[0], atol=1e-5)


@pytest.mark.parametrize("size", [1, 2])
def test_fresh_memory_has_no_marks(size):
    op = lw.jax_op(lambda x: wave(wave(x[:size], x[:size]), x[:size]))
    assert jax.vjp(op, X[0])[0].shape == (size,)


def test_shapes_by_hand(monkeypatch):
    monkeypatch.setattr(limits, "MAX_REHEARSED_LAUNCHES", 20)

    def until_small(x):
        while not 0 < abs(x).max() < 0.01:
            square_kernel[1, 32](x, np.zeros(1, np.int64))
        return x

    with pytest.raises(lw.LaunchError, match=r"jax_op\(results="):
        jax.jit(lw.jax_op(until_small))(X[0])
    op, x = lw.jax_op(results=lambda x: x)(until_small), jnp.full(6, 0.5)
    np.testing.assert_allclose(jax.grad(lambda x: op(x).sum())(x), 8 * 0.5**7)
    with pytest.raises(ValueError, match="was expected"):
        jax.vjp(lw.jax_op(until_small, results=lambda x: Y), x)


def test_refusals():
    @dataclass
    class Hidden:
        x: jax.Array

    with pytest.raises(NotImplementedError, match="no second derivative"):
        jax.hessian(total(wave_op))(X[0], Y[0])
    with pytest.raises(TypeError, match="forward-mode"):
        jax.jvp(wave_op, (X[0], Y[0]), (X[0], Y[0]))
    with pytest.raises(TypeError, match="pass it to the operation as an argument"):
        jax.jit(lambda x, y: lw.jax_op(lambda x: wave(x, y))(x))(X[0], Y[0])
    with pytest.raises(TypeError, match="register_dataclass"):
        wave_op(Hidden(X), Y)
    limited = lw.jax_op(lambda x: square_kernel[1, 32](x, np.zeros(1, np.int64)) or x, max_bytes=8)
    with pytest.raises(MemoryError, match="its limit is 8"):
        jax.vjp(limited, X[0])
    with pytest.raises(TypeError, match="it returned None"):
        lw.jax_op(lambda x: None)(X)
    with pytest.raises(TypeError, match="takes a host function"):
        lw.jax_op(wave_kernel)
    with pytest.raises(TypeError, match="must be a function"):
        lw.jax_op(results=X)
