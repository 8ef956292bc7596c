"""Tells coverage.py which lines and branches of kernels have run. It loads once that measures."""

from __future__ import annotations

import sys

from lanewise.runtime import observing
from lanewise.runtime.launch.variants import Variants


def _cover(plain: Variants, launch: observing.Launch, run: observing.Run) -> bool:
    # A user's own module may have that name.
    measurer = getattr(sys.modules.get("coverage"), "Coverage", None)
    if not measurer or not (measurement := measurer.current()):
        return False
    from lanewise.coverage.launch import run_covered

    run_covered(measurement, plain, launch, run)
    return True


observing.cover = _cover
