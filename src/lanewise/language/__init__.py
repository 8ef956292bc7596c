"""What kernels may use. Importing this package registers every rule."""

from lanewise.language import (  # noqa: F401
    allocation,
    arrays,
    assignment,
    bits,
    complexes,
    enums,
    foreign,
    halves,
    iteration,
    maths,
    numbers,
    numpy_functions,
    printing,
    records,
    reductions,
    statics,
    strings,
    times,
    tuples,
    views,
)
