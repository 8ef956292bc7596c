"""Holds a program's gradients to central differences."""

import numpy as np

import lanewise as lw


def random_like(rng, array):
    values = rng.normal(size=array.shape)
    if array.dtype.kind == "c":
        values = values + 1j * rng.normal(size=array.shape)
    return values.astype(array.dtype)


def check_gradients(program, *starts, step=1e-6, tolerance=1e-6):
    """`program` takes arrays, may overwrite them, and gives its output. Gives the gradients."""
    rng = np.random.default_rng(0)
    inputs = [start.copy() for start in starts]
    with lw.Tape() as tape:
        output = program(*inputs)
    final = np.array(output)
    assert np.array_equal(final, program(*(start.copy() for start in starts)), equal_nan=True) or (
        np.allclose(final, program(*(start.copy() for start in starts)))
    )
    seed = random_like(rng, final)
    gradients = tape.gradient(output, inputs, seed)
    assert np.array_equal(np.asarray(output), final, equal_nan=True)

    for position, gradient in enumerate(gradients):
        direction = random_like(rng, starts[position])

        def loss(distance, position=position, direction=direction):
            moved = [start.copy() for start in starts]
            moved[position] += distance * direction
            return np.vdot(seed, program(*moved)).real

        expected = (loss(step) - loss(-step)) / (2 * step)
        scale = np.abs(gradient * direction).sum() + abs(loss(0)) * 1e-3
        assert abs(np.vdot(gradient, direction).real - expected) <= tolerance * scale
    return gradients
