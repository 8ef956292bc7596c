import numpy as np

from lanewise import cuda
from lanewise.ir.walk import all_operations
from lanewise.passes.analysis.provenance import Provenance
from passes.harness import translated

ARRAY = np.zeros(4)


def provenance_of(function, *args):
    """With the objects of each store."""
    kernel = translated(function, *args).function
    found = Provenance(kernel)
    return found, [found.targets(op.args[0]) for op in all_operations(kernel) if op.name == "store"]


def test_a_helper_does_not_mix_up_its_callers_arrays():
    @cuda.jit(device=True)
    def rest(a):
        return a[1:]

    @cuda.jit(device=True)
    def rest_of_rest(a):
        return rest(rest(a))

    def kernel(source, target, unused):
        rest_of_rest(target)[0] = rest_of_rest(source)[0]

    found, stores = provenance_of(kernel, ARRAY, ARRAY, ARRAY)
    assert stores == [{2}] and found.written == {2}
    assert found.written_parameters() == {found.parameters[2]}
    assert found.used_parameters() == {found.parameters[1], found.parameters[2]}


def test_a_pointer_is_followed_into_calls_and_through_loops():
    @cuda.jit(device=True)
    def clear(a):
        a[0] = 0

    def kernel(a, b, c, n):
        for _ in range(n):
            a, b = b, a
        clear(a)

    assert provenance_of(kernel, ARRAY, ARRAY, ARRAY, 1)[1] == [{1, 2}]


def test_a_function_may_return_an_array_that_it_declares():
    @cuda.jit(device=True)
    def tile():
        return cuda.shared.array(4, np.float64)

    def kernel(a):
        tile()[0] = a[0]

    found, stores = provenance_of(kernel, ARRAY)
    assert stores == [set(found.declared.values())] == [{2}]
    assert not found.written_parameters()
