"""The operations that stand for one of CUDA's instructions. Only IR made for CUDA has them."""

from __future__ import annotations

from lanewise import ir
from lanewise.backends.c_family.half_atomics import narrow_helper
from lanewise.backends.c_family.prelude import Prelude

_CONSTRAINTS = {ir.U16: "h", ir.F32: "f", ir.F64: "d"}
_FAST = "exp exp10 log log2 log10 sin cos tan pow fdivide".split()
_INTRINSICS = {f"cuda_fast_{name}": f"__{name}f" for name in _FAST}
# Without `.rn`, the assembler may fuse a multiply and an add.
_OPCODES = {
    **{f"cuda_half_{name}": f"{name}.rn.f16" for name in ("add", "sub", "mul")},
    "cuda_from_half": "cvt.f32.f16",
    "cuda_to_half": "cvt.rn.f16.{}",
    "cuda_to_bfloat": "cvt.rn.bf16.f32",
}


def function_for(prelude: Prelude, op: ir.Op) -> str:
    if op.name in _INTRINSICS:
        return _INTRINSICS[op.name]
    source, type = op.args[0].type, op.results[0].type
    names = "xy"[: len(op.args)]
    opcode = _OPCODES[op.name].format(source)
    text = f"{opcode} {', '.join(f'%{n}' for n in range(len(names) + 1))};"
    inputs = ", ".join(f'"{_CONSTRAINTS[source]}"({name})' for name in names)
    statement = f'asm("{text}" : "={_CONSTRAINTS[type]}"(result) : {inputs});'
    if op.name == "cuda_to_bfloat":
        by_hand = f"result = {narrow_helper(prelude, 'bfloat16')}(x);"
        statement = f"#if __CUDA_ARCH__ >= 800\n{statement}\n#else\n{by_hand}\n#endif"
    parameters = ", ".join(f"{source} {name}" for name in names)
    body = f"{type} result;\n{statement}\nreturn result;"
    return prelude.helper(type, opcode.replace(".", "_"), parameters, body)
