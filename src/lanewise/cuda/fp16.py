"""float16 arithmetic by name. Arguments are converted to float16, and a result is rounded once."""

from __future__ import annotations

from lanewise.language.dtypes.halves import float16
from lanewise.language.math.half_functions import FORMULAS, of_halves

globals().update({name: of_halves(f"fp16.{name}", float16, *FORMULAS[name]) for name in FORMULAS})
__all__ = list(FORMULAS)
