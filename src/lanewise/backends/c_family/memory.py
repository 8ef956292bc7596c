"""Loads, stores and atomics."""

from __future__ import annotations

from lanewise import ir
from lanewise.backends.c_family.arithmetic import SYMBOLS, extreme
from lanewise.backends.c_family.cuda.addresses import as_an_index
from lanewise.backends.c_family.cuda.tiles import swizzle
from lanewise.backends.c_family.half_atomics import half_atomic
from lanewise.backends.c_family.prelude import Prelude, unsigned
from lanewise.backends.c_family.source import Alignment
from lanewise.backends.c_family.values import Values
from lanewise.ir.ops import ACCESSES
from lanewise.ir.walk import all_operations
from lanewise.passes.analysis.flow import reachable
from lanewise.passes.analysis.narrowing import has_narrow_offset
from lanewise.passes.analysis.provenance import Provenance, access_size

_ARGUMENT_SPACES = (ir.GLOBAL, ir.GENERIC)
_STRIDES = (ir.Role.STRIDE, ir.Role.LAST_STRIDE)


def alignments(kernel: ir.Function) -> tuple[Alignment, ...]:
    """What each array that is an argument must be aligned to, for its widest access."""
    provenance, widest = Provenance(kernel), dict[int, int]()
    for op in all_operations(kernel):
        if op.name in ACCESSES and op.args[0].type in _ARGUMENT_SPACES:
            for array in provenance.arrays_of(op.args[:1]):
                widest[array] = max(widest.get(array, 1), access_size(op))
    found = []
    for array, position in provenance.parameters.items():
        if (size := widest.get(array, 1)) > 1:
            param = kernel.params[position]
            assert isinstance(param, ir.Parameter)
            found.append(Alignment(position, len(param.extents), size))
    return tuple(found)


class Access:
    """One `load`, `store` or `atomic`. A GPU can reach a misaligned item only byte by byte."""

    def __init__(
        self, values: Values, op: ir.Op, aligned: bool, swizzled: dict[ir.Allocation, int]
    ) -> None:
        self.values, self.prelude, self.op = values, values.prelude, op
        pointer, offset = op.args[:2]
        item = (op.results or op.args)[-1].type
        self.type = ir.U8 if item is ir.BOOL else item
        self.space = pointer.type
        self.qualifier = self.prelude.dialect.spaces[self.space]
        width = ir.I32 if has_narrow_offset(pointer, values.small_sizes) else None
        self.address = f"{values.get(pointer)} + {values.get(offset, width)}"
        self.is_packed = _breaks_alignment(offset, self.type.size) or (
            not aligned and self.space in _ARGUMENT_SPACES and self.type.size > 1
        )
        if (array := ir.made_by(pointer, "allocate")) and array.memory in swizzled:
            moved = swizzle(self.prelude, values.get(offset, ir.U32), swizzled[array.memory])
            self.address = f"{values.get(pointer)} + {moved}"
        is_cuda_global = self.space is ir.GLOBAL and not self.prelude.dialect.has_buffers
        if is_cuda_global and values.small_sizes and not self.is_packed:
            self.address = as_an_index(values, pointer, offset, self.type) or self.address

    def _cell(self, volatile: bool = False) -> str:
        qualifiers = f"volatile {self.qualifier}" if volatile else self.qualifier
        return f"*({qualifiers}{self.prelude.in_memory(self.type)}*)({self.address})"

    def _bytewise(self, result: object, name: str, more: str, steps: str) -> str:
        size = self.type.size
        body = f"union {{ {self.type} whole; u8 bytes[{size}]; }} parts;\n{steps}"
        body = body.replace("EACH", f"for (int n = 0; n < {size}; n++)")
        parameters = f"{self.qualifier}u8* at{more}"
        return self.prelude.helper(result, f"{name}_{self.space}_{self.type}", parameters, body)

    def load(self, volatile: bool) -> str:
        if not self.is_packed:
            return self._cell(volatile)
        steps = "EACH parts.bytes[n] = at[n];\nreturn parts.whole;"
        return f"{self._bytewise(self.type, 'load', '', steps)}({self.address})"

    def store(self) -> str:
        value = self.values.get(self.op.args[2], self.type)
        if not self.is_packed:
            return f"{self._cell()} = {value}"
        steps = "parts.whole = x;\nEACH at[n] = parts.bytes[n];"
        helper = self._bytewise("void", "store", f", {self.type} x", steps)
        return f"{helper}({self.address}, {value})"

    def atomic(self) -> str:
        operands = [self.values.get(value) for value in self.op.args[2:]]
        prelude, update = self.prelude, self.op.update
        if self.type is ir.U16:
            swap = atomic(prelude, "cas", ir.U32, self.space, "word", "seen", "updated")
            return half_atomic(prelude, update, self.space, swap, self.address, *operands)
        return atomic(prelude, update.kind, self.type, self.space, self.address, *operands)


def _breaks_alignment(offset: ir.Value, size: int) -> bool:
    """Whether a constant term or factor is no multiple of `size`, as in a packed record.

    A stride is a multiple of it, or else the launch picks the variant for misaligned arrays.
    """

    def summands(value: ir.Value) -> tuple[ir.Value, ...]:
        return total.args if (total := ir.made_by(value, "add", "sub")) else ()

    for term in reachable([offset], summands):
        factor = 1
        while (product := ir.made_by(term, "mul")) and isinstance(product.args[1], ir.Const):
            factor *= product.args[1].value
            term = product.args[0]
        if isinstance(term, ir.Const):
            if factor * term.value % size:
                return True
        elif factor != 1 and factor % size and not _has_a_stride(term):
            return True
    return False


def _has_a_stride(term: ir.Value) -> bool:
    if product := ir.made_by(term, "mul"):
        return any(map(_has_a_stride, product.args))
    return isinstance(term, ir.Parameter) and term.role in _STRIDES


def atomic(
    prelude: Prelude, kind: str, type: ir.Type, space: ir.Type, address: str, *operands: str
) -> str:
    """An expression that updates the element at a byte address, and gives its old value."""
    natives, word = prelude.dialect.atomics, unsigned(type)
    qualifier = prelude.dialect.spaces[space]
    if kind == "sub":
        kind = "add"
        operands = (f"-{operands[0]}" if type.is_float else f"-({word}){operands[0]}",)
    if (kind, type) in natives:
        return f"{natives[kind, type]}(({qualifier}{type}*)({address}), {', '.join(operands)})"
    ignores_type = kind == "exch" or (type.is_integer and kind not in ("min", "max"))
    if ignores_type and (kind, word) in natives:
        words = [prelude.bits(type, operand) for operand in operands]
        return prelude.from_bits(type, atomic(prelude, kind, word, space, address, *words))
    swap = atomic(prelude, "cas", word, space, "at", "seen", prelude.bits(type, "updated"))
    body = f"""
        {word} seen = *(volatile {qualifier}{word}*)at;
        for (;;) {{
          {type} old = {prelude.from_bits(type, "seen")};
          {type} updated = {_updated(kind, type)};
          {word} found = {swap};
          if (found == seen) return old;
          seen = found;
        }}
    """
    name = f"atomic_{kind}_{space}_{type}"
    helper = prelude.helper(type, name, f"{qualifier}u8* at, {type} x", body)
    return f"{helper}({address}, {operands[0]})"


def _updated(kind: str, type: ir.Type) -> str:
    match kind:
        case "inc":
            return "old >= x ? 0 : old + 1"
        case "dec":
            return "old == 0 || old > x ? x : old - 1"
        case "min" | "max":
            return f"x {'<' if kind == 'min' else '>'} old ? x : old"
        case "nanmin" | "nanmax":
            return extreme(kind.removeprefix("nan"), "old", "x", type)
    return f"old {SYMBOLS[kind]} x"
