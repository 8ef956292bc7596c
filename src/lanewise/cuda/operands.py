"""Arrays and scalars as ufuncs and reductions take them."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise.cuda.mapping import is_mapped, shared_with_device
from lanewise.runtime import stand_in
from lanewise.runtime.array import Array, is_foreign
from lanewise.runtime.creation import refuse_masked, viewed


def as_operand(thing: Any) -> Any:
    """An `lw.Array` for what lives on a device, and a NumPy array for anything else."""
    refuse_masked(thing)
    if is_mapped(thing) and stand_in.is_replacing():
        thing = shared_with_device(thing)
    return viewed(thing) if isinstance(thing, Array) or is_foreign(thing) else np.asarray(thing)
