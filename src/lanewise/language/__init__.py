"""What kernels may use. Importing this package registers every rule."""

from lanewise.language import (  # noqa: F401
    allocation,
    arrays,
    assignment,
    bits,
    complexes,
    enums,
    halves,
    iteration,
    maths,
    numbers,
    printing,
    records,
    reductions,
    statics,
    strings,
    times,
    tuples,
)
