"""Arrays and scalars as ufuncs and reductions take them."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise.runtime.array import Array, is_foreign
from lanewise.runtime.creation import refuse_masked, viewed


def as_operand(thing: Any) -> Any:
    """An `lw.Array` for what lives on a device, and a NumPy array for anything else."""
    refuse_masked(thing)
    return viewed(thing) if isinstance(thing, Array) or is_foreign(thing) else np.asarray(thing)
