import numba.cuda.random as reference
import numpy as np
import pytest

from lanewise import cuda
from lanewise.cuda import random


def states_of_numba(count, seed, start):
    states = np.zeros(count, reference.xoroshiro128p_dtype)
    reference.init_xoroshiro128p_states_cpu(states, np.uint64(seed), start)
    return states


@pytest.mark.parametrize(("count", "seed", "start"), [(0, 1, 0), (1, 0, 0), (77, 2**64 - 3, 13)])
def test_states_are_numbas(device, count, seed, start):
    states = random.create_xoroshiro128p_states(count, seed, start)
    np.testing.assert_array_equal(states.copy_to_host(), states_of_numba(count, seed, start))
    random.init_xoroshiro128p_states(states, 5)
    np.testing.assert_array_equal(states.copy_to_host(), states_of_numba(count, 5, 0))


def test_draws_are_numbas(device):
    def draws(module):
        def draw(states, i, out):
            out[i, 0] = module.xoroshiro128p_uniform_float32(states, i)
            module.xoroshiro128p_jump(states, i)
            out[i, 1] = module.xoroshiro128p_uniform_float64(states, i)
            out[i, 2] = module.xoroshiro128p_normal_float32(states, i)
            out[i, 3] = module.xoroshiro128p_normal_float64(states, i)

        return draw

    draw = cuda.jit(draws(random), device=True)
    got, on_host, expected = np.zeros((3, 40, 4))
    states = random.create_xoroshiro128p_states(40, seed=1)
    cuda.jit(lambda states, out: draw(states, cuda.grid(1), out))[1, 40](states, got)
    theirs, ours = states_of_numba(40, 1, 0), states_of_numba(40, 1, 0)
    for i in range(40):
        draws(reference)(theirs, i, expected)
        draws(random)(ours, i, on_host)
    np.testing.assert_array_equal(states.copy_to_host(), theirs)
    for out in (got, on_host):
        np.testing.assert_array_equal(out[:, :2], expected[:, :2])
        np.testing.assert_allclose(out[:, 2:], expected[:, 2:], atol=1e-6)


def test_too_few_states_point_at_the_users_line(device):
    @cuda.jit(bounds="raise")
    def kernel(rng):
        random.xoroshiro128p_next(rng, cuda.grid(1))

    with pytest.raises(IndexError, match=r"(?s)index 2.*test_random_states\.py"):
        kernel[1, 3](random.create_xoroshiro128p_states(2, 0))
    with pytest.raises(ValueError, match="subsequence -1"):
        random.create_xoroshiro128p_states(2, 0, -1)
