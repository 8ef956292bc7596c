"""The members of `cupy` and `cupy.cuda`: the routines, and the kernels that stand above them."""

from __future__ import annotations

from typing import Any

from lanewise.stand_ins.cupy.cuda import namespaces
from lanewise.stand_ins.cupy.routines import table


def members() -> dict[str, Any]:
    return table.members()


def cuda_members() -> dict[str, Any]:
    return namespaces.top()
