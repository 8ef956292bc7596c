"""Inline PTX is refused, but for the few statements that our own CUDA back end prints."""

from __future__ import annotations

from functools import partial

from lanewise import ir
from lanewise.frontend.cxx.translation.builtins import cooperation, maths
from lanewise.frontend.cxx.translation.builtins.call import Call, Results, Rule
from lanewise.frontend.cxx.translation.scalars import Scalar
from lanewise.language.dtypes import halves

_COUNT_APART = "{ .reg .pred p; setp.ne.u32 p, $1, 0; barrier.red.popc.u32 $0, 0, p; }"


def _on_halves(name: str, call: Call) -> Results:
    b, operands = call.b, call.words(is_signed=False)
    result = b.op(name, *(halves.widen(b, halves.float16, bits) for bits in operands))
    return [halves.narrow(b, halves.float16, result)]


_STATEMENTS: dict[str, Rule] = {
    "": lambda call: [],  # It only holds the compiler back.
    "mov.u32 $0, %dynamic_smem_size;": lambda call: call.b.emit(
        "dynamic_shared_size", (), [ir.I64]
    ),
    "stacksave.u32 $0;": lambda call: [ir.const(ir.I32, 0)],  # Calls have a guard of their own.
    _COUNT_APART: cooperation.RULES["syncthreads_count"],
    "cvt.f32.f16 $0, $1;": maths.RULES["half2float"],
    "cvt.rn.f16.f32 $0, $1;": maths.RULES["float2half"],
    "cvt.rn.f16.f64 $0, $1;": maths.RULES["double2half"],
    "cvt.rn.bf16.f32 $0, $1;": maths.RULES["float2bfloat"],
    **{f"{name}.rn.f16 $0, $1, $2;": partial(_on_halves, name) for name in ("add", "sub", "mul")},
}


def run_statement(call: Call) -> list[Scalar]:
    rule = _STATEMENTS.get(call.name)
    if not rule or (not call.name and call.instruction.type.leaves):
        raise call.frame.refusal(
            "inline PTX (`asm`) is not supported; use CUDA's functions instead"
        )
    return call.results(rule(call))
