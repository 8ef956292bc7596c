"""What kernels may use. Importing this package registers every rule."""

from lanewise.language import (  # noqa: F401
    allocation,
    arrays,
    assignment,
    bits,
    iteration,
    maths,
    numbers,
    reductions,
    statics,
    tuples,
)
