"""What kernels may use. Importing this package registers every rule."""

# isort: skip_file

from lanewise.language.python import tuples  # noqa: F401
from lanewise.language.simt import allocation  # noqa: F401
from lanewise.language.ndarray import arrays  # noqa: F401
from lanewise.language.ndarray import assignment  # noqa: F401
from lanewise.language.dtypes import bits  # noqa: F401
from lanewise.language.python import builtins_table  # noqa: F401
from lanewise.language.dtypes import complexes  # noqa: F401
from lanewise.language.dtypes import enums  # noqa: F401
from lanewise.language.extending import foreign  # noqa: F401
from lanewise.language.dtypes import halves  # noqa: F401
from lanewise.language.python import iteration  # noqa: F401
from lanewise.language.math import real_maths  # noqa: F401
from lanewise.language.dtypes import numbers  # noqa: F401
from lanewise.language.ndarray import numpy_functions  # noqa: F401
from lanewise.language.python import printing  # noqa: F401
from lanewise.language.python import ranges  # noqa: F401
from lanewise.language.dtypes import records  # noqa: F401
from lanewise.language.python import reductions  # noqa: F401
from lanewise.language.python import statics  # noqa: F401
from lanewise.language.dtypes import strings  # noqa: F401
from lanewise.language.dtypes import times  # noqa: F401
from lanewise.language.ndarray import views  # noqa: F401
from lanewise.language.ndarray import zero_rank  # noqa: F401
