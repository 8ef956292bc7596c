"""Arguments that only Numba's launches take: hints on what to copy, and dtypes."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise.language.signatures import as_type
from lanewise.language.types import DtypeObject, ElementType, StaticType
from lanewise.runtime.launch.arguments import Argument, describe


class ArgHint:
    """Says which way a host array or record travels."""

    def __init__(self, value: Any) -> None:
        self.value = value


class In(ArgHint):
    """Marks an argument as an input: what the kernel writes to it does not come back.

    Its `value` is a host array or record.
    """


class Out(ArgHint):
    """Marks a host array or record as an argument that the kernel only writes."""


class InOut(ArgHint):
    """Marks a host array or record as an argument that is read and written, as by default."""


def wrap_arg(value: Any, default: type[ArgHint] = InOut) -> ArgHint:
    return value if isinstance(value, ArgHint) else default(value)


@describe.register(ArgHint)
def _hinted(hint: ArgHint) -> Argument:
    value = hint.value
    if isinstance(hint, In) and isinstance(value, (np.ndarray, np.void)):
        value = value.copy("A")
    return describe(value)


@describe.register(type)
@describe.register(np.dtype)
@describe.register(ElementType)
def dtype_argument(dtype: Any) -> Argument:
    """It is known at compile time, so it can be the dtype of a shared or local array."""
    kind = DtypeObject if isinstance(dtype, np.dtype) else StaticType
    return Argument(kind(as_type(dtype)))
