"""Calls of functions that have no body: the headers' `__lw_NAME`, LLVM's intrinsics, and libm.

A header's label may end in `__` and a tag, which tells overloads apart. Most names are libdevice's.
"""

from __future__ import annotations

import re

from lanewise.frontend.cxx.translation.builtins import (
    assembly,
    cooperation,
    intrinsics,
    maths,
    reports,
)
from lanewise.frontend.cxx.translation.builtins.call import Call
from lanewise.frontend.cxx.translation.frame import Frame
from lanewise.frontend.cxx.translation.llvm import nodes as llvm
from lanewise.frontend.cxx.translation.scalars import Scalar

_PREFIX = re.compile(r"^__(lw_|nv_)?")
_LLVMS = "llvm."
_RULES = cooperation.RULES | maths.RULES | reports.RULES


def call_builtin(frame: Frame, instruction: llvm.Value) -> list[Scalar]:
    symbol = instruction.callee
    if instruction.opcode == "asm":
        text = " ".join(instruction.operands[0].literal.split())
        return assembly.run_statement(Call(frame, instruction, text, ""))
    if symbol.startswith(_LLVMS):
        return intrinsics.call_intrinsic(Call(frame, instruction, symbol.removeprefix(_LLVMS), ""))
    name, _, tag = _PREFIX.sub("", symbol).partition("__")
    call = Call(frame, instruction, name, tag)
    if name.startswith("refused_"):
        raise reports.refusal(call)
    rule = _RULES.get(name) or maths.find(name)
    if not rule:
        raise frame.undefined(symbol)
    return call.results(rule(call))
