"""What kernels may use. Importing this package registers every rule, in any order.

The modules that are not named here are imported by these, or on first use.
"""

# ruff: noqa: F401

from lanewise.language.dtypes import bits, complexes, enums, halves, records, strings, times
from lanewise.language.math import real_maths
from lanewise.language.ndarray import assignment, numpy_functions, views
from lanewise.language.python import builtins_table, printing
from lanewise.language.simt import allocation
